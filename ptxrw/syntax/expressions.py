"""The grammar of operands, initialisers and constant expressions."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

import pyparsing as pp

from ptxrw.syntax import tokens
from ptxrw.syntax.tree import (
    Applied,
    Binary,
    Braces,
    Brackets,
    Conditional,
    Element,
    Expression,
    Integer,
    Name,
    Parentheses,
    Unary,
)

MAX_BRACKET_DEPTH = 24  # pyparsing takes up to 20 stack frames for each
MAX_OPERATOR_DEPTH = 64

Value = TypeVar("Value")


def token(pattern: str, name: str, read: Callable[[str], Value] | None = None) -> pp.ParserElement:
    """One word. `name` is what a message calls it, and `read` gives its value."""
    element = pp.Regex(tokens.compiled(pattern)).set_name(name)
    if read is None:
        return element

    def value(text: str, start: int, words: pp.ParseResults) -> Value:
        try:
            return read(words[0])
        except tokens.TokenError as error:
            raise pp.ParseFatalException(
                text, start + error.offset, f"{tokens.quoted(error.word)} {error.complaint}"
            ) from None

    return element.set_parse_action(value)


def mark(character: str, name: str | None = None) -> pp.ParserElement:
    return pp.Literal(character).set_name(name or f"`{character}`").suppress()


def listed(item: pp.ParserElement) -> pp.ParserElement:
    return item + pp.ZeroOrMore(mark(",") - item)


def enclosed(opening: str, item: pp.ParserElement, closing: str) -> pp.ParserElement:
    """A list in brackets, which may be empty."""
    rest = mark(closing) | listed(item) - mark(closing, f"`,` or `{closing}`")
    return mark(opening) - rest.set_name(f"{item.name} or `{closing}`")


def building(element: pp.ParserElement, build: Callable[[pp.ParseResults], object]) -> pp.ParserElement:
    """Replaces the parts that `element` matches with what `build` makes of them."""
    return element.set_parse_action(lambda _text, _start, parts: build(parts))


class _Nested(pp.Forward):
    """A recursive rule that stops long before Python's stack does."""

    depth = 0

    def parseImpl(self, instring: str, loc: int, do_actions: bool = True) -> tuple[int, pp.ParseResults]:  # noqa: N802
        if self.depth > MAX_BRACKET_DEPTH:
            cause = f"an expression is nested deeper than the limit of {MAX_BRACKET_DEPTH}"
            raise pp.ParseFatalException(instring, loc, cause)
        self.depth += 1
        try:
            return super().parseImpl(instring, loc, do_actions)
        finally:
            self.depth -= 1


def expression_grammar() -> pp.ParserElement:
    expression = _Nested()
    expression.set_name("an operand")
    prefix = token(r"[-+!~]|\(\s*\.[su]64\s*\)", "an operator", tokens.squeezed)
    infix = token(r"\|\||&&|<<|>>|[<>=!]=|[-+*/&|^<>]|%(?![\w$])", "an operator")
    unary = (pp.ZeroOrMore(prefix) + _primary(expression)).set_parse_action(_apply_prefixes)
    binary = (unary + pp.ZeroOrMore(infix - unary)).set_parse_action(_apply_infixes)
    choice = mark("?") - expression + mark(":") + expression
    expression << building(binary + pp.Opt(choice), lambda parts: Conditional(*parts) if parts[1:] else parts[0])
    return expression


def _primary(expression: pp.ParserElement) -> pp.ParserElement:
    name = token(tokens.NAME, "a name", tokens.read_name)
    number = token(tokens.NUMBER, "a number", tokens.read_number)
    index = pp.Literal("[") - expression + mark("]")
    argument = pp.Literal("(") - expression + mark(")")
    suffix = pp.Opt(token(tokens.dotted("unified"), "a suffix", lambda word: word[1:]), "")
    return pp.MatchFirst(
        [
            building(name + pp.Opt(index | argument), _postfixed),
            (number + pp.Opt(argument)).set_parse_action(_masked),
            building(
                mark("[") - listed(expression) + mark("]") + suffix,
                lambda parts: Brackets(tuple(parts[:-1]), parts[-1]),
            ),
            building(
                enclosed("{", (_table_entries() | expression).set_name("an operand"), "}"),
                lambda parts: Braces(tuple(parts)),
            ),
            building(enclosed("(", expression, ")"), lambda parts: Parentheses(tuple(parts))),
        ]
    ).set_name("an operand")


def _table_entries() -> pp.ParserElement:
    """Tables hold millions of plain numbers, so these, and whole rows of them, are taken a thousand at a time."""

    def run_of(item: str) -> str:
        return rf"{item}(?:\s*+,\s*+{item}){{0,999}}(?=\s*+[,}}])"

    numbers = run_of(rf"(?:-(?!0[fF]))?{tokens.NUMBER}")
    rows = run_of(rf"\{{\s*+{numbers}\s*+\}}")
    return token(f"{numbers}|{rows}", "numbers", _read_entries)


def _read_entries(text: str) -> list[Expression]:
    try:
        entries = tokens.squeezed(text)
        if entries.startswith("{"):
            return [Braces(tuple(map(tokens.read_number, row.split(",")))) for row in entries[1:-1].split("},{")]
        return list(map(tokens.read_number, entries.split(",")))
    except tokens.TokenError as error:
        offsets = (found.start() for found in re.finditer(tokens.NUMBER, text) if found[0] == error.word)
        raise tokens.TokenError(error.word, error.complaint, next(offsets, 0)) from None


def _postfixed(parts: pp.ParseResults) -> Expression:
    name: Name = parts[0]
    if len(parts) == 1:
        return name
    return Element(name, parts[2]) if parts[1] == "[" else Applied(name, parts[2])


def _masked(text: str, start: int, parts: pp.ParseResults) -> object:
    if len(parts) == 1:
        return parts[0]
    if not isinstance(parts[0], Integer):
        raise pp.ParseFatalException(text, start, "a mask must be an integer")
    return Applied(parts[0], parts[2])


def _apply_prefixes(text: str, start: int, parts: pp.ParseResults) -> Expression:
    operand: Expression = parts[-1]
    if len(parts) == 1:
        return operand
    for operator in reversed(parts[:-1]):
        operand = tokens.prefixed(operator, operand)
    return _within_limit(text, start, operand)


def _apply_infixes(text: str, start: int, parts: pp.ParseResults) -> Expression:
    """Groups `operand operator operand ...` by precedence, and from the left among equals."""
    operands: list[Expression] = [parts[0]]
    if len(parts) == 1:
        return operands[0]
    operators: list[str] = []

    def group_down_to(level: int) -> None:
        while operators and tokens.PRECEDENCE[operators[-1]] >= level:
            operands[-2:] = [Binary(operators.pop(), operands[-2], operands[-1])]

    for operator, operand in zip(parts[1::2], parts[2::2], strict=True):
        group_down_to(tokens.PRECEDENCE[operator])
        operators.append(operator)
        operands.append(operand)
    group_down_to(0)
    return _within_limit(text, start, operands[0])


def _within_limit(text: str, start: int, expression: Expression) -> Expression:
    """A chain of operators makes a deep tree with no brackets at all."""
    level = [expression]
    for _ in range(MAX_OPERATOR_DEPTH + 1):
        level = [child for parent in level for child in _children(parent)]
        if not level:
            return expression
    raise pp.ParseFatalException(
        text, start, f"an expression chains more operators than the limit of {MAX_OPERATOR_DEPTH}"
    )


def _children(expression: Expression) -> Iterator[Expression]:
    match expression:
        case Unary(_, child) | Element(_, child) | Applied(_, child):
            yield child
        case Binary(_, left, right):
            yield from (left, right)
        case Conditional(condition, if_true, if_false):
            yield from (condition, if_true, if_false)
        case Braces(items) | Brackets(items) | Parentheses(items):
            yield from items
