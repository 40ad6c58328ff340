"""Symbolic values, and memory that holds them.

A value stays a plain number for as long as it is known, since most of a kernel's work is on indices.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from ptxrw.machine.lanes import Indices
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, concat, constant, select

Value: TypeAlias = int | Term
_Piece: TypeAlias = tuple[Value, int, int]  # a value as it was stored, with its offset and its size


def as_term(value: Value, width: int) -> Term:
    return value if isinstance(value, Term) else constant(value, width)


def as_value(term: Term) -> Value:
    return int(term.attribute) if term.operator is Operator.CONSTANT else term


def lanes_from(values: Iterable[Value]) -> Lanes:
    return np.fromiter(values, object)


def as_numbers(values: Lanes) -> Lanes | None:
    """Returns the values as uint64, if all are known and fit."""
    try:
        return values.astype(np.uint64)
    except (TypeError, OverflowError):
        return None


def choose(condition: Term, if_true: Value, if_false: Value, width: int) -> Value:
    if condition is TRUE or if_true == if_false:
        return if_true
    if condition is FALSE:
        return if_false
    return as_value(select(condition, as_term(if_true, width), as_term(if_false, width)))


def split_constant(term: Term) -> tuple[Term, int]:
    """Splits a term into a term and a number that add up to it."""
    if term.operator is Operator.ADD and (number := term.operands[1].value) is not None:
        return term.operands[0], number
    return term, 0


class TermBytes:
    """Storage that holds values. `initial(index)` is called once for each unit of `unit` bytes, at its first read."""

    def __init__(self, unit: int, initial: Callable[[int], Value]) -> None:
        self.written: set[int] = set()  # byte offsets
        self._unit = unit
        self._initial = initial
        self._pieces: dict[int, _Piece] = {}  # the piece that each byte belongs to

    def load(self, offsets: Indices, size: int) -> Lanes:
        return lanes_from(self.get(offset, size) for offset in offsets.tolist())

    def store(self, offsets: Indices, size: int, values: Lanes) -> None:
        for offset, value in zip(offsets.tolist(), values, strict=True):
            self.put(offset, size, value)

    def get(self, offset: int, size: int) -> Value:
        pieces = [self._pieces.get(byte) or self._first_piece(byte) for byte in range(offset, offset + size)]
        if pieces[0][1:] == (offset, size) and pieces.count(pieces[0]) == size:
            return pieces[0][0]
        parts, start = [], 0
        for end in range(1, size + 1):
            if end == size or pieces[end] is not pieces[start]:
                value, origin, length = pieces[start]
                parts.append(as_term(value, 8 * length).bits(8 * (offset + start - origin), 8 * (end - start)))
                start = end
        return as_value(concat(parts))

    def put(self, offset: int, size: int, value: Value) -> None:
        span = range(offset, offset + size)
        self._pieces.update(dict.fromkeys(span, (value, offset, size)))
        self.written.update(span)

    def put_if(self, condition: Term, offset: int, size: int, value: Value) -> None:
        if condition is not TRUE:
            value = choose(condition, value, self.get(offset, size), 8 * size)
        self.put(offset, size, value)

    def _first_piece(self, byte: int) -> _Piece:
        start = byte - byte % self._unit
        piece = (self._initial(start // self._unit), start, self._unit)
        for each in range(start, start + self._unit):
            self._pieces.setdefault(each, piece)
        return piece


class PrivateBytes(TermBytes):
    """Local memory. A call stores its arguments here under the path condition of the lane that owns the bytes."""

    def __init__(self, unit: int, initial: Callable[[int], Value], condition_at: Callable[[int], Term]) -> None:
        super().__init__(unit, initial)
        self._condition_at = condition_at

    def store(self, offsets: Indices, size: int, values: Lanes) -> None:
        for offset, value in zip(offsets.tolist(), values, strict=True):
            self.put_if(self._condition_at(offset), offset, size, value)
