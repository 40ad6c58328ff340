"""The kinds of difference that a reader may want to discount."""

from __future__ import annotations

import math
from enum import StrEnum

from ptxrw.launch import ElementType
from ptxrw.launch.elements import FloatType
from ptxrw.proof.counterexample.endings import thinned
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.records import record
from ptxrw.sanitizer.execution import Output

_MOST_SEEN = 4096  # elements of one output
_ROUNDED_BITS = {16: 2, 32: 7, 64: 12}  # by width: how many last bits rounding may plausibly have spoilt


class DifferenceKind(StrEnum):
    NONE = "none"
    NAN_PAYLOAD = "nan-payload"
    SIGN_OF_ZERO = "sign-of-zero"
    ROUNDING = "rounding"
    VALUE = "value"


@record
class DifferenceSummary:
    """Of all the elements that differ on one input."""

    count: int
    kinds: frozenset[DifferenceKind]
    largest_ulp: int

    @property
    def kind(self) -> DifferenceKind:
        """The gravest."""
        return max(self.kinds, key=list(DifferenceKind).index)

    def __str__(self) -> str:
        elements = f"{self.count:,} element{'s' * (self.count > 1)} differed"
        if self.kind is DifferenceKind.VALUE:
            return elements
        if self.kind is DifferenceKind.ROUNDING:
            return f"{elements}, which looks like rounding: the largest distance seen is {self.largest_ulp:,} ulp"
        phrases = {DifferenceKind.NAN_PAYLOAD: "the payload of a NaN", DifferenceKind.SIGN_OF_ZERO: "the sign of zero"}
        return f"{elements}, only in {' or '.join(phrase for kind, phrase in phrases.items() if kind in self.kinds)}"


def kind_of(element: ElementType, first: int, second: int, scale: float = 0) -> DifferenceKind:
    """A sum of numbers as large as `scale` may round by their ulps, however small it comes out."""
    if first == second:
        return DifferenceKind.NONE
    if not isinstance(element, FloatType):
        return DifferenceKind.VALUE
    values = element.decode(first), element.decode(second)
    if all(map(math.isnan, values)):
        return DifferenceKind.NAN_PAYLOAD
    if values == (0, 0):
        return DifferenceKind.SIGN_OF_ZERO
    slack = math.ldexp(max(scale, *map(abs, values)), _ROUNDED_BITS.get(element.width, 0) - element.fraction_width)
    return (
        DifferenceKind.ROUNDING
        if all(map(math.isfinite, values)) and abs(values[0] - values[1]) <= slack
        else DifferenceKind.VALUE
    )


def survey(evidence: Evidence) -> DifferenceSummary:
    kinds, largest_ulp = set(), 0
    for output, indices in evidence.mismatches.items():
        seen = thinned(indices, _MOST_SEEN)
        first, second = (side.plain.elements(output, seen).tolist() for side in (evidence.first, evidence.second))
        scale = _typical_size(output, first)
        for pair in zip(first, second, strict=True):
            kinds.add(kind := kind_of(output.type, *pair, scale))
            if kind is DifferenceKind.ROUNDING and isinstance(output.type, FloatType):
                largest_ulp = max(largest_ulp, output.type.format.ulp_distance(*pair))
    return DifferenceSummary(sum(map(len, evidence.mismatches.values())), frozenset(kinds), largest_ulp)


def _typical_size(output: Output, elements: list[int]) -> float:
    sizes = sorted(abs(value) for value in map(output.type.decode, elements) if math.isfinite(value))
    return sizes[len(sizes) // 2] if sizes else 0
