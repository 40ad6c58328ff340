"""Describes a set of a tensor's elements as Python's slices, and draws where it lies."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from ptxrw.launch.labels import TensorView
from ptxrw.machine.lanes import Flags

_PICTURE_ROWS, _PICTURE_COLUMNS = 16, 64
_LEAST_STRIDED_RUN = 3

Box = tuple[range, ...]


def boxes_of(indices: Collection[tuple[int, ...]]) -> list[Box]:
    """Covers the indices exactly. Rows that have the same boxes in them are joined."""
    if not indices or () in indices:
        return [()] if indices else []
    rows = defaultdict(list)
    for first, *rest in indices:
        rows[first].append(tuple(rest))
    rows_with = defaultdict(list)
    for first in sorted(rows):
        for box in boxes_of(rows[first]):
            rows_with[box].append(first)
    joined = [(run, *box) for box, firsts in rows_with.items() for run in _runs(firsts)]
    return sorted(joined, key=lambda box: [each.start for each in box])


def _runs(numbers: Sequence[int]) -> Iterator[range]:
    start = 0
    while start < len(numbers):
        stop, step = start + 1, numbers[start + 1] - numbers[start] if start + 1 < len(numbers) else 1
        while stop < len(numbers) and numbers[stop] - numbers[stop - 1] == step:
            stop += 1
        if step > 1 and stop - start < _LEAST_STRIDED_RUN:
            stop, step = start + 1, 1
        yield range(numbers[start], numbers[stop - 1] + 1, step)
        start = stop


def spelled(name: str, box: Box) -> str:
    parts = (
        str(each.start) if len(each) == 1 else f"{each.start}:{each.stop}" + (f":{each.step}" if each.step > 1 else "")
        for each in box
    )
    return f"{name}[{', '.join(parts)}]" if box else name


def element_ranges(buffer: str, views: Sequence[TensorView], elements: Iterable[int]) -> Iterator[str]:
    """Yields the ranges in each tensor, and then those of the buffer that lie in none."""
    groups: dict[str, list[tuple[int, ...]]] = {name: [] for name in (*(view.name for view in views), buffer)}
    for element in elements:
        view = next((each for each in views if each.holds(element)), None)
        groups[view.name if view else buffer].append(view.index_of(element) if view else (element,))
    for name, indices in groups.items():
        remark = f" (outside {views[0].name}, in its storage)" if views and name == buffer else ""
        yield from (spelled(name, box) + remark for box in boxes_of(indices))


def picture_of(is_marked: Flags) -> tuple[str, ...]:
    """Draws the last dimension across and the others down: `#` where all are marked, `+` where some are."""
    table = is_marked.reshape(-1, is_marked.shape[-1] if is_marked.ndim else 1)
    bands = np.array_split(table, min(len(table), _PICTURE_ROWS))
    cells = (np.array_split(band, min(table.shape[1], _PICTURE_COLUMNS), axis=1) for band in bands)
    return tuple("".join("#" if cell.all() else "+" if cell.any() else "." for cell in row) for row in cells)
