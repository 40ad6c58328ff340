"""`ptxrw verify --gpu`: runs a module before and after its fixes on the same inputs, and says which is right."""

import os
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum

from ptxrw.api.artefacts import flags_for, ptxas_for
from ptxrw.api.fix import fix
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.budget import Budget
from ptxrw.cache import Store
from ptxrw.confirmation.cpu_check import CpuCheck, check_given_launch
from ptxrw.confirmation.detector import MiscompileDetector
from ptxrw.confirmation.launches import infer_launches, with_variations
from ptxrw.confirmation.verdicts import Agreement, Judgement, LaunchSource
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
from ptxrw.undecided import UndecidedError


class Correctness(StrEnum):
    RIGHT = "right"  # the GPU leaves the results that the CPU computes from the PTX
    WRONG = "wrong"  # the assembler is to blame for other results
    AT_FAULT = "ptx-at-fault"
    AS_UNOPTIMISED = "as-unoptimised"  # where the CPU cannot run the kernel, -O0 is the only witness
    UNLIKE_UNOPTIMISED = "unlike-unoptimised"
    UNKNOWN = "unknown"


_PHRASES = {
    Correctness.RIGHT: "is right: it agrees with the CPU",
    Correctness.WRONG: "is wrong: the assembler miscompiles it",
    Correctness.AT_FAULT: "is wrong: its PTX is at fault",
    Correctness.AS_UNOPTIMISED: "is probably right: it agrees with its code at -O0",
    Correctness.UNLIKE_UNOPTIMISED: "is probably wrong: it differs from its code at -O0",
    Correctness.UNKNOWN: "could not be judged",
}


@record
class Assessment:
    """How one side does against a reference, as `confirm` would judge it."""

    correctness: Correctness
    detail: str = ""

    @classmethod
    def of(cls, judgement: Judgement) -> "Assessment":
        if judgement.kernel_fault:
            return cls(Correctness.AT_FAULT, str(judgement.kernel_fault))
        if not judgement.rows or (judgement.doubt and not judgement.culprits):
            return cls(Correctness.UNKNOWN, judgement.doubt or "")
        row = judgement.rows[0]
        if judgement.without_executor:
            kinds = {Agreement.AGREES: Correctness.AS_UNOPTIMISED, Agreement.DIFFERS: Correctness.UNLIKE_UNOPTIMISED}
        else:
            kinds = {Agreement.AGREES: Correctness.RIGHT, Agreement.WRONG: Correctness.WRONG}
        detail = "; ".join(filter(None, [row.detail, judgement.without_executor]))
        return cls(kinds.get(row.agreement, Correctness.UNKNOWN), detail)

    @property
    def blames_assembler(self) -> bool:
        return self.correctness in (Correctness.WRONG, Correctness.UNLIKE_UNOPTIMISED)

    def __str__(self) -> str:
        return _PHRASES[self.correctness] + (f" ({self.detail})" if self.detail else "")

    def to_json(self) -> dict[str, str]:
        return {"result": self.correctness.value, "detail": self.detail}


@record
class FixComparison:
    """The result of the two runs. Buffers are compared if both finished, with the fixed one as the expected side."""

    device: Device
    assembler: Assembler
    original_failure: Failed | None = None
    fixed_failure: Failed | None = None
    buffers: tuple[BufferComparison, ...] = ()
    guessed_launch: Launch | None = None  # set where the user gave none
    original: Assessment | None = None
    fixed: Assessment | None = None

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
        sides = {"original": self.original, "fixed": self.fixed}
        details += [f"the {side} kernel {assessment}" for side, assessment in sides.items() if assessment]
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
            "original": self.original and self.original.to_json(),
            "fixed": self.fixed and self.fixed.to_json(),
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
        found = ptxas_for(source, ptxas)
        flags = flags_for(source, found)
        assembler = Assembler(found, flags.effective_level, flags.words)
        original = bind(parse(source))
        # The fixes are those for the assembler and the GPU of this run, unless the caller names others.
        release = options.ptxas_release or (found.release if found else None)
        options = replace(
            options, ptxas_release=release, ptxas_arch=options.ptxas_arch or f"sm_{gpu.device.capability}"
        )
        fixed = bind(parse(fix(source, options=options, cache=cache).source))
        trials = []
        for cpu_check in _cpu_checks(original, options, budget):
            trials.append((try_fix(gpu, original, fixed, _safe_launch(cpu_check), assembler), cpu_check))
            if trials[-1][0].differs:
                break
        trial, cpu_check = trials[-1 if trials[-1][0].differs else 0]
        launch = cpu_check.reference.launch
        detector = MiscompileDetector(gpu, [assembler], budget)
        before = after = Assessment.of(detector.compare(cpu_check))
        if fixed.source.text != source.text:
            after = Assessment.of(detector.compare(check_given_launch(fixed, launch, budget)))
        return replace(trial, original=before, fixed=after, guessed_launch=None if options.launch else launch)


def _cpu_checks(program: PtxProgram, options: Options, budget: Budget) -> Iterator[CpuCheck]:
    """Yields the CPU's check of the launch that was given, or else of each inferred one."""
    if options.launch is not None:
        yield check_given_launch(
            program, replace(options.launch, kernel=options.kernel or options.launch.kernel), budget
        )
    else:
        bases = infer_launches(program, options.kernel, budget)
        yield from (cpu_check for cpu_check, _ in with_variations(bases, LaunchSource.INFERRED))


def _safe_launch(cpu_check: CpuCheck) -> Launch:
    if not cpu_check.is_safe_to_launch:
        raise UndecidedError(f"the kernel was not launched, as it may hang or fault: {cpu_check.why_failed}")
    return cpu_check.reference.launch
