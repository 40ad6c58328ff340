"""Finds the asynchronous work and the remote arrivals that may use a block's shared memory outside its lifetime.

A barrier does not wait for such work. So some thread of the block must come to know, before it exits, that the work is
complete. If none does, the memory may belong to another block by the time that the work gets to it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Async, Copy, Fence, Step
from ptxrw.machine.happens_before.clocks import ClockLayer
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads, index_text
from ptxrw.records import record
from ptxrw.sanitizer.defects import Defect, DefectKind, RacingPair, Span


@record
class _Signal:
    """The last signal that one operation has sent to one mbarrier from one block."""

    lane: int
    time: int
    phase: int
    cluster_phase: int  # of the cluster barrier, in which the lane arrives next
    ticket: int  # of the reads of asynchronous work, or 0 for a plain arrival
    reads_own_block: bool


@dataclass
class _Signals:
    synchronisation: Synchronisation
    fenced_at: Indices  # for each block, when any of its threads last ran a fence
    sent: dict[tuple[Operation, Mbarrier, int], _Signal] = field(default_factory=dict)
    seen: dict[Mbarrier, int] = field(default_factory=dict)  # how many phases have been waited for


class LifetimeChecker(Observer):
    access_price = 0.0

    def __init__(self, synchronisation_of: Callable[[Threads], Synchronisation]) -> None:
        self._synchronisation_of = synchronisation_of
        self._batches: dict[Threads, _Signals] = {}
        self._found: dict[Operation, Defect] = {}

    def beside(self, others: Sequence[Defect]) -> list[Defect]:
        """Returns the defects that the others do not explain. A race with work in flight asks for the same wait."""
        named = {operation for defect in others for operation in defect.operations}
        has_races = any(defect.is_race for defect in others)
        unnamed = (defect for operation, defect in self._found.items() if operation not in named)
        return [defect for defect in unnamed if not (has_races and defect.conflicts)]

    def started(self, threads: Threads) -> None:
        self._batches[threads] = _Signals(self._synchronisation_of(threads), np.zeros(threads.block_count, np.int64))

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, Fence):
            self._batches[view.threads].fenced_at[view.threads.block[view.lanes]] = view.time

    def awaited(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._batches[view.threads].seen[mbarrier] = mbarrier.phase

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        batch, step, lane = self._batches[view.threads], view.current_step, int(lanes[-1])
        synchronisation, block = batch.synchronisation, int(view.threads.block[lane])
        if block != mbarrier.block and batch.fenced_at[mbarrier.block] < mbarrier.initialised_at:
            self._check_initialisation(view, mbarrier, lanes)
        ticket, reads_own_block = 0, False
        if isinstance(step, Async):
            ticket = int(synchronisation.work.tickets(lanes[-1:], writing=False)[0])
            reads_own_block = any(isinstance(each, Copy) and each.source.space == "shared" for each in step.steps)
        if ticket or block != mbarrier.block:
            cluster_phase = int(synchronisation.arrived_in[lane]) + 1
            signal = _Signal(lane, view.time, mbarrier.phase, cluster_phase, ticket, reads_own_block)
            batch.sent[view.operation, mbarrier, block] = signal

    def _check_initialisation(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        synchronisation = self._batches[view.threads].synchronisation
        ordering, arrival = synchronisation.ordering, synchronisation.relaxed_arrival
        owner, time = np.array([[ordering.first + mbarrier.initialised_in], [mbarrier.initialised_at]])
        if arrival and not ordering.knows(lanes, owner, time).all():
            message = (
                f"another block may use this mbarrier before it sees it initialised. Only a relaxed arrival lies "
                f"between this and the use of {mbarrier}. `fence.mbarrier_init.release.cluster` must come before that."
            )
            related = ((arrival, "this arrival is .relaxed"), (view.operation, "another block uses it here"))
            defect = Defect(DefectKind.SHARED_RACE, mbarrier.initialised_by, message, related, is_certain=False)
            self._found.setdefault(defect.operation, defect)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        batch = self._batches.pop(threads)
        for (operation, mbarrier, _), signal in batch.sent.items():
            if operation not in self._found:
                for defect in _outliving(batch, threads, operation, mbarrier, signal):
                    self._found.setdefault(operation, defect)


def _outliving(
    batch: _Signals, threads: Threads, operation: Operation, mbarrier: Mbarrier, signal: _Signal
) -> Iterator[Defect]:
    synchronisation, sender = batch.synchronisation, threads.identify(signal.lane)
    ordering, issuer = synchronisation.ordering, np.array([synchronisation.ordering.first + signal.lane])
    own, receivers = (np.flatnonzero(threads.block == each) for each in (threads.block[signal.lane], mbarrier.block))
    receiver, is_remote = index_text(threads.identify(int(receivers[0])).block), own[0] != receivers[0]
    is_awaited = batch.seen.get(mbarrier, 0) > signal.phase
    conflicts = (RacingPair(operation, operation, Span.THREAD),)
    if not signal.ticket:
        has_met = synchronisation.waited_for[receivers].max() >= signal.cluster_phase
        is_known = ordering.knows(receivers, issuer, np.array([signal.time]), layer=ClockLayer.UNSCOPED).any()
        if not (is_awaited or has_met or is_known):
            message = (
                f"this arrival may reach a block that has exited. Here {sender} arrives at {mbarrier} of block "
                f"{receiver}, which exits without a wait for that phase. A cluster barrier before the exit would do."
            )
            yield Defect(DefectKind.SHARED_RACE, operation, message, is_certain=False)
    elif not is_awaited:
        message = (
            f"this may still be writing shared memory when block {receiver} exits. It is started by {sender}, and no "
            f"thread waits for phase {signal.phase} of {mbarrier}, with which it completes."
        )
        yield Defect(DefectKind.COPY_RACE, operation, message, conflicts=conflicts, is_certain=bool(is_remote))
    elif signal.reads_own_block:
        ticket = np.array([signal.ticket])
        if not synchronisation.work.completed_for(own, issuer, ticket, layer=ClockLayer.UNSCOPED).any():
            message = (
                f"this copy may still be reading shared memory when its block exits. Only block {receiver} learns that "
                f"the copy of {sender} is complete. A cluster barrier after its wait would tell the sender."
            )
            yield Defect(DefectKind.COPY_RACE, operation, message, conflicts=conflicts, is_certain=False)
