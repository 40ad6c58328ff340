"""Lays a routine out as a list of slots in topological order, in which only the latch of a loop leads backwards."""

from enum import IntEnum
from functools import cached_property
from typing import TypeAlias

from ptxrw.analysis.control_flow import Block, ControlFlow, Loop
from ptxrw.analysis.liveness import Liveness
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Step
from ptxrw.ir.symbols import Register
from ptxrw.records import record

ProgramPoint: TypeAlias = tuple[int, ...]
"""A program point lists the slot of each call in progress, and then the slot in the innermost routine."""

FINISHED: ProgramPoint = (1 << 62,)


@record
class LoopHead:
    """Stands before a loop. The slots up to `latch` are its body."""

    loop: Loop
    latch: int


@record
class LoopLatch:
    """Ends a loop's body. The back edges meet here."""

    head: int


@record
class RoutineEnd:
    """Ends the routine."""


Slot: TypeAlias = Operation | LoopHead | LoopLatch | RoutineEnd


class Stop(IntEnum):
    """How a thread may end other than by returning. B must keep the first two, and may do anything for the third."""

    TRAP = 1
    FAILED_ASSERT = 2
    UNDEFINED = 3


def trap_at(operation: Operation, stop: Stop) -> ProgramPoint:
    """Returns the point of a thread that has stopped. It lies beyond `FINISHED`, and records how and at which line."""
    return FINISHED[0] + stop, operation.line


def is_trap(point: ProgramPoint) -> bool:
    return point > FINISHED


def stop_at(point: ProgramPoint) -> Stop:
    return Stop(point[0] - FINISHED[0])


def following(point: ProgramPoint) -> ProgramPoint:
    return beside(point, point[-1] + 1)


def beside(point: ProgramPoint, index: int) -> ProgramPoint:
    """Returns the point of another slot within the same call."""
    return (*point[:-1], index)


class LinearCode:
    """Holds the slots of one routine, whose control flow must be reducible."""

    def __init__(self, flow: ControlFlow) -> None:
        self.flow = flow
        self.routine: Routine = flow.routine
        self.slots: list[Slot] = []
        self._index_of: dict[int, int] = {}  # by an operation's position
        self._spans: dict[Block, range] = {}
        self._steps: dict[Operation, tuple[Step, ...] | None] = {}
        self._live: dict[Block, set[Register]] = {}
        self._lay_out()
        self.end = len(self.slots) - 1

    def _lay_out(self) -> None:
        placed: set[Block] = set()
        open_loops = [(-1, iter(self.flow.order))]
        while open_loops:
            head, blocks = open_loops[-1]
            block = next((each for each in blocks if each not in placed), None)
            if block is None:
                open_loops.pop()
                self._close(head)
                continue
            placed.add(block)
            if (loop := self.flow.loops.get(block)) is not None:
                open_loops.append((len(self.slots), iter(sorted(loop.blocks, key=self.flow.rank.__getitem__))))
                self.slots.append(LoopHead(loop, 0))
            for operation in block.operations:
                self._index_of[operation.position] = len(self.slots)
                self.slots.append(operation)

    def _close(self, head: int) -> None:
        if head >= 0 and isinstance(opened := self.slots[head], LoopHead):
            self.slots[head] = LoopHead(opened.loop, len(self.slots))
            self._spans[opened.loop.header] = range(head, len(self.slots))
            self.slots.append(LoopLatch(head))
        else:
            self.slots.append(RoutineEnd())

    def target(self, source: int, position: int) -> int:
        """Returns the slot that a thread in the slot `source` goes to, to reach the operation at that position."""
        block = self.flow.block_at(position)
        if block is self.flow.exit:
            return self.end
        if block.start == position and (span := self._spans.get(block)) is not None:
            return span.stop if source in span else span.start
        return self._index_of[position]

    def steps(self, operation: Operation) -> tuple[Step, ...] | None:
        if operation not in self._steps:
            self._steps[operation] = operation.steps()
        return self._steps[operation]

    def starts_block(self, index: int) -> bool:
        slot = self.slots[index]
        return not isinstance(slot, Operation) or self.flow.block_of(slot).start == slot.position

    def live_at(self, index: int) -> set[Register] | None:
        """Returns the live registers, or None if the slot does not start a block."""
        match self.slots[index]:
            case LoopHead(loop):
                block = loop.header
            case LoopLatch(head):
                return self.live_at(head)
            case Operation() as operation if self.starts_block(index):
                block = self.flow.block_of(operation)
            case _:
                return None
        if block not in self._live:
            self._live[block] = self._liveness.live_in(block)
        return self._live[block]

    @cached_property
    def _liveness(self) -> Liveness:
        return Liveness(self.flow)

    def line_at(self, index: int) -> int:
        operations = (slot for slot in self.slots[index:] if isinstance(slot, Operation))
        return next(operations, self.routine.operations[-1]).line

    def body_of(self, head: int) -> list[Operation]:
        """Returns the operations of the loop with this head."""
        slot = self.slots[head]
        assert isinstance(slot, LoopHead)
        return [each for each in self.slots[head : slot.latch] if isinstance(each, Operation)]
