"""Runs the grammar once for each shape of statement.

`add.s32 %r1, %r2, 4;` and `shl.b64 %rd7, %rd3, 2;` have one shape: the same punctuation between the same kinds of word.
The grammar reads a stand-in for the shape, whose words are numbered, and that tree becomes a template.
Most instructions need not even that: they are made of operands that have all been read before.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import lru_cache
from operator import itemgetter
from typing import TypeAlias, cast

from ptxrw.syntax import tokens
from ptxrw.syntax.grammar import GrammarError, Simple, read_statement
from ptxrw.syntax.tree import Declaration, Directive, Expression, Float, Instruction, Integer, Name, Unary

_LONGEST_MEMOISED = 2000  # characters; a `wgmma` with 128 accumulators is shorter
_FIRST_NUMBER = 1000  # above any number that the grammar itself puts in a tree

_WORD = tokens.compiled(rf'(?=[\w$%."])({tokens.NAME}|{tokens.NUMBER}|{tokens.DOTTED}|{tokens.STRING})')
# How compilers lay an instruction out: the guard, the spelling and the operands, with space between them.
_USUAL_LAYOUT = tokens.compiled(r"(?:@(\S++)\s++)?([a-z]\S*+)\s++([^.;(][^;(]*+);")
_COMMA_OUTSIDE_BRACES = tokens.compiled(r",(?![^{}]*+\})")
_ONE_WORD = tokens.compiled(rf"\s*+({tokens.NAME}|{tokens.NUMBER})\s*+")
_NAME = tokens.compiled(tokens.NAME)

Word: TypeAlias = Name | Integer | Float
Template: TypeAlias = Callable[[Sequence[Word]], object]
# A statement without its place: its class, and its fields after `start` and `end`.
Placeless: TypeAlias = tuple[Callable[..., Simple], tuple[object, ...]]


class _UnusualError(ValueError):
    """A part is not what the usual layout has in its place."""


def read_memoised(text: str, offset: int) -> Simple:
    """What `read_statement` gives, at a fraction of the cost."""
    if len(text) > _LONGEST_MEMOISED:
        return read_statement(text, offset)
    if parts := _USUAL_LAYOUT.fullmatch(text):
        guard, spelling, listed = parts.groups()
        pieces = _COMMA_OUTSIDE_BRACES.split(listed) if "{" in listed else listed.replace(", ", ",").split(",")
        try:
            predicate, operands = _guard(guard) if guard else None, tuple(map(_operand, pieces))
            return Instruction(offset, offset + len(text), predicate, _name(spelling).text, operands)
        except (_UnusualError, tokens.TokenError):
            pass  # such as `[texture, {x, y}]`, or a fault, which is for the grammar to explain
    if (placeless := _repeated_placeless(text)) is None:
        return read_statement(text, offset)
    return placeless[0](offset, offset + len(text), *placeless[1])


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
        return _word(word[1])
    match _placeless(f"op 0,{text};"):  # after another operand, `.5` cannot pass for a modifier
        case _, (_, _, (_, operand)):
            return cast(Expression, operand)
    raise _UnusualError


def _placeless(text: str) -> Placeless | None:
    pieces = _WORD.split(text)
    try:
        words = list(map(_word, pieces[1::2]))
    except tokens.TokenError:
        return None
    pieces[1::2] = map(_kind, pieces[1::2])
    template = _template(tuple(pieces))
    if template is None:
        return None
    return template[0], tuple([fill(words) for fill in template[1]])


_repeated_placeless = lru_cache(maxsize=2**10)(_placeless)  # inline assembly declares the same again and again


@lru_cache(maxsize=2**13)
def _word(text: str) -> Word:
    return tokens.read_number(text) if text.removeprefix(".")[0].isdigit() else tokens.read_name(text)


@lru_cache(maxsize=2**13)
def _kind(text: str) -> str:
    """All that the grammar can tell about a word, as a stand-in with `{}` for its number. Keywords stay."""
    match _word(text):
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
    stand_ins = [kind if kind[0] == '"' else kind.format(number) for number, kind in kinds]
    pieces = list(shape)
    pieces[1::2] = stand_ins
    text = " ".join(pieces).strip(" ")
    try:
        statement = read_statement(text)
    except GrammarError:
        return None
    if statement.end != len(text) or not _has_template(statement):
        return None
    holes = {stand_in: position for position, stand_in in enumerate(stand_ins) if stand_in != shape[2 * position + 1]}
    return type(statement), [_template_of(value, holes) for value in _fields_of(statement)[2:]]


def _has_template(statement: Simple) -> bool:
    """Not so a statement with others inside, whose places vary, or with arguments kept as they were written."""
    if isinstance(statement, Directive):
        return all(argument.startswith('"') for argument in statement.arguments)
    return isinstance(statement, Instruction) or (isinstance(statement, Declaration) and not statement.attributes)


def _template_of(value: object, holes: dict[str, int]) -> Template:
    """Builds `value` anew, with a statement's own words in the place of the stand-ins."""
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
