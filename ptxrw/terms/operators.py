"""The operators of the term language, and what the binary ones do to Python integers."""

from collections.abc import Callable
from enum import IntEnum, auto


class Operator(IntEnum):
    CONSTANT = auto()  # the attribute is the value
    SYMBOL = auto()  # the attribute is a key
    UNDEFINED = auto()  # the attribute is a key
    EXTRACT = auto()  # the attribute is the lowest bit taken
    APPLY = auto()  # the attribute is a Primitive
    CONCAT = auto()
    SIGN_EXTEND = auto()
    SELECT = auto()
    NOT = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    SIGNED_DIVIDE = auto()
    REMAINDER = auto()
    SIGNED_REMAINDER = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    SIGNED_SHIFT_RIGHT = auto()
    EQUAL = auto()
    LESS = auto()
    SIGNED_LESS = auto()


COMPARISONS = frozenset({Operator.EQUAL, Operator.LESS, Operator.SIGNED_LESS})
COMMUTATIVE = frozenset({Operator.AND, Operator.OR, Operator.XOR, Operator.ADD, Operator.MULTIPLY, Operator.EQUAL})
DIVISIONS = frozenset({Operator.DIVIDE, Operator.SIGNED_DIVIDE, Operator.REMAINDER, Operator.SIGNED_REMAINDER})
# Each bit of these depends on one bit of an operand at most.
WIRING = frozenset({Operator.CONSTANT, Operator.EXTRACT, Operator.CONCAT, Operator.SIGN_EXTEND, Operator.NOT})


def mask(width: int) -> int:
    return (1 << width) - 1


def trailing_zeros(value: int, width: int) -> int:
    value |= 1 << width
    return (value & -value).bit_length() - 1


def to_signed(value: int, width: int) -> int:
    return value - (value >> (width - 1) << width)


def _signed_divide(a: int, b: int, width: int) -> int:
    a, b = to_signed(a, width), to_signed(b, width)
    magnitude = abs(a) // abs(b) if b else -1
    return -magnitude if (a < 0) != (b < 0) else magnitude


def _signed_remainder(a: int, b: int, width: int) -> int:
    return a - _signed_divide(a, b, width) * b


# Each takes two unsigned values and their width. The caller wraps the result.
ON_INTEGERS: dict[Operator, Callable[[int, int, int], int]] = {
    Operator.AND: lambda a, b, _: a & b,
    Operator.OR: lambda a, b, _: a | b,
    Operator.XOR: lambda a, b, _: a ^ b,
    Operator.ADD: lambda a, b, _: a + b,
    Operator.SUBTRACT: lambda a, b, _: a - b,
    Operator.MULTIPLY: lambda a, b, _: a * b,
    Operator.DIVIDE: lambda a, b, _: a // b if b else -1,
    Operator.SIGNED_DIVIDE: _signed_divide,
    Operator.REMAINDER: lambda a, b, _: a % b if b else a,
    Operator.SIGNED_REMAINDER: _signed_remainder,
    Operator.SHIFT_LEFT: lambda a, b, width: a << min(b, width),
    Operator.SHIFT_RIGHT: lambda a, b, _: a >> b,
    Operator.SIGNED_SHIFT_RIGHT: lambda a, b, width: to_signed(a, width) >> b,
    Operator.EQUAL: lambda a, b, _: a == b,
    Operator.LESS: lambda a, b, _: a < b,
    Operator.SIGNED_LESS: lambda a, b, width: to_signed(a, width) < to_signed(b, width),
}
