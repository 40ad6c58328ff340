"""What the machine asks a prover about guards and addresses. Lanes mostly ask alike, so answers are kept by shape."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from typing import Protocol

from ptxrw.machine.symbolic.inputs import SymbolicInputs
from ptxrw.machine.symbolic.symmetry import shape_of
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import FALSE, TRUE, Term
from ptxrw.terms.walk import subterms

_LARGEST_SHAPE = 400
_MOST_SEARCHES = 16  # for the true range of an offset


class Oracle(Protocol):
    """Reasons under the facts that hold for the inputs. None of those is about an element of a buffer."""

    @property
    def inputs(self) -> SymbolicInputs: ...

    @property
    def normaliser(self) -> Normaliser: ...

    def is_possible(self, condition: Term) -> bool:
        """False only if that is proved."""


class CachedOracle:
    def __init__(self, oracle: Oracle) -> None:
        self.is_possible = oracle.is_possible
        self._oracle = oracle
        self._truths: dict[Hashable, Term | None] = {}
        self._ranges: dict[Hashable, range | None] = {}

    def decided(self, condition: Term) -> Term:
        """TRUE or FALSE if that is plain, or if only the places of buffers and variables stand in the way."""
        shape = shape_of(condition, _LARGEST_SHAPE)
        if shape not in self._truths:
            self._truths[shape] = self._truth_of(condition)
        truth = self._truths[shape]
        return condition if truth is None else truth

    def _truth_of(self, condition: Term) -> Term | None:
        normal, inputs = self._oracle.normaliser(condition), self._oracle.inputs
        if normal.value is not None:
            return normal
        if not (starts := inputs.starts_in(normal)) or set(filter(is_unknown, subterms([normal]))) - starts:
            return None
        return FALSE if not self.is_possible(normal) else None if self.is_possible(~normal) else TRUE

    def range_of(self, offset: Term, last: int) -> range | None:
        """Holds every value of the offset. None unless it is shown to stay within `last`."""
        low, high = self._oracle.normaliser.bounds(offset).unsigned
        if high <= last:
            return range(low, high + 1)
        key = shape_of(offset, _LARGEST_SHAPE), last
        if key not in self._ranges and len(self._ranges) < _MOST_SEARCHES and last >= 0:
            self._ranges[key] = None if self.is_possible(offset.greater(last)) else self._searched(offset, last)
        return self._ranges.get(key)

    def _searched(self, offset: Term, last: int) -> range:
        """Bisection ends next to an answer "impossible", or at a known bound, so a doubtful answer only widens it."""
        values = range(last + 1)
        low = bisect_left(values, True, key=lambda value: self.is_possible(~offset.greater(value)))
        high = bisect_left(values, True, key=lambda value: not self.is_possible(offset.greater(value)))
        return range(low, min(high, last) + 1)
