"""Cuts code into statements and nests them in scopes, functions and sections, in one pass and without recursion."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ptxrw.syntax import tokens
from ptxrw.syntax.deferred import end_of_braces
from ptxrw.syntax.grammar import Simple
from ptxrw.syntax.tokens import ARGUMENT, DOTTED, IDENTIFIER, STRING, GrammarError, dotted
from ptxrw.syntax.tree import Directive, Function, Label, Scope, Section, Statement

MAX_SCOPE_DEPTH = 128

_INDEX = rf"\s*+(?:\d\w*+|{tokens.WARP_SIZE_WORD})"
_PLACE = _INDEX * 3
_INLINING = rf"\s*+,\s*+function_name\s*+{ARGUMENT}\s*+,\s*+inlined_at{_PLACE}"
_DATA = ("b8", "b16", "b32", "b64")
_PLAIN_NUMBERS = r"(?:\d++,(?=\d))*+"  # a short cut: debug strings are megabytes of these

# These directives have no terminator: they end where their arguments do. Each has its arguments and an example.
UNTERMINATED = {
    ("loc",): (rf"{_PLACE}(?:{_INLINING})?", ".loc 1 12 5"),
    ("loc_intermediate",): (_PLACE, ".loc_intermediate 2 12 5"),
    _DATA: (rf"\s*+{_PLAIN_NUMBERS}{ARGUMENT}(?:\s*+,\s*+{ARGUMENT})*", ".b8 1, 2"),
    ("file",): (rf"{_INDEX}\s*+{STRING}(?:\s*+,{_INDEX}){{0,2}}", '.file 1 "kernel.cu"'),
    ("version",): (r"\s*+\d{1,9}\.\d{1,9}(?![\w.])", ".version 8.5"),
    ("target",): (rf"\s*+{IDENTIFIER}(?:\s*+,\s*+{IDENTIFIER})*", ".target sm_90"),
    ("address_size",): (_INDEX, ".address_size 64"),
}

_UNTERMINATED = "|".join(dotted(*names) + arguments for names, (arguments, _) in UNTERMINATED.items())
_TO_SEMICOLON = rf'[^;"]*+(?:{STRING}[^;"]*+)*;?'
_FUNCTION = dotted(*tokens.FUNCTION_KINDS)
# A header stops before its body. A declaration needs no `;`, so it also stops at the next function.
_HEADER = rf"{_FUNCTION}(?:[^;{{.]++|\.pragma{_TO_SEMICOLON}|(?!{_FUNCTION})\.)*;?"
_PIECES = {
    "label": rf"{IDENTIFIER}\s*+:",
    "instruction": rf"(?=[a-z]|@[^@]){_TO_SEMICOLON}",  # nearly every statement, so it is tried early
    "directive": _UNTERMINATED,
    "opening": r"\{",
    "closing": r"\}",
    "header": rf"(?:{dotted(*tokens.LINKAGES)}\s*+)?{_HEADER}",
    "section": rf"{dotted('section')}\s*+(?P<section_name>{DOTTED})\s*+\{{",
    "verbatim": rf"(?P<verbatim_name>{dotted(*tokens.VERBATIM_SECTIONS)})\s*+\{{",
    "dwarf": r"@@DWARF[^\n]*+",
    "statement": rf"(?=.){_TO_SEMICOLON}",
}
_PIECE = tokens.compiled(r"\s*+(?:" + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PIECES.items()) + ")")
_ARGUMENTS = tokens.compiled(ARGUMENT)
_DIRECTIVE_NAME = tokens.compiled(DOTTED)
_END = tokens.compiled(r"\s*+\Z")
_BODY = tokens.compiled(r"\s*+\{")


@dataclass
class _Block:
    """Braces that are still open: a plain scope, a function's body or a section."""

    start: int
    owner: Function | Section | None
    statements: list[Statement] = field(default_factory=list)

    def closed(self, end: int) -> Statement:
        if isinstance(self.owner, Section):
            return replace(self.owner, end=end, statements=tuple(map(_section_entry, self.statements)))
        scope = Scope(self.start, end, tuple(self.statements))
        return scope if self.owner is None else replace(self.owner, end=end, body=scope)

    def description(self) -> str:
        if self.owner is None:
            return "the scope"
        return f"the {'section' if isinstance(self.owner, Section) else 'body of'} {tokens.quoted(self.owner.name)}"


class Scanner:
    """Reads the statements of code without comments. After a GrammarError, it knows where it was.

    With `defer`, it skips the bodies of functions, and takes what `defer` makes of the start and end of each.
    """

    def __init__(
        self, code: str, read: Callable[[str, int], Simple], defer: Callable[[int, int], Scope] | None = None
    ) -> None:
        self.code = code
        self.statement_start = 0
        self._read = read
        self._defer = defer
        self._defined: set[str] = set()
        self._blocks = [_Block(0, None)]

    def innermost_block(self) -> tuple[str, int] | None:
        """What is still open, and where it opens."""
        return (self._blocks[-1].description(), self._blocks[-1].start) if self._blocks[1:] else None

    def statements(self, position: int = 0, end: int = sys.maxsize) -> tuple[Statement, ...]:
        code, read, blocks, next_piece = self.code, self._read, self._blocks, _PIECE.match
        while piece := next_piece(code, position, end):
            kind = piece.lastgroup or ""
            self.statement_start = start = piece.start(kind)
            position = piece.end()
            if kind in ("instruction", "statement"):
                blocks[-1].statements.append(read(piece[kind], start))
            elif kind == "directive":
                name, arguments = _directive_parts(piece[kind])
                if name in _DATA and not isinstance(blocks[-1].owner, Section):
                    raise GrammarError(start, cause=f"`.{name}` needs a state space before it, or a section around it")
                blocks[-1].statements.append(Directive(start, position, name, arguments))
            elif kind == "label":
                blocks[-1].statements.append(Label(start, position, piece[kind][:-1].rstrip()))
            else:
                position = self._structure(kind, piece)
        if blocks[1:]:
            self.statement_start = len(code)
            raise GrammarError(len(code), expected="`}`")
        return tuple(blocks[0].statements)

    def _structure(self, kind: str, piece: re.Match[str]) -> int:
        """Takes in one of the rarer pieces, and gives the position after it."""
        start, end = piece.span(kind)
        if kind == "header":
            return self._function(piece[kind], start)
        if kind == "verbatim":
            return self._verbatim(piece["verbatim_name"], start, end - 1)
        if kind == "opening":
            self._open(_Block(start, None))
        elif kind == "section":
            self._open(_Block(start, Section(start, end, piece["section_name"].removeprefix("."), ())))
        elif kind == "dwarf":
            line = piece[kind].rstrip()
            self._add(Directive(start, start + len(line), "@@DWARF", (line.removeprefix("@@DWARF").strip(),)))
        elif self._blocks[1:]:
            self._add(self._blocks.pop().closed(end))
        else:
            raise GrammarError(start, cause="this `}` closes nothing")
        return end

    def _verbatim(self, name: str, start: int, opening: int) -> int:
        """Takes in a section whose content is not PTX, as a directive with the words in it for arguments."""
        if self._blocks[1:]:
            raise GrammarError(start, cause=f"`{name}` belongs outside any function")
        if (end := end_of_braces(self.code, opening)) is None:
            raise GrammarError(start, cause=f"the file ends inside this `{name}`, which has no `}}`")
        self._add(Directive(start, end, name[1:], tuple(_ARGUMENTS.findall(self.code, opening, end))))
        return end

    def _function(self, header: str, start: int) -> int:
        function = self._read(header, start)
        assert isinstance(function, Function)
        if not self._has_own_semicolon(function):
            if body := _BODY.match(self.code, function.end):
                if self._blocks[1:]:
                    raise GrammarError(start, expected="`}`")
                return self._body(function, body.end() - 1)
            # ptxas lets a declaration go without its `;`, but one that ends the file has most likely lost its body.
            if _END.match(self.code, function.end) and function.linkage != "extern":
                raise GrammarError(function.end, expected="`{` or `;`")
        self._add(function)
        return function.end

    def _body(self, function: Function, opening: int) -> int:
        # Nobody would ask for a second body under one name, so that is read at once.
        if self._defer and function.name not in self._defined and (end := end_of_braces(self.code, opening)):
            self._defined.add(function.name)
            self._add(replace(function, end=end, body=self._defer(opening, end)))
            return end
        self._open(_Block(opening, function))
        return opening + 1

    def _has_own_semicolon(self, function: Function) -> bool:
        """The `;` of a `.pragma` in the header does not count."""
        return self.code[function.end - 1] == ";" and all(part.end < function.end for part in function.directives)

    def _add(self, statement: Statement) -> None:
        self._blocks[-1].statements.append(statement)

    def _open(self, block: _Block) -> None:
        if len(self._blocks) > MAX_SCOPE_DEPTH:
            raise GrammarError(block.start, cause=f"scopes are nested deeper than the limit of {MAX_SCOPE_DEPTH}")
        self._blocks.append(block)


@lru_cache(maxsize=2**14)
def _directive_parts(text: str) -> tuple[str, tuple[str, ...]]:
    name = _DIRECTIVE_NAME.match(text)
    assert name is not None
    word, arguments = name[0][1:], text[name.end() :]
    if word in _DATA and '"' not in arguments:
        return word, tuple(tokens.squeezed(arguments).split(","))
    return word, tuple(map(tokens.read_argument, _ARGUMENTS.findall(arguments)))


def _section_entry(statement: Statement) -> Label | Directive:
    if isinstance(statement, Label) or (isinstance(statement, Directive) and statement.name in _DATA):
        return statement
    raise GrammarError(statement.start, cause="a section holds only labels and `.b8`, `.b16`, `.b32` or `.b64` data")
