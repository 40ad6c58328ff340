"""Unified diffs in linear time. difflib alone is quadratic on a long file of lines that look alike."""

import io
import re
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

from ptxrw.syntax.source import Source

_NEEDS_ESCAPING = re.compile(r'[\x00-\x1f"\\]')
_CONTEXT = 3
_ANCHOR = 3  # equal lines in a row that show the two sides to be in step again
_LARGEST_REFINED = 200  # lines of one change that difflib may still search for what they share


def unified_diff(before: Source, after: Source) -> str:
    """A patch that `patch` applies, line ends included. It is empty where nothing changed."""
    if before.text == after.text:
        return ""
    old, new = (io.StringIO(source.text, newline="\n").readlines() for source in (before, after))
    patch = [diff_header(before.path, after.path)]
    for hunk in _LinearMatcher(old, new).get_grouped_opcodes(_CONTEXT):
        patch.append(f"@@ -{_extent(hunk[0][1], hunk[-1][2])} +{_extent(hunk[0][3], hunk[-1][4])} @@\n")
        for change, old_start, old_end, new_start, new_end in hunk:
            patch += _marked(" " if change == "equal" else "-", old[old_start:old_end])
            if change != "equal":
                patch += _marked("+", new[new_start:new_end])
    return "".join(patch)


def diff_header(before: str, after: str) -> str:
    return f"--- {_file_name(before)}\n+++ {_file_name(after)}\n"


def _file_name(path: str) -> str:
    """As git writes it: a tab ends a name with spaces in it, and quotes protect one with stranger characters."""
    if path != path.strip() or _NEEDS_ESCAPING.search(path):
        return '"' + _NEEDS_ESCAPING.sub(lambda found: f"\\{ord(found[0]):03o}", path) + '"'
    return f"{path}\t" if " " in path else path


def _extent(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def _marked(sign: str, lines: Sequence[str]) -> list[str]:
    return [sign + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n") for line in lines]


class _LinearMatcher(SequenceMatcher[str]):
    """Finds the equal runs itself, and leaves grouping them into hunks to difflib."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._blocks = [*equal_runs(old, new), Match(len(old), len(new), 0)]

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def equal_runs(old: list[str], new: list[str]) -> Iterator[Match]:
    old_at = new_at = 0
    while old_at < len(old) and new_at < len(new):
        length = 0
        longest = min(len(old) - old_at, len(new) - new_at)
        while length < longest and old[old_at + length] == new[new_at + length]:
            length += 1
        if length:
            yield Match(old_at, new_at, length)
        old_at, new_at = old_at + length, new_at + length
        old_next, new_next = _next_anchor(old, old_at, new, new_at)
        if max(old_next - old_at, new_next - new_at) <= _LARGEST_REFINED:
            *runs, _end = SequenceMatcher(None, old[old_at:old_next], new[new_at:new_next]).get_matching_blocks()
            yield from (Match(old_at + run.a, new_at + run.b, run.size) for run in runs)
        old_at, new_at = old_next, new_next


def _next_anchor(old: list[str], old_at: int, new: list[str], new_at: int) -> tuple[int, int]:
    """The nearest place where both sides go on alike, or else their ends."""
    seen_in_old: dict[tuple[str, ...], int] = {}
    seen_in_new: dict[tuple[str, ...], int] = {}
    for distance in range(max(len(old) - old_at, len(new) - new_at)):
        old_line, new_line = min(old_at + distance, len(old)), min(new_at + distance, len(new))
        old_run, new_run = tuple(old[old_line : old_line + _ANCHOR]), tuple(new[new_line : new_line + _ANCHOR])
        seen_in_old.setdefault(old_run, old_line)
        seen_in_new.setdefault(new_run, new_line)
        if new_run in seen_in_old:
            return seen_in_old[new_run], new_line
        if old_run in seen_in_new:
            return old_line, seen_in_new[old_run]
    return len(old), len(new)
