"""Memoises the grammar, which is too slow to run on every statement.

A statement in the usual layout is assembled from operands or parameters that have been read before. Any other is read
by its shape: `add.s32 %r1, %r2, 4;` and `shl.b64 %rd7, %rd3, 2;` have the same punctuation between the same kinds of
word. The grammar reads each shape once, with numbered placeholders for its words, and that tree becomes a template.
What is left goes to the grammar itself, which explains any fault.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple, TypeAlias, cast

from ptxrw.syntax import tokens
from ptxrw.syntax.grammar import Simple, read_statement
from ptxrw.syntax.tokens import GrammarError
from ptxrw.syntax.tree import (
    Declaration,
    Declarator,
    Directive,
    Expression,
    Float,
    Function,
    Instruction,
    Integer,
    Name,
    Unary,
)

_FIRST_NUMBER = 1000  # above any number that the grammar itself puts in a tree

_WORD = tokens.compiled(rf'(?=[\w$%."])({tokens.NAME}|{tokens.NUMBER}|{tokens.DOTTED}|{tokens.STRING})')

Word: TypeAlias = Name | Integer | Float
Template: TypeAlias = Callable[[Sequence[Word]], object]
_LONGEST_MEMOISED = 2000  # characters; a `wgmma` with 128 accumulators is shorter
# As compilers lay them out: the guard, the spelling and the operands, with space between them.
_INSTRUCTION = tokens.compiled(r"(?:@(\S++)\s++)?([a-z]\S*+)\s++([^.;(][^;(]*+);")
_COMMA_OUTSIDE_BRACES = tokens.compiled(r",(?![^{}]*+\})")
_ONE_WORD = tokens.compiled(rf"\s*+({tokens.NAME}|{tokens.NUMBER})\s*+")
_NAME = tokens.compiled(tokens.NAME)
_FUNCTION = rf"(?:{tokens.DOTTED}\s*+)?{tokens.dotted(*tokens.FUNCTION_KINDS)}"
_PARAMETERS = tokens.compiled(rf'{_FUNCTION}[^"]*?\s{tokens.IDENTIFIER}\s*+\(([^();]++)\)')
_POINTER = tokens.compiled(rf"(?P<qualifiers>\.param \.\w++ \.ptr(?: \.\w++| \d++)*+ )(?P<name>{tokens.IDENTIFIER})")


class UnplacedStatement(NamedTuple):
    """A statement without its offsets in the source."""

    kind: Callable[..., Simple]
    fields: tuple[object, ...]  # after `start` and `end`

    def at(self, start: int, end: int) -> Simple:
        return self.kind(start, end, *self.fields)


def read_by_shape(text: str) -> UnplacedStatement | None:
    """Reads a statement from the template of its shape. Returns None if it needs the grammar itself."""
    pieces = _WORD.split(text)
    try:
        words = list(map(read_word, pieces[1::2]))
    except tokens.TokenError:
        return None
    pieces[1::2] = map(_kind, pieces[1::2])
    if (template := _template(tuple(pieces))) is None:
        return None
    kind, fillers = template
    return UnplacedStatement(kind, tuple([fill(words) for fill in fillers]))


@lru_cache(maxsize=2**13)
def read_word(text: str) -> Word:
    return tokens.read_number(text) if text.removeprefix(".")[0].isdigit() else tokens.read_name(text)


@lru_cache(maxsize=2**13)
def _kind(text: str) -> str:
    """All that the grammar can tell about a word, as a placeholder with `{}` for its number. Keywords stay."""
    match read_word(text):
        case Integer():
            return "{}"
        case Float():
            return "{}.0"
        case Name() if text[0] not in '."':
            return ("%{}" if text[0] in "%$" else "n{}") + (".x" if "." in text else "")
    return text


@lru_cache(maxsize=4096)
def _template(shape: tuple[str, ...]) -> tuple[Callable[..., Simple], list[Template]] | None:
    """A statement's class and a template for each field, or None where each statement needs the grammar."""
    if shape.count(".align") > 1:
        return None  # the largest counts, and a shape does not say which that is
    kinds = enumerate(shape[1::2], _FIRST_NUMBER)
    placeholders = [kind if kind[0] == '"' else kind.format(number) for number, kind in kinds]
    pieces = list(shape)
    pieces[1::2] = placeholders
    text = " ".join(pieces).strip(" ")
    try:
        statement = read_statement(text)
    except GrammarError:
        return None
    if statement.end != len(text) or not _has_template(statement):
        return None
    holes = {
        placeholder: position
        for position, placeholder in enumerate(placeholders)
        if placeholder != shape[2 * position + 1]
    }
    return type(statement), [_template_of(value, holes) for value in _fields_of(statement)[2:]]


def _has_template(statement: Simple) -> bool:
    """Rules out statements with others inside, whose offsets vary, or with arguments kept as they were written."""
    if isinstance(statement, Directive):
        return all(argument.startswith('"') for argument in statement.arguments)
    return isinstance(statement, Instruction) or (isinstance(statement, Declaration) and not statement.attributes)


def _template_of(value: object, holes: dict[str, int]) -> Template:
    """Builds `value` anew, with a statement's own words in the place of the placeholders."""
    if (position := _hole_of(value, holes)) is not None:
        return itemgetter(position)
    if isinstance(value, Integer | Float):
        literal = holes[value.written.removeprefix("-")]
        return lambda words: tokens.prefixed("-", words[literal])
    if isinstance(value, str) and value in holes:
        name = holes[value]
        return lambda words: cast(Name, words[name]).text
    if isinstance(value, int) and str(value) in holes:
        size = holes[str(value)]
        return lambda words: cast(Integer, words[size]).value
    if isinstance(value, tuple):
        return _tuple_template(value, holes)
    if is_dataclass(value):
        build: Callable[..., object] = type(value)
        parts = [_template_of(part, holes) for part in _fields_of(value)]
        return lambda words: build(*[fill(words) for fill in parts])
    return lambda _words: value


def _tuple_template(items: tuple[object, ...], holes: dict[str, int]) -> Template:
    positions = [position for item in items if (position := _hole_of(item, holes)) is not None]
    if len(positions) == len(items) > 1:
        return itemgetter(*positions)  # the commonest operands by far
    parts = [_template_of(item, holes) for item in items]
    return lambda words: tuple([fill(words) for fill in parts])


def _hole_of(value: object, holes: dict[str, int]) -> int | None:
    """The position of the word that `value` is, if it is just one word."""
    if isinstance(value, Name):
        return holes[value.text]
    return holes.get(value.written) if isinstance(value, Integer | Float) else None


def _fields_of(node: object) -> list[object]:
    assert is_dataclass(node)
    return [getattr(node, field.name) for field in fields(node)]


class _UnusualError(ValueError):
    """A part is not what the usual layout has in its place."""


def read_memoised(text: str, offset: int) -> Simple:
    """Returns what `read_statement` does, at a fraction of the cost."""
    try:
        if len(text) <= _LONGEST_MEMOISED and (parts := _INSTRUCTION.fullmatch(text)):
            guard, spelling, listed = parts.groups()
            pieces = _COMMA_OUTSIDE_BRACES.split(listed) if "{" in listed else listed.replace(", ", ",").split(",")
            predicate, operands = _guard(guard) if guard else None, tuple(map(_operand, pieces))
            return Instruction(offset, offset + len(text), predicate, _name(spelling).text, operands)
        if parts := _PARAMETERS.match(text):
            return _header(text, offset, *parts.span(1))
    except (_UnusualError, tokens.TokenError, GrammarError):
        pass  # such as `[texture, {x, y}]`, whose commas do not separate operands
    if (unplaced := _whole(text)) is None:
        return read_statement(text, offset)
    return unplaced.at(offset, offset + len(text))


@lru_cache(maxsize=2**12)
def _name(text: str) -> Name:
    if not _NAME.fullmatch(text):
        raise _UnusualError
    return Name(text)


def _guard(text: str) -> Name | Unary:
    return Unary("!", _name(text[1:])) if text[0] == "!" else _name(text)


@lru_cache(maxsize=2**14)
def _operand(text: str) -> Expression:
    if word := _ONE_WORD.fullmatch(text):
        return read_word(word[1])
    match read_by_shape(f"op 0,{text};"):  # after another operand, `.5` cannot pass for a modifier
        case UnplacedStatement(fields=(_, _, (_, operand))):
            return cast(Expression, operand)
    raise _UnusualError


def _header(text: str, offset: int, first: int, last: int) -> Function:
    """Reads a function's header. The grammar sees it without the parameters, which fill `text[first:last]`."""
    function = read_statement(text[:first] + " " * (last - first) + text[last:], offset)
    if not isinstance(function, Function) or function.end <= offset + last:
        raise _UnusualError
    parameters, start = [], offset + first
    for piece in text[first:last].split(","):
        parameters.append(_parameter(piece, start))
        start += len(piece) + 1
    return replace(function, parameters=tuple(parameters))


def _parameter(piece: str, offset: int) -> Declaration:
    written = piece.strip(tokens.WHITESPACE)
    start = offset + piece.index(written)
    if pointer := _POINTER.fullmatch(written):
        return _pointer(pointer["qualifiers"], pointer["name"], start, start + len(written))
    unplaced = _whole(f"{written};")
    match unplaced and unplaced.at(start, start + len(written)):
        case Declaration(linkage=None, declarators=(Declarator(initialiser=None),)) as declaration:
            return declaration
    raise _UnusualError


def _pointer(qualifiers: str, name: str, start: int, end: int) -> Declaration:
    """Places a parameter with `.ptr`, whose attributes have offsets of their own."""
    template = _pointer_template(qualifiers)
    shift = start - template.start
    attributes = tuple(replace(each, start=each.start + shift, end=each.end + shift) for each in template.attributes)
    return replace(template, start=start, end=end, declarators=(Declarator(name),), attributes=attributes)


@lru_cache(maxsize=2**8)
def _pointer_template(qualifiers: str) -> Declaration:
    return cast(Function, read_statement(f".entry k({qualifiers}name)")).parameters[0]


def _whole(text: str) -> UnplacedStatement | None:
    return _cached_read_by_shape(text) if len(text) <= _LONGEST_MEMOISED else None


_cached_read_by_shape = lru_cache(maxsize=2**10)(read_by_shape)  # inline assembly declares the same again and again
