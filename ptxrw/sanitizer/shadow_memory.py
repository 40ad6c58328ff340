"""Shadow memory: a few recent accesses of each cell of a region, for the race detector to check new ones against."""

from collections import deque
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes

Records: TypeAlias = NDArray[np.int32]

# A record is the numbers of a thread and of an accessor, and a stamp: a time, a copy's ticket negated, or 0 if empty.
THREAD, STAMP, ACCESSOR = range(3)
# A cell has five records of each kind. Two are for the lowest and highest lane of the last access, two for those that
# they displaced, and the last for the latest that a thread of another block displaced.
SLOTS = 5

_NUMBER_SIZE = 4
_WIDEST_CELL = 4
_LOGGED_STORES = 256


@record
class LoggedStore:
    number: int
    cells: Indices
    records: Records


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
        self.records: dict[str, Records] = {}  # by kind of access
        self.stores: deque[LoggedStore] = deque(maxlen=_LOGGED_STORES)

    def _new_numbers(self) -> PagedBytes:
        return PagedBytes((self._size // self.width + 1) * _NUMBER_SIZE, lambda start, stop: np.zeros(0, np.uint8))

    def records_of(self, kind: str) -> Records:
        if kind not in self.records:
            self.records[kind] = np.zeros((len(self.offsets), SLOTS, 3), np.int32)
        return self.records[kind]

    def cells(self, offsets: Indices, size: int) -> Indices:
        """Returns the numbers of the cells that the accesses cover, one access after another."""
        if size < self.width:
            self._refine(size)
        covered = (offsets[:, None] + np.arange(0, size, self.width)).ravel()
        places = covered // self.width * _NUMBER_SIZE
        cells = self._numbers.load(places, _NUMBER_SIZE)
        if not cells.all():
            self._add(np.unique(covered[cells == 0]))
            cells = self._numbers.load(places, _NUMBER_SIZE)
        return cells.view(np.int64)

    def _add(self, offsets: Indices) -> None:
        first, self.count = self.count, self.count + len(offsets)
        if self.count > len(self.offsets):
            self._rearrange(np.concatenate([np.arange(first), np.zeros(2 * self.count - first, np.int64)]))
        self.offsets[first : self.count] = offsets
        self._number(first)

    def _number(self, first: int) -> None:
        places = self.offsets[first : self.count] // self.width * _NUMBER_SIZE
        self._numbers.store(places, _NUMBER_SIZE, np.arange(first, self.count))

    def _rearrange(self, sources: Indices) -> None:
        """Makes each cell a copy of the cell that `sources` names for it."""
        self.offsets, self.values, self.has_value = self.offsets[sources], self.values[sources], self.has_value[sources]
        self.changed_at, self.is_replicated = self.changed_at[sources], self.is_replicated[sources]
        self.records = {kind: records[sources] for kind, records in self.records.items()}

    def _refine(self, width: int) -> None:
        """Splits every cell into narrower ones."""
        parts = self.width // width
        values = self.values[1 : self.count].astype(f"<u{self.width}").view(f"<u{width}")
        self._rearrange(np.concatenate([[0], np.arange(1, self.count).repeat(parts)]))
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
            return (
                np.stack(elements, axis=1).astype(f"<u{element_size}").view(f"<u{self.width}").ravel().astype(np.uint64)
            )
        starts = range(0, size, self.width)
        hashes = [
            hash((start % element_size, *values[start // element_size : -(-(start + self.width) // element_size)]))
            for values in zip(*elements, strict=True)
            for start in starts
        ]
        return np.array(hashes, np.int64).view(np.uint64)
