"""Adds to a difference the lines of the kernels' own source at which it arises."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ptxrw.findings import Citation, Report
from ptxrw.ir.program import Program
from ptxrw.isa.program import PtxProgram
from ptxrw.isa.source_map import SourceMap, authors_line


def with_citations(report: Report, programs: Sequence[Program]) -> Report:
    if (example := report.counterexample) is None:
        return report
    maps = [SourceMap(each.source, each.module) if isinstance(each, PtxProgram) else None for each in programs]
    citations = []
    for role, side, line in _cited_lines(example.details):
        frames = source_map.frames_of_line(line) if (source_map := maps[side]) else ()
        citations.append(Citation("AB"[side], role, programs[side].path, line, authors_line(frames), frames))
    return replace(report, counterexample=replace(example, citations=tuple(citations)))


def _cited_lines(details: Mapping[str, object]) -> Iterator[tuple[str, int, int]]:
    """Yields a role, a side and a line. The one that is nearest the cause comes first."""
    match details:
        case {"fault": {"line": int(line)}, "cause": cause}:
            yield "fault", int(cause != "lost-abort"), line
    for role, key in (("divergence", "parting_lines"), ("store", "store_lines")):
        if isinstance(lines := details.get(key), list):
            yield from ((role, side, lines[side]) for side in (1, 0) if isinstance(lines[side], int))
