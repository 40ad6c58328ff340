"""`.uni` promises that all lanes of a warp go the same way, and optimised code may rely on it."""

import numpy as np

from ptxrw.confirmation.reference import Reference
from ptxrw.ir.program import Operation
from ptxrw.machine.lanes import broadcast
from ptxrw.machine.observer import InstructionView, Observer


def broken_promises(reference: Reference) -> list[Operation]:
    """The operations with `.uni` whose guard holds in only some lanes of a warp."""
    watcher = _Watcher()
    if any(map(_promises, reference.reached)):
        reference.watched_by(watcher)
    return list(watcher.broken)


def _promises(operation: Operation) -> bool:
    return operation.guard is not None and "uni" in operation.spelling


class _Watcher(Observer):
    def __init__(self) -> None:
        self.broken: dict[Operation, None] = {}

    def issued(self, view: InstructionView) -> None:
        if _promises(view.operation):
            holds = broadcast(view.holds(view.decoded.guard), len(view.lanes))
            warps = view.threads.warp[view.lanes]
            if np.isin(warps[holds], warps[~holds]).any():
                self.broken[view.operation] = None
