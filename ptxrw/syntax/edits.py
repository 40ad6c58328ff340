"""Edits to source text. Every byte outside an edit stays as it was.

New statements, given as text or as nodes, take the indentation and the line ends of their neighbour. Where that
neighbour shares its line with other code, they join the line.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ptxrw.syntax import tokens
from ptxrw.syntax.diff import unified_diff
from ptxrw.syntax.printer import format_statement
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import Label, Node, Statement

__all__ = ["Edit", "apply_edits", "delete", "insert_after", "insert_before", "overlap", "replace", "unified_diff"]

_SPACES = tokens.compiled(r"[ \t]*+")
_LINE_END = tokens.compiled(r"[ \t\r]*+(?:\n|\Z)")
_COMMENT_AND_LINE_END = tokens.compiled(r"[ \t\r]*+(?://[^\n]*+)?\n")


@dataclass(frozen=True, slots=True, order=True)
class Edit:
    """Puts `text` in the place of `source.text[start:end]`."""

    start: int
    end: int
    text: str


def overlap(first: Edit, second: Edit) -> bool:
    """Whether one changes text that the other needs. Edits that only touch, and insertions at one point, do not."""
    return first.start < second.end and second.start < first.end


def apply_edits(source: Source, edits: Iterable[Edit]) -> Source:
    """Makes all edits at once. Insertions at one point keep their order. Raises ValueError if two overlap."""
    ordered = sorted(edits, key=lambda edit: (edit.start, edit.end))
    if not all(0 <= edit.start <= edit.end <= len(source.text) for edit in ordered):
        raise ValueError("an edit lies outside the text")
    for earlier, later in pairwise(ordered):
        if overlap(earlier, later):
            raise ValueError(f"two edits overlap on line {source.line_of(later.start)}")
    pieces = []
    position = 0
    for edit in ordered:
        pieces += [source.text[position : edit.start], edit.text]
        position = edit.end
    return Source(source.path, "".join([*pieces, source.text[position:]]))


def replace(source: Source, node: Node, *statements: str | Statement) -> Edit:
    if not statements:
        return delete(source, node)
    line = _Line.at(source, node.start)
    ends_line = _COMMENT_AND_LINE_END.match(source.text, node.end) is not None
    lines = _lines_of(statements)
    if line.code_start == node.start and ends_line:
        return Edit(node.start, node.end, (line.ending + line.indent).join(lines))
    joined = line.joined(lines)
    return Edit(node.start, node.end, joined if "//" in lines[-1] else joined.removesuffix(" "))


def insert_before(source: Source, node: Node, *statements: str | Statement) -> Edit:
    line = _Line.at(source, node.start)
    if line.code_start == node.start:
        return Edit(line.start, line.start, line.stacked(_lines_of(statements)))
    return Edit(node.start, node.start, line.joined(_lines_of(statements)))


def insert_after(source: Source, node: Node, *statements: str | Statement) -> Edit:
    """A comment at the end of the node's line stays with the node."""
    if rest := _COMMENT_AND_LINE_END.match(source.text, node.end):
        # Labels stand out to the left, so the line after one shows the indentation.
        line = _Line.at(source, rest.end() if isinstance(node, Label) else node.start)
        return Edit(rest.end(), rest.end(), line.stacked(_lines_of(statements)))
    joined = _Line.at(source, node.start).joined(_lines_of(statements))
    return Edit(node.end, node.end, f" {joined}".removesuffix(" "))


def delete(source: Source, node: Node) -> Edit:
    """Takes the whole line if nothing else is on it. A comment beside the node stays."""
    line = _Line.at(source, node.start)
    if line.code_start == node.start and (rest := _LINE_END.match(source.text, node.end)):
        return Edit(line.start, rest.end(), "")
    return Edit(node.start, _after_spaces(source, node.end), "")


class _Line(NamedTuple):
    start: int
    indent: str
    ending: str

    @classmethod
    def at(cls, source: Source, offset: int) -> "_Line":
        start = offset - source.column_of(offset) + 1
        newline = source.text.find("\n", offset)
        if newline < 0:
            newline = start - 1
        ending = "\r\n" if source.text.endswith("\r\n", 0, newline + 1) else "\n"
        return cls(start, source.text[start : _after_spaces(source, start)], ending)

    @property
    def code_start(self) -> int:
        return self.start + len(self.indent)

    def stacked(self, lines: Sequence[str]) -> str:
        return "".join(self.indent + line + self.ending for line in lines)

    def joined(self, lines: Sequence[str]) -> str:
        """Joins statements, each followed by a space unless a comment would swallow what comes next."""
        return "".join(line + (self.ending + self.indent if "//" in line else " ") for line in lines)


def _after_spaces(source: Source, offset: int) -> int:
    spaces = _SPACES.match(source.text, offset)
    return spaces.end() if spaces else offset


def _lines_of(statements: Iterable[str | Statement]) -> list[str]:
    texts = (statement if isinstance(statement, str) else format_statement(statement) for statement in statements)
    return [line for text in texts for line in text.split("\n")]
