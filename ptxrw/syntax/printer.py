"""Prints a tree in canonical form. Of the original layout, only comments and the places of blank lines survive."""

from collections import deque

from ptxrw.syntax import tokens
from ptxrw.syntax.comments import code_of, comments_in
from ptxrw.syntax.spelling import format_declaration, format_directive, format_expression, format_instruction
from ptxrw.syntax.tree import Declaration, Directive, Function, Instruction, Label, Module, Scope, Section, Statement

__all__ = ["format_expression", "format_module", "format_statement"]

_INDENT = "    "
_BLANK_LINE = tokens.compiled(r"\n[ \t\r\f\v]*+\n")


def format_module(module: Module) -> str:
    page = _Page(module.source.text)
    for statement in module.statements:
        page.statement(statement, 0)
    page.comments_before(len(module.source.text), 0)
    return "".join(f"{line}\n" for line in page.lines)


def format_statement(statement: Statement) -> str:
    """One statement, with no comments and no last newline."""
    page = _Page("")
    page.statement(statement, 0)
    return "\n".join(page.lines)


class _Page:
    """Lines printed so far, and how far through the original text they reach."""

    def __init__(self, text: str) -> None:
        self.lines: list[str] = []
        self._text = text
        self._code = code_of(text)
        self._comments = deque(comments_in(text))
        self._reached = 0
        self._takes_comment = False  # whether a comment may follow on the last line
        self._takes_blank = False  # whether a blank line may come next

    def statement(self, statement: Statement, depth: int) -> None:
        match statement:
            case Instruction():
                self._line(format_instruction(statement), statement.start, statement.end, depth)
            case Directive():
                self._line(format_directive(statement), statement.start, statement.end, depth)
            case Declaration():
                self._line(f"{format_declaration(statement)};", statement.start, statement.end, depth)
            case Label():
                self.comments_before(statement.start, depth)
                self._line(f"{statement.name}:", statement.start, statement.end, max(depth - 1, 0))
            case Scope():
                self._block("{", statement, depth)
            case Section():
                self._block(f".section .{statement.name} {{", statement, depth)
            case Function():
                self._function(statement, depth)

    def _block(self, opening: str, block: Scope | Section, depth: int) -> None:
        self._line(opening, block.start, self._code.find("{", block.start) + 1, depth)
        self._takes_blank = False
        for statement in block.statements:
            self.statement(statement, depth + 1)
        self.comments_before(block.end, depth + 1)
        self._takes_blank = False
        self._line("}", block.end - 1, block.end, depth)

    def _function(self, function: Function, depth: int) -> None:
        tuning = [directive for directive in function.directives if directive.name != "attribute"]
        # A pragma brings its own `;`.
        ending = "" if function.body or (tuning and tuning[-1].name == "pragma") else ";"
        self._signature(function, "" if tuning else ending, depth)
        for directive in tuning:
            text = format_directive(directive) + (ending if directive is tuning[-1] else "")
            self._header_line(text, directive.start, directive.end, depth)
        if function.body is None:
            self._reached = function.end
        else:
            self._takes_blank = False
            self._block("{", function.body, depth)

    def _signature(self, function: Function, ending: str, depth: int) -> None:
        words = [
            f".{function.linkage}" if function.linkage else "",
            f".{function.kind}",
            *(format_directive(directive) for directive in function.directives if directive.name == "attribute"),
            f"({', '.join(map(format_declaration, function.results))})" if function.results else "",
            f"{function.name}(" if function.parameters else f"{function.name}(){ending}",
        ]
        self._line(" ".join(filter(None, words)), function.start, function.start, depth)
        for position, parameter in enumerate(function.parameters, 1):
            comma = "," if position < len(function.parameters) else ""
            self._header_line(format_declaration(parameter) + comma, parameter.start, parameter.end, depth + 1)
        if function.parameters:
            closing = self._code.find(")", function.parameters[-1].end)
            self.comments_before(closing, depth + 1)
            self._header_line(f"){ending}", closing, closing + 1, depth)

    def _header_line(self, text: str, start: int, end: int, depth: int) -> None:
        self._takes_blank = False
        self._line(text, start, end, depth)

    def _line(self, text: str, start: int, end: int, depth: int) -> None:
        """Prints what stood at `start:end`. Comments from inside it go above it."""
        if self._comments and self._comments[0].start() < end:
            self.comments_before(start, depth)
            self._keep_blank_line(start)
            while self._comments and self._comments[0].start() < end:
                self._comment_lines(self._comments.popleft()[0], depth)
        else:
            self._keep_blank_line(start)
        self.lines.append(_INDENT * depth + text)
        self._reached = end
        self._takes_comment = self._takes_blank = True

    def comments_before(self, offset: int, depth: int) -> None:
        while self._comments and self._comments[0].start() < offset:
            comment = self._comments.popleft()
            on_same_line = self._text.find("\n", self._reached, comment.start()) < 0
            if self._takes_comment and on_same_line and "\n" not in comment[0] and comment[0].startswith("/"):
                self.lines[-1] += f"  {comment[0].rstrip(tokens.WHITESPACE)}"
                self._takes_comment = False
            else:
                self._keep_blank_line(comment.start())
                self._comment_lines(comment[0], depth)
            self._reached = max(self._reached, comment.end())

    def _comment_lines(self, comment: str, depth: int) -> None:
        for line in comment.split("\n"):
            text = line.strip(tokens.WHITESPACE)
            indent = _INDENT * depth + (" " if text.startswith("*") else "")
            self.lines.append(indent + text if text else "")
        self._takes_comment = False
        self._takes_blank = True

    def _keep_blank_line(self, offset: int) -> None:
        if self._takes_blank and _BLANK_LINE.search(self._text, self._reached, offset):
            self.lines.append("")
