"""States what holds on every launch of a routine: the hardware's limits and its own directives."""

from collections.abc import Iterator

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Routine
from ptxrw.ir.specials import axes, special
from ptxrw.terms.term import Term

_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)


def launch_facts(routine: Routine) -> list[Term]:
    """Returns conditions that can all hold at once, even if a directive asks for a block that no GPU runs."""
    return [*_block_facts(routine), *_grid_facts()]


def _block_facts(routine: Routine) -> Iterator[Term]:
    threads, ids, sizes = routine.bounds.most_threads, axes("%tid"), axes("%ntid")
    required = routine.bounds.required_block
    if required and required.volume == threads and required[2] <= _MAX_BLOCK[2]:
        for index, size, count in zip(ids, sizes, required, strict=True):
            yield from (size.equals(count), index.less(count))
        yield special("%laneid").equals(ids[0] + (ids[1] + ids[2] * required[1]) * required[0] & WARP_SIZE - 1)
        return
    for index, size, limit in zip(ids, sizes, _MAX_BLOCK, strict=True):
        yield from (index.less(size), index.less(min(limit, threads)), size.less(min(limit, threads) + 1))
    yield (sizes[0] * sizes[1] * sizes[2]).less(threads + 1)
    yield special("%laneid").equals(ids[0] + (ids[1] + ids[2] * sizes[1]) * sizes[0] & WARP_SIZE - 1)


def _grid_facts() -> Iterator[Term]:
    for index, size, limit in zip(axes("%ctaid"), axes("%nctaid"), _MAX_GRID, strict=True):
        yield from (index.less(size), index.less(limit), size.less(limit + 1))
