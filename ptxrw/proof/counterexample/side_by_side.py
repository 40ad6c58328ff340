"""Lists the instructions of both sides that lead up to a difference, in rows for reading side by side."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TypeAlias

from ptxrw.proof.counterexample.first_divergence import BlockTrace, TracedValue

_MOST_SHOWN = 6  # values on each side, beside the store

Entry: TypeAlias = dict[str, object]
Row: TypeAlias = list[Entry | None]


def side_by_side(
    traces: Sequence[BlockTrace], divergence: Sequence[TracedValue], value_text: Callable[[TracedValue], str]
) -> list[Row]:
    """Where B has line tables, each of its instructions stands beside the line that it comes from."""
    ours, theirs = (_shown(trace, first) for trace, first in zip(traces, divergence, strict=True))

    def entry(value: TracedValue | None) -> Entry | None:
        if value is None:
            return None
        operation, text = value.operation, " ".join(value.operation.text.split())
        return {"line": operation.line, "text": text, "value": value_text(value), "diverges": value in divergence}

    return [[entry(one), entry(other)] for one, other in _aligned(ours, theirs, divergence)]


def _shown(trace: BlockTrace, first: TracedValue) -> list[TracedValue]:
    """Returns the first divergence, what it is computed from, and the values nearest to the store, as they ran."""
    chosen = dict.fromkeys([first, *trace.sources(first), *trace.history(lambda _: True)])
    shown = {*list(chosen)[:_MOST_SHOWN], *filter(None, [trace.store])}
    return sorted(shown, key=lambda value: (value.event.time, value.bits))


def _aligned(
    ours: Sequence[TracedValue], theirs: Sequence[TracedValue], divergence: Sequence[TracedValue]
) -> list[tuple[TracedValue | None, TracedValue | None]]:
    lines = dict.fromkeys(value.operation.line for value in ours)
    if any(value.operation.ptx_line in lines for value in theirs):
        places = sorted({*lines, *(value.operation.ptx_line or 0 for value in theirs)})
        groups = [
            (
                [each for each in ours if each.operation.line == line],
                [each for each in theirs if (each.operation.ptx_line or 0) == line],
            )
            for line in places
        ]
        return [row for group in groups for row in zip_longest(*group)]
    one, other = ours.index(divergence[0]), theirs.index(divergence[1])
    before = list(zip_longest(ours[:one][::-1], theirs[:other][::-1]))[::-1]
    return [*before, *zip_longest(ours[one:], theirs[other:])]
