"""Shows that the one order in which the threads were run stands for all.

Unlike the race detector, which may miss a race but never invents one, this misses none: it keeps every access that
can still matter, compares blocks with each other, and takes order from barriers alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, cast

from ptxrw.ir.program import Operation
from ptxrw.machine.happens_before import Synchronisation
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.symbolic.ledger import ConflictingAccess, RaceError, SideConditions, SymbolicConflict
from ptxrw.machine.symbolic.values import Value, as_term
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.terms.term import FALSE, TRUE, Term
from ptxrw.undecided import UndecidedError

READ = "read"
_WIDEST_CELL = 16
_MOST_CELLS_OF_A_READ = 1 << 12


class Stored(NamedTuple):
    value: Value
    offset: int
    size: int


Kind: TypeAlias = Hashable
"""`READ`, what is `Stored`, or the name of an atomic operation. Accesses of one kind can go in any order."""


@record
class Clock:
    """The order among the threads of one batch."""

    threads: Threads
    synchronisation: Synchronisation


class AccessRecord(NamedTuple):
    clock: Clock
    lane: int
    stamp: int  # the time, or minus the ticket of a copy
    kind: Kind
    condition: Term
    operation: Operation
    is_plain: bool

    def follows(self, earlier: AccessRecord) -> bool:
        """Must be asked while this access is under way."""
        if earlier.clock is not self.clock:
            return False
        synchronisation = self.clock.synchronisation
        if earlier.stamp < 0:
            return bool(synchronisation.copies.are_over_for(*_singly(self.lane, earlier.lane, -earlier.stamp)))
        return earlier.lane == self.lane or bool(
            synchronisation.ordering.knows(*_singly(self.lane, earlier.lane, earlier.stamp))
        )

    @property
    def accessor(self) -> ConflictingAccess:
        verb = "reads" if self.kind == READ else "writes" if isinstance(self.kind, Stored) else "updates"
        return ConflictingAccess(self.operation, self.clock.threads.identify(self.lane), verb, self.is_plain)


def _singly(*numbers: int) -> tuple[Indices, ...]:
    """numpy indexes with plain numbers too, and far more quickly than with arrays of one."""
    return cast("tuple[Indices, ...]", numbers)


@dataclass(slots=True)
class _Cell:
    replicas: list[AccessRecord] = field(default_factory=list)  # the last certain store, and any that repeat its value
    before: list[AccessRecord] = field(default_factory=list)  # what those must follow
    since: dict[Kind, list[AccessRecord]] = field(default_factory=dict)

    def copy(self) -> _Cell:
        return _Cell(list(self.replicas), self.before, {kind: list(each) for kind, each in self.since.items()})

    def others(self, kind: Kind) -> Iterator[AccessRecord]:
        return (record for other, records in self.since.items() if other != kind for record in records)


class History:
    """Of one storage. Cells are as wide as its narrowest access, and none is kept until something is written."""

    def __init__(self, region: Region, ledger: SideConditions, normalised: Callable[[Term], Term]) -> None:
        self._region = region
        self._ledger = ledger
        self._normalised = normalised
        self._width = _WIDEST_CELL
        self._cells: dict[int, _Cell] = {}
        self._early_reads: list[tuple[AccessRecord, int, int]] = []

    def note(self, record: AccessRecord, offset: int, size: int) -> None:
        if record.kind == READ and not self._cells:
            self._early_reads.append((record, offset, size))
            return
        while self._early_reads:
            read, *span = self._early_reads.pop()
            for _, cell in self._cells_at(*span):
                cell.since.setdefault(READ, []).append(read)
        for start, cell in self._cells_at(offset, size):
            for earlier in self._enter(cell, record):
                if not record.follows(earlier):
                    self._clash(earlier, record, start)

    def _cells_at(self, offset: int, size: int) -> Iterator[tuple[int, _Cell]]:
        while (offset | size) % self._width:
            self._width //= 2
            self._cells |= {start + self._width: cell.copy() for start, cell in self._cells.items()}
        if size > _MOST_CELLS_OF_A_READ * self._width:
            raise UndecidedError(
                f"{self._region} is large, and is both written and read at addresses that depend on the data"
            )
        for start in range(offset, offset + size, self._width):
            yield start, self._cells.get(start) or self._cells.setdefault(start, _Cell())

    def _enter(self, cell: _Cell, record: AccessRecord) -> Iterable[AccessRecord]:
        """Gives the accesses that this one must follow."""
        if record.condition is TRUE and isinstance(record.kind, Stored):
            if cell.since.keys() <= {READ} and self._repeats(cell, record):
                cell.replicas.append(record)
            else:
                cell.before = [*cell.replicas, *cell.others(record.kind)]
                cell.replicas, cell.since = (
                    [record],
                    {kind: each for kind, each in cell.since.items() if kind == record.kind},
                )
            return cell.before
        cell.since.setdefault(record.kind, []).append(record)
        has_the_value = record.kind == READ and any(map(record.follows, cell.replicas))
        return [*(() if has_the_value else cell.replicas), *cell.others(record.kind)]

    def _repeats(self, cell: _Cell, record: AccessRecord) -> bool:
        if not cell.replicas:
            return False
        last = cell.replicas[-1]
        return last.kind == record.kind or (not record.follows(last) and self._values_differ(last, record) is FALSE)

    def _values_differ(self, earlier: AccessRecord, later: AccessRecord) -> Term:
        match earlier.kind, later.kind:
            case Stored(first, offset, size), Stored(second) as other if (other.offset, other.size) == (offset, size):
                return self._normalised(~as_term(first, 8 * size).equals(as_term(second, 8 * size)))
        return TRUE

    def _clash(self, earlier: AccessRecord, later: AccessRecord, offset: int) -> None:
        condition = self._normalised(earlier.condition & later.condition)
        if condition is FALSE or condition in self._ledger.conflicts:
            return
        place = f"offset {offset % self._region.stride} of {self._region}"
        conflict = SymbolicConflict(
            earlier.accessor, later.accessor, self._region.space, place, self._values_differ(earlier, later)
        )
        if condition is TRUE:
            raise RaceError(conflict)
        self._ledger.conflicts[condition] = conflict
