"""What holds on every launch of a routine: the hardware's limits and its own directives, and nothing else."""

import math
from collections.abc import Iterator

from ptxrw.ir.steps import WARP_SIZE
from ptxrw.ir.types import TYPES
from ptxrw.isa.operands import Special
from ptxrw.isa.program import Routine
from ptxrw.isa.state import content
from ptxrw.syntax.tokens import TokenError, read_number
from ptxrw.syntax.tree import Integer
from ptxrw.terms.term import Term

MAX_BLOCK_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)


def special(name: str) -> Term:
    """The content of a 32-bit special register."""
    return content(Special(name, TYPES["u32"]))


def axes(name: str) -> list[Term]:
    return [special(f"{name}.{axis}") for axis in "xyz"]


def declared_shape(routine: Routine, directive_name: str) -> tuple[int, ...] | None:
    """The three dimensions that `.reqntid`, `.maxntid` or `.reqnctapercluster` gives."""
    directive = routine.directive(directive_name)
    try:
        numbers = [read_number(argument) for argument in directive.arguments] if directive else []
    except TokenError:
        return None
    sizes = [number.value for number in numbers if isinstance(number, Integer) and number.value > 0]
    return (*sizes, 1, 1)[:3] if 1 <= len(sizes) == len(numbers) <= 3 else None


def most_threads(routine: Routine) -> int:
    """`.maxntid` bounds the product of the dimensions, not each one."""
    shape = declared_shape(routine, "reqntid") or declared_shape(routine, "maxntid") or (MAX_BLOCK_THREADS,)
    return min(math.prod(shape), MAX_BLOCK_THREADS)


def launch_facts(routine: Routine) -> list[Term]:
    """Conditions that can all hold at once, even where a directive asks for a block that no GPU runs."""
    return [*_block_facts(routine), *_grid_facts()]


def _block_facts(routine: Routine) -> Iterator[Term]:
    threads, ids, sizes = most_threads(routine), axes("%tid"), axes("%ntid")
    required = declared_shape(routine, "reqntid")
    if required and math.prod(required) == threads and required[2] <= _MAX_BLOCK[2]:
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
