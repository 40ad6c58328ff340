"""The race checker of symbolic execution. It shows that the one schedule that was run stands for all.

The sanitizer's race detector may miss a race but never invents one. This checker misses none: it keeps every access
that can still matter, compares blocks with each other, and takes happens-before only from barriers, mbarriers and
waits, which `phases` shows to be the same under every schedule. Asynchronous work owns its bytes until it is known to
be complete, and work in the async proxy follows an ordinary write only through a proxy fence.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Wait
from ptxrw.launch.tensor_maps import MAP_SIZE
from ptxrw.machine.happens_before.clocks import ClockLayer
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.preconditions import check_remote_access
from ptxrw.machine.symbolic.inputs import maps_held_by
from ptxrw.machine.symbolic.phases import BarrierPhases, MbarrierPhases
from ptxrw.machine.symbolic.values import Value, as_term
from ptxrw.machine.threads import ThreadId, Threads
from ptxrw.records import record
from ptxrw.terms.term import FALSE, TRUE, Term
from ptxrw.undecided import UndecidedError

READ = "read"
_WIDEST_CELL = 16
_MBARRIER_SIZE = 8
_MOST_CELLS_OF_A_READ = 1 << 12


class StoredValue(NamedTuple):
    value: Value
    offset: int
    size: int


CommutingClass: TypeAlias = Hashable
"""`READ`, a `StoredValue`, or a key for an atomic operation. Accesses of one class can happen in any order."""


@record
class ConflictingAccess:
    operation: Operation
    thread: ThreadId
    verb: str
    is_plain: bool  # neither atomic nor volatile, so a conflict with it is a data race


@record
class SymbolicConflict:
    """Two accesses to one location that nothing orders, and whose order may matter."""

    earlier: ConflictingAccess
    later: ConflictingAccess
    space: str
    location: str
    values_differ: Term
    is_unordered: bool  # for certain, and not just for want of an edge that this checker does not take


class RaceError(Exception):
    """Ends a run at a conflict that happens on every input."""

    def __init__(self, conflict: SymbolicConflict) -> None:
        super().__init__(conflict)
        self.conflict = conflict


class BatchOrder:
    """Happens-before among the threads of a batch.

    It also checks that a block is running whenever another block, or asynchronous work, accesses its shared memory.
    """

    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self.synchronisation = Synchronisation(threads)
        self.barriers = BarrierPhases(threads, self.synchronisation)
        self.mbarriers = MbarrierPhases(threads, self.synchronisation)
        self.is_complete = True  # it lacks no edge that the sanitizer grants, so a conflict is certain to be a race
        self._remote_accesses: dict[tuple[int, int], tuple[int, Operation]] = {}  # the last, by lane and owning block
        self._async_accesses: dict[tuple[int, int, int], Operation] = {}  # by lane, owning block and stamp
        self._products: dict[int, tuple[Indices, Indices]] = {}  # a warpgroup's lanes and tickets, by its first stamp
        self._known: set[tuple[int, int, int, int, ClockLayer]] = set()
        self._known_at = 0

    def note_shared_access(self, view: InstructionView, access: Access, lane: int, owner: int, stamp: int) -> None:
        if is_remote := owner != self.threads.block[lane]:
            check_remote_access(view.operation, access)
            if not self.synchronisation.met_at["cluster"][lane]:
                raise UndecidedError("this reaches into a block that may not have started")
        if stamp < 0:
            self._async_accesses[lane, owner, stamp] = view.operation
        elif is_remote:
            self._remote_accesses[lane, owner] = stamp, view.operation

    def finish(self) -> None:
        """Checks what must hold once all threads have exited."""
        self.mbarriers.finish()
        for (lane, owner), (time, operation) in self._remote_accesses.items():
            if not self._follow(np.flatnonzero(self.threads.block == owner), lane, time, ClockLayer.CAUSAL).any():
                raise UndecidedError("this reaches into a block that may have exited", operation.line)
        for (lane, owner, stamp), operation in self._async_accesses.items():
            if not self._follow(np.flatnonzero(self.threads.block == owner), lane, stamp, ClockLayer.CAUSAL).any():
                raise UndecidedError("a block may exit while this still uses its shared memory", operation.line)

    def note_products(self, lanes: Indices) -> None:
        """Notes that warpgroups have begun a product. Its reads have the stamp of the first lane of each."""
        for _, rows in grouped(self.threads.warpgroup[lanes]):
            tickets = self.synchronisation.work.tickets(lanes[rows], writing=False)
            self._products[-int(tickets[0])] = lanes[rows], tickets

    def await_products(self, view: InstructionView, step: Wait, completed: Iterable[tuple[Indices, int]]) -> None:
        """Completes the lanes' own groups. Unlike the sanitizer, it lets the wait order no other access."""
        self.synchronisation.ordering.now = view.time
        self.synchronisation.work.wait(view.lanes, step)
        for lanes, issued_at in completed:
            is_member = self.threads.warpgroup == self.threads.warpgroup[lanes[0]]
            self.mbarriers.relay(is_member, issued_at, lanes, view.time)

    def follows(self, later: "AccessRecord", earlier: "AccessRecord", layer: ClockLayer) -> bool:
        """Says whether an access that is under way happens after another. A product must do so in all its lanes."""
        if self._known_at != self.synchronisation.ordering.now:
            self._known, self._known_at = set(), self.synchronisation.ordering.now
        if (key := (later.lane, later.stamp, earlier.lane, earlier.stamp, layer)) not in self._known:
            lanes = self._products[later.stamp][0] if later.stamp in self._products else _as_indices(later.lane)[0]
            if not np.all(self._follow(lanes, earlier.lane, earlier.stamp, layer)):
                return False
            self._known.add(key)
        return True

    def _follow(self, lanes: Indices, other: int, stamp: int, layer: ClockLayer) -> Flags:
        if stamp in self._products:  # it is one operation, so any of its lanes can wait for it
            is_complete = self.synchronisation.work.completed_for(np.reshape(lanes, (-1, 1)), *self._products[stamp])
            return np.asarray(is_complete.any(axis=1))
        if stamp < 0:
            return self.synchronisation.work.completed_for(lanes, *_as_indices(other, -stamp), layer=layer)
        return self.synchronisation.ordering.knows(lanes, *_as_indices(other, stamp), layer=layer)


class AccessRecord(NamedTuple):
    order: BatchOrder
    lane: int
    stamp: int  # the time, or minus the ticket of asynchronous work
    kind: CommutingClass
    condition: Term
    operation: Operation
    is_plain: bool
    proxy: ClockLayer | None = None  # for an access in the async proxy, the layer of its state space's proxy fences

    def happens_after(self, earlier: "AccessRecord") -> bool:
        """Reads the current vector clocks, so the answer is right only while this access is under way."""
        if earlier.order is not self.order:
            return False
        if self.proxy and not earlier.proxy and earlier.kind != READ:
            return self.order.follows(self, earlier, self.proxy)
        is_own = earlier.lane == self.lane and earlier.stamp > 0
        return is_own or self.order.follows(self, earlier, ClockLayer.CAUSAL)

    def described(self) -> ConflictingAccess:
        verb = "reads" if self.kind == READ else "writes" if isinstance(self.kind, StoredValue) else "updates"
        return ConflictingAccess(self.operation, self.order.threads.identify(self.lane), verb, self.is_plain)


def _as_indices(*numbers: int) -> tuple[Indices, ...]:
    # numpy indexes with plain numbers too, and far more quickly than with arrays of one.
    return cast("tuple[Indices, ...]", numbers)


@dataclass(slots=True)
class _Cell:
    stores: list[AccessRecord] = field(default_factory=list)  # the last unconditional one, and any of the same value
    before: list[AccessRecord] = field(default_factory=list)  # the accesses that those stores must happen after
    since: dict[CommutingClass, list[AccessRecord]] = field(default_factory=dict)

    def copy(self) -> "_Cell":
        return _Cell(list(self.stores), self.before, {kind: list(each) for kind, each in self.since.items()})

    def not_commuting_with(self, kind: CommutingClass) -> Iterator[AccessRecord]:
        return (access for other, accesses in self.since.items() if other != kind for access in accesses)


class RegionHistory:
    """Remembers the accesses to a region, and enters those that conflict in `conflicts`, by their condition.

    Cells are as wide as the narrowest access, and none is kept until something is written.
    """

    def __init__(
        self, region: Region, conflicts: dict[Term, SymbolicConflict], normalised: Callable[[Term], Term]
    ) -> None:
        self._region = region
        self._maps = maps_held_by(region)
        self._conflicts = conflicts
        self._normalised = normalised
        self._width = _WIDEST_CELL
        self._cells: dict[int, _Cell] = {}
        self._early_reads: list[tuple[AccessRecord, int, int]] = []
        self.mbarriers: set[int] = set()  # the offsets of those that are valid. `phases` checks their uses

    def add(self, access: AccessRecord, offset: int, size: int) -> None:
        if self.mbarriers and not self.mbarriers.isdisjoint(range(offset & -_MBARRIER_SIZE, offset + size)):
            raise UndecidedError("this accesses the bytes of an mbarrier that has not been invalidated")
        if self._maps and access.kind != READ and any(-size < offset - start < MAP_SIZE for start in self._maps):
            raise UndecidedError("this writes the bytes of a tensor map, which are opaque")
        if access.kind == READ and not self._cells:
            self._early_reads.append((access, offset, size))
            return
        while self._early_reads:
            read, *span = self._early_reads.pop()
            for _, cell in self._cells_at(*span):
                cell.since.setdefault(READ, []).append(read)
        for start, cell in self._cells_at(offset, size):
            for earlier in self._enter(cell, access):
                if not access.happens_after(earlier):
                    self._report(earlier, access, start)

    def _cells_at(self, offset: int, size: int) -> Iterator[tuple[int, _Cell]]:
        while (offset | size) % self._width:
            self._width //= 2
            self._cells |= {start + self._width: cell.copy() for start, cell in self._cells.items()}
        if size > _MOST_CELLS_OF_A_READ * self._width:
            reason = f"{self._region} is large, and is both written and read at addresses that depend on the data"
            raise UndecidedError(reason)
        for start in range(offset, offset + size, self._width):
            yield start, self._cells.get(start) or self._cells.setdefault(start, _Cell())

    def _enter(self, cell: _Cell, access: AccessRecord) -> Iterable[AccessRecord]:
        """Enters the access in the cell, and returns the accesses that it must happen after."""
        if access.condition is TRUE and isinstance(access.kind, StoredValue):
            if cell.since.keys() <= {READ} and self._stores_the_same(cell, access):
                cell.stores.append(access)
            else:
                cell.before = [*cell.stores, *cell.not_commuting_with(access.kind)]
                cell.stores = [access]
                cell.since = {kind: each for kind, each in cell.since.items() if kind == access.kind}
            return cell.before
        cell.since.setdefault(access.kind, []).append(access)
        # The stores all leave one value, so a read that happens after any of them sees it.
        sees_the_value = access.kind == READ and any(map(access.happens_after, cell.stores))
        return [*(() if sees_the_value else cell.stores), *cell.not_commuting_with(access.kind)]

    def _stores_the_same(self, cell: _Cell, access: AccessRecord) -> bool:
        if not cell.stores:
            return False
        last = cell.stores[-1]
        return last.kind == access.kind or (not access.happens_after(last) and self._differ(last, access) is FALSE)

    def _differ(self, earlier: AccessRecord, later: AccessRecord) -> Term:
        """Returns the condition under which the accesses are not two stores of one value."""
        match earlier.kind, later.kind:
            case StoredValue(value, offset, size), StoredValue() as other if other[1:] == (offset, size):
                return self._normalised(~as_term(value, 8 * size).equals(as_term(other.value, 8 * size)))
        return TRUE

    def _report(self, earlier: AccessRecord, later: AccessRecord, offset: int) -> None:
        condition = self._normalised(earlier.condition & later.condition)
        if condition is FALSE or condition in self._conflicts:
            return
        if later.proxy and later._replace(proxy=None).happens_after(earlier):
            raise UndecidedError(f"no proxy fence lies between this and the write at line {earlier.operation.line}")
        region, differ = self._region, self._differ(earlier, later)
        location = region.place(offset % region.stride)
        is_unordered = earlier.order.is_complete and later.order.is_complete
        conflict = SymbolicConflict(
            earlier.described(), later.described(), region.space, location, differ, is_unordered
        )
        if condition is TRUE:
            raise RaceError(conflict)
        self._conflicts[condition] = conflict
