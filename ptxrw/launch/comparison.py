"""Compares the buffers of two runs, element by element."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.errors import UsageError
from ptxrw.launch.elements import Bits, ElementType, FloatType
from ptxrw.launch.labels import TensorView, element_name
from ptxrw.launch.results import FinalBuffer, chunk_offsets
from ptxrw.records import record
from ptxrw.terms.floats.lanes import decode

EXAMPLES_KEPT = 4

Elements: TypeAlias = NDArray[np.unsignedinteger]
"""Elements as their bits."""


@record
class Tolerance:
    """Finite floats agree within `atol + rtol * |expected|`, or within `ulp` steps. The default asks for equal bits."""

    rtol: float = 0
    atol: float = 0
    ulp: int = 0


EXACT = Tolerance()


@record
class Mismatch:
    index: int
    expected: int  # as bits
    actual: int


@record
class BufferComparison:
    """An element whose bits differ counts in one of `differing`, `tolerated` and `nan_payloads`."""

    name: str
    type: ElementType
    count: int
    differing: int = 0
    tolerated: int = 0
    nan_payloads: int = 0  # NaN on both sides
    largest_ulp: int = 0  # between finite floats
    examples: tuple[Mismatch, ...] = ()  # the first few elements that differ
    views: tuple[TensorView, ...] = ()

    @property
    def agrees(self) -> bool:
        return not self.differing

    def describe(self, expected: str = "expected", actual: str = "found") -> list[str]:
        """Returns a summary and a line for each example. The arguments name the two sides."""
        summary = f"{self.differing:,} of {self.count:,} elements differ"
        if self.tolerated:
            summary += f"; {self.tolerated:,} are within the tolerance"
        if self.nan_payloads:
            summary += f"; {self.nan_payloads:,} are NaNs with other bits"
        examples = [
            f"  {element_name('', self.views, each.index)} "
            f"{expected} {self.show(each.expected)}, {actual} {self.show(each.actual)}"
            for each in self.examples
        ]
        return [f"{self.name}: {summary}", *examples]

    def to_json(self) -> dict[str, object]:
        return {key: value for key, value in asdict(self).items() if key != "views"} | {"type": self.type.name}

    def element(self, index: int) -> str:
        return element_name(self.name, self.views, index)

    def show(self, bits: int) -> str:
        value = self.type.value_of(bits)
        return f"0x{bits:0{2 * self.type.size}x} ({self.type.decode(bits) if isinstance(value, Bits) else value})"


def compare_runs(
    expected: Mapping[str, FinalBuffer], actual: Mapping[str, FinalBuffer], tolerance: Tolerance = EXACT
) -> tuple[BufferComparison, ...]:
    """Compares each buffer. The parts that neither run changed cost nothing."""
    shapes = [{name: (buffer.type, buffer.size) for name, buffer in run.items()} for run in (expected, actual)]
    if shapes[0] != shapes[1]:
        raise UsageError("the runs cannot be compared: their buffers differ in name, type or count")
    return tuple(
        _compare(
            BufferComparison(name, buffer.type, buffer.initial.buffer.count, views=buffer.initial.views),
            _chunk_pairs(buffer, actual[name]),
            tolerance,
        )
        for name, buffer in expected.items()
    )


def compare_elements(
    name: str, element: ElementType, expected: Elements, actual: Elements, tolerance: Tolerance = EXACT
) -> BufferComparison:
    """Compares two arrays of the same length."""
    return _compare(BufferComparison(name, element, len(expected)), [(0, expected, actual)], tolerance)


def unequal_indices(expected: FinalBuffer, actual: FinalBuffer) -> NDArray[np.intp]:
    """Returns the indices of the elements whose bits differ, in order."""
    found = [first + np.flatnonzero(one != other) for first, one, other in _chunk_pairs(expected, actual)]
    return np.concatenate([np.empty(0, np.intp), *found])


def is_nan(element: FloatType, bits: Elements) -> NDArray[np.bool_]:
    return bits & (element.sign_bit - 1) > element.last_number


def steps_apart(element: FloatType, one: Elements, other: Elements) -> NDArray[np.uint64]:
    """Returns the distance in ulp of each pair of elements."""
    return np.asarray(np.ptp(element.format.rank(np.stack([one, other]).astype(np.uint64)), axis=0))


def distances(element: ElementType, one: Elements, other: Elements) -> NDArray[np.float64]:
    """Returns the absolute differences, which are zero only for equal bits and between NaNs.

    Unequal integers are infinitely far apart, as they may be packed floats or hashes.
    """
    if not isinstance(element, FloatType):
        return np.where(one == other, 0, np.inf)
    with np.errstate(all="ignore"):
        gaps = np.maximum(np.abs(decode(one, element.format) - decode(other, element.format)), math.ulp(0))
    alike = (one == other) | (is_nan(element, one) & is_nan(element, other))
    return np.where(alike, 0, np.where(_is_finite(element, one) & _is_finite(element, other), gaps, np.inf))


def _is_finite(element: FloatType, bits: Elements) -> NDArray[np.bool_]:
    return bits & (element.sign_bit - 1) <= element.largest


def _chunk_pairs(expected: FinalBuffer, actual: FinalBuffer) -> Iterator[tuple[int, Elements, Elements]]:
    same_start = expected.initial == actual.initial
    for offset in sorted({*expected.changed, *actual.changed}) if same_start else chunk_offsets(expected.size):
        yield offset // expected.type.size, expected.chunk(offset), actual.chunk(offset)


def _compare(
    total: BufferComparison, parts: Iterable[tuple[int, Elements, Elements]], tolerance: Tolerance
) -> BufferComparison:
    for first, expected, actual in parts:
        unequal = np.flatnonzero(expected != actual)
        both_nan, close, largest_ulp = _classify(total.type, expected[unequal], actual[unequal], tolerance)
        wrong = unequal[~(both_nan | close)]
        examples = (Mismatch(first + int(at), int(expected[at]), int(actual[at])) for at in wrong[:EXAMPLES_KEPT])
        total = replace(
            total,
            differing=total.differing + len(wrong),
            tolerated=total.tolerated + int(close.sum()),
            nan_payloads=total.nan_payloads + int(both_nan.sum()),
            largest_ulp=max(total.largest_ulp, largest_ulp),
            examples=(*total.examples, *examples)[:EXAMPLES_KEPT],
        )
    return total


def _classify(
    element: ElementType, expected: Elements, actual: Elements, tolerance: Tolerance
) -> tuple[NDArray[np.bool_], NDArray[np.bool_], int]:
    """Returns which unequal pairs are both NaN, which are within the tolerance, and the largest distance in ulp."""
    none = np.zeros(len(expected), np.bool_)
    if not isinstance(element, FloatType):
        return none, none, 0
    both_nan = is_nan(element, expected) & is_nan(element, actual)
    both_finite = _is_finite(element, expected) & _is_finite(element, actual)
    steps = steps_apart(element, expected, actual)
    largest_ulp = int(steps[both_finite].max(initial=0))
    if tolerance == EXACT:
        return both_nan, none, largest_ulp
    with np.errstate(all="ignore"):  # the numbers are meaningless where an element is not finite
        reference, found = decode(expected, element.format), decode(actual, element.format)
        near = np.abs(found - reference) <= tolerance.atol + tolerance.rtol * np.abs(reference)
    return both_nan, both_finite & (near | (steps <= tolerance.ulp)), largest_ulp
