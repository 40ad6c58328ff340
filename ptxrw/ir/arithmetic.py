"""Integer operations on terms that several families of instructions share."""

from collections.abc import Callable, Sequence

from ptxrw.ir.types import Type
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term, concat, constant, select


def minimum(a: Term, b: Term, *, signed: bool = False) -> Term:
    return select(a.less(b, signed=signed), a, b)


def maximum(a: Term, b: Term, *, signed: bool = False) -> Term:
    return select(a.less(b, signed=signed), b, a)


def at_most(value: Term, limit: int) -> Term:
    return minimum(value, constant(limit, value.width))


def absolute(value: Term) -> Term:
    return select(value.sign, -value, value)


def saturated(exact: Term, width: int, *, signed: bool) -> Term:
    """A signed value, clamped to the range of a narrower integer."""
    lowest, highest = (-(1 << width - 1), mask(width - 1)) if signed else (0, mask(width))
    floored = maximum(exact, constant(lowest, exact.width), signed=True)
    return minimum(floored, constant(highest, exact.width), signed=True).resized(width)


def lanewise(packed: Type, formula: Callable[..., Term], *operands: Term) -> Term:
    """The formula, applied to each lane of a type that may have only one."""
    lanes = zip(*(operand.split(packed.lane_width) for operand in operands), strict=True)
    return concat(formula(*lane) for lane in lanes)


def low_bits(value: Term, count: Term, *, signed: bool = False) -> Term:
    """The lowest `count` bits, extended back to the value's width. With a constant count, this is a plain slice."""
    dropped = constant(value.width, value.width) - at_most(count, value.width).resized(value.width)
    return (value << dropped).shifted_right(dropped, signed=signed)


def chosen(index: Term, choices: Sequence[Term]) -> Term:
    """`choices[index]`, where there is a choice for every value of the index."""
    for bit in index.split(1):
        choices = [select(bit, odd, even) for even, odd in zip(choices[::2], choices[1::2], strict=True)]
    return choices[0]


def ones_in(value: Term) -> Term:
    """How many bits are set, in 32 bits. Neighbouring fields are added, and double in width each round."""
    field_width = 1
    while field_width < value.width:
        even_fields = mask(value.width) // (mask(field_width) + 2)
        value = (value & even_fields) + (value >> field_width & even_fields)
        field_width *= 2
    return value.bits(0, 7).resized(32)


def leading_zeros(value: Term) -> Term:
    """In 32 bits. Each halving of the value gives one bit of the count."""
    count_bits = []
    rest = value
    while rest.width > 1:
        low, high = rest.split(rest.width // 2)
        count_bits.append(high.equals(0))
        rest = select(count_bits[-1], low, high)
    return select(rest, concat(reversed(count_bits)).resized(32), value.width)


def highest_bit(value: Term, *, signed: bool, from_the_top: bool) -> Term:
    """The place of the highest bit that is no sign, in 32 bits, or all ones if there is none."""
    significant = select(value.sign, ~value, value) if signed else value
    zeros = leading_zeros(significant)
    found = zeros if from_the_top else constant(value.width - 1, 32) - zeros
    return select(significant.equals(0), constant(-1, 32), found)


def reversed_bits(value: Term) -> Term:
    return concat(reversed(value.split(1)))


def distance(a: Term, b: Term, *, signed: bool) -> Term:
    return select(a.less(b, signed=signed), b - a, a - b)


def lane_products(a: Sequence[Term], b: Sequence[Term], total: Term, *, signed: tuple[bool, bool]) -> Term:
    """The total, plus the product of each lane of `a` with that of `b`."""
    for a_lane, b_lane in zip(a, b, strict=False):
        total += a_lane.resized(total.width, signed=signed[0]) * b_lane.resized(total.width, signed=signed[1])
    return total


def looked_up(table: Term, inputs: list[Term], width: int) -> Term:
    """The function with this truth table, bit by bit. The first input chooses the table's half."""
    if not inputs:
        return table.resized(width, signed=True)
    first, *rest = inputs
    if_clear, if_set = (looked_up(half, rest, width) for half in table.split(table.width // 2))
    if if_set is if_clear:
        return if_set
    if if_set is ~if_clear:
        return first ^ if_clear
    if if_set is constant(-1, width):
        return first | if_clear
    if if_clear is constant(-1, width):
        return ~first | if_set
    return first & if_set | ~first & if_clear


def permuted(a: Term, b: Term, selectors: Term) -> Term:
    """Each nibble of the selectors picks a byte, or with its top bit that byte's sign."""
    source_bytes = [*a.split(8), *b.split(8)]
    picks = [(chosen(nibble.bits(0, 3), source_bytes), nibble.sign) for nibble in selectors.bits(0, 16).split(4)]
    return concat(select(wants_sign, byte.sign.resized(8, signed=True), byte) for byte, wants_sign in picks)


# What each mode makes of the two lowest bits of its control, as plain selectors.
PERMUTATION_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def permuted_by_mode(mode: str, a: Term, b: Term, control: Term) -> Term:
    return chosen(control.bits(0, 2), [permuted(a, b, constant(each, 32)) for each in PERMUTATION_MODES[mode]])
