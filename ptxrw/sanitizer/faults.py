"""Turns the fault that ends a run into a defect, and checks the byte counts of the mbarriers that a batch leaves."""

from collections.abc import Collection, Iterator

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Barrier, Exchange, Step
from ptxrw.machine.faults import Fault, FaultKind
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads, index_text
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.wording import counted

_DEFECTS = {
    FaultKind.OUT_OF_BOUNDS: (DefectKind.OUT_OF_BOUNDS, "this access is out of bounds"),
    FaultKind.MISALIGNED: (DefectKind.MISALIGNED, "this access is misaligned"),
    FaultKind.WRONG_SPACE: (DefectKind.WRONG_SPACE, "this address does not belong to the state space that is accessed"),
    FaultKind.MEMBER_MASK: (DefectKind.MEMBER_MASK, "a lane runs this without being in the member mask"),
    FaultKind.BARRIER: (DefectKind.DIVERGENT_BARRIER, "this use of a barrier is undefined"),
    FaultKind.MBARRIER: (DefectKind.MBARRIER, "this use of an mbarrier is undefined"),
    FaultKind.TENSOR_COPY: (DefectKind.BAD_TENSOR_COPY, "this tensor copy is undefined"),
    FaultKind.BAD_TARGET: (DefectKind.BAD_TARGET, "this call or branch has no valid target"),
}
_MOST_RELATED = 6


class FaultChecker(Observer):
    def __init__(self) -> None:
        self._signallers: dict[Mbarrier, dict[Operation, None]] = {}
        self._found: dict[Operation, Defect] = {}

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._signallers.setdefault(mbarrier, {})[view.operation] = None

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        for mbarrier in mbarriers:
            if mbarrier.pending_bytes < 0:
                defect = self._byte_mismatch(mbarrier, "A wait on it can end before they have all landed.")
                self._found.setdefault(defect.operation, defect)

    def defect_of(self, fault: Fault) -> Defect | None:
        """Returns None for a fault that shows no defect, such as a trap or the step limit."""
        if fault.kind is FaultKind.DEADLOCK:
            return self._deadlock(fault)
        if fault.kind not in _DEFECTS:
            return None
        kind, headline = _DEFECTS[fault.kind]
        related = [
            (operation, "this counts towards it")
            for mbarrier in self._signallers
            if mbarrier.pending < 0
            for operation in (mbarrier.initialised_by, *self._signallers[mbarrier])
            if operation is not fault.operation
        ]
        subject = "it " if fault.message.startswith(("reads", "writes", "copies", "frees", "arrives", "calls")) else ""
        message = f"{headline}. In {fault.culprit}, {subject}{fault.message}."
        return Defect(kind, fault.operation, message, tuple(related[:_MOST_RELATED]), address=fault.address)

    def _deadlock(self, fault: Fault) -> Defect:
        details = f"In block {index_text(fault.culprit.block)}, {fault.message}."
        related = tuple((stall.operation, str(stall)) for stall in fault.stalls[1:])
        if polled := [mbarrier for stall in fault.stalls for mbarrier in stall.polled]:
            if miscounted := [mbarrier for mbarrier in polled if mbarrier.pending_bytes]:
                return self._byte_mismatch(miscounted[0], f"The wait at line {fault.line} never ends.", fault.operation)
            related = (*self._contributors(polled[0]), *related)
            kind, headline = DefectKind.MBARRIER, "this wait never ends, as the mbarrier's arrivals do not add up"
        else:
            kind, headline = _deadlock_cause(fault.stalls[0].step)
        return Defect(kind, fault.operation, f"{headline}. {details}", related[:_MOST_RELATED])

    def _contributors(self, mbarrier: Mbarrier) -> Iterator[tuple[Operation, str]]:
        yield mbarrier.initialised_by, f"it expects {counted(mbarrier.expected, 'arrival')} in each phase"
        for operation in self._signallers.get(mbarrier, ()):
            if operation not in mbarrier.landed:
                yield operation, "this counts towards it"

    def _byte_mismatch(self, mbarrier: Mbarrier, effect: str, wait: Operation | None = None) -> Defect:
        announced, landed = sum(mbarrier.announced.values()), sum(mbarrier.landed.values())
        places = dict(self._contributors(mbarrier))
        places |= {operation: f"{size} bytes are expected here" for operation, size in mbarrier.announced.items()}
        places |= {operation: f"{size} bytes land from here" for operation, size in mbarrier.landed.items()}
        main = next(iter({**mbarrier.announced, **mbarrier.landed}))
        del places[main]
        related = [*([(wait, "threads wait here for ever")] if wait else []), *reversed(places.items())]
        message = (
            f"the byte counts of an mbarrier do not add up. In phase {mbarrier.phase}, {mbarrier} is told to expect "
            f"{announced} bytes, and {landed} are sent. {effect}"
        )
        return Defect(DefectKind.MBARRIER, main, message, tuple(related[:_MOST_RELATED]))


def _deadlock_cause(awaited: Step | None) -> tuple[DefectKind, str]:
    match awaited:
        case Exchange():
            return DefectKind.MEMBER_MASK, "the member mask names lanes that never reach this instruction"
        case Barrier():
            return DefectKind.DIVERGENT_BARRIER, "not all the threads that this barrier waits for reach it"
    return DefectKind.DEADLOCK, "this loop never ends"
