"""`--miscompile`: the kernel is well defined, and `confirm` blames the assembler for its results.

Candidates are filtered on the CPU and assembled in parallel. The GPU runs them one at a time, since each needs the
registers as they were poisoned for it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.confirmation.allowances import Allowances
from ptxrw.confirmation.assemblers import POISONS, unoptimised, within_sample
from ptxrw.confirmation.cpu_check import STEP_LIMIT, CpuCheck, Reference, check_on_cpu
from ptxrw.confirmation.detector import MiscompileDetector
from ptxrw.confirmation.large_grids import check_if_large
from ptxrw.confirmation.verdicts import AssemblerRow, Blame, Judgement
from ptxrw.gpu.images import Assembler, architecture
from ptxrw.gpu.outcomes import Failed, Finished, GpuFailure, RunOutcome
from ptxrw.gpu.runner import Gpu
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.launch.differences import Buffers, Difference, Flags, differences, has_changes, narrowed
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.records import record
from ptxrw.reduction.conditions import CancellableBudget, ConditionError, Reproduction, SerialCheck
from ptxrw.reduction.report import CHOICE_OF_PTXAS, miscompile_script
from ptxrw.reduction.testcase import TestCase
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.sanitizer.sensitivity import Sensitivity

_STEP_MARGIN = 64  # over the original's steps in lock step: the warps of a block may be run one by one


@record
class CpuResults:
    launch: Launch  # of a large grid, it has only the blocks that were computed
    buffers: Buffers

    @classmethod
    def of(cls, reference: Reference) -> CpuResults:
        return cls(reference.launch, reference.plain.buffers)


@record
class CpuFilter:
    """Rejects on the CPU the candidates that are not safe to launch."""

    step_limit: int = STEP_LIMIT
    undefined_values: int = 0  # how many findings of `undefined-value` are tolerated
    may_sample: bool = True  # whether a grid can be too large for the CPU to compute every block

    @classmethod
    def calibrated_on(cls, original: CpuCheck) -> CpuFilter:
        original.reference.run(counter := _StepCounter())
        step_limit = min(_STEP_MARGIN * counter.steps, STEP_LIMIT)
        return cls(step_limit, _undefined_values(original.reference), original.whole_launch is not None)

    def check(self, program: PtxProgram, launch: Launch, budget: Budget) -> CpuCheck:
        sampled = check_if_large(program, launch, budget) if self.may_sample else None
        return sampled or check_on_cpu(program, launch, budget, self.step_limit)

    def results_of(self, text: str, launch: Launch, budget: Budget) -> CpuResults | None:
        """Returns None unless the kernel ends and is well defined."""
        cpu_check = self.check(TestCase(text).program, launch, budget)
        if cpu_check.kernel_fault or cpu_check.is_too_long or cpu_check.without_executor:
            return None
        reference = cpu_check.reference
        return CpuResults.of(reference) if _undefined_values(reference) <= self.undefined_values else None


def _undefined_values(reference: Reference) -> int:
    """Counts the findings of the solver, since the search would exploit an undefined value that a few runs miss."""
    budget, launch = reference.budget, reference.launch
    timeout = budget.timeout
    options = Options(select=("undefined-value",), kernel=launch.kernel, launch=launch, timeout=timeout)
    report = inspect(reference.program.source, options)
    return len(report.findings) + len(report.not_checked)


class _StepCounter(Observer):
    steps = 1

    def issued(self, context: InstructionView) -> None:
        self.steps += 1


@dataclass(frozen=True)
class GpuRuns:
    """The GPU runs of a kernel that has passed on the CPU. Each run is made when it is first needed."""

    gpu: Gpu
    assembler: Assembler
    program: PtxProgram
    launch: Launch
    expected: CpuResults

    @cached_property
    def outcome(self) -> RunOutcome:
        return self._run(self.assembler)

    @cached_property
    def control(self) -> RunOutcome:
        return self._run(unoptimised(self.assembler))

    @property
    def failure(self) -> GpuFailure | None:
        return self.outcome.failure if isinstance(self.outcome, Failed) else None

    @property
    def is_right(self) -> bool:
        return self._is_expected(self.outcome)

    @property
    def is_right_unoptimised(self) -> bool:
        return self._is_expected(self.control)

    @cached_property
    def depends_on_poison(self) -> bool:
        """Whether the results change with what an earlier kernel left in the registers."""
        if isinstance(self.outcome, Failed):
            return False
        other = self._run(self.assembler, POISONS[1])
        return isinstance(other, Failed) or bool(differences(self.outcome.buffers, other.buffers))

    def _run(self, assembler: Assembler, poison: int = POISONS[0]) -> RunOutcome:
        outcome = self.gpu.run(self.program, self.launch, assembler, poison=poison)
        return outcome if self.expected.launch == self.launch else within_sample(outcome, self.expected.buffers)

    def _is_expected(self, outcome: RunOutcome) -> bool:
        return isinstance(outcome, Finished) and not differences(self.expected.buffers, outcome.buffers)

    def elements_to_check(self) -> list[Difference]:
        """Returns the wrong elements, preferring those that are exact at -O0, since the script compares bits."""
        if isinstance(self.outcome, Failed):
            return []
        allowances = Allowances(Sensitivity(Reference.of(self.program, self.expected.launch, UNLIMITED)))
        wrong, control = allowances.classify(self.outcome.buffers).unexplained, self.control
        if isinstance(control, Failed):
            return wrong

        def is_right_in_control(each: Difference) -> Flags:
            flags: Flags = control.buffers[each.name].at(each.indices) == each.expected.at(each.indices)
            return flags

        return narrowed(wrong, is_right_in_control) or wrong


@record
class Symptoms:
    """The symptoms that candidates must keep, so that the search does not slip to another miscompile."""

    failure: GpuFailure | None = None
    depends_on_poison: bool = False
    is_right_unoptimised: bool = False

    def are_shown_by(self, runs: GpuRuns) -> bool:
        return (
            not runs.is_right
            and runs.failure is self.failure
            and (not self.depends_on_poison or runs.depends_on_poison)
            and (not self.is_right_unoptimised or runs.is_right_unoptimised)
        )


Offload: TypeAlias = Callable[[Callable[[], CpuResults | None]], CpuResults | None]
"""Runs a picklable task, in another process if there is one to spare."""


@record
class _Prebuilt(Assembler):
    """An assembler that has built one module already, at the level that it had then."""

    request: tuple[str, int] = ("", 0)
    image: bytes = b""

    def build(self, text: str, arch: str, budget: Budget) -> bytes | Failed:
        return self.image if (text, self.level) == self.request else Assembler.build(self, text, arch, budget)


class Miscompile:
    def __init__(self, gpu: Gpu, assembler: Assembler, budget: Budget, offload: Offload) -> None:
        self._gpu = gpu
        self._assembler = assembler
        self._budget = budget
        self._offload = offload
        self._filter = CpuFilter()
        self._symptoms = Symptoms()

    def calibrate(self, testcase: TestCase, budget: Budget) -> Reproduction:
        detector = self._detector(self._assembler)
        cpu_check = self._filter.check(testcase.program, _launch_of(testcase), self._budget)
        if (judgement := detector.compare(cpu_check)).blame is not Blame.MISCOMPILE:
            raise ConditionError(f"{self._assembler} is not shown to miscompile it: {_why_not_blamed(judgement)}")
        reference = cpu_check.reference
        runs = GpuRuns(self._gpu, self._assembler, reference.program, cpu_check.launch, CpuResults.of(reference))
        if runs.is_right:
            raise ConditionError(f"{self._assembler} miscompiles it, but that shows only in some runs")
        depends_on_poison = runs.depends_on_poison and not Allowances(Sensitivity(reference)).depends_on_schedule
        self._symptoms = Symptoms(runs.failure, depends_on_poison, runs.is_right_unoptimised)
        self._filter = CpuFilter.calibrated_on(cpu_check)
        return _reproduction(runs, judgement.rows[0])

    def check(self, candidate: TestCase, limit: CancellableBudget) -> SerialCheck | None:
        text, launch, level = candidate.text, _launch_of(candidate), self._assembler.level
        limit.check()
        expected = self._offload(partial(self._filter.results_of, text, launch, limit.budget))
        if expected is None or not (has_changes(expected.buffers) or self._symptoms.failure):
            return None
        limit.check()
        image = self._assembler.build(text, architecture(candidate.program, self._gpu.device), limit.budget)
        if isinstance(image, Failed):
            return None
        prebuilt = _Prebuilt(self._assembler.ptxas, level, self._assembler.flags, (text, level), image)
        return partial(self._check_on_gpu, GpuRuns(self._gpu, prebuilt, candidate.program, launch, expected))

    def _check_on_gpu(self, runs: GpuRuns) -> Reproduction | None:
        """Rejects in one run the many candidates that agree with the CPU, and runs the full detector on the rest."""
        if not self._symptoms.are_shown_by(runs):
            return None
        judgement = self._detector(runs.assembler).compare(self._filter.check(runs.program, runs.launch, self._budget))
        return _reproduction(runs, judgement.rows[0]) if judgement.blame is Blame.MISCOMPILE else None

    def _detector(self, assembler: Assembler) -> MiscompileDetector:
        return MiscompileDetector(self._gpu, [assembler], self._budget, quick=True, step_limit=self._filter.step_limit)


def _launch_of(testcase: TestCase) -> Launch:
    assert testcase.launch is not None
    return testcase.launch


def _reproduction(runs: GpuRuns, row: AssemblerRow) -> Reproduction:
    assembler, program, device = runs.assembler, runs.program, runs.gpu.device
    arch = architecture(program, device)
    control = ", as it does at -O0" if runs.is_right_unoptimised else ""
    return Reproduction(
        title=f"{assembler} miscompiles a kernel for {arch}",
        expected=f"the kernel ends with the results that the PTX ISA gives it{control}. On a CPU, under this launch, "
        "it shows no race and no bad access, and no undefined value reaches its results.",
        seen=_seen(runs, row),
        versions={"assembler": str(assembler), "GPU": str(device)},
        recipe="run `python3 reproduce.py`, which needs cuda-python and numpy."
        + (f" {CHOICE_OF_PTXAS}" if assembler.ptxas else ""),
        files=lambda: miscompile_script(program, runs.launch, assembler, arch, runs.elements_to_check()),
    )


def _seen(runs: GpuRuns, row: AssemblerRow) -> str:
    examples = "; ".join(
        f"{buffer.name}[{example.index}] is {buffer.show(example.actual)}, not {buffer.show(example.expected)}"
        for buffer in row.buffers
        for example in buffer.examples
    )
    poison = (
        " Other bits left in the registers by an earlier kernel gave other results." if runs.depends_on_poison else ""
    )
    return f"{row.detail} came out wrong: {examples}.{poison}" if examples else f"{row.detail}."


def _why_not_blamed(judgement: Judgement) -> str:
    if judgement.kernel_fault:
        return f"the PTX is at fault ({judgement.kernel_fault})"
    if judgement.without_executor:
        return f"the CPU cannot run it ({judgement.without_executor}); --test takes a comparison of your own"
    if judgement.blame is Blame.CRASH:
        return "the assembler crashes, which --crash reduces"
    if judgement.blame is Blame.NOBODY:
        return "the GPU agrees with the CPU"
    return judgement.doubt or judgement.rows[0].detail
