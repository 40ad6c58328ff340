"""Turns the fault that ends a run into a defect."""

from ptxrw.ir.steps import Barrier, Exchange, ResizeRegisters, Step
from ptxrw.ir.tensor_memory import TmemAllocate
from ptxrw.machine.faults import Fault, FaultKind
from ptxrw.machine.threads import index_text
from ptxrw.sanitizer.defects import MOST_RELATED, Defect, DefectKind
from ptxrw.sanitizer.mbarriers import MbarrierChecker

_DEFECTS = {
    FaultKind.OUT_OF_BOUNDS: (DefectKind.OUT_OF_BOUNDS, "this access is out of bounds"),
    FaultKind.MISALIGNED: (DefectKind.MISALIGNED, "this access is misaligned"),
    FaultKind.WRONG_SPACE: (DefectKind.WRONG_SPACE, "this address does not belong to the state space that is accessed"),
    FaultKind.MEMBER_MASK: (DefectKind.MEMBER_MASK, "a lane runs this without being in the member mask"),
    FaultKind.BARRIER: (DefectKind.DIVERGENT_BARRIER, "this use of a barrier is undefined"),
    FaultKind.MBARRIER: (DefectKind.MBARRIER, "this use of an mbarrier is undefined"),
    FaultKind.TENSOR_COPY: (DefectKind.BAD_TENSOR_COPY, "this tensor copy is undefined"),
    FaultKind.REGISTERS: (DefectKind.REGISTER_POOL, "this changes the number of registers in the wrong direction"),
    FaultKind.TENSOR_MEMORY: (DefectKind.TENSOR_MEMORY, "this misuses tensor memory"),
    FaultKind.BAD_TARGET: (DefectKind.BAD_TARGET, "this call or branch has no valid target"),
}


def defect_of(fault: Fault, mbarriers: MbarrierChecker) -> Defect | None:
    """Returns None for a fault that shows no defect, such as a trap or the step limit."""
    if fault.kind is FaultKind.DEADLOCK:
        return _deadlock(fault, mbarriers)
    if fault.kind not in _DEFECTS:
        return None
    kind, headline = _DEFECTS[fault.kind]
    counting = (place for mbarrier in mbarriers.overfull for place in mbarriers.contributors(mbarrier))
    related = [(operation, note) for operation, note in counting if operation is not fault.operation]
    has_verb = fault.message.startswith(("reads", "writes", "copies", "frees", "arrives", "calls"))
    subject = "it " if has_verb or fault.kind is FaultKind.TENSOR_MEMORY else ""
    message = f"{headline}. In {fault.culprit}, {subject}{fault.message}."
    return Defect(kind, fault.operation, message, tuple(related[:MOST_RELATED]), address=fault.address)


def _deadlock(fault: Fault, mbarriers: MbarrierChecker) -> Defect:
    details = f"In block {index_text(fault.culprit.block)}, {fault.message}."
    if any(stall.polled for stall in fault.stalls) and not isinstance(fault.stalls[0].step, ResizeRegisters):
        return mbarriers.hang(fault, details)
    kind, headline = _deadlock_cause(fault.stalls[0].step)
    related = tuple((stall.operation, str(stall)) for stall in fault.stalls[1:])
    return Defect(kind, fault.operation, f"{headline}. {details}", related[:MOST_RELATED])


def _deadlock_cause(awaited: Step | None) -> tuple[DefectKind, str]:
    match awaited:
        case ResizeRegisters():
            return DefectKind.REGISTER_POOL, "this waits for ever, as the other warps give too few registers back"
        case Exchange(spans_warpgroup=True):
            return DefectKind.DIVERGENT_BARRIER, "only part of a warpgroup reaches this product"
        case Exchange():
            return DefectKind.MEMBER_MASK, "the member mask names lanes that never reach this instruction"
        case TmemAllocate():
            return DefectKind.TENSOR_MEMORY, "this allocation of tensor memory waits for ever"
        case Barrier():
            return DefectKind.DIVERGENT_BARRIER, "not all the threads that this barrier waits for reach it"
    return DefectKind.DEADLOCK, "this loop never ends"
