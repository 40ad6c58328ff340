"""Reads a statement from parts that have been read before: its operands, or its parameters.

Whatever does not come apart in the usual way is read by its shape, or else by the grammar, which explains any fault.
"""

from dataclasses import replace
from functools import lru_cache
from typing import cast

from ptxrw.syntax import tokens
from ptxrw.syntax.grammar import Simple, read_statement
from ptxrw.syntax.shapes import Placeless, read_by_shape, read_word
from ptxrw.syntax.tokens import GrammarError
from ptxrw.syntax.tree import Declaration, Declarator, Expression, Function, Instruction, Name, Unary

_LONGEST_MEMOISED = 2000  # characters; a `wgmma` with 128 accumulators is shorter

# As compilers lay them out: the guard, the spelling and the operands, with space between them.
_INSTRUCTION = tokens.compiled(r"(?:@(\S++)\s++)?([a-z]\S*+)\s++([^.;(][^;(]*+);")
_COMMA_OUTSIDE_BRACES = tokens.compiled(r",(?![^{}]*+\})")
_ONE_WORD = tokens.compiled(rf"\s*+({tokens.NAME}|{tokens.NUMBER})\s*+")
_NAME = tokens.compiled(tokens.NAME)
_FUNCTION = rf"(?:{tokens.DOTTED}\s*+)?{tokens.dotted(*tokens.FUNCTION_KINDS)}"
_PARAMETERS = tokens.compiled(rf'{_FUNCTION}[^"]*?\s{tokens.IDENTIFIER}\s*+\(([^();]++)\)')


class _UnusualError(ValueError):
    """A part is not what the usual layout has in its place."""


def read_memoised(text: str, offset: int) -> Simple:
    """What `read_statement` gives, at a fraction of the cost."""
    try:
        if len(text) <= _LONGEST_MEMOISED and (parts := _INSTRUCTION.fullmatch(text)):
            guard, spelling, listed = parts.groups()
            pieces = _COMMA_OUTSIDE_BRACES.split(listed) if "{" in listed else listed.replace(", ", ",").split(",")
            predicate, operands = _guard(guard) if guard else None, tuple(map(_operand, pieces))
            return Instruction(offset, offset + len(text), predicate, _name(spelling).text, operands)
        if parts := _PARAMETERS.match(text):
            return _header(text, offset, *parts.span(1))
    except (_UnusualError, tokens.TokenError, GrammarError):
        pass  # such as `[texture, {x, y}]`, whose commas part no operands
    if (placeless := _whole(text)) is None:
        return read_statement(text, offset)
    return placeless.at(offset, offset + len(text))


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
        case Placeless(fields=(_, _, (_, operand))):
            return cast(Expression, operand)
    raise _UnusualError


def _header(text: str, offset: int, first: int, last: int) -> Function:
    """The grammar sees it without the parameters, which fill `text[first:last]`."""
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
    placeless = _whole(f"{written};")
    match placeless and placeless.at(start, start + len(written)):
        case Declaration(linkage=None, declarators=(Declarator(initialiser=None),)) as declaration:
            return declaration
    raise _UnusualError


def _whole(text: str) -> Placeless | None:
    return _remembered(text) if len(text) <= _LONGEST_MEMOISED else None


_remembered = lru_cache(maxsize=2**10)(read_by_shape)  # inline assembly declares the same again and again
