"""From text to tree."""

from pathlib import Path

from ptxrw.errors import InputError
from ptxrw.syntax.comments import code_of
from ptxrw.syntax.diagnosis import explained, input_error, refuse_binary, refuse_foreign
from ptxrw.syntax.grammar import GrammarError
from ptxrw.syntax.scanner import Scanner
from ptxrw.syntax.shapes import read_memoised
from ptxrw.syntax.source import MAX_SOURCE_BYTES, Source
from ptxrw.syntax.tree import Directive, Instruction, Label, Module, Scope, Statement

__all__ = ["MAX_SOURCE_BYTES", "parse", "parse_file", "parse_statements", "parse_text"]

_ONLY_IN_FUNCTIONS: dict[type, str] = {Instruction: "an instruction", Label: "a label", Scope: "a scope"}


def parse_file(path: Path) -> Module:
    return parse(Source.read(path))


def parse_text(text: str, path: str = "<text>") -> Module:
    return parse(Source(path, text))


def parse(source: Source) -> Module:
    """The tree of a whole module. Raises InputError with the place and the cause where the text is not PTX."""
    code = _code(source)
    refuse_foreign(source, code)
    statements = _statements(source, code)
    if not any(isinstance(second, Directive) and second.name == "target" for second in statements[1:2]):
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
