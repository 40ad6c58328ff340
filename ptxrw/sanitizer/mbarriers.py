"""Finds out why an mbarrier has not done its job: a wrong parity, a wrong count of bytes, or one of arrivals.

Such a fault shows as a wait that never ends, or as a race after a wait that ended too soon. Correct kernels do each of
the suspicious things that are noted here, so a note alone is no defect. It only names the cause of a hang or a race.

A wait is *stale* if it passes on a phase that its thread has seen before, or before any phase has completed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Async, Barrier, Commit, Exchange, Jump, MbarrierTest, MbarrierUpdate, Queue, Sample, Step
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import Fault
from ptxrw.machine.happens_before.clocks import ClockLayer
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import ThreadId, Threads
from ptxrw.records import record
from ptxrw.sanitizer.defects import MOST_RELATED, Defect, DefectKind
from ptxrw.wording import counted

_NONE = -1
_ENDS_EARLY = "A wait on it can end before they have all landed."
_WORD_MASK = (1 << 32) - 1


class _Evidence(IntEnum):
    """How well a reason explains a hang, from the best to the worst."""

    DIRECT = auto()  # only bytes are missing, or a stale wait has led to it
    MISSED_PHASE = auto()
    OVERTAKEN = auto()
    SOME_ARRIVALS = auto()
    SOME_BYTES = auto()
    FIRST_REFILL = auto()
    NONE = auto()  # nothing has reached the mbarrier, so its threads are likely to wait for others that are stuck


@record
class _StaleWait:
    operation: Operation
    mbarrier: Mbarrier
    thread: ThreadId
    phases: int  # how many had completed
    is_repeated: bool


@record
class _ByteCounts:
    """The bytes that each operation has announced and sent for one phase."""

    phase: int
    announced: dict[Operation, int]
    landed: dict[Operation, int]


@dataclass
class _Uses:
    """What has been done with one mbarrier. The arrays are over the lanes of its cluster."""

    first: int  # the lane with which that cluster starts
    seen: Indices  # how many phases had completed at each lane's last wait, or `_NONE`
    seen_at: Indices
    signalled_in: Indices  # the phase
    signalled_at: Indices
    signallers: dict[Operation, None] = field(default_factory=dict)
    work: set[Operation] = field(default_factory=set)  # whose completion it tells of
    is_filled: bool = False  # by copies, so that no wait on it is meant to pass before the first phase
    sends_first: bool = False  # its own block sends bytes before it announces them
    counts: dict[int, _ByteCounts] = field(default_factory=dict)  # of the last two phases
    overflow: _ByteCounts | None = None  # of the first phase that completed before its thread had sent all bytes
    stale: _StaleWait | None = None  # the first
    repeated: dict[Operation, int] = field(default_factory=dict)  # the number of each wait that has seen a phase again

    def phases_seen_by(self, lane: int) -> int:
        return int(self.seen[lane - self.first])

    def forget_lanes(self) -> None:
        self.seen = self.seen_at = self.signalled_in = self.signalled_at = np.zeros(0, np.int64)


class _Lanes:
    def __init__(self, count: int) -> None:
        self.worked_at = np.zeros(count, np.int64)  # when each last did anything but wait
        self.synchronised_at = np.zeros(count, np.int64)  # when each last waited for an mbarrier, or arrived at one
        self.stale_wait = np.full(count, _NONE)  # the number of its last wait, if that was on a phase seen before


class MbarrierChecker(Observer):
    access_price = 0.0

    def __init__(self, synchronisation_of: Callable[[Threads], Synchronisation]) -> None:
        self._synchronisation_of = synchronisation_of
        self._uses: dict[Mbarrier, _Uses] = {}
        self._lanes: dict[Threads, _Lanes] = {}  # of the batches that use mbarriers
        self._flows: dict[Operation, ControlFlow] = {}  # of the waits
        self._work: dict[Queue, set[Operation]] = {queue: set() for queue in Queue}
        self._repeated: list[_StaleWait] = []
        self._after_repeated: dict[Operation, _StaleWait] = {}
        self._left_over: list[Mbarrier] = []  # with bytes that no phase has expected

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, MbarrierTest):
            self._flows[view.operation] = view.flow
        elif isinstance(step, Async):
            self._work[step.queue].add(view.operation)
        if (lanes := self._lanes.get(view.threads)) and not isinstance(step, MbarrierTest | Jump | Exchange | Sample):
            lanes.worked_at[view.lanes] = view.time
            if self._repeated and (number := lanes.stale_wait[view.lanes].max()) != _NONE:
                self._after_repeated.setdefault(view.operation, self._repeated[number])

    def awaited(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        uses, batch = self._state_of(view, mbarrier)
        rows = lanes - uses.first
        if mbarrier.phase > 1 and len(skipping := lanes[uses.seen[rows] < mbarrier.phase - 1]):
            self._note_skipped_phase(view.threads, mbarrier, skipping)
        is_old = uses.seen[rows] == mbarrier.phase
        repeating = lanes[is_old & (batch.worked_at[lanes] > uses.seen_at[rows])]
        batch.stale_wait[lanes[~is_old]] = _NONE
        if len(repeating) or (mbarrier.phase == 0 and uses.stale is None):
            lane = int(repeating[0] if len(repeating) else lanes[0])
            wait = _StaleWait(view.operation, mbarrier, view.threads.identify(lane), mbarrier.phase, len(repeating) > 0)
            if len(repeating):
                if (number := uses.repeated.setdefault(view.operation, len(self._repeated))) == len(self._repeated):
                    self._repeated.append(wait)
                batch.stale_wait[repeating] = number
            uses.stale = uses.stale or wait
        uses.seen[rows], uses.seen_at[rows], batch.synchronised_at[lanes] = mbarrier.phase, view.time, view.time

    def _note_skipped_phase(self, threads: Threads, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Unless the lanes know that the phase before has ended, their wait passes too soon under another schedule."""
        uses, synchronisation = self._uses[mbarrier], self._synchronisation_of(threads)
        ordering, witnesses = synchronisation.ordering, np.flatnonzero(uses.seen >= mbarrier.phase - 1)
        numbers, times = witnesses + uses.first + ordering.first, uses.seen_at[witnesses]
        is_known = ordering.knows(lanes[:, None], numbers, times, layer=ClockLayer.UNSCOPED)
        synchronisation.grid.seen.between_warps |= not is_known.any(axis=1).all()

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        (uses, batch), step, phase = self._state_of(view, mbarrier), view.current_step, mbarrier.phase
        uses.signallers[view.operation] = None
        if phase not in uses.counts:
            uses.counts[phase] = _ByteCounts(phase, mbarrier.announced, mbarrier.landed)
            uses.counts.pop(phase - 2, None)
        if isinstance(step, Commit):
            uses.work |= self._work[step.queue]
            uses.is_filled |= step.queue is Queue.COPY
        elif isinstance(step, Async):
            uses.work.add(view.operation)
            uses.is_filled = True
            if not mbarrier.announced and self._overflows(view, step, mbarrier, int(lanes[0])):
                return
        else:
            batch.synchronised_at[lanes] = view.time
        uses.signalled_in[lanes - uses.first], uses.signalled_at[lanes - uses.first] = phase, view.time

    def _overflows(self, view: InstructionView, step: Async, mbarrier: Mbarrier, lane: int) -> bool:
        """Notes bytes that nothing has announced. Says whether they are meant for the phase that has just ended."""
        uses, batch = self._state_of(view, mbarrier)
        is_same_run = uses.signalled_at[lane - uses.first] >= batch.synchronised_at[lane]
        if uses.sends_first or not (is_same_run and uses.signalled_in[lane - uses.first] == mbarrier.phase - 1 >= 0):
            uses.sends_first |= mbarrier.block == view.threads.block[lane]
            return False
        counts = uses.counts[mbarrier.phase - 1]
        uses.overflow = uses.overflow or replace(counts, landed=dict(counts.landed))
        if uses.overflow.phase == counts.phase and step.signal is not None:
            size = -view.integers(step.signal.expected_bytes, Purpose.COUNT)[view.lanes == lane][0] & _WORD_MASK
            uses.overflow.landed[view.operation] = uses.overflow.landed.get(view.operation, 0) + int(size)
        return True

    def _state_of(self, view: InstructionView, mbarrier: Mbarrier) -> tuple[_Uses, _Lanes]:
        if view.threads not in self._lanes:
            self._lanes[view.threads] = _Lanes(view.threads.count)
        if mbarrier not in self._uses:
            size = view.threads.per_block * view.threads.geometry.cluster.volume
            self._uses[mbarrier] = _Uses(mbarrier.initialised_in // size * size, *np.full((4, size), _NONE))
        return self._uses[mbarrier], self._lanes[view.threads]

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        self._lanes.pop(threads, None)
        self._left_over += [mbarrier for mbarrier in mbarriers if mbarrier.pending_bytes < 0]
        for mbarrier in mbarriers:
            if uses := self._uses.get(mbarrier):
                uses.forget_lanes()

    def retired(self, view: InstructionView, mbarrier: Mbarrier, lane: int) -> None:
        if uses := self._uses.get(mbarrier):
            uses.forget_lanes()

    def explained(self, defects: Sequence[Defect]) -> list[Defect]:
        """Replaces the races that a wrong count or parity explains by that cause, and adds the bytes left over."""
        found = [self._cause_of(defect) or defect for defect in defects]
        found += [self._byte_mismatch(mbarrier) for mbarrier in self._left_over]
        return list({defect.key: defect for defect in reversed(found)}.values())[::-1]

    def _cause_of(self, race: Defect) -> Defect | None:
        if not race.is_race:
            return None
        pair = (race.conflicts[0].earlier, race.conflicts[0].later)
        signalled = [(mbarrier, uses) for mbarrier, uses in self._uses.items() if not uses.work.isdisjoint(pair)]
        for mbarrier, uses in signalled:
            if uses.overflow:
                cause = self._byte_mismatch(mbarrier)
                return replace(cause, conflicts=race.conflicts, is_certain=race.is_certain)
        waits = [uses.stale for _, uses in signalled if uses.stale and (uses.stale.phases or uses.is_filled)]
        waits += [self._after_repeated[each] for each in pair if each in self._after_repeated]
        # A wait is early only if there was a further phase to wait for.
        if wait := next((each for each in waits if _goes_on(each.mbarrier, each.phases)), None):
            other = "an earlier run of itself" if pair[0] is pair[1] else f"line {pair[0].line}"
            consequence = f"So line {pair[1].line} races with {other}."
            cause = _early_wait(wait, consequence, dict.fromkeys(pair, "one of the accesses that race"))
            return replace(cause, conflicts=race.conflicts, is_certain=race.is_certain)
        return None

    def contributors(self, mbarrier: Mbarrier) -> Iterator[tuple[Operation, str]]:
        yield mbarrier.initialised_by, f"it expects {counted(mbarrier.expected, 'arrival')} in each phase"
        for operation in self._uses[mbarrier].signallers if mbarrier in self._uses else ():
            if operation not in mbarrier.landed:
                yield operation, "this counts towards it"

    @property
    def overfull(self) -> list[Mbarrier]:
        """The mbarriers that have had more arrivals than they expect."""
        return [mbarrier for mbarrier in self._uses if mbarrier.pending < 0]

    def hang(self, fault: Fault, details: str) -> Defect:
        """Explains a deadlock in which threads poll mbarriers. Most of them only wait for those that are at fault."""
        waits = [(stall.operation, *poll) for stall in fault.stalls for poll in stall.polled.items()]
        defects = (defect for wait in waits for defect in self._reasons_to_hang(*wait, details))
        defect = min(defects, key=lambda ranked: ranked[0])[1]
        others = [(stall.operation, str(stall)) for stall in fault.stalls if stall.operation not in defect.operations]
        return replace(defect, related=(*defect.related, *others)[:MOST_RELATED])

    def _reasons_to_hang(
        self, wait: Operation, mbarrier: Mbarrier, lane: int, details: str
    ) -> Iterator[tuple[_Evidence, Defect]]:
        """Yields the possible causes, each with the evidence for it."""
        uses, related = self._uses.get(mbarrier), tuple(self.contributors(mbarrier))
        unseen = mbarrier.phase - (max(uses.phases_seen_by(lane), 0) if uses else 0)
        is_untouched = mbarrier.pending == mbarrier.expected and not (mbarrier.announced or mbarrier.landed)

        def endless(kind: DefectKind, cause: str, advice: str = "") -> Defect:
            return Defect(kind, wait, f"this wait never ends, as {cause}. {advice}{details}", related)

        if mbarrier.pending_bytes:
            mismatch = self._byte_mismatch(mbarrier, wait)
            yield (_Evidence.SOME_BYTES if mbarrier.pending else _Evidence.DIRECT), mismatch
        for early in self._waits_behind(wait, mbarrier, lane, unseen) if uses else ():
            consequence = f"So {mbarrier} runs ahead of the wait at line {wait.line}, which never ends."
            yield _Evidence.DIRECT, _early_wait(early, consequence, {wait: "threads wait here for ever"})
        if unseen == 1 and is_untouched:
            parity = mbarrier.phase % 2
            advice = (
                f"Phase {mbarrier.phase - 1} of {mbarrier} is complete, and has parity {1 - parity}. These threads "
                f"have not waited for that phase, but ask for parity {parity}. The parity starts at 0, and flips each "
                "time that the same mbarrier is used again. "
            )
            yield _Evidence.MISSED_PHASE, endless(DefectKind.MBARRIER_PARITY, "it has the wrong parity", advice)
        if unseen > 1:
            advice = "Either it expects too few arrivals, or they come without a wait for these threads. "
            cause = f"the mbarrier has run {unseen} phases ahead of it"
            yield _Evidence.OVERTAKEN, endless(DefectKind.MBARRIER, cause, advice)
        is_first = mbarrier.phase == 0 and (uses is None or uses.phases_seen_by(lane) == _NONE)
        if is_untouched and is_first and _guards_a_refill(wait, self._flows[wait]):
            advice = (
                "It asks for parity 0, and so for the release of a stage that has never been filled. A producer's "
                "first wait for an empty stage takes parity 1, which passes at once. "
            )
            yield _Evidence.FIRST_REFILL, endless(DefectKind.MBARRIER_PARITY, "it has the wrong parity", advice)
        evidence = _Evidence.SOME_ARRIVALS if mbarrier.pending < mbarrier.expected else _Evidence.NONE
        yield evidence, endless(DefectKind.MBARRIER, "the mbarrier's arrivals do not add up")

    def _waits_behind(self, wait: Operation, mbarrier: Mbarrier, lane: int, unseen: int) -> Iterator[_StaleWait]:
        """Yields the stale waits that have let threads signal the mbarrier before the lane could see its phase."""
        uses = self._uses[mbarrier]
        repeated = (self._after_repeated[each] for each in uses.signallers if each in self._after_repeated)
        yield from (each for each in repeated if unseen or _goes_on(each.mbarrier, each.phases))
        if unseen and uses.phases_seen_by(lane) == _NONE and _guards_a_refill(wait, self._flows[wait]):
            stale = (each.stale for each in self._uses.values() if each.stale)
            yield from (each for each in stale if not _guards_a_refill(each.operation, self._flows[each.operation]))

    def _byte_mismatch(self, mbarrier: Mbarrier, wait: Operation | None = None) -> Defect:
        """`wait` is one that never ends."""
        effect = f"The wait at line {wait.line} never ends." if wait else _ENDS_EARLY
        counts = self._uses[mbarrier].overflow or _ByteCounts(mbarrier.phase, mbarrier.announced, mbarrier.landed)
        places = dict(self.contributors(mbarrier))
        places |= {operation: f"{size} bytes are expected here" for operation, size in counts.announced.items()}
        places |= {operation: f"{size} bytes land from here" for operation, size in counts.landed.items()}
        main = next(iter({**counts.announced, **counts.landed}))
        del places[main]
        related = [*([(wait, "threads wait here for ever")] if wait else []), *reversed(places.items())]
        message = (
            f"the byte counts of an mbarrier do not add up. In phase {counts.phase}, {mbarrier} is told to expect "
            f"{sum(counts.announced.values())} bytes, and {sum(counts.landed.values())} are sent. {effect}"
        )
        return Defect(DefectKind.MBARRIER, main, message, tuple(related[:MOST_RELATED]))


def _goes_on(mbarrier: Mbarrier, phase: int) -> bool:
    return mbarrier.phase > phase or mbarrier.pending < mbarrier.expected


def _early_wait(wait: _StaleWait, consequence: str, related: dict[Operation, str]) -> Defect:
    parity = (wait.phases - 1) % 2
    found = "It has passed with that parity before" if wait.is_repeated else "That passes before any phase has ended"
    message = (
        f"this wait passes too soon, as it has the wrong parity. Here {wait.thread} asks {wait.mbarrier} for parity "
        f"{parity}. {found}; a wait for phase {wait.phases} takes parity {1 - parity}. {consequence}"
    )
    return Defect(DefectKind.MBARRIER_PARITY, wait.operation, message, tuple(related.items()))


def _guards_a_refill(wait: Operation, flow: ControlFlow) -> bool:
    """Says whether bytes may be announced or sent after the wait, before any other work, arrival or barrier."""
    operations, refills = flow.routine.operations, []

    def successors(operation: Operation) -> list[Operation]:
        for step in operation.steps() or ():
            if isinstance(step, Async | MbarrierUpdate | Barrier):
                refills.append(_is_refill(step))
                return []
        positions = [*operation.targets, *([operation.position + 1] if operation.falls_through else [])]
        return [operations[position] for position in positions if position < len(operations)]

    return bool(list(reachable([wait], successors))) and any(refills)


def _is_refill(step: Step) -> bool:
    if isinstance(step, MbarrierUpdate):
        return step.expected_bytes.value != 0
    return isinstance(step, Async) and (step.signal is not None or step.queue is Queue.COPY)
