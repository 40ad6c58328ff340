"""From text to tree."""

from pathlib import Path

from ptxrw.errors import InputError
from ptxrw.files import read_bytes
from ptxrw.syntax.comments import code_of
from ptxrw.syntax.grammar import GrammarError
from ptxrw.syntax.scanner import Scanner
from ptxrw.syntax.shapes import read_memoised
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import Module, Statement

MAX_SOURCE_BYTES = 512 * 2**20


def parse_file(path: Path) -> Module:
    return parse(Source.from_bytes(str(path), read_bytes(path, MAX_SOURCE_BYTES)))


def parse_text(text: str, path: str = "<text>") -> Module:
    return parse(Source(path, text))


def parse(source: Source) -> Module:
    """The tree of a whole module. Raises InputError with the place and the cause where the text is not PTX."""
    return Module(source, parse_statements(source))


def parse_statements(source: Source) -> tuple[Statement, ...]:
    """Statements on their own, with no `.version` and no function around them."""
    try:
        return Scanner(code_of(source.text), read_memoised).statements()
    except GrammarError as error:
        cause = error.cause or f"expected {error.expected}"
        raise InputError(source.path, cause, source.line_of(error.offset), source.column_of(error.offset)) from None
