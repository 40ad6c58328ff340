"""Bytes that hold terms."""

from __future__ import annotations

from collections.abc import Callable

from ptxrw.machine.lanes import Indices
from ptxrw.machine.symbolic.values import Value, as_term, as_value, choose, lanes_from
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import TRUE, Term, concat

_Piece = tuple[Value, int, int]  # a value as it was stored, with its offset and its size


class TermBytes:
    """`initial(index)` gives the first contents in units of `unit` bytes. It is asked once for each."""

    def __init__(self, unit: int, initial: Callable[[int], Value]) -> None:
        self.written: set[int] = set()  # byte offsets
        self._unit = unit
        self._initial = initial
        self._pieces: dict[int, _Piece] = {}  # that each byte belongs to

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
        self.put(
            offset, size, value if condition is TRUE else choose(condition, value, self.get(offset, size), 8 * size)
        )

    def _first_piece(self, byte: int) -> _Piece:
        start = byte - byte % self._unit
        piece = (self._initial(start // self._unit), start, self._unit)
        for each in range(start, start + self._unit):
            self._pieces.setdefault(each, piece)
        return piece


class PrivateBytes(TermBytes):
    """Local memory. What a call passes into it is stored only on the way that the owning lane is following."""

    def __init__(self, unit: int, initial: Callable[[int], Value], condition_at: Callable[[int], Term]) -> None:
        super().__init__(unit, initial)
        self._condition_at = condition_at

    def store(self, offsets: Indices, size: int, values: Lanes) -> None:
        for offset, value in zip(offsets.tolist(), values, strict=True):
            self.put_if(self._condition_at(offset), offset, size, value)
