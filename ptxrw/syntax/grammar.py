"""The grammar of one statement: an instruction, a declaration, a directive or a function's header."""

import threading
from collections.abc import Callable
from functools import cache

import pyparsing as pp

from ptxrw.dimensions import WARP_SIZE
from ptxrw.syntax import tokens
from ptxrw.syntax.expressions import building, enclosed, expression_grammar, listed, mark, token
from ptxrw.syntax.tokens import GrammarError, dotted
from ptxrw.syntax.tree import (
    Binary,
    Braces,
    Declaration,
    Declarator,
    Directive,
    Function,
    Instruction,
    Integer,
    Name,
    Unary,
)

Simple = Instruction | Declaration | Directive | Function

_DECLARING_WORDS = (*tokens.LINKAGES, *tokens.SPACES, *tokens.FUNCTION_KINDS)
_STATEMENT_WORDS = (*_DECLARING_WORDS, "align", "alias", "file", "section", "loc")
_OTHER_DOTTED_WORD = rf"(?!{dotted(*_STATEMENT_WORDS)}){tokens.DOTTED}"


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
        self._size = token(rf"{tokens.NUMBER}|WARP_SZ{tokens.WORD_END}", "a size", _read_size)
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
        pointer = _keyword("ptr", *tokens.SPACES) | _keyword("align") - token(tokens.NUMBER, "a size")
        declarator = building(self._declarator.copy(), _declarator_of)
        rule = self._qualifiers - pp.ZeroOrMore(self._node(pointer, _directive_of)) + declarator
        parameter = self._node(rule, _declaration_of).set_name("a parameter")
        return enclosed("(", parameter, ")")

    def _function_rule(self) -> pp.ParserElement:
        """A header, with the `;` of a declaration but without the body of a definition."""
        parameters = pp.Group(pp.Opt(self._parameters_rule()))
        tuning_name = token(_OTHER_DOTTED_WORD, "a directive", _without_dot)
        tuning = self._node(tuning_name + pp.Opt(listed(token(tokens.NUMBER, "a number"))), _directive_of)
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


_PLAIN_SPACES = str.maketrans("\f\v", "  ")  # pyparsing skips only the usual four
_LOCK = threading.Lock()  # the grammar keeps its offset and depth while it runs
_grammar = cache(_Grammar)
