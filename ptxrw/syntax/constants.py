"""Constant expressions, evaluated as ptxas does: in 64 bits, each integer signed or unsigned.

ptxas parts from the ISA text in two places, and is followed in both: `%` gives an unsigned result, and `?:` leaves the
chosen operand's signedness alone.
"""

import operator
import struct
from collections.abc import Callable

from ptxrw.dimensions import WARP_SIZE
from ptxrw.syntax.tokens import double_bits
from ptxrw.syntax.tree import Binary, Conditional, Expression, Float, Integer, Name, Parentheses, Unary

_MODULUS = 2**64

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_INTEGER_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
_FLOAT_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


def evaluate(expression: Expression) -> Integer | Float | None:
    """The value, or None where there is none: a register, a division by zero, an integer added to a float.

    A signed result lies in [-2**63, 2**63), and an unsigned one in [0, 2**64).
    """
    match expression:
        case Integer(value, unsigned):
            return _wrapped(value, unsigned or value >= _MODULUS // 2)
        case Float():
            return expression
        case Name("WARP_SZ"):
            return Integer(WARP_SIZE)
        case Parentheses((inner,)):
            return evaluate(inner)
        case Unary(symbol, operand):
            return _unary(symbol, evaluate(operand))
        case Binary(symbol, left, right):
            return _binary(symbol, evaluate(left), evaluate(right))
        case Conditional():
            return _chosen(*map(evaluate, (expression.condition, expression.if_true, expression.if_false)))
    return None


def _wrapped(value: int, unsigned: bool) -> Integer:
    value %= _MODULUS
    return Integer(value if unsigned or value < _MODULUS // 2 else value - _MODULUS, unsigned)


def _truth(holds: object) -> Integer:
    return Integer(1 if holds else 0)


def _chosen(*operands: Integer | Float | None) -> Integer | None:
    match operands:
        case Integer(condition), Integer() as if_true, Integer() as if_false:
            return if_true if condition else if_false
    return None


def _unary(symbol: str, operand: Integer | Float | None) -> Integer | Float | None:
    match symbol, operand:
        case "+", _:
            return operand
        case "-", Float(bits, 64):
            return Float(bits ^ (1 << 63), 64)
        case "-", Integer(value, unsigned):
            return _wrapped(-value, unsigned)
        case "!", Integer(value):
            return _truth(value == 0)
        case "~", Integer(value):
            return _wrapped(~value, unsigned=True)
        case "(.s64)" | "(.u64)", Integer(value):
            return _wrapped(value, unsigned=symbol == "(.u64)")
    return None


def _binary(symbol: str, left: Integer | Float | None, right: Integer | Float | None) -> Integer | Float | None:
    match left, right:
        case Integer() as first, Integer() as second:
            return _on_integers(symbol, first, second)
        case Float(first_bits, 64), Float(second_bits, 64):  # the ISA bars `0f` literals from expressions
            return _on_doubles(symbol, *struct.unpack(">dd", struct.pack(">QQ", first_bits, second_bits)))
    return None


def _on_integers(symbol: str, left: Integer, right: Integer) -> Integer | None:
    if symbol in ("<<", ">>"):
        distance = right.value % 64
        return _wrapped(left.value << distance if symbol == "<<" else left.value >> distance, left.unsigned)
    if symbol in ("&&", "||"):
        return _truth((left.value and right.value) if symbol == "&&" else (left.value or right.value))
    unsigned = left.unsigned or right.unsigned or symbol == "%"
    first, second = _wrapped(left.value, unsigned).value, _wrapped(right.value, unsigned).value
    if symbol in _COMPARISONS:
        return _truth(_COMPARISONS[symbol](first, second))
    if symbol in _INTEGER_OPERATORS:
        return _wrapped(_INTEGER_OPERATORS[symbol](first, second), unsigned)
    if symbol not in ("/", "%") or second == 0:
        return None
    quotient, remainder = divmod(abs(first), abs(second))
    if symbol == "%":
        return _wrapped(remainder, unsigned)
    return _wrapped(quotient if (first < 0) == (second < 0) else -quotient, unsigned)


def _on_doubles(symbol: str, left: float, right: float) -> Integer | Float | None:
    if symbol in _COMPARISONS:
        return _truth(_COMPARISONS[symbol](left, right))
    if symbol not in _FLOAT_OPERATORS or (symbol == "/" and right == 0):
        return None
    return Float(double_bits(_FLOAT_OPERATORS[symbol](left, right)), 64)
