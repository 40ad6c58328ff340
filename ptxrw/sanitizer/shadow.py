"""Who has lately read and written each cell of a region. Memory is kept only for the cells that are touched."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np

from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes

# A record is a lane, a stamp and an operation's number. The stamp is a time, minus a copy's ticket, or 0 for nothing.
LANE, STAMP, OPERATION = range(3)
# A cell has four records of each kind: of the last access's lowest and highest lane, and two that those displaced.
SLOTS = 4

_NUMBER_SIZE = 4
_WIDEST_CELL = 4
_LOGGED_STORES = 256


@record
class LoggedStore:
    time: int
    cells: Indices
    records: Indices


class Shadow:
    """A cell is as wide as the narrowest access so far."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.width = _WIDEST_CELL
        self.count = 1  # cell 0 stands for none
        self._numbers = self._new_numbers()
        self.offsets: Indices = np.zeros(1, np.int64)
        self.values: Lanes = np.zeros(1, np.uint64)
        self.has_value: Flags = np.zeros(1, np.bool_)
        self.changed_at: Indices = np.zeros(1, np.int64)
        self.is_replicated: Flags = np.zeros(1, np.bool_)  # its value has been stored by more than one thread
        self.records: dict[str, Indices] = {}  # by kind of access
        self.stores: deque[LoggedStore] = deque(maxlen=_LOGGED_STORES)

    def _new_numbers(self) -> PagedBytes:
        return PagedBytes((self._size // self.width + 1) * _NUMBER_SIZE, lambda start, stop: np.zeros(0, np.uint8))

    def records_of(self, kind: str) -> Indices:
        if kind not in self.records:
            self.records[kind] = np.zeros((len(self.offsets), SLOTS, 3), np.int64)
        return self.records[kind]

    def cells(self, offsets: Indices, size: int) -> Indices:
        """Those of the first access, then those of the second, and so on."""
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
        """Each cell becomes a copy of the one at its index in `sources`."""
        self.offsets, self.values, self.has_value = self.offsets[sources], self.values[sources], self.has_value[sources]
        self.changed_at, self.is_replicated = self.changed_at[sources], self.is_replicated[sources]
        self.records = {kind: records[sources] for kind, records in self.records.items()}

    def _refine(self, width: int) -> None:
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
        """The value of each cell of accesses of that size. Values that are no machine words are told apart by hash."""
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
