"""Counting, finding, extracting and rearranging bits. With constant positions, each is plain slices."""

from ptxrw.ir.arithmetic import (
    PERMUTATION_MODES,
    absolute,
    at_most,
    highest_bit,
    leading_zeros,
    low_bits,
    ones_in,
    permuted,
    permuted_by_mode,
    reversed_bits,
)
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.forms import Check, Form, Spelling, limits
from ptxrw.isa.table import computes, instruction
from ptxrw.terms.term import Term, concat, constant, select

_FERMI = "2.0 sm_20"
_NOT_FOUND = constant(-1, 32)


@computes(Form("popc b32|b64", "u32 = T", _FERMI))
def count_ones(_: Spelling, a: Term) -> Term:
    return ones_in(a)


@computes(Form("clz b32|b64", "u32 = T", _FERMI))
def count_leading_zeros(_: Spelling, a: Term) -> Term:
    return leading_zeros(a)


@computes(Form("bfind {shiftamt} u32|u64|s32|s64", "u32 = T", _FERMI))
def find_highest_bit(spelling: Spelling, a: Term) -> Term:
    return highest_bit(a, signed=spelling.type.signed, from_the_top="shiftamt" in spelling)


@instruction(Form("fns b32", "T = T, T, T", "6.0 sm_30"))
def find_nth_bit(builder: StepBuilder) -> None:
    bits, base, offset = builder.sources()
    wanted = select(offset.equals(0), constant(1, 32), absolute(offset))
    from_base = select(offset.equals(0), bits >> base & 1, bits >> base)
    ahead = select(offset.sign, reversed_bits(bits << constant(31, 32) - base), from_base)
    distance = _place_of_one(ahead, wanted)
    found = select(ones_in(ahead).less(wanted), _NOT_FOUND, select(offset.sign, base - distance, base + distance))
    found = select(offset.equals(1 << 31), constant(0, 32), found)  # as on hardware, where its magnitude overflows
    builder.write(0, select(base.less(32), found, builder.undefined(32)))


def _place_of_one(bits: Term, ordinal: Term) -> Term:
    """Finds the position of the set bit with that number, counting from one, by binary search."""
    place_bits = []
    while bits.width > 1:
        low, high = bits.split(bits.width // 2)
        ones_below = ones_in(low.resized(32))
        is_above = ones_below.less(ordinal)
        place_bits.append(is_above)
        bits, ordinal = select(is_above, high, low), select(is_above, ordinal - ones_below, ordinal)
    return concat(reversed(place_bits)).resized(32)


@computes(Form("brev b32|b64", "T = T", _FERMI))
def reverse_bits(_: Spelling, a: Term) -> Term:
    return reversed_bits(a)


def _field_bound(value: Term, width: int) -> Term:
    """A position or length. The ISA takes its lowest byte, but on hardware the 64-bit forms heed all of it."""
    return (value.bits(0, 8) if width == 32 else value).resized(width)


def _bounds_at(index: int) -> Check:
    return limits({index: ("the position", range(256)), index + 1: ("the length", range(256))})


@computes(Form("bfe u32|u64|s32|s64", "T = T, u32, u32", _FERMI, check=_bounds_at(2)))
def extract_field(spelling: Spelling, a: Term, start: Term, length: Term) -> Term:
    signed = spelling.type.signed
    shifted = a.shifted_right(_field_bound(start, a.width), signed=signed)
    return low_bits(shifted, _field_bound(length, a.width), signed=signed)


@computes(Form("bfi b32|b64", "T = T, T, u32, u32", _FERMI, check=_bounds_at(3)))
def insert_field(_: Spelling, a: Term, b: Term, start: Term, length: Term) -> Term:
    start, length = _field_bound(start, b.width), _field_bound(length, b.width)
    if start.value is not None and length.value is not None:
        low, end = min(start.value, b.width), min(start.value + length.value, b.width)
        return concat([b.bits(0, low), a.bits(0, end - low), b.bits(end, b.width - end)])
    field = low_bits(constant(-1, b.width), length) << start
    return a << start & field | b & ~field


def _count(spelling: Spelling, value: Term) -> Term:
    return at_most(value, 32) if "clamp" in spelling else value.bits(0, 5).resized(32)


@computes(Form("szext clamp|wrap u32|s32", "T = T, u32", "7.6 sm_70"))
def extend(spelling: Spelling, a: Term, b: Term) -> Term:
    return low_bits(a, _count(spelling, b), signed=spelling.type.signed)


@computes(Form("bmsk clamp|wrap b32", "T = u32, u32", "7.6 sm_70"))
def make_mask(spelling: Spelling, start: Term, length: Term) -> Term:
    return low_bits(constant(-1, 32), _count(spelling, length)) << _count(spelling, start)


@computes(Form("prmt b32", "T = T, T, T", _FERMI))
def permute(_: Spelling, a: Term, b: Term, c: Term) -> Term:
    return permuted(a, b, c)


@computes(Form(f"prmt b32 {'|'.join(PERMUTATION_MODES)}", "T = T, T, T", _FERMI))
def permute_by_mode(spelling: Spelling, a: Term, b: Term, c: Term) -> Term:
    return permuted_by_mode(next(mode for mode in PERMUTATION_MODES if mode in spelling), a, b, c)
