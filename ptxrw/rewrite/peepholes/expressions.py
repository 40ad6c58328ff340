"""Turns conditions and computed constants into terms. Matching folds these terms, and proofs keep them symbolic."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import reduce

from ptxrw.syntax import tree
from ptxrw.syntax.printer import format_expression
from ptxrw.syntax.tokens import quoted
from ptxrw.terms.term import Term, constant, select

WIDTH = 64


class ExpressionError(Exception):
    pass


@dataclass(frozen=True)
class Environment:
    constant_named: Callable[[str], Term]  # as wide as the operand that it matches
    is_read_once: Callable[[str], Term]


def _truth(term: Term) -> Term:
    return ~term.equals(0)


def _ones(term: Term) -> Term:
    return reduce(operator.add, (bit.resized(7) for bit in term.split(1)))


def _length(term: Term) -> Term:
    length = constant(0, 7)
    for index, bit in enumerate(term.split(1), 1):
        length = select(bit, constant(index, 7), length)
    return length


_UNARY: dict[str, Callable[[Term], Term]] = {"-": operator.neg, "~": operator.invert, "!": lambda a: a.equals(0)}
_FUNCTIONS: dict[str, Callable[[Term], Term]] = {"popc": _ones, "length": _length}
_BINARY: dict[str, Callable[[Term, Term], Term]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": Term.quotient,
    "%": Term.remainder,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "==": Term.equals,
    "!=": lambda a, b: ~a.equals(b),
    "<": Term.less,
    ">": Term.greater,
    "<=": lambda a, b: ~a.greater(b),
    ">=": lambda a, b: ~a.less(b),
    "&&": lambda a, b: _truth(a) & _truth(b),
    "||": lambda a, b: _truth(a) | _truth(b),
}


def holds(expression: tree.Expression, environment: Environment) -> Term:
    return _truth(value_of(expression, environment))


def value_of(expression: tree.Expression, environment: Environment) -> Term:
    """Evaluates an expression in unsigned 64-bit arithmetic. The parser bounds the depth of the recursion."""

    def inner(part: tree.Expression) -> Term:
        return value_of(part, environment)

    match expression:
        case tree.Integer(value):
            result = constant(value, WIDTH)
        case tree.Name(name) if name.startswith("$"):
            result = environment.constant_named(name)
        case tree.Parentheses((only,)):
            result = inner(only)
        case tree.Unary(symbol, operand) if symbol in _UNARY:
            result = _UNARY[symbol](inner(operand))
        case tree.Binary(symbol, left, right) if symbol in _BINARY:
            result = _BINARY[symbol](inner(left), inner(right))
        case tree.Conditional(condition, if_true, if_false):
            result = select(_truth(inner(condition)), inner(if_true), inner(if_false))
        case tree.Applied(tree.Name("once"), tree.Name(name)):
            result = environment.is_read_once(name)
        case tree.Applied(tree.Name("signed"), tree.Name(name)):
            result = environment.constant_named(name).resized(WIDTH, signed=True)
        case tree.Applied(tree.Name(name), argument) if name in _FUNCTIONS:
            result = _FUNCTIONS[name](inner(argument))
        case _:
            known = "integers, $constants, C's operators, popc(), length(), signed($k) and once(%r)"
            raise ExpressionError(f"{quoted(format_expression(expression))} is none of {known}")
    return result.resized(WIDTH)


def names_in(part: object) -> Iterator[str]:
    if isinstance(part, tree.Name):
        yield part.text
    elif isinstance(part, tuple):
        for item in part:
            yield from names_in(item)
    elif is_dataclass(part):
        for field in fields(part):
            yield from names_in(getattr(part, field.name))
