"""Memory that holds traced values."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ptxrw.machine.lanes import Indices, broadcast, distinct, grouped
from ptxrw.machine.traced.values import NO_VALUE, VALUE
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import Term, concat, symbol
from ptxrw.undecided import UndecidedError

Evaluator: TypeAlias = Callable[[Sequence[Term], Callable[[Term], Lanes]], list[Lanes]]
Reader: TypeAlias = Callable[[Indices, int], Lanes]
"""Returns the values of that many bytes at these offsets."""

_MOST_CELLS = 1 << 26  # only those that are written take memory, but all take addresses


def assembled(evaluate: Evaluator, units: Callable[[Indices], Lanes], unit: int, offsets: Indices, size: int) -> Lanes:
    """Reads `size` bytes at each offset from an array of units, which may be narrower or wider."""
    if size >= unit:
        parts = [units(offsets // unit + step) for step in range(size // unit)]
        whole = concat(symbol(index, 8 * unit) for index in range(len(parts)))
        return broadcast(evaluate((whole,), lambda leaf: parts[leaf.attribute])[0], len(offsets))
    values = np.empty(len(offsets), VALUE)
    for start, rows in grouped(offsets % unit):
        values[rows] = _pieces(evaluate, units(offsets[rows] // unit), unit, size)[start // size]
    return values


def _pieces(evaluate: Evaluator, values: Lanes, size: int, unit: int) -> list[Lanes]:
    return evaluate(symbol(0, 8 * size).split(8 * unit), lambda _: values)


class TracedCells:
    """Keeps what is stored in cells, which are as wide as the narrowest store so far."""

    def __init__(self, evaluate: Evaluator, size: int, initial: Reader) -> None:
        self._evaluate, self._size, self._initial = evaluate, size, initial
        self._unit = 0  # until the first store
        self._cells = np.zeros(0, VALUE)
        self._written: list[Indices] = []  # the numbers of cells

    def written(self, size: int) -> Indices:
        """Returns the numbers of the elements of that size which have been written, in whole or in part."""
        if not self._written:
            return np.zeros(0, np.int64)
        starts = np.concatenate(self._written) * self._unit
        return distinct(np.add.outer(starts, np.arange(0, self._unit, size)).ravel() // size)

    def has_written(self, offsets: Indices, size: int) -> bool:
        if not self._written:
            return False
        cells = np.add.outer(offsets, np.arange(0, size, self._unit)) // self._unit
        return bool((self._cells["node"][cells] != NO_VALUE).any())

    def load(self, offsets: Indices, size: int) -> Lanes:
        if not self.has_written(offsets, size):
            return self._initial(offsets, size)
        return assembled(self._evaluate, self._held, self._unit, offsets, size)

    def _held(self, cells: Indices) -> Lanes:
        values = self._cells[cells]
        if (is_unwritten := values["node"] == NO_VALUE).any():
            values[is_unwritten] = self._initial(cells[is_unwritten] * self._unit, self._unit)
        return values

    def store(self, offsets: Indices, size: int, values: Lanes) -> None:
        if size < self._unit or not self._unit:
            self._narrow_to(size)
        for step, piece in enumerate(_pieces(self._evaluate, values, size, self._unit)):
            self._written.append(cells := offsets // self._unit + step)
            self._cells[cells] = piece

    def _narrow_to(self, unit: int) -> None:
        if self._size > unit * _MOST_CELLS:
            raise UndecidedError("the buffer is too large to be traced")
        before, cells, written = self._unit, self._cells, self._written
        self._unit, self._cells, self._written = unit, np.zeros(self._size // unit + 1, VALUE), []
        if written:
            numbers = distinct(np.concatenate(written))
            self.store(numbers * before, before, cells[numbers])
