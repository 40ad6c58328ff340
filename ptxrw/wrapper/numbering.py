"""From the lines of a fixed module, which nobody sees, back to those of the file that ptxas was given."""

import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from difflib import Match
from functools import cached_property
from itertools import accumulate

from ptxrw.findings import Finding
from ptxrw.syntax.diff import equal_runs
from ptxrw.syntax.source import Source

_LINE_DIRECTIVE = re.compile(r"^[ \t]*#", re.MULTILINE)


@dataclass(frozen=True)
class Numbering:
    original: Source
    fixed: Source

    @property
    def shifts(self) -> list[tuple[int, int]]:
        """As `Outcome.shifts`. A file with `#line` directives of its own has already said how it is numbered."""
        if _LINE_DIRECTIVE.search(self.original.text):
            return []
        offsets = [0, *accumulate(len(line) + 1 for line in self.fixed.to_bytes().split(b"\n"))]
        return [(offsets[run.b], run.a + 1) for run in self._runs if run.b]

    def in_original(self, finding: Finding) -> Finding:
        related = tuple(replace(each, line=self._line(each.line)) for each in finding.related)
        return replace(finding, line=self._line(finding.line), related=related)

    def _line(self, line: int) -> int:
        """A line that an edit wrote counts as the first that the edit touched."""
        run = self._runs[bisect_right(self._runs, line - 1, key=lambda run: run.b) - 1]
        return run.a + min(line - 1 - run.b, run.size) + 1

    @cached_property
    def _runs(self) -> list[Match]:
        return [Match(0, 0, 0), *equal_runs(self.original.text.split("\n"), self.fixed.text.split("\n"))]
