"""The grammar of expressions, and of one statement: an instruction, a declaration, a directive or a function header."""

import re
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

import pyparsing as pp

from ptxrw.dimensions import WARP_SIZE
from ptxrw.syntax import tokens
from ptxrw.syntax.tokens import GrammarError, dotted
from ptxrw.syntax.tree import (
    Applied,
    Binary,
    Braces,
    Brackets,
    Conditional,
    Declaration,
    Declarator,
    Directive,
    Element,
    Expression,
    Function,
    Instruction,
    Integer,
    Name,
    Parentheses,
    Unary,
)

MAX_BRACKET_DEPTH = 24  # pyparsing takes up to 20 stack frames for each
MAX_OPERATOR_DEPTH = 64
_LONGEST_CHAIN = 16 * MAX_OPERATOR_DEPTH  # operators of mixed precedence make a tree that is less deep than long
_TOO_MANY_OPERATORS = f"an expression chains more operators than the limit of {MAX_OPERATOR_DEPTH}"

Value = TypeVar("Value")
Simple = Instruction | Declaration | Directive | Function
_DECLARING_WORDS = (*tokens.LINKAGES, *tokens.SPACES, *tokens.FUNCTION_KINDS)
_STATEMENT_WORDS = (
    *_DECLARING_WORDS,
    "align",
    "alias",
    "file",
    "section",
    "loc",
    "loc_intermediate",
    *tokens.VERBATIM_SECTIONS,
)
_OTHER_DOTTED_WORD = rf"(?!{dotted(*_STATEMENT_WORDS)}){tokens.DOTTED}"
_PLAIN_SPACES = str.maketrans("\f\v", "  ")  # pyparsing skips only the usual four
_LOCK = threading.Lock()  # the grammar keeps its offset and depth while it runs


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


class _Chain(pp.ZeroOrMore):
    """A repetition of operators that is refused once it is too long, before the rest of it is read."""

    def parseImpl(self, instring: str, loc: int, do_actions: bool = True) -> tuple[int, pp.ParseResults]:  # noqa: N802
        end, parts = loc, pp.ParseResults([])
        for _ in range(_LONGEST_CHAIN):
            try:
                end, link = self.expr._parse(instring, end, do_actions)
            except pp.ParseException:
                return end, parts
            parts += link
        raise pp.ParseFatalException(instring, loc, _TOO_MANY_OPERATORS)


def expression_grammar() -> pp.ParserElement:
    expression = _Nested()
    expression.set_name("an operand")
    prefix = token(r"[-+!~]|\(\s*\.[su]64\s*\)", "an operator", tokens.squeezed)
    infix = token(r"\|\||&&|<<|>>|[<>=!]=|[-+*/&|^<>]|%(?![\w$])", "an operator")
    unary = (_Chain(prefix) + _primary(expression)).set_parse_action(_apply_prefixes)
    binary = (unary + _Chain(infix - unary)).set_parse_action(_apply_infixes)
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
    raise pp.ParseFatalException(text, start, _TOO_MANY_OPERATORS)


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


def read_statement(text: str, offset: int = 0) -> Simple:
    """The statement that `text` begins with. It holds no comments, and stands at `offset` in its file."""
    with _LOCK:
        grammar = _grammar()
        grammar.offset = offset
        try:
            statement: Simple = grammar.statement.parse_string(text.translate(_PLAIN_SPACES))[0]
        except pp.ParseBaseException as error:
            if error.msg.startswith("Expected "):
                raise GrammarError(offset + error.loc, expected=error.msg.removeprefix("Expected ")) from None
            raise GrammarError(offset + error.loc, cause=error.msg) from None
    return statement


class _Grammar:
    def __init__(self) -> None:
        self.offset = 0
        self._expression = expression_grammar()
        self._identifier = token(tokens.IDENTIFIER, "a name")
        self._size = token(f"{tokens.NUMBER}|{tokens.WARP_SIZE_WORD}", "a size", _read_size)
        self._number = token(f"{tokens.NUMBER}|{tokens.WARP_SIZE_WORD}", "a number", _number_as_written)
        self._linkage = pp.Opt(_keyword(*tokens.LINKAGES)("linkage"))
        self._attribute = self._attribute_rule()
        self._qualifiers = self._qualifiers_rule()
        self._declarator = self._declarator_rule()
        self._directive = self._directive_rule()
        rules = [self._instruction_rule(), self._function_rule(), self._declaration_rule(), self._directive]
        self.statement = pp.MatchFirst(rules).set_name("a statement").parse_with_tabs()

    def _node(self, rule: pp.ParserElement, build: Callable[[int, int, pp.ParseResults], Simple]) -> pp.ParserElement:
        """Makes a node of what `rule` matches, with its place in the file."""

        def placed(text: str, _start: int, located: pp.ParseResults) -> Simple:
            start, parts, end = located
            # An optional part that is absent has still skipped the space before it.
            written = text[start:end]
            return build(self.offset + end - len(written.lstrip()), self.offset + start + len(written.rstrip()), parts)

        return pp.Located(rule).set_parse_action(placed)

    def _instruction_rule(self) -> pp.ParserElement:
        predicate = token(tokens.NAME, "a predicate", tokens.read_name)
        negated = building(mark("!") - predicate, lambda parts: Unary("!", parts[0]))
        guard = mark("@") - (negated | predicate).set_name("a predicate")
        spelling = token(rf"(?=[A-Za-z_]){tokens.NAME}", "an instruction", tokens.squeezed)
        unguarded = building(spelling.copy(), lambda parts: [None, tokens.squeezed(parts[0])])
        operands = (mark(";") | listed(self._expression) - mark(";", "`,` or `;`")).set_name("an operand or `;`")
        return self._node(
            (unguarded | guard - spelling) - operands,
            lambda start, end, parts: Instruction(start, end, parts[0], parts[1], tuple(parts[2:])),
        )

    def _directive_rule(self) -> pp.ParserElement:
        argument = token(tokens.ARGUMENT, "an argument", tokens.read_argument)
        name = _keyword(*tokens.TERMINATED_DIRECTIVES)
        return self._node(name - listed(argument) + mark(";", "`,` or `;`"), _directive_of)

    def _attribute_rule(self) -> pp.ParserElement:
        attribute = token(rf"{tokens.DOTTED}(?:\s*\([\w\s,]*\))?", "an attribute", tokens.squeezed)
        return self._node(_keyword("attribute") - mark("(") + listed(attribute) + mark(")"), _directive_of)

    def _qualifiers_rule(self) -> pp.ParserElement:
        """What a declaration has before its names: `.global .align 16 .v4 .f32`."""
        alignment = _keyword("align").suppress() - self._size("alignments*")
        layout = pp.ZeroOrMore(alignment | self._attribute)
        space = token(dotted(*tokens.SPACES), "a state space", _without_dot)
        lanes = token(dotted("v2", "v4", "v8"), "a vector size", lambda word: int(word[2:]))
        value_type = token(_OTHER_DOTTED_WORD, "a type", _without_dot)
        return layout + space("space") - layout + pp.Opt(lanes("lanes")) + value_type("type")

    def _declarator_rule(self) -> pp.ParserElement:
        count = mark("<") - self._size("count") + mark(">")
        dimension = mark("[") - pp.Opt(self._size, None) + mark("]")
        return self._identifier("name") + (count | pp.Group(pp.ZeroOrMore(dimension))("dimensions"))

    def _declaration_rule(self) -> pp.ParserElement:
        # A texture or sampler is initialised by members: `{ filter_mode = nearest }`.
        assignment = self._identifier + token("=(?!=)", "`=`") - self._expression
        member = building(assignment, lambda parts: Binary("=", Name(parts[0]), parts[2]))
        members = building(mark("{") + listed(member) - mark("}", "`,` or `}`"), lambda parts: Braces(tuple(parts)))
        initialiser = mark("=") - pp.Group((members | self._expression).set_name("an initialiser"))("initialiser")
        declarators = listed(building(self._declarator + pp.Opt(initialiser), _declarator_of))
        return self._node(self._linkage + self._qualifiers - declarators + mark(";", "`,` or `;`"), _declaration_of)

    def _parameters_rule(self) -> pp.ParserElement:
        pointer = _keyword("ptr", *tokens.SPACES) | _keyword("align") - self._number
        declarator = building(self._declarator.copy(), _declarator_of)
        rule = self._qualifiers - pp.ZeroOrMore(self._node(pointer, _directive_of)) + declarator
        parameter = self._node(rule, _declaration_of).set_name("a parameter")
        return enclosed("(", parameter, ")")

    def _function_rule(self) -> pp.ParserElement:
        """A header, with the `;` of a declaration but without the body of a definition."""
        parameters = pp.Group(pp.Opt(self._parameters_rule()))
        tuning_name = token(_OTHER_DOTTED_WORD, "a directive", _without_dot)
        language = _keyword("language") - listed((token(tokens.STRING, "a name") | self._number).set_name("a language"))
        tuning = self._node(language | tuning_name + pp.Opt(listed(self._number)), _directive_of)
        header = (
            self._linkage
            + _keyword(*tokens.FUNCTION_KINDS).set_name("`.entry`, `.func` or a state space")("kind")
            - pp.ZeroOrMore(self._attribute)
            + parameters("results")
            + self._identifier("name")
            + parameters("parameters")
            + pp.ZeroOrMore(self._directive | tuning)
            + pp.Opt(mark(";"))
        )
        return self._node(header, _function_of)


def _keyword(*words: str) -> pp.ParserElement:
    return token(dotted(*words), " or ".join(f"`.{word}`" for word in words), _without_dot)


def _without_dot(word: str) -> str:
    return word[1:]


def _number_as_written(word: str) -> str:
    return str(WARP_SIZE) if word == "WARP_SZ" else word


def _read_size(word: str) -> int:
    size = Integer(WARP_SIZE) if word == "WARP_SZ" else tokens.read_number(word)
    if not isinstance(size, Integer):
        raise tokens.TokenError(word, "is not an integer, as a size must be")
    return size.value


def _directive_of(start: int, end: int, parts: pp.ParseResults) -> Directive:
    return Directive(start, end, parts[0], tuple(parts[1:]))


def _declarator_of(parts: pp.ParseResults) -> Declarator:
    named = parts.as_dict()
    initialiser = named["initialiser"][0] if "initialiser" in named else None
    return Declarator(named["name"], named.get("count"), tuple(named.get("dimensions", ())), initialiser)


def _declaration_of(start: int, end: int, parts: pp.ParseResults) -> Declaration:
    named = parts.as_dict()
    return Declaration(
        start,
        end,
        space=named["space"],
        type=named["type"],
        declarators=tuple(part for part in parts if isinstance(part, Declarator)),
        linkage=named.get("linkage"),
        alignment=max(named.get("alignments", ()), default=None),
        lanes=named.get("lanes", 1),
        attributes=tuple(part for part in parts if isinstance(part, Directive)),
    )


def _function_of(start: int, end: int, parts: pp.ParseResults) -> Function:
    named = parts.as_dict()
    return Function(
        start,
        end,
        kind=named["kind"],
        name=named["name"],
        parameters=tuple(named.get("parameters", ())),
        results=tuple(named.get("results", ())),
        directives=tuple(part for part in parts if isinstance(part, Directive)),
        linkage=named.get("linkage"),
    )


_grammar = cache(_Grammar)
