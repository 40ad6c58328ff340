"""`ptxrw verify --gpu`: runs a module before and after its fixes on the same inputs."""

import os
from collections.abc import Iterator
from dataclasses import replace

from ptxrw.api.fix import fix
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.budget import Budget
from ptxrw.cache import Store
from ptxrw.confirmation.cpu_check import CpuCheck, check_given_launch
from ptxrw.confirmation.launches import infer_launches, with_variations
from ptxrw.confirmation.verdicts import LaunchSource
from ptxrw.deadline import Deadline
from ptxrw.gpu.driver import Device
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, RunOutcome
from ptxrw.gpu.runner import Gpu
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch, format_launch, launch_to_json
from ptxrw.launch.comparison import BufferComparison, compare_runs
from ptxrw.records import record
from ptxrw.rewrite.options import Options
from ptxrw.syntax.parser import parse
from ptxrw.toolchain import find_ptxas
from ptxrw.undecided import UndecidedError


@record
class FixComparison:
    """The result of the two runs. Buffers are compared if both finished, with the fixed one as the expected side."""

    device: Device
    assembler: Assembler
    original_failure: Failed | None = None
    fixed_failure: Failed | None = None
    buffers: tuple[BufferComparison, ...] = ()
    guessed_launch: Launch | None = None  # set where the user gave none

    @property
    def differs(self) -> bool:
        """Whether the fix changed what the kernel does."""
        failures = {failed and failed.failure for failed in (self.original_failure, self.fixed_failure)}
        return len(failures) > 1 or not all(buffer.agrees for buffer in self.buffers)

    def describe(self) -> list[str]:
        failures = {"original": self.original_failure, "fixed": self.fixed_failure}
        details = [f"{side}: {failed}" for side, failed in failures.items() if failed]
        if details:
            verdict = "the results cannot be compared"
        elif self.differs:
            verdict = "the original and the fixed kernel give different results"
        else:
            verdict = "the original and the fixed kernel give the same results on this launch"
        details += [
            line for buffer in self.buffers if not buffer.agrees for line in buffer.describe("fixed", "original")
        ]
        if self.guessed_launch is not None:
            details += ["the launch was guessed:", *format_launch(self.guessed_launch).splitlines()]
        return [f"on {self.device} with {self.assembler}, {verdict}", *(f"  {line}" for line in details)]

    def to_json(self) -> dict[str, object]:
        return {
            "device": str(self.device),
            "assembler": str(self.assembler),
            "differs": self.differs,
            "original_failure": self.original_failure and str(self.original_failure),
            "fixed_failure": self.fixed_failure and str(self.fixed_failure),
            "buffers": [buffer.to_json() for buffer in self.buffers],
            "guessed_launch": self.guessed_launch and launch_to_json(self.guessed_launch),
        }


def try_fix(gpu: Gpu, original: PtxProgram, fixed: PtxProgram, launch: Launch, assembler: Assembler) -> FixComparison:
    before, after = (gpu.run(program, launch, assembler) for program in (original, fixed))
    if isinstance(before, Failed) or isinstance(after, Failed):
        return FixComparison(gpu.device, assembler, _failure(before), _failure(after))
    return FixComparison(gpu.device, assembler, buffers=compare_runs(after.buffers, before.buffers))


def _failure(outcome: RunOutcome) -> Failed | None:
    return outcome if isinstance(outcome, Failed) else None


def try_fix_on_gpu(
    ptx: PtxInput,
    *,
    options: Options | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    cache: Store | None = None,
) -> FixComparison:
    """Runs a kernel before and after its proved fixes, on the launch of `options` or else on inferred ones.

    Of those it reports the first on which the two differ. With no GPU, raises `UnavailableError` before any work.
    """
    source, options = as_source(ptx), replace(options or Options(), deep=True)
    budget = Deadline.after(options.timeout)
    with Gpu(budget) as gpu:
        original, fixed = (bind(parse(side)) for side in (source, fix(source, options=options, cache=cache).source))
        assembler = Assembler(find_ptxas(ptxas))
        if options.launch is not None:
            launch = replace(options.launch, kernel=options.kernel or options.launch.kernel)
            return try_fix(gpu, original, fixed, _safe_launch(check_given_launch(original, launch, budget)), assembler)
        trials = []
        for launch in _inferred_launches(original, options.kernel, budget):
            trials.append(replace(try_fix(gpu, original, fixed, launch, assembler), guessed_launch=launch))
            if trials[-1].differs:
                return trials[-1]
        return trials[0]


def _inferred_launches(program: PtxProgram, name: str | None, budget: Budget) -> Iterator[Launch]:
    bases = infer_launches(program, name, budget)
    return (_safe_launch(cpu_check) for cpu_check, _ in with_variations(bases, LaunchSource.INFERRED))


def _safe_launch(cpu_check: CpuCheck) -> Launch:
    if not cpu_check.is_safe_to_launch:
        raise UndecidedError(f"the kernel was not launched, as it may hang or fault: {cpu_check.why_failed}")
    return cpu_check.reference.launch
