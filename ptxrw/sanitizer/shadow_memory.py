"""Shadow memory: a few recent accesses of each cell of a region, for the race detector to check new ones against."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.machine.lanes import Flags, Indices, distinct
from ptxrw.machine.memory.access import hull
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes

Records: TypeAlias = NDArray[np.int32]

# A record is the numbers of a thread and of an accessor, and a stamp: a time, a copy's ticket negated, or 0 if empty.
THREAD, STAMP, ACCESSOR = range(3)
# The slots of a cell. The first two are for the lowest and highest lane of the last access, the next two for those that
# they displaced, and the last for the latest that a thread of another block displaced.
LOWEST, HIGHEST, DISPLACED_LOWEST, DISPLACED_HIGHEST, FOREIGN = range(5)

_NUMBER_SIZE = 4
_WIDEST_CELL = 4
_LOGGED_STORES = 256


@record
class LoggedStore:
    number: int
    cells: Indices
    records: Records


class RecordTable:
    """The records of one kind of access. A slot takes up memory only once it is used, with a row for each field.

    Until two lanes of an access meet in a cell, the lowest lane is also the highest, and has no second record.
    """

    def __init__(self, capacity: int) -> None:
        self.slots: dict[int, Records] = {LOWEST: np.zeros((3, capacity), np.int32)}
        self.latest: float = 0  # of all stamps; infinite once one is a ticket
        self.span = range(0)  # covers the bytes whose records are not known to be settled

    def get(self, cells: Indices, slot: int = LOWEST) -> Records:
        return self.slots[slot].take(cells, axis=1).T

    def unsettled(self, cells: Indices, slot: int, settled: int) -> tuple[Indices, Records]:
        """Returns the rows whose cells have a record in that slot with a ticket or a later time, and those records."""
        rows = (self.slots[slot][STAMP].take(cells).view(np.uint32) > settled).nonzero()[0]
        return rows, self.get(cells if len(rows) == len(cells) else cells[rows], slot)

    def put(self, cells: Indices, slot: int, records: Records) -> None:
        if slot not in self.slots:
            self.slots[slot] = np.zeros(self.slots[LOWEST].shape, np.int32)
        for field, values in zip(self.slots[slot], records.T, strict=True):
            field[cells] = values

    def clear(self, cells: Indices) -> None:
        for fields in self.slots.values():
            fields[STAMP][cells] = 0

    def tell_lanes_apart(self) -> None:
        """Gives the highest lanes records of their own."""
        if HIGHEST not in self.slots:
            twins = ((LOWEST, HIGHEST), (DISPLACED_LOWEST, DISPLACED_HIGHEST))
            self.slots |= {high: self.slots[low].copy() for low, high in twins if low in self.slots}

    def cover(self, span: range, stamp: float, settled: int) -> None:
        """Notes that these bytes get records. Those with stamps up to `settled` can no longer race."""
        self.span = hull(self.span, span) if self.latest > settled else span
        self.latest = max(self.latest, stamp)

    def may_race(self, span: range, settled: int) -> bool:
        return self.latest > settled and overlap(self.span, span)

    @property
    def has_tickets(self) -> bool:
        return self.latest == math.inf


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


class ShadowMemory:
    """The recent accesses to each cell of a region, and its value. A cell is as wide as the narrowest access so far.

    Only the cells that have been accessed take up memory. They are numbered in the order of their first access.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.width = _WIDEST_CELL
        self.count = 1  # cell 0 stands for none
        self._numbers = self._new_numbers()
        self.offsets: Indices = np.zeros(1, np.int64)
        self.values: Lanes = np.zeros(1, np.uint64)
        self.has_value: Flags = np.zeros(1, np.bool_)
        self.store_count = 0  # instructions
        self.changed_at: Indices = np.zeros(1, np.int64)  # by that count
        self.is_replicated: Flags = np.zeros(1, np.bool_)  # its value has been stored by more than one thread
        self._marks: Indices = np.zeros(1, np.int64)  # scratch space
        self.records: dict[str, RecordTable] = {}  # by kind of access
        self.stores: deque[LoggedStore] = deque(maxlen=_LOGGED_STORES)

    def _new_numbers(self) -> PagedBytes:
        return PagedBytes((self._size // self.width + 1) * _NUMBER_SIZE, lambda start, stop: np.zeros(0, np.uint8))

    def records_of(self, kind: str) -> RecordTable:
        if kind not in self.records:
            self.records[kind] = RecordTable(len(self.offsets))
        return self.records[kind]

    def cells(self, offsets: Indices, size: int) -> Indices:
        """Returns the numbers of the cells that the accesses cover, one access after another."""
        self.fit(size)
        covered = offsets if size == self.width else (offsets[:, None] + np.arange(0, size, self.width)).ravel()
        places = covered if self.width == _NUMBER_SIZE else covered * (_NUMBER_SIZE // self.width)
        cells = self._numbers.load(places, _NUMBER_SIZE)
        if np.count_nonzero(cells) < len(cells):
            self._add(distinct(covered[cells == 0]))
            cells = self._numbers.load(places, _NUMBER_SIZE)
        return cells.view(np.int64)

    def has_repeats(self, cells: Indices) -> bool:
        rows = np.arange(len(cells))
        self._marks[cells] = rows
        return bool(np.count_nonzero(self._marks.take(cells) != rows))

    def _add(self, offsets: Indices) -> None:
        first, self.count = self.count, self.count + len(offsets)
        if self.count > len(self.offsets):
            self._rearrange(partial(_extended, length=2 * self.count))
        self.offsets[first : self.count] = offsets
        self._number(first)

    def _number(self, first: int) -> None:
        places = self.offsets[first : self.count] // self.width * _NUMBER_SIZE
        self._numbers.store(places, _NUMBER_SIZE, np.arange(first, self.count))

    def _rearrange(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> None:
        """Replaces each array whose last axis runs over the cells."""
        self.offsets, self.values, self.has_value = map(change, (self.offsets, self.values, self.has_value))
        self.changed_at, self.is_replicated = change(self.changed_at), change(self.is_replicated)
        self._marks = np.zeros(len(self.offsets), np.int64)
        for table in self.records.values():
            table.slots = {slot: change(fields) for slot, fields in table.slots.items()}

    def fit(self, width: int) -> None:
        """Splits every cell, if it is wider than that."""
        if width >= self.width:
            return
        parts = self.width // width
        values = self.values[1 : self.count].astype(f"<u{self.width}").view(f"<u{width}")
        self._rearrange(partial(np.take, indices=np.append(0, np.arange(1, self.count).repeat(parts)), axis=-1))
        self.width, self.count = width, len(self.offsets)
        self._numbers = self._new_numbers()
        self.values[1:] = values
        self.offsets[1:] += np.arange(self.count - 1) % parts * width
        self._number(1)
        self.stores.clear()

    def split(self, elements: Sequence[Lanes], size: int) -> Lanes:
        """Cuts the accessed values into one for each cell. A value that is wider than a machine word is hashed."""
        element_size = size // len(elements)
        if elements[0].dtype != object:
            if size == element_size == self.width:
                return elements[0]
            words = np.empty((len(elements[0]), len(elements)), f"<u{element_size}")
            for column, element in zip(words.T, elements, strict=True):
                column[:] = element
            return words.view(f"<u{self.width}").ravel().astype(np.uint64)
        starts = range(0, size, self.width)
        hashes = [
            hash((start % element_size, *values[start // element_size : -(-(start + self.width) // element_size)]))
            for values in zip(*elements, strict=True)
            for start in starts
        ]
        return np.array(hashes, np.int64).view(np.uint64)


def _extended(array: NDArray[Any], length: int) -> NDArray[Any]:
    longer = np.zeros((*array.shape[:-1], length), array.dtype)
    longer[..., : array.shape[-1]] = array
    return longer
