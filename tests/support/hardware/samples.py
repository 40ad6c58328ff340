"""Operands that find faults: edges, ties, and values that cancel or underflow together."""

import numpy as np

from ptxrw.ir.types import TypeKind
from ptxrw.isa.float_modifiers import format_of
from ptxrw.terms.floats import BF16, F16, F32, F64, lanes
from ptxrw.terms.operators import mask

_ARITHMETIC_FORMATS = (F16, BF16, F32, F64)

# Where some format or integer type begins or ends.
_BOUNDARIES = [2.0**exponent for exponent in (-150, -149, -134, -133, -126, -25, -24, -17, -14, -10, -6, -1, 1)]
_BOUNDARIES += [2.0**exponent for exponent in (7, 8, 15, 16, 23, 31, 32, 52, 63, 64, 128)]
_BOUNDARIES += [448, 464, 57344, 61440, 65504, 65520, 127.5, 255.5, 1.5, 2.5]


def _mixture(random, *candidates):
    stacked = np.stack([candidate.astype(np.uint64) for candidate in candidates])
    return stacked[random.integers(len(stacked), size=stacked.shape[1]), np.arange(stacked.shape[1])]


def _nudged(random, values):
    return values + random.choice([0, 0, 0, -1, -1, 1, 1, -2, 2], len(values)).astype(np.uint64)


def _any_bits(random, width, count):
    return random.integers(2**width, size=count, dtype=np.uint64)


def _few_bits(random, width, count):
    """Ends in zeros, as ties and exact results do."""
    dropped = random.integers(width + 1, size=count, dtype=np.uint64)
    return _any_bits(random, width, count) >> dropped << dropped


def integers(random, width, count):
    shifts = random.integers(width, size=count, dtype=np.uint64)
    magnitudes = _mixture(
        random,
        _any_bits(random, width, count),
        _any_bits(random, 6, count),
        _nudged(random, 1 << shifts),
        _nudged(random, _few_bits(random, width, count) >> shifts),
        _nudged(random, random.choice(np.array([0, 1 << width - 1], np.uint64), count)),
    )
    return _mixture(random, magnitudes, magnitudes, -magnitudes) & mask(width)


def floats(random, form, count):
    specials = [0, form.smallest_normal, form.one, form.infinity, form.infinity | form.quiet_bit]
    specials += [0x7FF7] * (form.width == 16)  # the NaN of `.oob`
    moderate = random.integers(form.bias - 14, form.bias + 15, size=count, dtype=np.uint64) << form.fraction_bits
    boundaries = lanes.encode(random.choice(_BOUNDARIES, count), form)
    magnitudes = _mixture(
        random,
        _any_bits(random, form.magnitude_bits, count),
        _nudged(random, random.choice(np.array(specials, np.uint64), count)),
        _nudged(random, boundaries),
        boundaries - (1 << random.integers(form.fraction_bits, size=count, dtype=np.uint64)),
        _nudged(random, moderate | _few_bits(random, form.fraction_bits, count)),
        moderate | _any_bits(random, form.fraction_bits, count),
        random.choice(np.array([0, form.infinity], np.uint64), count) | _few_bits(random, form.fraction_bits, count),
    )
    return magnitudes & mask(form.magnitude_bits) | _any_bits(random, 1, count) << form.magnitude_bits


@np.errstate(all="ignore")
def _related_floats(random, form, earlier):
    """Near what cancels the earlier operands, or brings their product or quotient to the smallest normal number."""
    product = np.prod([lanes.decode(column, form) for column in earlier], axis=0)
    smallest = form.decode(form.smallest_normal)
    related = [product, -product, smallest / product, product / smallest]
    if len(earlier) == 2:
        related[2:] = [smallest - product, np.zeros_like(product)]
    return _nudged(random, _mixture(random, *(lanes.encode(values, form) for values in related))) & mask(form.width)


def _lane_column(random, operand_type, earlier, count):
    if operand_type.kind is TypeKind.PREDICATE:
        return _any_bits(random, 1, count)
    if operand_type.kind is not TypeKind.FLOAT or operand_type.lane_width < 16:
        column = integers(random, operand_type.lane_width, count)
        return _mixture(random, column, column, column, column, earlier[-1]) if earlier else column
    form = format_of(operand_type)
    assert form in _ARITHMETIC_FORMATS
    column = floats(random, form, count)
    return _mixture(random, column, column, _related_floats(random, form, earlier)) if earlier else column


def columns_for(types, count, seed):
    """A column of `count` values for each type. One narrow operand takes every value, if there is room."""
    if len(types) == 1 and 2 ** types[0].width <= count:
        return [np.arange(count, dtype=np.uint64) & mask(types[0].width)]
    random = np.random.default_rng(seed)
    columns = [np.zeros(count, np.uint64) for _ in types]
    for lane in range(max((each.lanes for each in types), default=0)):
        made = {}
        for column, operand_type in zip(columns, types, strict=True):
            if lane < operand_type.lanes:
                earlier = made.setdefault(operand_type, [])
                earlier.append(_lane_column(random, operand_type, earlier, count))
                column |= earlier[-1] << lane * operand_type.lane_width
    return columns
