"""Dot products on numpy arrays, as sm_90 computes them.

The products are exact, and each has the sum of its factors' exponents. They and the addend are aligned to the largest
exponent among them and cut to 25 bits after the point. Their sum is rounded once: toward zero for f32, and to nearest
for f16. No result is minus zero. A warpgroup's product of eight-bit factors keeps 13 bits, in an f32 result too.

A warp widens eight-bit factors to f16 and sums them in two rounds, the low halves of the words first. The addend comes
last.

The elements of a row or a column lie along the first axis of an array, and the other axes broadcast.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ptxrw.terms.dot_formats import DotFormats, stored_width
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.floats import F16, F32, F64, TF32, Format, Rounding
from ptxrw.terms.floats.doubles import Floats
from ptxrw.terms.floats.lanes import decode, encode
from ptxrw.terms.operators import mask

_OF_ZERO = -1000  # stands for the exponent of a zero, and is below all others even when another is added
_SINGLE_RANGE = 45  # factors with exponents within this of zero have products, and scales, that are normal in f32
_SMALLEST_SINGLE = 2.0 ** (1 - F32.bias)
_CACHED_PRODUCTS = 1 << 16  # so many are computed at once


class Elements(NamedTuple):
    """Numbers, and their exponents as they are encoded, so that a subnormal has the format's lowest."""

    values: Floats  # as f32, which holds them all
    exponents: Lanes

    def at(self, index: slice | Lanes | tuple[slice | None, ...]) -> "Elements":
        return Elements(self.values[index], self.exponents[index])


def unpacked(cells: Lanes, width: int, element_width: int) -> Lanes:
    """Splits cells of that width into their elements, along the last axis."""
    if element_width >= 8:
        return cells.astype(f"<u{width // 8}", order="C").view(f"<u{element_width // 8}")
    shifts = np.arange(0, width, element_width, dtype=np.uint64)
    return (cells[..., None] >> shifts & mask(element_width)).astype(np.uint8).reshape(*cells.shape[:-1], -1)


def elements_of(encodings: Lanes, source: Format, widened: Format | None = None) -> Elements:
    """Decodes numbers. They get the exponents that they have in the `widened` format, if there is one."""
    if source.width <= F16.width:
        values, exponents = _table(source, widened or source)
        return Elements(values.take(encodings), exponents.take(encodings))
    bits = encodings.astype(np.uint32, order="C")
    if source is TF32:
        bits &= ~np.uint32(mask(F32.width - TF32.width))
    exponents = np.maximum((bits >> F32.fraction_bits).astype(np.int16) & mask(F32.exponent_bits), 1) - F32.bias
    values = bits.view(np.float32)
    exponents[values == 0] = _OF_ZERO
    return Elements(values, exponents)


@cache
@np.errstate(all="ignore")
def _table(source: Format, widened: Format) -> Elements:
    values = decode(np.arange(1 << stored_width(source), dtype=np.uint64), source)
    exponents = np.where(values == 0, _OF_ZERO, np.maximum(np.frexp(values)[1] - 1, 1 - widened.bias))
    return Elements(values.astype(np.float32), exponents.astype(np.int16))


def on_words(dot: DotFormats, operands: Sequence[Lanes]) -> Lanes:
    addend, *words = np.broadcast_arrays(*operands)
    row, column = np.split(np.stack(words, axis=-1), 2, axis=-1)
    row, column = unpacked(row, 32, stored_width(dot.left)), unpacked(column, 32, stored_width(dot.right))
    return on_elements(dot, np.moveaxis(row, -1, 0), np.moveaxis(column, -1, 0), addend)


@np.errstate(all="ignore")
def on_elements(dot: DotFormats, rows: Lanes, columns: Lanes, addend: Lanes) -> Lanes:
    """Takes and gives encodings. The addend has the shape of the result."""
    if dot.left.width > 8 or not dot.widens_bytes:
        return _fused(dot, elements_of(rows, dot.left), elements_of(columns, dot.right), addend)
    left, right, total = elements_of(rows, dot.left, F16), elements_of(columns, dot.right, F16), np.zeros_like(addend)
    for half in (0, 2):
        chosen = np.flatnonzero(np.arange(len(rows)) & 2 == half)
        total = _fused(dot, left.at(chosen), right.at(chosen), total)
    return encode(decode(total, dot.result) + decode(addend, dot.result), dot.result)


def _fused(dot: DotFormats, rows: Elements, columns: Elements, encoded_addend: Lanes) -> Lanes:
    addend, depth = elements_of(encoded_addend, dot.result), len(rows.values)
    fits_singles = _is_moderate(rows) and _is_moderate(columns) and depth << dot.kept_bits + 2 <= 1 << 31
    total = np.empty(encoded_addend.shape)
    step = max(_CACHED_PRODUCTS * len(total) // max(total.size * depth, 1), 1)
    for start in range(0, len(total), step):
        part = slice(start, start + step)
        row, column = (each.at((slice(None), part)) if each.values.shape[1] > 1 else each for each in (rows, columns))
        total[part] = _aligned_sum(row, column, addend.at(part), dot.kept_bits, fits_singles=fits_singles)
    return _rounded(total, dot)


def _is_moderate(factors: Elements) -> bool:
    """Says whether all are finite, and neither huge nor tiny."""
    is_tiny = (factors.exponents < -_SINGLE_RANGE) & (factors.exponents != _OF_ZERO)
    return bool(np.abs(factors.values).max(initial=0) < 2.0**_SINGLE_RANGE) and not is_tiny.any()


def _aligned_sum(row: Elements, column: Elements, addend: Elements, kept_bits: int, *, fits_singles: bool) -> Floats:
    largest = np.maximum((row.exponents + column.exponents).max(axis=0), addend.exponents)
    # Where every term is zero, any scale will do.
    shifts = kept_bits - np.maximum(largest, -2 * F32.bias).astype(np.int64)
    scales = (shifts + F64.bias << F64.fraction_bits).view(np.float64)
    if fits_singles:
        products = row.values * column.values
        # A scale beyond f32 belongs to products that are all zero.
        products *= np.minimum(scales, 2.0**F32.bias).astype(np.float32)
        units = products.astype(np.int32).sum(axis=0, dtype=np.int32)
    else:
        units = np.trunc(row.values.astype(np.float64) * column.values * scales).sum(axis=0)
    total: Floats = (units + np.trunc(addend.values * scales)) / scales
    return total


@np.errstate(all="ignore")
def exact_product(dot: DotFormats, rows: Lanes, columns: Lanes, encoded_addend: Lanes) -> Lanes | None:
    """Multiplies stacks of matrices through BLAS, if the alignment cuts no bit off. Their depth is the last axis."""
    if (dot.left.width <= 8 and dot.widens_bytes) or not _has_few_bits(rows[0, 0], dot.left):
        return None
    left, right = elements_of(rows, dot.left), elements_of(columns, dot.right)
    addend = elements_of(encoded_addend, dot.result)
    left_top, right_top = (max(int(each.exponents.max()), -F32.bias) for each in (left, right))
    spare = dot.kept_bits - max(int(addend.exponents.max()) - left_top - right_top, 0)
    # Each product is a multiple of the largest unit to which any sum is aligned, if its factors share the spare bits.
    left_shift, right_shift = spare // 2 - left_top, spare - spare // 2 - right_top
    shifts = ((left, left_shift), (right, right_shift), (addend, left_shift + right_shift))
    a, b, c = scaled = [np.ldexp(each.values.astype(np.float64), shift) for each, shift in shifts]
    if any((each - np.trunc(each) != 0).any() for each in scaled):
        return None
    return _rounded(np.ldexp(a @ b.swapaxes(-1, -2) + c, -left_shift - right_shift), dot)


def _has_few_bits(sample: Lanes, source: Format) -> bool:
    """Guesses from one row whether the test for exactness is worth its time."""
    last_bit = 1 << F32.width - TF32.width if source is TF32 else 1
    return source.width <= 8 or not (sample & last_bit).any()


def _rounded(total: Floats, dot: DotFormats) -> Lanes:
    if dot.result is not F32:
        rounded = encode(total, dot.result)
    else:
        dropped = F64.fraction_bits - min(dot.kept_bits, F32.fraction_bits)
        cut = (total.view(np.int64) & ~mask(dropped)).view(np.float64)
        rounded = encode(cut, F32)  # this is exact, or overflows, except for subnormals
        if (is_tiny := (np.abs(cut) < _SMALLEST_SINGLE) & (cut != 0)).any():
            rounded[is_tiny] = encode(cut[is_tiny], F32, Rounding.TOWARD_ZERO)
    rounded[rounded == dot.result.sign_bit] = 0
    return rounded
