"""Dot products on numpy lanes, as sm_90 computes them.

The products are exact. They and the addend are aligned to the largest exponent among them and cut to 25 bits after the
point. Their sum is rounded once: toward zero for f32, and to nearest for f16. No result is minus zero.

Eight-bit factors are widened to f16 and summed in two rounds, the low halves of the words first. The addend comes last.
"""

from collections.abc import Sequence

import numpy as np

from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.floats import F16, F32, TF32, Format, Rounding
from ptxrw.terms.floats.doubles import Floats
from ptxrw.terms.floats.lanes import decode, encode
from ptxrw.terms.operators import mask

_KEPT_BITS = 25
_BELOW_ALL_EXPONENTS = -400


def _factors(words: Sequence[Lanes], source: Format) -> Floats:
    """Returns the numbers packed in the words, along the first axis."""
    stacked = np.stack(words)
    if source is TF32:
        return decode(stacked & ~np.uint64(mask(F32.width - TF32.width)), F32)
    encodings = np.concatenate([stacked >> low & mask(source.width) for low in range(0, 32, source.width)])
    return decode(encodings, source)


def _exponents(values: Floats, source: Format) -> Lanes:
    """Returns the exponents as they are encoded, so a subnormal has the format's lowest."""
    return np.where(values == 0, _BELOW_ALL_EXPONENTS, np.maximum(np.frexp(values)[1] - 1, 1 - source.bias))


def _fused(row: Floats, column: Floats, source: Format, addend: Floats, result: Format) -> Lanes:
    exponents = (_exponents(row, source) + _exponents(column, source)).max(axis=0)
    unit = np.ldexp(1.0, np.maximum(exponents, _exponents(addend, result)) - _KEPT_BITS)
    total = (np.trunc(row * column / unit).sum(axis=0) + np.trunc(addend / unit)) * unit
    if result is F32:
        overflows = np.abs(total) >= 2.0 ** (F32.bias + 1)
        rounded = encode(np.where(overflows, total * np.inf, total), F32, Rounding.TOWARD_ZERO)
    else:
        rounded = encode(total, result)
    return np.where(rounded == result.sign_bit, 0, rounded)


@np.errstate(all="ignore")
def fused_sum(result: Format, left: Format, right: Format, operands: Sequence[Lanes]) -> Lanes:
    encoded_addend, *words = np.broadcast_arrays(*operands)
    addend = decode(encoded_addend, result)
    row, column = _factors(words[: len(words) // 2], left), _factors(words[len(words) // 2 :], right)
    if left.width > 8:
        return _fused(row, column, left, addend, result)
    total = np.zeros_like(addend)
    for half_row, half_column in zip(np.split(row, 2), np.split(column, 2), strict=True):
        total = decode(_fused(half_row, half_column, F16, total, result), result)
    return encode(total + addend, result)
