"""Dot products on numpy arrays, as sm_90 computes them.

The products are exact, and each has the sum of its factors' exponents. They and the addend are aligned to the largest
exponent among them and cut to 25 bits after the point. Their sum is rounded once: toward zero for f32, and to nearest
for f16. No result is minus zero. A warpgroup's product of eight-bit factors keeps 13 bits, in an f32 result too.

A warp widens eight-bit factors to f16 and sums them in two rounds, the low halves of the words first. The addend comes
last.

The elements of a row or a column lie along the first axis of an array, and the other axes broadcast.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ptxrw.terms.dot_formats import DotFormats, stored_width
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.floats import F16, F32, F64, TF32, Format, Rounding
from ptxrw.terms.floats.doubles import Floats
from ptxrw.terms.floats.lanes import decode, encode
from ptxrw.terms.operators import mask

# These stand for exponents. Each stays beyond all true ones when another is added, and the second prevails.
_OF_ZERO, _OF_NON_NUMBER = -1000, 2000
_SINGLE_RANGE = 100  # a sum whose largest exponent lies within this of zero can be scaled in f32
_SMALLEST_SINGLE = 2.0 ** (1 - F32.bias)
_ALL = slice(None)
_CACHED_PRODUCTS = 1 << 16  # so many are computed at once
_UFUNC_BUFFER = 256  # elements; with its default, numpy would copy the broadcast operands into a buffer first


class Elements(NamedTuple):
    """Numbers, and their exponents as they are encoded, so that a subnormal has the format's lowest."""

    values: Floats  # as f32, which holds them all
    exponents: Lanes

    def at(self, index: slice | Lanes | tuple[slice | None, ...]) -> "Elements":
        return Elements(self.values[index], self.exponents[index])

    def behind(self, part: tuple[slice, ...]) -> "Elements":
        """Returns those that a part of the results is made of."""
        lengths = self.values.shape[1:]
        return self.at((_ALL, *[cut if length > 1 else _ALL for cut, length in zip(part, lengths, strict=True)]))


_Part: TypeAlias = tuple[tuple[slice, ...], Elements, Elements]  # of the results, with its rows and its columns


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
        indices = encodings.astype(np.intp, order="C")
        return Elements(values.take(indices), exponents.take(indices))
    bits = encodings.astype(np.uint32, order="C")
    if source is TF32:
        bits &= ~np.uint32(mask(F32.width - TF32.width))
    exponents = (bits >> F32.fraction_bits).astype(np.int16)
    exponents &= mask(F32.exponent_bits)
    values = bits.view(np.float32)
    if exponents.max() == mask(F32.exponent_bits):
        exponents[~np.isfinite(values)] = _OF_NON_NUMBER
    if not exponents.min():
        exponents = np.where(values == 0, np.int16(_OF_ZERO), np.maximum(exponents, 1))
    exponents -= F32.bias
    return Elements(values, exponents)


@cache
@np.errstate(all="ignore")
def _table(source: Format, widened: Format) -> Elements:
    values = decode(np.arange(1 << stored_width(source), dtype=np.uint64), source)
    exponents = np.where(values == 0, _OF_ZERO, np.maximum(np.frexp(values)[1] - 1, 1 - widened.bias))
    exponents[~np.isfinite(values)] = _OF_NON_NUMBER
    return Elements(values.astype(np.float32), exponents.astype(np.int16))


def on_words(dot: DotFormats, operands: Sequence[Lanes]) -> Lanes:
    addend, *words = np.broadcast_arrays(*operands)
    row, column = np.split(np.stack(words, axis=-1), 2, axis=-1)
    scales = []
    if dot.scale is not None:
        scales = [np.moveaxis(unpacked(each[..., -1:], 32, 8), -1, 0)[: dot.scale_count] for each in (row, column)]
        row, column = row[..., :-1], column[..., :-1]
    row, column = unpacked(row, 32, stored_width(dot.left)), unpacked(column, 32, stored_width(dot.right))
    return on_elements(dot, np.moveaxis(row, -1, 0), np.moveaxis(column, -1, 0), addend, scales)


@np.errstate(all="ignore")
def on_elements(dot: DotFormats, rows: Lanes, columns: Lanes, addend: Lanes, scales: Sequence[Lanes] = ()) -> Lanes:
    """Takes and gives encodings. The addend has the shape of the result, and the scales lie as their factors do."""
    if dot.scale is not None:
        left, right = elements_of(rows, dot.left), elements_of(columns, dot.right)
        return _fused(dot, _scaled(left, scales[0], dot.scale), _scaled(right, scales[1], dot.scale), addend)
    if dot.left.width > 8 or not dot.widens_bytes:
        return _fused(dot, elements_of(rows, dot.left), elements_of(columns, dot.right), addend)
    left, right, total = elements_of(rows, dot.left, F16), elements_of(columns, dot.right, F16), np.zeros_like(addend)
    for half in (0, 2):
        chosen = np.flatnonzero(np.arange(len(rows)) & 2 == half)
        total = _fused(dot, left.at(chosen), right.at(chosen), total)
    return encode(decode(total, dot.result) + decode(addend, dot.result), dot.result)


def _scaled(factors: Elements, encodings: Lanes, source: Format) -> Elements:
    """The values become doubles, since they may leave the range of f32."""
    scales = elements_of(encodings.repeat(len(factors.values) // len(encodings), axis=0), source)
    values = factors.values.astype(np.float64) * scales.values
    return Elements(values, np.where(values == 0, np.int16(_OF_ZERO), factors.exponents + scales.exponents))


@np.errstate()  # which also restores the size of the buffer
def _fused(dot: DotFormats, rows: Elements, columns: Elements, encoded_addend: Lanes) -> Lanes:
    np.setbufsize(_UFUNC_BUFFER)
    addend = elements_of(encoded_addend, dot.result)
    largest = np.empty_like(addend.exponents)
    parts = list(_parts(rows, columns, largest))
    for part, row, column in parts:
        np.maximum((row.exponents + column.exponents).max(axis=0), addend.exponents[part], out=largest[part])
    if largest.min() < -_SINGLE_RANGE:
        largest[largest < _OF_ZERO // 2] = 0  # every term is zero, so any scale will do
    if dot.scale is None and largest.min() >= -_SINGLE_RANGE and largest.max() <= _SINGLE_RANGE:
        return _sum_in_singles(dot, parts, addend.values, largest)
    scales = np.ldexp(1.0, dot.kept_bits - largest.clip(max=-_OF_ZERO // 2))
    units = np.trunc(addend.values * scales)
    for part, row, column in parts:
        units[part] += np.trunc(row.values.astype(np.float64) * column.values * scales[part]).sum(axis=0)
    return _rounded(units / scales, dot)


def _parts(rows: Elements, columns: Elements, results: Lanes) -> Iterator[_Part]:
    """Cuts the results along their first axes, so that the products of each part stay in the cache."""
    products, steps = len(rows.values), []
    for length in reversed(results.shape):
        steps.append(min(max(_CACHED_PRODUCTS // products, 1), length))
        products *= length
    cuts = (
        [slice(at, at + step) for at in range(0, length, step)]
        for length, step in zip(results.shape, steps[::-1], strict=True)
    )
    for part in itertools.product(*cuts):
        yield part, rows.behind(part), columns.behind(part)


def _sum_in_singles(dot: DotFormats, parts: Sequence[_Part], addend: Floats, largest: Lanes) -> Lanes:
    """f32 holds each product exactly, unless it is so small that the alignment leaves nothing of it."""
    scales = ((dot.kept_bits + F32.bias - largest).astype(np.int32) << F32.fraction_bits).view(np.float32)
    units = np.trunc(addend * scales).astype(np.float64)
    for part, row, column in parts:
        summed_as = np.int32 if len(row.values) << dot.kept_bits + 2 <= 1 << 31 else np.int64
        products = row.values * column.values
        products *= scales[part]
        units[part] += products.astype(np.int32).sum(axis=0, dtype=summed_as)
    if dot.result is not F32:
        return _rounded(units / scales, dot)
    total = _cut(units, dot).astype(np.float32)
    total /= scales
    return total.view(np.uint32).astype(np.uint64)


@np.errstate(all="ignore")
def exact_product(dot: DotFormats, rows: Lanes, columns: Lanes, encoded_addend: Lanes) -> Lanes | None:
    """Multiplies stacks of matrices through BLAS, if no bit is lost on the way. Their depth is the last axis.

    That is so if all terms are multiples of a unit, and no sum of them has more of those units than a result can hold.
    """
    if (dot.left.width <= 8 and dot.widens_bytes) or not _has_few_bits(rows[0, 0], dot.left):
        return None
    left, right = elements_of(rows, dot.left), elements_of(columns, dot.right)
    tops = [max(int(each.exponents.max()), -_SINGLE_RANGE // 2) for each in (left, right)]
    if sum(map(abs, tops)) > _SINGLE_RANGE:
        return None
    if dot.result is F32:
        addend = encoded_addend.astype(np.uint32).view(np.float32)
    else:
        addend = elements_of(encoded_addend, dot.result).values
    bound = rows.shape[-1] * 2.0 ** (sum(tops) + 2) + float(np.abs(addend).max())
    bound = max(bound, dot.result.decode(dot.result.smallest_normal))  # the exponent of a subnormal addend
    if not bound < 2.0**_SINGLE_RANGE:
        return None
    unit = 2.0 ** (math.frexp(bound)[1] - min(dot.kept_bits, F32.fraction_bits) - 1)
    if _common_unit(left.values, tops[0]) * _common_unit(right.values, tops[1]) < unit:
        return None
    if not np.array_equal(np.trunc(addend * np.float32(1 / unit)) * np.float32(unit), addend):
        return None
    total = left.values @ right.values.swapaxes(-1, -2)
    total += addend
    total += 0  # which turns minus zero into zero
    return total.view(np.uint32).astype(np.uint64) if dot.result is F32 else _rounded(total, dot)


def _common_unit(values: Floats, top: int) -> float:
    """Returns the largest power of two that divides all the values, or zero if it lies far below their top exponent."""
    unit = 2.0 ** (top - F32.fraction_bits)
    multiples = (values * np.float32(1 / unit)).astype(np.int32)
    if not np.array_equal(multiples.astype(np.float32) * np.float32(unit), values):
        return 0
    bits = int(np.bitwise_or.reduce(multiples, axis=None))
    return (bits & -bits) * unit if bits else 2.0**top


def _has_few_bits(sample: Lanes, source: Format) -> bool:
    """Guesses from one row whether the test for exactness is worth its time."""
    last_bit = 1 << F32.width - TF32.width if source is TF32 else 1
    return source.width <= 8 or not (sample & last_bit).any()


def _cut(total: Floats, dot: DotFormats) -> Floats:
    """Cuts doubles to the bits that an f32 result keeps."""
    dropped = F64.fraction_bits - min(dot.kept_bits, F32.fraction_bits)
    return (total.view(np.int64) & ~mask(dropped)).view(np.float64)


def _rounded(total: Floats, dot: DotFormats) -> Lanes:
    if dot.result is not F32:
        rounded = encode(total, dot.result)
    else:
        cut = _cut(total, dot)
        rounded = encode(cut, F32)  # this is exact, or overflows, except for subnormals
        if (is_tiny := (np.abs(cut) < _SMALLEST_SINGLE) & (cut != 0)).any():
            rounded[is_tiny] = encode(cut[is_tiny], F32, Rounding.TOWARD_ZERO)
    rounded[rounded == dot.result.sign_bit] = 0
    return rounded
