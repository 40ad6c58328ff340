"""Chooses the launches under which a kernel is tested, and checks each on the CPU."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from ptxrw.budget import Budget
from ptxrw.confirmation.cpu_check import CpuCheck, check_on_cpu, is_reported_by, lint_findings
from ptxrw.confirmation.verdicts import LaunchSource
from ptxrw.deadline import Deadline
from ptxrw.errors import InputError
from ptxrw.findings import Category, Finding
from ptxrw.inputs.guessing import STEP_LIMIT
from ptxrw.inputs.planning import LaunchPlanner
from ptxrw.inputs.variation import tamed, varied
from ptxrw.isa.program import PtxProgram, PtxRoutine
from ptxrw.launch import Launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.rewrite.options import Options
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_TRIED_PER_PLAN = 3
_LEAST_LAUNCHES = 3
_SECONDS_FOR_FURTHER_LAUNCHES = 30  # these include the time of the assemblers and of the GPU


@dataclass(frozen=True)
class LaunchInference:
    """Infers launches. One under which the kernel is at fault is a wrong guess, unless the `findings` say so too."""

    program: PtxProgram
    kernel: PtxRoutine
    findings: Sequence[Finding]
    budget: Budget

    def launches(self, borrowed: Sequence[Launch] = ()) -> Iterator[CpuCheck]:
        """Yields another kernel's launches that suit this one, or else new ones. Raises `UndecidedError` for none."""
        if suitable := list(filter(None, map(self._borrow, borrowed))):
            yield from suitable
            return
        planner = LaunchPlanner(self.program, self.kernel)
        yield (first := self._first(planner))
        seen = [first.reference.launch]
        witnesses = (dict(finding.witness) for finding in self.findings if finding.witness)
        for plan in planner.further_plans(seen[0], witnesses):
            found = self._first_usable(planner.launches(plan, self.budget))
            if isinstance(found, CpuCheck) and found.reference.launch not in seen:
                seen.append(found.reference.launch)
                yield found

    def _borrow(self, launch: Launch) -> CpuCheck | None:
        try:
            check = check_on_cpu(self.program, replace(launch, kernel=self.kernel.name), self.budget, STEP_LIMIT)
        except InputError:  # the kernel has other parameters, or asks for another block
            return None
        return check if self._is_usable(check) else None

    def _is_usable(self, check: CpuCheck) -> bool:
        fault = check.kernel_fault
        return any(is_reported_by(fault, each) for each in self.findings) if fault else check.is_safe_to_launch

    def _first(self, planner: LaunchPlanner) -> CpuCheck:
        reasons = []
        for plan in planner.first_plans():
            if isinstance(found := self._first_usable(planner.launches(plan, self.budget)), CpuCheck):
                return found
            reasons.append(found)
        raise UndecidedError(f"no launch could be inferred, so give one with --launch: {reasons[0]}")

    def _first_usable(self, launches: Iterator[Launch]) -> CpuCheck | str:
        """Returns a launch that can be used, if possible one that is not degenerate, or why there is none."""
        reasons, degenerate = [], None
        try:
            for launch in islice(launches, _TRIED_PER_PLAN):
                if not self._is_usable(check := check_on_cpu(self.program, launch, self.budget, STEP_LIMIT)):
                    reasons.append(f"under a guessed one, {check.why_failed}")
                elif not check.is_degenerate:
                    return check
                else:
                    degenerate = degenerate or check
        except OutOfBudgetError:
            raise
        except UndecidedError as error:
            reasons.append(str(error))
        return degenerate or next(iter(reasons), "each guess needs too much memory")


def infer_launches(program: PtxProgram, kernel_name: str | None, budget: Budget) -> Iterator[CpuCheck]:
    """Lints the kernel for hazards, and infers launches with the help of the findings."""
    kernel = kernel_named(program, kernel_name)
    findings = lint_findings(program, Options(select=(Category.HAZARD,), deep=True, kernel=kernel.name), budget)
    return LaunchInference(program, kernel, findings, budget).launches()


def with_variations(bases: Iterable[CpuCheck], origin: LaunchSource) -> Iterator[tuple[CpuCheck, LaunchSource]]:
    """Yields each launch and then its variations, less those that the kernel was not written for."""
    checks = _checked_variations(bases, origin)
    yield from islice(checks, _LEAST_LAUNCHES)
    deadline = Deadline.after(_SECONDS_FOR_FURTHER_LAUNCHES)
    while deadline.seconds_left and (further := next(checks, None)):
        yield further


def _checked_variations(bases: Iterable[CpuCheck], origin: LaunchSource) -> Iterator[tuple[CpuCheck, LaunchSource]]:
    for base in bases:
        yield base, origin
        reference, is_checked = base.reference, not base.without_executor
        launches = varied(reference.launch, is_checked_on_cpu=is_checked)
        # Without the executor, only the GPU will show whether the results are degenerate.
        if base.is_degenerate or base.without_executor:
            launches = chain(tamed(reference.launch, is_checked_on_cpu=is_checked), launches)
        for launch in launches:
            if (cpu_check := check_on_cpu(reference.program, launch, reference.budget, STEP_LIMIT)).has_passed:
                yield cpu_check, LaunchSource.VARIED if origin is LaunchSource.GIVEN else origin
