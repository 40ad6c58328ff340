"""Looks for a fault in the PTX itself. An assembler can be blamed only for a kernel that has none."""

from collections.abc import Iterable
from dataclasses import replace

from ptxrw.budget import Budget
from ptxrw.confirmation.differences import differences
from ptxrw.confirmation.footprints import blocks_overlap
from ptxrw.confirmation.freedoms import communicates
from ptxrw.confirmation.reference import Ending, EndlessError, Reference
from ptxrw.confirmation.uniformity import broken_promises
from ptxrw.confirmation.verdicts import OwnFault
from ptxrw.findings import Category, Finding, Severity
from ptxrw.isa.program import PtxProgram
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.kernels import kernel_named
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.sanitizer.defects import DefectKind
from ptxrw.sanitizer.driver import run_checked

_SPOILING_HAZARDS = (
    DefectKind.SHARED_RACE,
    DefectKind.GLOBAL_RACE,
    DefectKind.COPY_RACE,
    DefectKind.MISSING_PROXY_FENCE,
)
_UNDEFINED_RESULT = "an undefined value reaches"
# Code that these rules report has one meaning by the ISA, which an assembler must keep.
_RULES_OF_DEFINED_CODE = ("leaking-pack", "crossed-halves", "narrow-load-as-float")


def executed_fault(reference: Reference) -> OwnFault | None:
    """A bad access, a deadlock, a race within a block or an undefined result."""
    return (
        _bad_ending([reference.plain])
        or _sighted_hazard(reference)
        or _broken_promise(reference)
        or _bad_ending(reference.with_junk, "with other bits in undefined registers and memory, ")
        or _undefined_result(reference)
    )


def race_between_blocks(reference: Reference) -> OwnFault | None:
    """No watch of one block sees it. Runs in another order are slow, so they are made only where blocks meet."""
    is_possible = reference.launch.grid.volume > 1 and not _is_order_open(reference) and blocks_overlap(reference)
    return fault_of_order(reference) if is_possible else None


def fault_of_order(reference: Reference) -> OwnFault | None:
    if fault := _bad_ending(reference.reordered, "with the threads in another order, "):
        return fault
    if _is_order_open(reference) or not (place := _first_moved(reference, reference.reordered)):
        return None
    return OwnFault(f"threads race: what is left in {place} depends on their order", is_safe_to_launch=True)


def _is_order_open(reference: Reference) -> bool:
    return reference.has(Nondeterminism.CLOCK) or any(map(communicates, reference.reached))


def lint_findings(program: PtxProgram, options: Options, budget: Budget) -> list[Finding]:
    """The errors and warnings."""
    timeout = budget.timeout
    report = inspect(program.source, replace(options, timeout=timeout))
    budget.check()
    return [finding for finding in report.findings if finding.severity is not Severity.NOTE]


def fault_among(findings: Iterable[Finding]) -> OwnFault | None:
    for finding in findings:
        if finding.category is Category.HAZARD and finding.rule not in _RULES_OF_DEFINED_CODE:
            return OwnFault(finding.message, finding.line)
    return None


def is_borne_out(fault: OwnFault, finding: Finding) -> bool:
    """Whether the lint, which assumes no launch, reports what a run has shown."""
    if fault.line is None:
        return fault.message.startswith(_UNDEFINED_RESULT) and finding.rule == "undefined-value"
    return fault_among([finding]) is not None and fault.line in (finding.line, *(each.line for each in finding.related))


def _bad_ending(endings: Iterable[Ending], circumstance: str = "") -> OwnFault | None:
    for fault in filter(None, (ending.run.fault for ending in endings)):
        if fault.kind is FaultKind.STEP_LIMIT:
            raise EndlessError(f"{circumstance}the kernel is {fault.message} on the CPU", fault.line)
        return OwnFault(f"{circumstance}{fault.kind} in {fault.culprit}: {fault.message}", fault.line)
    return None


def _sighted_hazard(reference: Reference) -> OwnFault | None:
    program, launch = reference.program, reference.launch
    trial = run_checked(program, kernel_named(program, launch.kernel), launch, reference.budget, reference.step_limit)
    defects = [defect for defect in trial.defects if defect.is_certain]
    reference.budget.check()  # a watch that runs out of time only says so in its gaps
    if not defects:
        return None
    is_safe = all(defect.kind in _SPOILING_HAZARDS for defect in defects)
    return OwnFault(defects[0].message, defects[0].operation.line, is_safe)


def _broken_promise(reference: Reference) -> OwnFault | None:
    message = "`.uni` promises that a warp's lanes all go the same way, and here they part"
    return next((OwnFault(message, operation.line) for operation in broken_promises(reference)), None)


def _undefined_result(reference: Reference) -> OwnFault | None:
    place = _first_moved(reference, reference.with_junk)
    return None if place is None else OwnFault(f"{_UNDEFINED_RESULT} {place}", is_safe_to_launch=True)


def _first_moved(reference: Reference, endings: Iterable[Ending]) -> str | None:
    moved = (each for ending in endings for each in differences(reference.plain.buffers, ending.buffers))
    return next((f"{each.name}[{each.indices[0]}]" for each in moved), None)
