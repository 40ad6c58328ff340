"""The cores on numpy lanes.

Narrow formats are computed in doubles, which hold their products exactly and their quotients and roots closely enough
to round a second time. The few lanes whose rounding this cannot decide are recomputed by an exact reference.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from ptxrw.terms.evaluation import Lanes, signed_lanes
from ptxrw.terms.floats.doubles import NEAREST_AND_EXCESS, Floats, sum_to_odd
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, TF32, Format, Integers, Rounding
from ptxrw.terms.operators import mask

Reference: TypeAlias = Callable[[Sequence[int]], int]  # the exact result for the operands of one lane

_NATIVE_TYPES: dict[Format, tuple[type, type]] = {
    F16: (np.float16, np.uint16),
    F32: (np.float32, np.uint32),
    F64: (np.float64, np.uint64),
}
_NATIVE_OPERATIONS: dict[str, Callable[..., Floats]] = {
    "add": np.add,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
}
_TO_INTEGRAL: dict[Rounding, Callable[[Floats], Floats]] = {
    Rounding.NEAREST_EVEN: np.rint,
    Rounding.TOWARD_ZERO: np.trunc,
    Rounding.DOWN: np.floor,
    Rounding.UP: np.ceil,
}
_APPROXIMATED: dict[str, Callable[..., Floats]] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "sin.2pi": lambda turns: np.sin(2 * np.pi * np.fmod(turns, 1)),
    "cos.2pi": lambda turns: np.cos(2 * np.pi * np.fmod(turns, 1)),
    "tanh": np.tanh,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "div.full": np.divide,
    # It multiplies by a reciprocal, which underflows for the largest divisors.
    "div": lambda a, b: np.where(np.abs(b) > 2.0**126, a * np.copysign(0, b), a / b),
}

_BELOW_HALF_OF_F32 = np.uint64(mask(F64.fraction_bits - F32.fraction_bits - 1))  # as bits of a double

_ignoring_exceptions = np.errstate(all="ignore")


def _native(encodings: Lanes, source: Format) -> Floats:
    if source is BF16 or source is TF32:
        return (encodings.astype(np.uint32) << F32.width - source.width).view(np.float32)
    float_type, unsigned_type = _NATIVE_TYPES[source]
    return encodings.astype(unsigned_type, copy=False).view(float_type)


@cache
def _value_table(source: Format) -> Floats:
    return np.array([source.decode(encoding) for encoding in range(256)])


@_ignoring_exceptions
def decode(encodings: Lanes, source: Format) -> Floats:
    """Returns the values as doubles. The format is f16, bf16, tf32, f32, f64, or one of at most eight bits."""
    if source.width <= 8:
        return np.take(_value_table(source), encodings.astype(np.intp))
    return _native(encodings, source).astype(np.float64, copy=False)


@_ignoring_exceptions
def encode(values: Floats, target: Format, rounding: Rounding = Rounding.NEAREST_EVEN) -> Lanes:
    """Rounds the values to f16, bf16, f32 or f64."""
    if target is F64 or (rounding is Rounding.NEAREST_EVEN and target in _NATIVE_TYPES):
        float_type, unsigned_type = _NATIVE_TYPES[target]
        encodings: Lanes = values.astype(float_type, copy=False).view(unsigned_type).astype(np.uint64)
    elif rounding is Rounding.NEAREST_EVEN and values.dtype == np.float32:
        singles = values.view(np.uint32)
        encodings = (singles + 0x7FFF + (singles >> 16 & 1) >> 16).astype(np.uint64)
    else:
        encodings = _rounded(values.astype(np.float64, copy=False), target, rounding)
    encodings[np.isnan(values)] = target.nan
    return encodings


def _rounded(values: Floats, target: Format, rounding: Rounding) -> Lanes:
    exponents = np.maximum((values.view(np.int64) >> F64.fraction_bits & 0x7FF) - F64.bias, 1 - target.bias)
    significands = np.abs(_TO_INTEGRAL[rounding](np.ldexp(values, target.fraction_bits - exponents)))
    magnitudes = (exponents + target.bias - 1 << target.fraction_bits) + significands
    negative = np.signbit(values)
    truncated = np.where(negative, rounding.truncates(negative=True), rounding.truncates(negative=False))
    ceilings = target.infinity - (truncated & np.isfinite(values))
    encodings: Lanes = (np.minimum(magnitudes, ceilings) + negative * target.sign_bit).astype(np.uint64)
    return encodings


def _narrow_sum(a: Floats, b: Floats, rounding: Rounding) -> Floats:
    # Negating twice gives an exact zero the minus sign that rounding down asks for.
    return -sum_to_odd(-a, -b) if rounding is Rounding.DOWN else sum_to_odd(a, b)


def _quick_fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes | None:
    """Rounds the sum to a double and then to f32. Returns None if any lane is a NaN, or may have been rounded twice.

    The second rounding errs only for a double that lies halfway between two f32 numbers, whose low bits are all zero.
    """
    total = _native(a, F32).astype(np.float64) * _native(b, F32) + _native(c, F32)
    rounded, low_bits = total.astype(np.float32), total.view(np.uint64) & _BELOW_HALF_OF_F32
    if np.count_nonzero(low_bits) < len(low_bits) and np.count_nonzero((low_bits == 0) & (rounded != total)):
        return None
    return rounded.view(np.uint32).astype(np.uint64)


def _of_doubles(operation: str, rounding: Rounding, operands: Sequence[Lanes], reference: Reference) -> Lanes:
    result, excess = NEAREST_AND_EXCESS[operation](*(decode(operand, F64) for operand in operands))
    uncertain = ~np.isfinite(excess)
    if rounding is not Rounding.NEAREST_EVEN:
        limit = {Rounding.TOWARD_ZERO: 0.0, Rounding.DOWN: -np.inf, Rounding.UP: np.inf}[rounding]
        uncertain |= result == 0
        result = np.where(np.sign(excess) == np.sign(limit - result), np.nextafter(result, limit), result)
    return _recomputed(encode(result, F64), uncertain, operands, reference)


def _recomputed(results: Lanes, uncertain: Lanes, operands: Sequence[Lanes], reference: Reference) -> Lanes:
    if uncertain.any():
        exact = np.frompyfunc(cache(lambda *values: reference(values)), len(operands), 1)
        chosen = [operand[uncertain] for operand in np.broadcast_arrays(*operands)]
        results[uncertain] = np.asarray(exact(*chosen), dtype=np.uint64)
    return results


@_ignoring_exceptions
def flushed(results: Lanes, target: Format, operands: Sequence[Lanes], reference: Reference) -> Lanes:
    """Flushes subnormal results to zero. The smallest normal number may have been rounded up from one."""
    magnitudes = results & mask(target.magnitude_bits)
    normal = np.where(magnitudes < target.smallest_normal, results ^ magnitudes, results)
    return _recomputed(normal, magnitudes == target.smallest_normal, operands, reference)


@_ignoring_exceptions
def arithmetic(
    operation: str, target: Format, rounding: Rounding, operands: Sequence[Lanes], reference: Reference
) -> Lanes:
    if operation == "round":
        return encode(_TO_INTEGRAL[rounding](_native(operands[0], target)), target)
    if rounding is Rounding.NEAREST_EVEN and operation != "fma":
        return encode(_NATIVE_OPERATIONS[operation](*(_native(operand, target) for operand in operands)), target)
    if target is F64:
        return _of_doubles(operation, rounding, operands, reference)
    if rounding is Rounding.NEAREST_EVEN and target is F32 and (fused := _quick_fma(*operands)) is not None:
        return fused
    values = [decode(operand, target) for operand in operands]
    if operation in ("add", "fma"):
        first = values[0] * values[1] if operation == "fma" else values[0]
        return encode(_narrow_sum(first, values[-1], rounding), target, rounding)
    return encode(_NATIVE_OPERATIONS[operation](*values), target, rounding)


@_ignoring_exceptions
def extreme(operation: str, form: Format, a: Lanes, b: Lanes) -> Lanes:
    first, second = _native(a, form), _native(b, form)
    # Equal numbers differ at most in the sign of zero.
    wins, tie = (first < second, a | b) if operation == "min" else (first > second, a & b)
    chosen = np.where(first == second, tie, np.where(wins | np.isnan(second), a, b))
    chosen[np.isnan(first) & np.isnan(second)] = form.nan
    return chosen


def _to_integers(values: Floats, target: Integers) -> Lanes:
    too_high = values >= float(target.highest + 1)
    in_range = np.maximum(np.where(too_high | np.isnan(values), 0, values), target.lowest)
    integers = in_range.astype(np.int64 if target.signed else np.uint64).view(np.uint64)
    return np.where(too_high, np.uint64(target.highest), integers & mask(target.width))


def _from_integers(source: Integers, target: Format, rounding: Rounding, operand: Lanes, reference: Reference) -> Lanes:
    integers = signed_lanes(operand, source.width) if source.signed else operand
    if rounding is Rounding.NEAREST_EVEN and target in (F32, F64):
        return encode(integers.astype(_NATIVE_TYPES[target][0]), target)
    values = integers.astype(np.float64)
    return _recomputed(encode(values, target, rounding), np.abs(values) >= 2.0**53, [operand], reference)


@_ignoring_exceptions
def conversion(
    source: Format | Integers, target: Format | Integers, rounding: Rounding, operand: Lanes, reference: Reference
) -> Lanes:
    match source, target:
        case Format() as form, Format() as result_form:
            return encode(_native(operand, form), result_form, rounding)
        case Format() as form, Integers() as integers:
            return _to_integers(_TO_INTEGRAL[rounding](decode(operand, form)), integers)
        case Integers() as integers, Format() as form:
            return _from_integers(integers, form, rounding, operand, reference)
    raise TypeError(f"neither {source} nor {target} is a float format")


@_ignoring_exceptions
def approximation(operation: str, form: Format, operands: Sequence[Lanes], *, flushes: bool) -> Lanes:
    # The quick f64 instructions read and write the high word alone.
    kept = mask(32) << 32 if form is F64 and flushes else mask(64)
    values = (decode(operand & kept, form) for operand in operands)
    return encode(_APPROXIMATED[operation](*values), form) & kept
