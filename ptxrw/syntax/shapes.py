"""Runs the grammar once for each shape of statement.

`add.s32 %r1, %r2, 4;` and `shl.b64 %rd7, %rd3, 2;` have one shape: the same punctuation between the same kinds of word.
The grammar reads a stand-in for the shape, whose words are numbered, and that tree becomes a template.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple, TypeAlias, cast

from ptxrw.syntax import tokens
from ptxrw.syntax.grammar import Simple, read_statement
from ptxrw.syntax.tokens import GrammarError
from ptxrw.syntax.tree import Declaration, Directive, Float, Instruction, Integer, Name

_FIRST_NUMBER = 1000  # above any number that the grammar itself puts in a tree

_WORD = tokens.compiled(rf'(?=[\w$%."])({tokens.NAME}|{tokens.NUMBER}|{tokens.DOTTED}|{tokens.STRING})')

Word: TypeAlias = Name | Integer | Float
Template: TypeAlias = Callable[[Sequence[Word]], object]


class Placeless(NamedTuple):
    """A statement without its place."""

    kind: Callable[..., Simple]
    fields: tuple[object, ...]  # after `start` and `end`

    def at(self, start: int, end: int) -> Simple:
        return self.kind(start, end, *self.fields)


def read_by_shape(text: str) -> Placeless | None:
    """None where the statement needs the grammar itself."""
    pieces = _WORD.split(text)
    try:
        words = list(map(read_word, pieces[1::2]))
    except tokens.TokenError:
        return None
    pieces[1::2] = map(_kind, pieces[1::2])
    if (template := _template(tuple(pieces))) is None:
        return None
    kind, fillers = template
    return Placeless(kind, tuple([fill(words) for fill in fillers]))


@lru_cache(maxsize=2**13)
def read_word(text: str) -> Word:
    return tokens.read_number(text) if text.removeprefix(".")[0].isdigit() else tokens.read_name(text)


@lru_cache(maxsize=2**13)
def _kind(text: str) -> str:
    """All that the grammar can tell about a word, as a stand-in with `{}` for its number. Keywords stay."""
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
