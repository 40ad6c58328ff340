"""Bytes that cost memory and time only where they are touched."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.machine.lanes import Indices, distinct
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.operators import mask
from ptxrw.undecided import UndecidedError

Bytes: TypeAlias = NDArray[np.uint8]

_SMALLEST_PAGE_BITS = 12
_TABLE_BITS = 22  # pages grow so that there are no more than this many
_MOST_RESIDENT = 8 << 30
_MOST_CONTIGUOUS = 8 << 20  # bytes; up to this size the pages lie in their order, and need no translation
_FILLED_AT_ONCE = 256  # pages
_WORD_SIZE = WORD // 8
_WORDS = {size: np.dtype(f"<u{size}") for size in (1, 2, 4, 8)}


class PagedBytes:
    """`initial(start, stop)` gives the first contents of a range, or of a leading part of it, with zeros after that."""

    def __init__(self, size: int, initial: Callable[[int, int], Bytes]) -> None:
        self.size = size
        self._initial = initial
        self._page_bits = max(_SMALLEST_PAGE_BITS, size.bit_length() - _TABLE_BITS)
        self._page_size = 1 << self._page_bits
        pages = -(-size >> self._page_bits)
        self._slots = np.zeros(pages, np.int64)  # each page's place in the pool, from 1; 0 until it is touched
        self._written = np.zeros(pages, np.bool_)
        self._is_contiguous = size <= _MOST_CONTIGUOUS
        self._used = 1
        self._use(np.zeros((1 + pages * self._is_contiguous, self._page_size), np.uint8))

    def _use(self, pool: Bytes) -> None:
        self._pool = pool
        first = pool[1:] if self._is_contiguous else pool
        self._words = {size: first.ravel().view(word) for size, word in _WORDS.items()}

    def load(self, offsets: Indices, size: int) -> Lanes:
        if size > _WORD_SIZE:
            low, high = (self.load(offsets + half, _WORD_SIZE).astype(object) for half in (0, _WORD_SIZE))
            return np.asarray(low | high << WORD)
        places = self._places(offsets, size)
        return self._words[size].take(places).astype(np.uint64, copy=False)

    def store(self, offsets: Indices, size: int, values: Lanes) -> None:
        if size > _WORD_SIZE:
            self.store(offsets, _WORD_SIZE, values & mask(WORD))
            self.store(offsets + _WORD_SIZE, _WORD_SIZE, values >> WORD)
            return
        places = self._places(offsets, size)
        self._words[size][places] = values
        self._written[offsets >> self._page_bits] = True

    def _places(self, offsets: Indices, size: int) -> Indices:
        """Returns the indices among the words of that size, and fills the pages that are touched for the first time."""
        if not self._is_contiguous:
            offsets = self._slots_of(offsets) << self._page_bits | offsets & self._page_size - 1
        elif self._used <= len(self._slots):
            self._slots_of(offsets)
        return offsets >> size.bit_length() - 1

    def _slots_of(self, offsets: Indices) -> Indices:
        pages = offsets >> self._page_bits
        slots: Indices = self._slots.take(pages)
        if np.count_nonzero(slots) < slots.size:
            self._materialise(distinct(pages[slots == 0]))
            slots = self._slots.take(pages)
        return slots

    def _materialise(self, pages: Indices) -> None:
        needed = self._used + len(pages)
        if needed * self._page_size > _MOST_RESIDENT:
            raise UndecidedError(f"the run touches more than {_MOST_RESIDENT >> 30} GiB of one buffer")
        if needed > len(self._pool):
            grown = np.zeros((min(2 * needed, len(self._slots) + 1), self._page_size), np.uint8)
            grown[: self._used] = self._pool[: self._used]
            self._use(grown)
        self._slots[pages] = pages + 1 if self._is_contiguous else np.arange(self._used, needed)
        self._used = needed
        for run in _runs(pages):
            for first in run[::_FILLED_AT_ONCE]:
                span = self._span(range(first, min(first + _FILLED_AT_ONCE, run.stop)))
                contents = self._initial(span.start, span.stop)
                self._pool[self._slots[first] :].ravel()[: len(contents)] = contents

    def _span(self, pages: range) -> range:
        return range(pages.start * self._page_size, min(pages.stop * self._page_size, self.size))

    @property
    def written_ranges(self) -> list[range]:
        """The ranges of byte offsets, in whole pages and in order, outside which nothing was stored."""
        return [self._span(run) for run in _runs(np.flatnonzero(self._written))]

    def read(self, start: int = 0, stop: int | None = None) -> Bytes:
        """Returns a copy of the present contents, up to `stop` or the end."""
        stop = self.size if stop is None else min(stop, self.size)
        contents = np.zeros(max(stop - start, 0), np.uint8)
        first = start >> self._page_bits
        present = self._slots[first : -(-stop >> self._page_bits)] != 0
        for run in _runs(np.flatnonzero(~present) + first):
            low, high = max(run.start * self._page_size, start), min(run.stop * self._page_size, stop)
            initial = self._initial(low, high)
            contents[low - start : low - start + len(initial)] = initial
        for run in _runs(np.flatnonzero(present) + first):
            origin = run.start * self._page_size
            low, high = max(origin, start), min(run.stop * self._page_size, stop)
            pages = self._pool[self._slots[run.start : run.stop]].ravel()
            contents[low - start : high - start] = pages[low - origin : high - origin]
        return contents

    def differences(self, other: PagedBytes) -> Indices:
        """Returns the offsets, in order, at which two runs from the same initial contents have left different bytes."""
        found = [
            np.flatnonzero(self.read(span.start, span.stop) != other.read(span.start, span.stop)) + span.start
            for span in map(self._span, _runs(np.flatnonzero(self._written | other._written)))
        ]
        return np.concatenate([np.zeros(0, np.int64), *found])


def _runs(numbers: Indices) -> Iterator[range]:
    """Groups ascending numbers into ranges."""
    if len(numbers):
        breaks = np.flatnonzero(np.diff(numbers) != 1)
        firsts, lasts = numbers[np.append(0, breaks + 1)], numbers[np.append(breaks, -1)]
        yield from map(range, firsts.tolist(), (lasts + 1).tolist())
