"""Finds the earliest pair of instructions at which the sides part.

From each side's store, the values are followed back to what made them, for as long as the other side has no such
value. So code that takes another way to the same number is passed over, and the sides need not look alike.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register, content
from ptxrw.ir.types import TypeKind
from ptxrw.isa.operands import Address, atoms
from ptxrw.machine.lanes import Indices, broadcast
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import ThreadId
from ptxrw.proof.counterexample.traffic import lane_of
from ptxrw.sanitizer.execution import Cell
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import mask

_MOST_RECORDED = 1 << 23  # values
_MOST_FOLLOWED = 3000
_NARROWEST_PART = 16


@dataclass(frozen=True, eq=False)
class _Event:
    """Lanes have given a register its values, or have stored them."""

    time: int
    operation: Operation
    frame: Hashable
    lanes: Indices
    values: Lanes
    width: int


@dataclass(frozen=True)
class Value:
    event: _Event
    row: int

    @property
    def operation(self) -> Operation:
        return self.event.operation

    @property
    def bits(self) -> int:
        return int(self.event.values[self.row])

    @property
    def width(self) -> int:
        return self.event.width

    @property
    def halves(self) -> set[int]:
        half = self.width // 2
        return {self.bits & mask(half), self.bits >> half} if half >= _NARROWEST_PART else {self.bits}


@dataclass
class Trace(Observer):
    """All that one block computes."""

    cell: Cell
    thread: ThreadId
    store: Value | None = None  # the last to the cell
    decision: Operation | None = None  # the thread's last guarded operation, up to that store
    _time: int = 0
    _recorded: int = 0
    _last_guarded: Operation | None = None
    _writes: dict[tuple[Hashable, Register], list[_Event]] = field(default_factory=lambda: defaultdict(list))
    _stores: list[_Event] = field(default_factory=list)

    def issued(self, view: InstructionView) -> None:
        self._time += 1
        if view.operation.guard is not None and lane_of(view.threads, self.thread) in view.lanes:
            self._last_guarded = view.operation
            if self.store is None:
                self.decision = view.operation

    def completed(self, view: InstructionView) -> None:
        for register in view.operation.writes:
            if self._recorded < _MOST_RECORDED:
                values = broadcast(view.value(content(register)), len(view.lanes))
                self._writes[view.frame, register].append(self._event(view, view.lanes, values, register.type.width))

    def accessed(self, view: InstructionView, touch: MemoryAccess) -> None:
        size = touch.size // max(len(touch.written), 1)
        for number, values in enumerate(touch.written if self._recorded < _MOST_RECORDED else ()):
            self._stores.append(event := self._event(view, touch.lanes, values, 8 * size))
            starts = touch.offsets + number * size
            hits = np.flatnonzero((starts <= self.cell.offset) & (self.cell.offset < starts + size))
            if len(hits) and touch.region.space == "global" and touch.region.name == self.cell.output.name:
                self.store, self.decision = Value(event, int(hits[-1])), self._last_guarded

    def _event(self, view: InstructionView, lanes: Indices, values: Lanes, width: int) -> _Event:
        self._recorded += len(lanes)
        return _Event(self._time, view.operation, view.frame, lanes, values, width)

    def history(self, is_followed: Callable[[Value], bool]) -> list[Value]:
        """The stored value and those that went into it, nearest first."""
        found = dict.fromkeys(self._sources(self.store) if self.store else ())
        pending = list(found)
        for value in pending:
            for source in self._sources(value) if len(found) < _MOST_FOLLOWED else ():
                if source not in found and is_followed(source):
                    found[source] = None
                    pending.append(source)
        return pending

    def _sources(self, value: Value) -> Iterator[Value]:
        """Memory and shuffles are crossed by looking for the latest store, or the neighbour, with the same bits."""
        event, lane = value.event, int(value.event.lanes[value.row])
        if event.operation.opcode == "ld":
            earlier = (store for store in reversed(self._stores) if store.time < event.time)
            copies = (copy for store in earlier for copy in _with_bits(store, value.bits, lane))
            yield from [copy for copy in [next(copies, None)] if copy is not None and value.bits]
            return
        sources = [source for each in _data_of(event.operation) for source in self._last_write(event, each, lane)]
        if event.operation.opcode == "shfl" and sources:
            yield from _with_bits(sources[0].event, value.bits, lane - lane % WARP_SIZE)
        elif event.operation.opcode == "st":
            yield from [source for source in sources if source.bits & mask(value.width) == value.bits][:1] or sources
        else:
            yield from sources

    def _last_write(self, reader: _Event, register: Register, lane: int) -> list[Value]:
        writes = self._writes[reader.frame, register]
        for index in reversed(range(bisect_left(writes, reader.time, key=lambda event: event.time))):
            if len(rows := np.flatnonzero(writes[index].lanes == lane)):
                return [Value(writes[index], int(rows[0]))]
        return []


def _with_bits(event: _Event, bits: int, near: int) -> list[Value]:
    rows = np.flatnonzero(event.values == bits) if bits <= mask(event.width) else ()
    return [Value(event, int(min(rows, key=lambda row: abs(event.lanes[row] - near))))] if len(rows) else []


def _data_of(operation: Operation) -> list[Register]:
    operands = (operand for operand in operation.operands[1:] if not isinstance(operand, Address))
    registers = (atom for operand in operands for atom in atoms(operand) if isinstance(atom, Register))
    return [register for register in registers if register.type.kind is not TypeKind.PREDICATE]


def parting_of(first: Trace, second: Trace) -> tuple[Value, Value] | None:
    own, other = _earliest_alone(first, second), _earliest_alone(second, first)
    return (own, other) if own and other else None


def _earliest_alone(trace: Trace, other: Trace) -> Value | None:
    known = {bits for value in other.history(lambda _: True) for bits in (value.bits, *value.halves)}

    def is_alone(value: Value) -> bool:
        is_wider_load = value.operation.opcode == "ld" and value.halves <= known
        return value.bits not in known and not is_wider_load

    history = [value for value in trace.history(is_alone) if value.operation.opcode != "st"]
    computed = [value for value in history if _data_of(value.operation) or "global" in value.operation.spelling]
    return min(computed or history, key=lambda value: value.event.time, default=trace.store)
