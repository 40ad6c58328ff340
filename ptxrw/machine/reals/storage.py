"""Memory that holds pieces, and costs time and space only where it is touched."""

from collections.abc import Callable

import numpy as np

from ptxrw.machine.lanes import Flags, Indices, distinct
from ptxrw.machine.reals.values import Pieces
from ptxrw.undecided import Cause, UndecidedError

_PAGE_BITS = 11
_PAGE_SIZE = 1 << _PAGE_BITS
_MOST_CELLS = 1 << 28


class PieceStorage:
    """An array of cells, each of one piece. The cells are split when something narrower is stored or loaded.

    `initial` gives the first contents of the elements of `element_size` bytes that have the given indices.
    """

    def __init__(self, size: int, fields: int, element_size: int, initial: Callable[[Indices], Pieces]) -> None:
        self._initial = initial
        self._fields = fields
        self.element_size = self._cell_size = element_size
        self._is_filled = np.zeros(-(-size >> _PAGE_BITS), np.bool_)
        self._unfilled = len(self._is_filled)
        self._cells = self._allocated()
        self._is_written: Flags = np.zeros(self._unfilled * _PAGE_SIZE // element_size, np.bool_)

    def _allocated(self) -> Indices:
        count = len(self._is_filled) * _PAGE_SIZE // self._cell_size
        if count > _MOST_CELLS:
            raise UndecidedError("a buffer is too large for a run over the reals", kind=Cause.WORK_LIMIT)
        return np.zeros((self._fields, count), np.int64)  # the system gives it memory page by page

    @property
    def written(self) -> Indices:
        """The indices of the elements that something was stored to."""
        return np.flatnonzero(self._is_written)

    def load(self, offsets: Indices, size: int) -> Pieces:
        self._prepare(offsets, size)
        first = offsets >> self._cell_size.bit_length() - 1
        if size == self._cell_size:
            return Pieces(self._cells.take(first, axis=1)[None], 8 * size)
        cells = first + np.arange(size // self._cell_size)[:, None]
        return Pieces(self._cells.take(cells, axis=1).swapaxes(0, 1), 8 * size)

    def store(self, offsets: Indices, size: int, values: Pieces) -> None:
        self._prepare(offsets, min(size, values.grain // 8))
        first = offsets >> self._cell_size.bit_length() - 1
        for index, piece in enumerate(values.cut(8 * self._cell_size, self._fields)):
            for cells, field in zip(self._cells, piece, strict=True):
                cells[index:][first] = field
        for start in range(0, size, self.element_size):
            self._is_written[offsets + start >> self.element_size.bit_length() - 1] = True

    def _prepare(self, offsets: Indices, cell_size: int) -> None:
        if cell_size < self._cell_size:
            pages = np.flatnonzero(self._is_filled)
            contents = Pieces(self._cells[None, :, _units_of(pages, self._cell_size)], 8 * self._cell_size)
            self._cell_size = cell_size
            self._cells = self._allocated()
            self._fill(pages, contents)
        if self._unfilled:
            pages = offsets >> _PAGE_BITS
            is_filled = self._is_filled.take(pages)
            if np.count_nonzero(is_filled) < is_filled.size:
                pages = distinct(pages[~is_filled])
                self._fill(pages, self._initial(_units_of(pages, self.element_size)))
                self._is_filled[pages] = True
                self._unfilled -= len(pages)

    def _fill(self, pages: Indices, contents: Pieces) -> None:
        if len(pages):
            cells = contents.elements(8 * self._cell_size).cut(8 * self._cell_size, self._fields)[0]
            by_page = self._cells.reshape(self._fields, len(self._is_filled), -1)
            by_page[:, pages] = cells.reshape(self._fields, len(pages), -1)


def _units_of(pages: Indices, size: int) -> Indices:
    """Returns the indices of all the units of that size which lie in the pages."""
    count = _PAGE_SIZE // size
    return (pages[:, None] * count + np.arange(count)).ravel()
