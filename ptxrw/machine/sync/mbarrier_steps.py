"""The steps that initialise, update and test mbarriers."""

from collections.abc import Iterator

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Async, Commit, MbarrierInit, MbarrierTest, MbarrierUpdate
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Flags, Indices, broadcast, grouped
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.transfers import active_lanes, request_of
from ptxrw.terms.evaluation import signed_lanes
from ptxrw.terms.term import Term

_LARGEST_COUNT = (1 << 20) - 1
_LATE_TESTS = 4


class Mbarriers:
    def __init__(self) -> None:
        self.objects: dict[tuple[Region, int], Mbarrier] = {}
        # The mbarriers that each test last found incomplete, each with a lane that tested it.
        self.last_failed: dict[Operation, dict[Mbarrier, int]] = {}
        self._tries: dict[Mbarrier, tuple[int, Indices]] = {}

    def initialise(self, context: InstructionContext, step: MbarrierInit) -> bool:
        if part := active_lanes(context, step.access):
            counts = None if step.count is None else part.integers(step.count, Purpose.COUNT)
            for place, rows in _places(part, step.access):
                for observer in context.state.observers if place in self.objects else ():
                    observer.retired(part, self.objects[place], int(part.lanes[rows[-1]]))
                _make_undefined(part, *place, step.access.size)
                if counts is None:
                    self.objects.pop(place, None)
                elif 1 <= (count := int(counts[rows[-1]])) <= _LARGEST_COUNT:
                    self.objects[place] = Mbarrier(
                        *place,
                        context.operation,
                        int(part.lanes[rows[-1]]),
                        context.time,
                        count,
                        count,
                    )
                else:
                    raise part.fault(FaultKind.MBARRIER, rows[-1], f"an mbarrier cannot expect {count} arrivals")
            context.note_change()
        return True

    def update(self, context: InstructionContext, step: MbarrierUpdate) -> bool:
        if part := active_lanes(context, step.access):
            changes = np.stack([_signed(part, term) for term in (step.expected_bytes, step.dropped, step.arrivals)], 1)
            found = np.zeros((len(context.lanes), 2), np.int64)
            found[np.searchsorted(context.lanes, part.lanes)] = self._change(part, step.access, changes)
            for result, numbers in zip((step.phase, step.pending), found.T, strict=True):
                if result is not None:
                    inverted = context.state.settings.arrangement.inverted_bits(result.width)
                    context.give(result, numbers.astype(np.uint64) ^ np.uint64(inverted))
        return True

    def _change(self, context: InstructionContext, access: Access, changes: Indices) -> Indices:
        """Applies each lane's row of `changes` with `Mbarrier.change`. Returns the phase and count it found."""
        found = np.zeros((len(context.lanes), 2), np.int64)
        is_deferred = isinstance(context.current_step, Async | Commit)
        for mbarrier, rows in self._addressed(context, access):
            # Lanes that only arrive, and all within one phase, are counted together.
            together = not changes[rows, 0].any() and changes[rows, 2].sum() <= mbarrier.pending
            for group in [rows] if together else rows[context.state.lane_order, None]:
                for observer in context.state.observers:
                    observer.signalled(context, mbarrier, context.lanes[group])
                earlier = np.cumsum(changes[group, 2]) - changes[group, 2]
                found[group, 0], found[group, 1] = mbarrier.phase, mbarrier.pending - earlier
                mbarrier.signallers.update([None] if is_deferred else context.lanes[group].tolist())
                mbarrier.change(context.operation, *changes[group].sum(axis=0).tolist())
                if mbarrier.pending < 0 or mbarrier.expected < 0:
                    raise context.fault(FaultKind.MBARRIER, group[0], _excess(mbarrier))
        context.note_change()
        return found

    def test(self, context: InstructionContext, step: MbarrierTest) -> bool:
        parities = context.integers(step.parity, Purpose.COUNT)
        done = np.zeros(len(context.lanes), np.bool_)
        failed = self.last_failed[context.operation] = {}
        for mbarrier, rows in self._addressed(context, step.access):
            done[rows] = parities[rows] != mbarrier.phase % 2
            if context.state.settings.late_phases and mbarrier.phase:
                lanes = context.lanes[rows]
                # A phase that a thread has completed all by itself cannot be late for that thread.
                is_own = [mbarrier.last_signallers == {lane} for lane in lanes.tolist()]
                done[rows] &= self._has_tried_enough(context, mbarrier, lanes) | is_own
            if not done[rows].all():
                failed[mbarrier] = int(context.lanes[rows[~done[rows]][0]])
            for observer in context.state.observers if done[rows].any() else ():
                observer.awaited(context, mbarrier, context.lanes[rows[done[rows]]])
        context.give(step.done, done)
        return True

    def _has_tried_enough(self, context: InstructionContext, mbarrier: Mbarrier, lanes: Indices) -> Flags:
        """Counts the lanes' tests since the last phase completed. The first few behave as if it had not."""
        phase, tries = self._tries.get(mbarrier, (0, None))
        if tries is None or phase != mbarrier.phase:
            tries = np.zeros(context.threads.count, np.int64)
            self._tries[mbarrier] = mbarrier.phase, tries
        tries[lanes] += 1
        if (tries[lanes] <= _LATE_TESTS).any():
            context.note_change()
        return tries[lanes] > _LATE_TESTS

    def _addressed(self, context: InstructionContext, access: Access) -> Iterator[tuple[Mbarrier, Indices]]:
        for place, rows in _places(context, access):
            if place not in self.objects:
                raise context.fault(FaultKind.MBARRIER, rows[0], f"no mbarrier has been initialised here in {place[0]}")
            yield self.objects[place], rows


def _make_undefined(context: InstructionContext, region: Region, offset: int, size: int) -> None:
    """An mbarrier's bytes are opaque, so a plain load of them gives undefined bits."""
    context.memory.storage(region).store(np.array([offset]), size, context.domain.undefined(8 * size, 1))


def _excess(mbarrier: Mbarrier) -> str:
    waiting = f", while {mbarrier.pending_bytes} bytes keep the phase open" if mbarrier.pending_bytes else ""
    return f"more arrivals reach {mbarrier} than it expects{waiting}"


def _signed(context: InstructionContext, term: Term) -> Indices:
    return broadcast(signed_lanes(context.numbers(term, Purpose.COUNT), term.width), len(context.lanes))


def _places(context: InstructionContext, access: Access) -> Iterator[tuple[tuple[Region, int], Indices]]:
    for target in context.resolve(request_of(context, access, writes=True)):
        if target.region.space != "shared":
            row = 0 if target.rows is None else target.rows[0]
            raise context.fault(
                FaultKind.WRONG_SPACE, row, f"an mbarrier must be in shared memory, not in {target.region}"
            )
        for offset, rows in grouped(target.offsets):
            yield (target.region, offset), rows if target.rows is None else target.rows[rows]
