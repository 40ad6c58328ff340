"""Checks a kernel under one launch on the CPU. Nothing is launched on the GPU before this."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.budget import SECOND, UNLIMITED, Budget
from ptxrw.confirmation.degeneracy import why_degenerate
from ptxrw.findings import Category, Finding, Report, Severity
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.launch.differences import has_changes
from ptxrw.machine.kernels import kernel_named
from ptxrw.records import record
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.sanitizer.execution import Execution
from ptxrw.sanitizer.undefined_behaviour import KernelFault, RunTooLongError, SanitizedRuns, fault_of_launch
from ptxrw.undecided import Cause, OutOfBudgetError, UndecidedError

STEP_LIMIT = 1_000_000
# Code that these rules report has one meaning by the ISA, which an assembler must keep.
_RULES_OF_DEFINED_CODE = ("leaking-pack", "crossed-halves", "narrow-load-as-float")
_WORK_FOR_A_RUN = 30 * SECOND


@dataclass(frozen=True)
class Reference(SanitizedRuns):
    """The CPU's runs, with which those of the GPU are compared."""

    program: PtxProgram

    @classmethod
    def of(cls, program: PtxProgram, launch: Launch, budget: Budget, step_limit: int = STEP_LIMIT) -> Reference:
        return cls(program, kernel_named(program, launch.kernel), launch, budget, step_limit)

    @cached_property
    def plain(self) -> Execution:
        try:
            return replace(self, budget=self.budget.part(_WORK_FOR_A_RUN)).run()
        except OutOfBudgetError:
            self.budget.check()
            raise RunTooLongError("the kernel takes too long on the CPU", kind=Cause.WORK_LIMIT) from None


@record
class CpuCheck:
    reference: Reference
    kernel_fault: KernelFault | None = None
    doubt: str | None = None  # why a run on the GPU would show nothing
    without_executor: str | None = None  # why the executor cannot run it, in which case only the lint has checked it
    is_too_long: bool = False
    whole_launch: Launch | None = None  # for the GPU, if the reference has only some of its blocks

    @property
    def launch(self) -> Launch:
        return self.whole_launch or self.reference.launch

    @property
    def has_passed(self) -> bool:
        """Whether the kernel is well defined, and leaves results to compare, however degenerate they are."""
        if self.kernel_fault or self.is_too_long:
            return False
        return self.doubt is None or has_changes(self.reference.plain.buffers)

    @property
    def is_degenerate(self) -> bool:
        return self.doubt is not None and not self.is_too_long

    @property
    def is_safe_to_launch(self) -> bool:
        return self.kernel_fault.is_safe_to_launch if self.kernel_fault else not self.is_too_long

    @property
    def why_failed(self) -> str:
        """The reason for which the launch has not passed."""
        return str(self.kernel_fault or self.doubt)


def check_on_cpu(
    program: PtxProgram,
    launch: Launch,
    budget: Budget = UNLIMITED,
    step_limit: int = STEP_LIMIT,
) -> CpuCheck:
    """Raises `InputError` for a launch that does not fit."""
    reference = Reference.of(program, launch, budget, step_limit)
    try:
        if fault := fault_of_launch(reference):
            return CpuCheck(reference, fault)
    except OutOfBudgetError:
        raise
    except RunTooLongError as error:
        return CpuCheck(reference, doubt=f"{error}, so it was not launched", is_too_long=True)
    except UndecidedError as error:
        return _check_by_lint(reference, str(error))
    return CpuCheck(reference, doubt=why_degenerate(reference.kernel, reference.plain.buffers))


def check_given_launch(program: PtxProgram, launch: Launch, budget: Budget) -> CpuCheck:
    """Leaves a launch that outlasts the executor to the lint, since a user's is more likely large than endless."""
    cpu_check = check_on_cpu(program, launch, budget)
    if cpu_check.is_too_long:
        return _check_by_lint(cpu_check.reference, "this launch takes too long on the CPU")
    return cpu_check


def _check_by_lint(reference: Reference, reason: str) -> CpuCheck:
    return CpuCheck(reference, fault_among(hazards_by_verify(reference).findings), without_executor=reason)


def hazards_by_verify(reference: Reference) -> Report:
    """Returns the hazards that `verify` reports under this launch, for any contents that it leaves open."""
    options = Options(select=(Category.HAZARD,), deep=True, kernel=reference.kernel.name, launch=reference.launch)
    return _without_notes(reference.program, options, reference.budget)


def lint_findings(program: PtxProgram, options: Options, budget: Budget) -> list[Finding]:
    """Returns the errors and warnings of the lint."""
    return list(_without_notes(program, options, budget).findings)


def _without_notes(program: PtxProgram, options: Options, budget: Budget) -> Report:
    report = inspect(program.source, replace(options, timeout=budget.timeout))
    budget.check()
    return replace(report, findings=tuple(each for each in report.findings if each.severity is not Severity.NOTE))


def fault_among(findings: Iterable[Finding]) -> KernelFault | None:
    for finding in findings:
        if finding.category is Category.HAZARD and finding.rule not in _RULES_OF_DEFINED_CODE:
            return KernelFault(finding.message, finding.line)
    return None


def is_reported_by(fault: KernelFault, finding: Finding) -> bool:
    """Whether the lint, which assumes no launch, reports what a run has shown."""
    if fault.line is None:
        return fault.is_undefined_result and finding.rule == "undefined-value"
    return fault_among([finding]) is not None and fault.line in (finding.line, *(each.line for each in finding.related))
