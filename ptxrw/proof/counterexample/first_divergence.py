"""Finds the first divergence: the earliest pair of instructions at which the sides compute different values.

This is a dynamic backward slice from each side's store, which stops at any value that the other side has too. So code
that takes another way to the same number is skipped, and the sides need not look alike.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Exchange, MemoryLoad, MemoryStore
from ptxrw.ir.structure import terms_in
from ptxrw.ir.symbols import Register, content
from ptxrw.ir.types import TypeKind
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.lanes import Indices, broadcast
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import ThreadId
from ptxrw.proof.counterexample.evidence import lane_of
from ptxrw.sanitizer.execution import Cell
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import mask
from ptxrw.terms.walk import subterms

_MOST_RECORDED = 1 << 23  # values
_MOST_FOLLOWED = 3000
_NARROWEST_PART = 16


@dataclass(frozen=True, eq=False)
class _Event:
    """Lanes have given a register its values, or have stored them."""

    time: int
    decoded: DecodedOperation
    frame: Hashable
    lanes: Indices
    values: Lanes
    width: int

    @property
    def load(self) -> MemoryLoad | None:
        return next((step for step in self.decoded.effects or () if isinstance(step, MemoryLoad)), None)

    @property
    def is_store(self) -> bool:
        return any(isinstance(step, MemoryStore) for step in self.decoded.effects or ())

    @property
    def is_shuffle(self) -> bool:
        return any(isinstance(step, Exchange) and len(step.reads) == 1 for step in self.decoded.effects or ())

    @property
    def data(self) -> list[Register]:
        """The registers that the operation reads, other than predicates and those that address memory."""
        addresses = subterms(term for name, term in terms_in(self.decoded.effects) if name == "address")
        addressing = [term.attribute for term in addresses]
        sources = self.decoded.operation.sources
        return [each for each in sources if each.type.kind is not TypeKind.PREDICATE and each not in addressing]


@dataclass(frozen=True)
class TracedValue:
    event: _Event
    row: int

    @property
    def operation(self) -> Operation:
        return self.event.decoded.operation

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
class BlockTrace(Observer):
    """Records every value that one block computes or stores."""

    cell: Cell
    thread: ThreadId
    store: TracedValue | None = None  # the last to the cell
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

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        size = access.size // max(len(access.written), 1)
        for number, values in enumerate(access.written if self._recorded < _MOST_RECORDED else ()):
            self._stores.append(event := self._event(view, access.lanes, values, 8 * size))
            starts = access.offsets + number * size
            hits = np.flatnonzero((starts <= self.cell.offset) & (self.cell.offset < starts + size))
            if len(hits) and access.region.space == "global" and access.region.name == self.cell.output.name:
                self.store, self.decision = TracedValue(event, int(hits[-1])), self._last_guarded

    def _event(self, view: InstructionView, lanes: Indices, values: Lanes, width: int) -> _Event:
        self._recorded += len(lanes)
        return _Event(self._time, view.decoded, view.frame, lanes, values, width)

    def history(self, is_followed: Callable[[TracedValue], bool]) -> list[TracedValue]:
        """Returns the values that went into the store, nearest first."""
        found = dict.fromkeys(self.sources(self.store) if self.store else ())
        pending = list(found)
        for value in pending:
            for source in self.sources(value) if len(found) < _MOST_FOLLOWED else ():
                if source not in found and is_followed(source):
                    found[source] = None
                    pending.append(source)
        return pending

    def sources(self, value: TracedValue) -> Iterator[TracedValue]:
        """Yields a value's inputs. For a load or a shuffle, that is the latest store or nearest lane with its bits."""
        event, lane = value.event, int(value.event.lanes[value.row])
        if event.load:
            earlier = (store for store in reversed(self._stores) if store.time < event.time)
            copies = (copy for store in earlier for copy in _with_bits(store, value.bits, lane))
            yield from [copy for copy in [next(copies, None)] if copy is not None and value.bits]
            return
        sources = [source for each in event.data for source in self._last_write(event, each, lane)]
        if event.is_shuffle and sources:
            yield from _with_bits(sources[0].event, value.bits, lane - lane % WARP_SIZE)
        elif event.is_store:
            yield from [source for source in sources if source.bits & mask(value.width) == value.bits][:1] or sources
        else:
            yield from sources

    def _last_write(self, reader: _Event, register: Register, lane: int) -> list[TracedValue]:
        writes = self._writes[reader.frame, register]
        for index in reversed(range(bisect_left(writes, reader.time, key=lambda event: event.time))):
            if len(rows := np.flatnonzero(writes[index].lanes == lane)):
                return [TracedValue(writes[index], int(rows[0]))]
        return []


def _with_bits(event: _Event, bits: int, near: int) -> list[TracedValue]:
    rows = np.flatnonzero(event.values == bits) if bits <= mask(event.width) else ()
    return [TracedValue(event, int(min(rows, key=lambda row: abs(event.lanes[row] - near))))] if len(rows) else []


def _loads_global(event: _Event) -> bool:
    return event.load is not None and event.load.access.space == "global"


def first_divergence(first: BlockTrace, second: BlockTrace) -> tuple[TracedValue, TracedValue] | None:
    own, other = _earliest_unmatched(first, second), _earliest_unmatched(second, first)
    return (own, other) if own and other else None


def _earliest_unmatched(trace: BlockTrace, other: BlockTrace) -> TracedValue | None:
    known = {bits for value in other.history(lambda _: True) for bits in (value.bits, *value.halves)}

    def is_unmatched(value: TracedValue) -> bool:
        is_wider_load = value.event.load is not None and value.halves <= known
        return value.bits not in known and not is_wider_load

    history = [value for value in trace.history(is_unmatched) if not value.event.is_store]
    computed = [value for value in history if value.event.data or _loads_global(value.event)]
    return min(computed or history, key=lambda value: value.event.time, default=trace.store)
