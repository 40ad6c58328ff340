"""Parses text into a tree, or says in plain words why it is not PTX.

The grammar knows only what it expected, which is seldom the cause, so a failure is matched against the usual mistakes.
"""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ptxrw.errors import InputError
from ptxrw.syntax import tokens
from ptxrw.syntax.comments import code_of
from ptxrw.syntax.deferred import DeferredBody
from ptxrw.syntax.memo import read_memoised
from ptxrw.syntax.scanner import UNTERMINATED, Scanner
from ptxrw.syntax.source import MAX_SOURCE_BYTES, Source
from ptxrw.syntax.tokens import GrammarError
from ptxrw.syntax.tree import Directive, Instruction, Label, Module, Scope, Statement

__all__ = ["MAX_SOURCE_BYTES", "parse", "parse_file", "parse_outline", "parse_statements", "parse_text"]

_ONLY_IN_FUNCTIONS: dict[type, str] = {Instruction: "an instruction", Label: "a label", Scope: "a scope"}
_SIGNATURES = {
    b"\x7fELF": "is a cubin or another ELF file, not PTX text; `cuobjdump -ptx` extracts any PTX in it",
    b"\x50\xed\x55\xba": "is a fat binary, not PTX text; `cuobjdump -ptx` extracts any PTX in it",
    b"\xff\xfe": "is UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "is UTF-16 text; save it as UTF-8",
}
_NO_SEMICOLON = "a `;` is missing at the end of this statement"
_HEAD = 4096  # characters in which a binary file shows itself
_WORD = tokens.compiled(rf"{tokens.NUMBER}|{tokens.DOTTED}|[\w$%.]++|.")
_BARE_RETURN = tokens.compiled(r"\r[^\n]")
_FIRST_WORD = tokens.compiled(rf"\s*+({_WORD.pattern})")
_STRAY = tokens.compiled(r"[^\s!-~]")
_STRAY_BAR = tokens.compiled(r"\|[ \t\r]*+[\n|]")
_LAST_FRAGMENT = tokens.compiled(r"[^;{}\n]*+\s*+\Z")
_LONE_OPCODE = tokens.compiled(rf"(?:@\s*+!?\s*+{tokens.NAME}\s++)?{tokens.NAME}(?=[ \t\r]*+\n)")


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
        with _reporting_the_first_error(source):
            match Scanner(code, read_memoised).statements(start, end):
                case (Scope(statements=statements),):
                    return statements
            raise GrammarError(start, cause="the braces of this body do not match")

    with _reporting_the_first_error(source):
        return _module(source, Scanner(code, read_memoised, partial(DeferredBody, read=read_body)).statements())


@contextmanager
def _reporting_the_first_error(source: Source) -> Iterator[None]:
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


def refuse_binary(source: Source) -> None:
    head = Source(source.path, source.text[:_HEAD]).to_bytes()
    for signature, cause in _SIGNATURES.items():
        if head.startswith(signature):
            raise InputError(source.path, cause, 1, 1)
    if (zero := source.text[:_HEAD].rstrip(tokens.WHITESPACE + "\0").find("\0")) >= 0:
        raise input_error(source, zero, "is a binary file, not PTX text: it has a NUL byte here")


def refuse_foreign(source: Source, code: str) -> None:
    """Refuses text that does not begin as a module does, before any time goes into the rest of it."""
    if not source.text.strip(tokens.WHITESPACE + "\0\ufeff"):
        raise InputError(source.path, "is empty", 1, 1)
    first = _FIRST_WORD.match(code)
    if first is None:
        hint = ": its lines end in a bare CR, which does not end a comment" if _BARE_RETURN.search(source.text) else ""
        raise InputError(source.path, f"has only comments{hint}", 1, 1)
    # A stray character is better explained once the scanner has met it.
    if first[1] not in (".version", "|") and not _STRAY.match(first[1]):
        cause = f"PTX begins with `.version`, but this begins with {tokens.quoted(first[1])}"
        raise input_error(source, first.start(1), cause)


def input_error(source: Source, offset: int, cause: str) -> InputError:
    return InputError(source.path, cause, source.line_of(offset), source.column_of(offset))


def explained(error: GrammarError, scanner: Scanner, source: Source) -> InputError:
    """Returns the likeliest cause of a failure, at the place where it can be fixed."""
    failure = _Failure(error, scanner, source)
    for explain in (failure.stray_character, failure.stray_bar, failure.truncation, failure.missing_semicolon):
        if explanation := explain():
            return input_error(source, *explanation)
    return input_error(source, failure.offset, error.cause or failure.mismatch())


class _Failure:
    """Each way of explaining a failure gives an offset and a cause, or None if it does not fit."""

    def __init__(self, error: GrammarError, scanner: Scanner, source: Source) -> None:
        self._expected = error.expected
        self._scanner = scanner
        self._source = source
        self._code = code = scanner.code
        self.offset = len(code) - len(code[error.offset :].lstrip(tokens.WHITESPACE))
        self._previous_end = len(code[: self.offset].rstrip(tokens.WHITESPACE))

    def stray_character(self) -> tuple[int, str] | None:
        line_end = self._code.find("\n", self.offset)
        stray = _STRAY.search(self._code, self.offset, len(self._code) if line_end < 0 else line_end)
        if stray is None:
            return None
        character = stray[0]
        if unicodedata.category(character) in ("Cc", "Cs"):  # a control character, or a byte that is not UTF-8
            return stray.start(), f"the byte 0x{ord(character) & 0xFF:02X} is not PTX text"
        name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
        return stray.start(), f"the character {name} is not PTX, which is ASCII; was the text pasted from a web page?"

    def stray_bar(self) -> tuple[int, str] | None:
        previous = self._previous_end - 1
        after_bar = previous >= 0 and _STRAY_BAR.match(self._code, previous)
        if not after_bar and not self._code.startswith("|", self.offset):
            return None
        offset = previous if after_bar else self.offset
        return offset, "stray `|`; was the text pasted from a table on a web page?"

    def truncation(self) -> tuple[int, str] | None:
        start = self._scanner.statement_start
        block = self._scanner.innermost_block()
        in_last_word = _WORD.fullmatch(self._code, self.offset)  # what is left of `0f3F800000` is no number
        if not (self._expected or in_last_word) or not _LAST_FRAGMENT.match(self._code, self.offset):
            return None
        if block is None and self.offset < len(self._code) and not self._code.startswith(".", start):
            return None  # text after the last function is no part of a statement
        left_open = []
        if start < len(self._code):
            left_open.append(f"the statement that begins on line {self._source.line_of(start)} is unfinished")
        if block is not None:
            left_open.append(self._unclosed(*block))
        return len(self._code.rstrip(tokens.WHITESPACE)), f"the file ends too early: {', and '.join(left_open)}"

    def missing_semicolon(self) -> tuple[int, str] | None:
        if "`;`" not in self._expected or self._previous_end <= self._scanner.statement_start:
            return None
        if "\n" in self._source.text[self._previous_end : self.offset] or self._code.startswith("}", self.offset):
            return self._previous_end, _NO_SEMICOLON
        # After `ret`, the next line's opcode passes for an operand, and the failure comes one word late.
        opcode = _LONE_OPCODE.match(self._code, self._scanner.statement_start)
        if opcode and len(self._code[opcode.end() : self.offset].split()) == 1:
            return opcode.end(), _NO_SEMICOLON
        return None

    def mismatch(self) -> str:
        block = self._scanner.innermost_block()
        if self._expected == "`}`" and block is not None:
            return f"a new function begins here, but {self._unclosed(*block)}"
        word = _WORD.match(self._code, self.offset)
        if word is None:
            return f"expected {self._expected}"
        for names, (_, example) in UNTERMINATED.items():
            if self.offset == self._scanner.statement_start and word[0].removeprefix(".") in names:
                return f"the arguments of `{word[0]}` are malformed; an example is `{example}`"
        if word[0] == "#":
            return "a preprocessor directive is not PTX; run the C preprocessor first"
        return f"expected {self._expected}, found {tokens.quoted(word[0])}"

    def _unclosed(self, description: str, start: int) -> str:
        return f"{description}, opened on line {self._source.line_of(start)}, has no `}}`"
