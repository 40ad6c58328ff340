"""Mbarrier objects. Their state is kept beside memory, as its encoding there is opaque."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, MbarrierInit, MbarrierTest, MbarrierUpdate
from ptxrw.machine.domain import Purpose, grouped, spread
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.frames import InstructionContext
from ptxrw.machine.regions import Region
from ptxrw.machine.threads import Indices
from ptxrw.machine.transfers import request_of, taking_part
from ptxrw.terms.evaluation import signed_lanes
from ptxrw.terms.term import Term

_LARGEST_COUNT = (1 << 20) - 1


@dataclass(eq=False)
class Mbarrier:
    region: Region
    offset: int  # in the region's storage
    initialised_by: Operation
    initialised_in: int  # the lane
    initialised_at: int  # the batch's count of instructions
    expected: int  # arrivals in each phase
    pending: int
    phase: int = 0
    # The bytes that each operation has announced, or landed, in this phase.
    announced: dict[Operation, int] = field(default_factory=dict)
    landed: dict[Operation, int] = field(default_factory=dict)
    debtor: Operation | None = None  # a copy of unknown size, which is taken to bring all the bytes still expected

    @property
    def pending_bytes(self) -> int:
        return sum(self.announced.values()) - sum(self.landed.values())

    def change(self, operation: Operation, expected_bytes: int, dropped: int, arrivals: int) -> None:
        if expected_bytes:
            ledger = self.announced if expected_bytes > 0 else self.landed
            ledger[operation] = ledger.get(operation, 0) + abs(expected_bytes)
        self.expected -= dropped
        self.pending -= arrivals
        if self.pending == 0 and self.pending_bytes == 0 and (expected_bytes or arrivals):
            self.phase, self.pending = self.phase + 1, self.expected
            self.announced, self.landed = {}, {}

    def settle_debt(self) -> None:
        if self.debtor is not None and self.pending == 0:
            debtor, self.debtor = self.debtor, None
            self.change(debtor, -self.pending_bytes, dropped=0, arrivals=0)

    def __str__(self) -> str:
        offset = self.offset % self.region.stride
        return f"the mbarrier at {self.region.name}{f'+{offset}' if offset else ''}"


class Mbarriers:
    def __init__(self) -> None:
        self.objects: dict[tuple[Region, int], Mbarrier] = {}
        self.last_refusals: dict[Operation, list[Mbarrier]] = {}  # those that each test last found incomplete

    def initialise(self, context: InstructionContext, step: MbarrierInit) -> bool:
        if part := taking_part(context, step.access):
            counts = None if step.count is None else part.integers(step.count, Purpose.COUNT)
            for place, rows in _places(part, step.access):
                _scramble(part, *place, step.access.size)
                if counts is None:
                    self.objects.pop(place, None)
                elif 1 <= (count := int(counts[rows[-1]])) <= _LARGEST_COUNT:
                    self.objects[place] = Mbarrier(
                        *place,
                        context.operation,
                        int(part.lanes[rows[-1]]),
                        context.batch.scheduler.steps,
                        count,
                        count,
                    )
                else:
                    raise part.fault(FaultKind.MBARRIER, rows[-1], f"an mbarrier cannot expect {count} arrivals")
            context.batch.note_change()
        return True

    def update(self, context: InstructionContext, step: MbarrierUpdate) -> bool:
        if part := taking_part(context, step.access):
            changes = np.stack([_signed(part, term) for term in (step.expected_bytes, step.dropped, step.arrivals)], 1)
            found = np.zeros((len(context.lanes), 2), np.int64)
            found[np.searchsorted(context.lanes, part.lanes)] = self._change(part, step.access, changes)
            for result, numbers in zip((step.phase, step.pending), found.T, strict=True):
                if result is not None:
                    inverted = context.batch.grid.settings.arrangement.inverted_bits(result.width)
                    context.give(result, numbers.astype(np.uint64) ^ np.uint64(inverted))
        return True

    def land(self, context: InstructionContext, signal: Access, sizes: Indices) -> None:
        """Counts the bytes that each lane's copy has delivered."""
        self._change(context, signal, np.outer(sizes, [-1, 0, 0]))

    def owe_what_is_expected(self, context: InstructionContext, signal: Access) -> bool:
        """For copies of unknown size, which land when somebody waits. Says whether any bytes are expected."""
        for mbarrier, _ in self._reached(context, signal):
            if mbarrier.pending_bytes <= 0:
                return False
            mbarrier.debtor = context.operation
        return True

    def _change(self, context: InstructionContext, access: Access, changes: Indices) -> Indices:
        """A lane's row of `changes` has the numbers for `Mbarrier.change`. Gives the phase and count that it finds."""
        found = np.zeros((len(context.lanes), 2), np.int64)
        for mbarrier, rows in self._reached(context, access):
            # Lanes that only arrive, and all within one phase, are counted together.
            together = not changes[rows, 0].any() and changes[rows, 2].sum() <= mbarrier.pending
            for party in [rows] if together else rows[context.batch.lane_order, None]:
                for observer in context.batch.observers:
                    observer.signalled(context, mbarrier, context.lanes[party])
                earlier = np.cumsum(changes[party, 2]) - changes[party, 2]
                found[party, 0], found[party, 1] = mbarrier.phase, mbarrier.pending - earlier
                mbarrier.change(context.operation, *changes[party].sum(axis=0).tolist())
                if mbarrier.pending < 0 or mbarrier.expected < 0:
                    raise context.fault(FaultKind.MBARRIER, party[0], _excess(mbarrier))
        context.batch.note_change()
        return found

    def test(self, context: InstructionContext, step: MbarrierTest) -> bool:
        parities = context.integers(step.parity, Purpose.COUNT)
        done = np.zeros(len(context.lanes), np.bool_)
        refusals = self.last_refusals[context.operation] = []
        for mbarrier, rows in self._reached(context, step.access):
            mbarrier.settle_debt()
            done[rows] = parities[rows] != mbarrier.phase % 2
            if not done[rows].all():
                refusals.append(mbarrier)
            for observer in context.batch.observers if done[rows].any() else ():
                observer.awaited(context, mbarrier, context.lanes[rows[done[rows]]])
        context.give(step.done, done)
        return True

    def _reached(self, context: InstructionContext, access: Access) -> Iterator[tuple[Mbarrier, Indices]]:
        for place, rows in _places(context, access):
            if place not in self.objects:
                raise context.fault(FaultKind.MBARRIER, rows[0], f"no mbarrier has been initialised here in {place[0]}")
            yield self.objects[place], rows


def _scramble(context: InstructionContext, region: Region, offset: int, size: int) -> None:
    """What the bytes held before is gone, and what they hold now is not for the kernel to know."""
    context.batch.memory.storage(region).store(np.array([offset]), size, context.batch.domain.undefined(8 * size, 1))


def _excess(mbarrier: Mbarrier) -> str:
    waiting = f", while {mbarrier.pending_bytes} bytes keep the phase open" if mbarrier.pending_bytes else ""
    return f"more arrivals reach {mbarrier} than it expects{waiting}"


def _signed(context: InstructionContext, term: Term) -> Indices:
    return spread(signed_lanes(context.numbers(term, Purpose.COUNT), term.width), len(context.lanes))


def _places(context: InstructionContext, access: Access) -> Iterator[tuple[tuple[Region, int], Indices]]:
    for reach in context.batch.memory.resolve(context, request_of(context, access, writes=True)):
        if reach.region.space != "shared":
            row = 0 if reach.rows is None else reach.rows[0]
            raise context.fault(
                FaultKind.WRONG_SPACE, row, f"an mbarrier must be in shared memory, not in {reach.region}"
            )
        for offset, rows in grouped(reach.offsets):
            yield (reach.region, offset), rows if reach.rows is None else reach.rows[rows]
