"""Intervals of bits, and how they lie in lanes and in memory."""

from typing import NamedTuple

import numpy as np

from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.undecided import UndecidedError

_FIELDS = np.dtype([("one", np.uint64), ("other", np.uint64), ("unknown", np.uint64)])
_OPAQUE = np.dtype((np.void, _FIELDS.itemsize))  # numpy moves these far faster than records


class Enclosure(NamedTuple):
    """An interval: the bits of both ends, in either order as a sign may flip, and a mask of the unknown bits."""

    one: Lanes
    other: Lanes
    unknown: Lanes

    @classmethod
    def point(cls, bits: Lanes) -> "Enclosure":
        return cls(bits, bits, np.zeros(1, bits.dtype))

    @classmethod
    def of(cls, values: Lanes) -> "Enclosure":
        fields = values.view(_FIELDS)
        return cls(fields["one"], fields["other"], fields["unknown"])

    @property
    def is_uncertain(self) -> Flags:
        return np.asarray((self.one != self.other) | (self.unknown != 0))

    @property
    def is_point(self) -> bool:
        """Whether every lane holds one known number."""
        return not (self.unknown.any() or (self.one is not self.other and (self.one != self.other).any()))

    def as_lanes(self) -> Lanes:
        if self.one.dtype == object:
            raise UndecidedError(f"intervals do not hold values of more than {WORD} bits")
        fields = np.empty(np.broadcast(*self).shape, _FIELDS)
        fields["one"], fields["other"], fields["unknown"] = self
        return fields.view(_OPAQUE)


class IntervalBytes:
    """Storage for intervals. Memory that holds only known numbers costs no more than in a plain run."""

    def __init__(self, bits: PagedBytes, *, is_defined: bool) -> None:
        self._bits = bits
        self._spread: PagedBytes | None = None  # the bits in which the ends differ
        self._unknown = None if is_defined else self._filled(0xFF)

    def _filled(self, byte: int) -> PagedBytes:
        return PagedBytes(self._bits.size, lambda start, stop: np.full(stop - start, byte, np.uint8))

    def load(self, offsets: Indices, size: int) -> Lanes:
        one, other, unknown = Enclosure.point(self._bits.load(offsets, size))
        if self._spread is not None:
            other = one ^ self._spread.load(offsets, size)
        return Enclosure(one, other, unknown if self._unknown is None else self._unknown.load(offsets, size)).as_lanes()

    def store(self, offsets: Indices, size: int, values: Lanes) -> None:
        one, other, unknown = Enclosure.of(values)
        self._bits.store(offsets, size, one)
        self._spread = self._stored(self._spread, offsets, size, one ^ other)
        self._unknown = self._stored(self._unknown, offsets, size, unknown)

    def _stored(self, pages: PagedBytes | None, offsets: Indices, size: int, bits: Lanes) -> PagedBytes | None:
        if pages is not None or bits.any():
            pages = pages or self._filled(0)
            pages.store(offsets, size, bits)
        return pages
