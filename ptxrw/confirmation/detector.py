"""Decides whether an assembler miscompiles one kernel under one launch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.confirmation.allowances import Allowances
from ptxrw.confirmation.assemblers import POISONS, GpuRunner, SamplingRunner, row_if_not_run, unoptimised
from ptxrw.confirmation.cpu_check import STEP_LIMIT, CpuCheck, Reference, check_on_cpu, fault_among, hazards_by_verify
from ptxrw.confirmation.degeneracy import why_degenerate
from ptxrw.confirmation.verdicts import Agreement, AssemblerRow, Judgement
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, Finished, GpuFailure, RunOutcome
from ptxrw.gpu.runner import SECONDS_PER_KERNEL, Gpu
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.launch.differences import Buffers, Difference, differences, narrowed
from ptxrw.machine.kernels import kernel_named
from ptxrw.rewrite.variants import without_fusion
from ptxrw.sanitizer.sensitivity import Sensitivity
from ptxrw.sanitizer.undefined_behaviour import RunTooLongError, fault_under_other_schedules

_FUSION = "fused multiply-add"


class MiscompileDetector:
    """Runs a kernel on the CPU first, and launches it only if it finishes there without a fault.

    With no `gpu`, only faults of the PTX can be found. A `quick` detector is for searches: it stops at the first
    fault, runs each assembler's code once unless that differs, and launches no kernel that is at fault.
    """

    def __init__(
        self,
        gpu: Gpu | None,
        assemblers: Sequence[Assembler],
        budget: Budget = UNLIMITED,
        *,
        quick: bool = False,
        step_limit: int = STEP_LIMIT,
        seconds: float = SECONDS_PER_KERNEL,
    ) -> None:
        self._runner = GpuRunner(gpu, seconds) if gpu and assemblers else None
        self._assemblers = assemblers
        self._budget = budget
        self._is_quick = quick
        self._step_limit = step_limit

    def judge(self, program: PtxProgram, launch: Launch) -> Judgement:
        """Raises `InputError` for a launch that does not fit the kernel, and `OutOfBudgetError` at the deadline."""
        return self.compare(self.check_on_cpu(program, launch))

    def check_on_cpu(self, program: PtxProgram, launch: Launch) -> CpuCheck:
        return check_on_cpu(program, launch, self._budget, self._step_limit)

    def compare(self, cpu_check: CpuCheck) -> Judgement:
        """Runs the code of each assembler, if the check on the CPU shows that to be safe."""
        reference, runner = cpu_check.reference, self._runner
        on_cpu = Judgement((), cpu_check.kernel_fault, cpu_check.doubt, cpu_check.without_executor)
        if runner is None and cpu_check.without_executor:
            return replace(on_cpu, doubt=cpu_check.without_executor)
        if runner is None or not cpu_check.is_safe_to_launch or (self._is_quick and cpu_check.kernel_fault):
            return on_cpu
        if cpu_check.without_executor:
            compared = _compare_levels(runner, reference.program, reference.launch, self._assemblers)
            return replace(compared, without_executor=cpu_check.without_executor)
        if cpu_check.kernel_fault:
            return replace(on_cpu, rows=self._effects_of_fault(runner, reference))
        if cpu_check.whole_launch:
            runner = SamplingRunner(runner, cpu_check.whole_launch, reference.plain.buffers)
        judgement = replace(on_cpu, rows=self._rows(runner, reference))
        return _unless_at_fault(judgement, reference) if judgement.culprits else judgement

    def _rows(self, runner: GpuRunner, reference: Reference) -> tuple[AssemblerRow, ...]:
        poisons = POISONS[: 1 if self._is_quick else 2]
        check = _AssemblerCheck(runner, Allowances(Sensitivity(reference)), reference.program, poisons)
        rows = []
        for assembler in self._assemblers:
            rows.append(row := check.row_of(assembler))
            if self._is_quick and row.agreement is Agreement.WRONG:
                break
        return tuple(rows)

    def _effects_of_fault(self, runner: GpuRunner, reference: Reference) -> tuple[AssemblerRow, ...]:
        """Shows what a fault of the PTX does to the results."""
        outcomes = {each: runner.run(reference.program, reference.launch, each) for each in self._assemblers}
        return tuple(_row_against(reference.plain.buffers, *each) for each in outcomes.items())


def _unless_at_fault(judgement: Judgement, reference: Reference) -> Judgement:
    """Withdraws the blame if another schedule shows a race, `verify` a hazard, or the sanitizer has left a gap.

    These checks are the slowest. What only `verify` leaves unchecked is named: this very input has been checked.
    """
    try:
        fault = fault_under_other_schedules(reference)
    except RunTooLongError as error:
        return Judgement(doubt=str(error))
    if fault:
        return Judgement(kernel_fault=fault)
    report, gaps = hazards_by_verify(reference), reference.checked.gaps
    doubt = f"the PTX was only partly checked for faults of its own: {gaps[0].reason}" if gaps else None
    if hazard := fault_among(report.findings):
        doubt = f"the PTX has a hazard of its own, at {hazard}"

    def qualified(row: AssemblerRow) -> AssemblerRow:
        if doubt or not report.not_checked:
            return _blame_unless(row, doubt)
        return replace(row, detail=f"{row.detail}; `verify` checked the PTX only in part: {report.not_checked[0]}")

    rows = (qualified(row) if row.agreement is Agreement.WRONG else row for row in judgement.rows)
    return replace(judgement, rows=tuple(rows))


@dataclass(frozen=True)
class _AssemblerCheck:
    """Compares the code of assemblers with the CPU, for a kernel that has no fault of its own."""

    runner: GpuRunner
    allowances: Allowances
    program: PtxProgram  # the reference's, or the same with fusion forbidden
    poisons: tuple[int, ...]  # one for each run that must agree

    def row_of(self, assembler: Assembler) -> AssemblerRow:
        row = AssemblerRow(assembler, Agreement.AGREES)
        for poison in self.poisons:
            outcome = self._run(assembler, poison)
            if not_run := row_if_not_run(assembler, outcome):
                return not_run
            if isinstance(outcome, Failed) or self._differences(outcome):
                row = self._diagnose(assembler, outcome, poison)
            if row.agreement is not Agreement.AGREES:
                break
        return row

    def _run(self, assembler: Assembler, poison: int) -> RunOutcome:
        return self.runner.run(self.program, self.allowances.sensitivity.runs.launch, assembler, poison)

    def _differences(self, outcome: Finished) -> list[Difference]:
        return differences(self.allowances.sensitivity.runs.plain.buffers, outcome.buffers)

    @cached_property
    def _unfused(self) -> "_AssemblerCheck | None":
        program = without_fusion(self.program)
        return None if program is None else replace(self, program=program)

    def _diagnose(self, assembler: Assembler, outcome: RunOutcome, poison: int) -> AssemblerRow:
        if self._unfused:
            return self._apart_from_fusion(replace(self._unfused, poisons=(poison,)).row_of(assembler), outcome)
        if isinstance(outcome, Failed):
            doubt = self.allowances.why_unpredictable or self._doubt_of_failure(assembler, outcome)
            return _blame_unless(AssemblerRow(assembler, Agreement.WRONG, str(outcome)), doubt)
        classified = self.allowances.classify(outcome.buffers)
        if not classified.unexplained:
            return AssemblerRow(assembler, Agreement.AGREES, " and ".join(classified.explanations))
        doubt = self.allowances.why_unpredictable or self._doubt_of_results(assembler, classified.unexplained, poison)
        return _blame_unless(_differing_row(assembler, Agreement.WRONG, classified.unexplained), doubt)

    def _apart_from_fusion(self, row: AssemblerRow, original: RunOutcome) -> AssemblerRow:
        """Takes the row of the kernel with fusion forbidden. That changes the code, so it may hide a miscompile."""
        if row.agreement is not Agreement.AGREES:
            return row
        doubt = "with mul and add pinned to .rn it agrees, though their last bits do not show there on the CPU"
        if isinstance(original, Failed):
            return _blame_unless(replace(row, detail=str(original)), doubt)
        found = self.allowances.classify(original.buffers).unexplained
        sensitivity = self.allowances.sensitivity
        if unrelated := [each for each in found if each.name not in sensitivity.fusion_dependent_buffers]:
            return _blame_unless(_differing_row(row.assembler, Agreement.DIFFERS, unrelated), doubt)
        return replace(row, detail=" and ".join(filter(None, [_FUSION if found or not row.detail else "", row.detail])))

    def _doubt_of_failure(self, assembler: Assembler, failed: Failed) -> str | None:
        """Says why a failed run blames nobody. A kernel can exhaust its stack or time at any level, so -O0 must end."""
        if failed.failure is GpuFailure.HANG and self.allowances.depends_on_schedule:
            return "its threads may be waiting for blocks that the GPU has not started"
        if not assembler.level or isinstance(self._run(unoptimised(assembler), self.poisons[0]), Failed):
            return "no lower level ends well"
        repeats = (self._run(assembler, poison) for poison in (*self.poisons[:1], *POISONS))
        return None if any(isinstance(each, Failed) for each in repeats) else "it did not happen again"

    def _doubt_of_results(self, assembler: Assembler, found: list[Difference], poison: int) -> str | None:
        """Says why the differences blame nobody, unless they recur and any control that is needed has them right."""
        if not (found := narrowed(found, self.allowances.sensitivity.is_apart_from_schedules)):
            return "the order of atomics moves other elements that the same instructions write, and may move these"
        if reason := self.allowances.why_control_is_needed:
            for each in POISONS if self.allowances.depends_on_schedule else (poison,):
                if not assembler.level or not (found := self._right_in(self._run(unoptimised(assembler), each), found)):
                    return f"no lower level agrees with the CPU there, and {reason}"
        if self.allowances.depends_on_schedule:
            for _ in POISONS:
                if not (found := _repeated_in(self._run(assembler, poison), found)):
                    return f"it changes from run to run, and {reason}"
            return None
        repeats = (self._run(assembler, each) for each in (poison, *POISONS))
        recurs = any(isinstance(each, Failed) or self.allowances.classify(each.buffers).unexplained for each in repeats)
        return None if recurs else "it did not happen again"

    def _right_in(self, outcome: RunOutcome, found: list[Difference]) -> list[Difference]:
        """Keeps the differences in those buffers in which another run has nothing wrong."""
        if isinstance(outcome, Failed):
            return []
        wrong = {each.name for each in self.allowances.classify(outcome.buffers).unexplained}
        return [each for each in found if each.name not in wrong]


def _repeated_in(outcome: RunOutcome, found: list[Difference]) -> list[Difference]:
    return [] if isinstance(outcome, Failed) else narrowed(found, lambda each: each.is_repeated_in(outcome.buffers))


def _blame_unless(row: AssemblerRow, doubt: str | None) -> AssemblerRow:
    return row if doubt is None else replace(row, agreement=Agreement.DIFFERS, detail=f"{row.detail}; {doubt}")


def _differing_row(assembler: Assembler, agreement: Agreement, found: list[Difference]) -> AssemblerRow:
    buffers = tuple(difference.summary() for difference in found)
    detail = ", ".join(f"{each.differing:,} of {each.count:,} elements of {each.name}" for each in buffers)
    return AssemblerRow(assembler, agreement, detail, buffers)


def _compare_levels(
    runner: GpuRunner, program: PtxProgram, launch: Launch, assemblers: Sequence[Assembler]
) -> Judgement:
    """Compares the assemblers with the first one at -O0, for a kernel that the executor cannot run.

    Nothing shows that such a kernel is free of undefined values and races, so a difference blames nobody.
    """
    baseline, program = unoptimised(assemblers[0]), without_fusion(program) or program
    first = runner.run(program, launch, baseline)
    if isinstance(first, Failed):
        row = row_if_not_run(baseline, first) or AssemblerRow(baseline, Agreement.DIFFERS, str(first))
        return Judgement((row,), doubt=f"with {baseline}, {first}")
    rows = [_row_against(first.buffers, each, runner.run(program, launch, each, POISONS[1])) for each in assemblers]
    again = _row_against(first.buffers, baseline, runner.run(program, launch, baseline, POISONS[2]))
    if again.agreement is not Agreement.AGREES:
        return Judgement(tuple(rows), doubt=f"two runs with {baseline} differ from each other: {again.detail}")
    rows = [
        replace(row, detail=f"{row.detail}, against {baseline}") if row.agreement is Agreement.DIFFERS else row
        for row in rows
    ]
    return Judgement(tuple(rows), doubt=why_degenerate(kernel_named(program, launch.kernel), first.buffers))


def _row_against(expected: Buffers, assembler: Assembler, outcome: RunOutcome) -> AssemblerRow:
    """Compares a run with the expected buffers, and blames nobody."""
    if isinstance(outcome, Failed):
        return row_if_not_run(assembler, outcome) or AssemblerRow(assembler, Agreement.DIFFERS, str(outcome))
    found = differences(expected, outcome.buffers)
    return _differing_row(assembler, Agreement.DIFFERS, found) if found else AssemblerRow(assembler, Agreement.AGREES)
