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
