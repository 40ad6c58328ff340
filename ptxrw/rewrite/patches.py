"""Makes the diff of a few edits, in time that does not depend on the size of the file."""

import re
from collections.abc import Iterable, Iterator

from ptxrw.syntax.diff import diff_header, unified_diff
from ptxrw.syntax.edits import Edit, apply_edits
from ptxrw.syntax.source import Source

_CONTEXT_LINES = 3
_HUNK_HEADER = re.compile(r"^@@ -(\d+)(,\d+) \+(\d+)", re.MULTILINE)


def diff_of(source: Source, edits: Iterable[Edit]) -> str:
    hunks, lines_added = [], 0
    for start, end, inside in _windows(source, edits):
        before = Source(source.path, source.text[start:end])
        after = apply_edits(before, (Edit(edit.start - start, edit.end - start, edit.text) for edit in inside))
        lines_above = source.line_of(start) - 1
        patch = unified_diff(before, after).removeprefix(_header(source))
        hunks.append(_moved(patch, lines_above, lines_above + lines_added))
        lines_added += after.text.count("\n") - before.text.count("\n")
    return _header(source) + "".join(hunks) if any(hunks) else ""


def _header(source: Source) -> str:
    return diff_header(source.path, source.path)


def _moved(patch: str, old: int, new: int) -> str:
    return _HUNK_HEADER.sub(lambda found: f"@@ -{int(found[1]) + old}{found[2]} +{int(found[3]) + new}", patch)


def _windows(source: Source, edits: Iterable[Edit]) -> Iterator[tuple[int, int, list[Edit]]]:
    """Yields disjoint ranges of whole lines, each with the edits inside it."""
    text, start, end = source.text, 0, 0
    inside: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        first, last = edit.start + 1, edit.end
        for _ in range(_CONTEXT_LINES + 1):
            first = text.rfind("\n", 0, max(first - 1, 0)) + 1
            last = text.find("\n", last) + 1 or len(text)
        if inside and first > end:
            yield start, end, inside
            inside = []
        start, end = start if inside else first, last
        inside.append(edit)
    if inside:
        yield start, end, inside
