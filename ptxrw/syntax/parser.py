"""From text to tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ptxrw.errors import InputError
from ptxrw.syntax.comments import code_of
from ptxrw.syntax.deferred import DeferredBody
from ptxrw.syntax.diagnosis import explained, input_error, refuse_binary, refuse_foreign
from ptxrw.syntax.memo import read_memoised
from ptxrw.syntax.scanner import Scanner
from ptxrw.syntax.source import MAX_SOURCE_BYTES, Source
from ptxrw.syntax.tokens import GrammarError
from ptxrw.syntax.tree import Directive, Instruction, Label, Module, Scope, Statement

__all__ = ["MAX_SOURCE_BYTES", "parse", "parse_file", "parse_outline", "parse_statements", "parse_text"]

_ONLY_IN_FUNCTIONS: dict[type, str] = {Instruction: "an instruction", Label: "a label", Scope: "a scope"}


def parse_file(path: Path) -> Module:
    return parse(Source.read(path))


def parse_text(text: str, path: str = "<text>") -> Module:
    return parse(Source(path, text))


def parse(source: Source) -> Module:
    """The tree of a whole module. Raises InputError with the place and the cause where the text is not PTX."""
    code = _code(source)
    refuse_foreign(source, code)
    return _module(source, _statements(source, code))


def parse_outline(source: Source) -> Module:
    """The same tree, but each function has a `DeferredBody`. Whenever a fault shows, the first in the file is named."""
    code = _code(source)
    refuse_foreign(source, code)

    def read_body(start: int, end: int) -> tuple[Statement, ...]:
        with _naming_the_first_fault(source):
            match Scanner(code, read_memoised).statements(start, end):
                case (Scope(statements=statements),):
                    return statements
            raise GrammarError(start, cause="the braces of this body do not match")

    with _naming_the_first_fault(source):
        return _module(source, Scanner(code, read_memoised, partial(DeferredBody, read=read_body)).statements())


@contextmanager
def _naming_the_first_fault(source: Source) -> Iterator[None]:
    try:
        yield
    except (GrammarError, InputError):
        parse(source)
        raise


def _module(source: Source, statements: tuple[Statement, ...]) -> Module:
    if len(statements) < 2 or not isinstance(statements[1], Directive) or statements[1].name != "target":
        raise input_error(source, statements[0].end, "`.target` must follow `.version`, as in `.target sm_90`")
    for statement in statements:
        if kind := _ONLY_IN_FUNCTIONS.get(type(statement)):
            raise input_error(source, statement.start, f"{kind} stands outside any function")
    return Module(source, statements)


def parse_statements(source: Source) -> tuple[Statement, ...]:
    """Statements on their own, with no `.version` and no function around them."""
    return _statements(source, _code(source))


def _code(source: Source) -> str:
    if len(source.text) > MAX_SOURCE_BYTES:
        raise InputError(source.path, f"is larger than the limit of {MAX_SOURCE_BYTES // 2**20} MiB")
    refuse_binary(source)
    try:
        return code_of(source.text)
    except GrammarError as error:
        raise input_error(source, error.offset, error.cause) from None


def _statements(source: Source, code: str) -> tuple[Statement, ...]:
    scanner = Scanner(code, read_memoised)
    try:
        return scanner.statements()
    except GrammarError as error:
        raise explained(error, scanner, source) from None
