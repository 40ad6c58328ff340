"""The steps on whole tiles. Their handlers gather the tiles of all groups of threads, and scatter the results."""

from functools import lru_cache

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.matrices import TILE_UNIT, Factor, Fragment, FragmentLayout, MatMul, Redistribute, SharedTile
from ptxrw.ir.spaces import ADDRESS_WIDTH, BLOCK_SHARED_STRIDE
from ptxrw.ir.steps import Access, Step
from ptxrw.machine import transfers
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.lanes import Indices, broadcast
from ptxrw.machine.memory.access import AccessRequest
from ptxrw.machine.products import TileProduct, Tiles
from ptxrw.machine.tiles import unit_addresses
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import TRUE, constant

TILE_ACCESS = Access("shared", constant(0, ADDRESS_WIDTH), 0, TILE_UNIT, within_block=True)
_WORD_SIZE = 4
_GATHERING_WORK, _CELL_WORK = 15, 0.004


class ThreadGroups:
    """The lanes of a context, as groups of `size` neighbouring threads of a block. A group may lack some."""

    def __init__(self, context: InstructionContext, size: int) -> None:
        self.context, self.size = context, size
        lanes = context.lanes
        members = context.threads.in_block[lanes] & size - 1
        firsts = lanes - members
        is_leader = np.concatenate([[True], firsts[1:] != firsts[:-1]])
        self.leaders: Indices = np.flatnonzero(is_leader)  # the first row of each group
        self.count = len(self.leaders)
        self.are_whole = self.count * size == len(lanes)
        self._places = None if self.are_whole else (np.cumsum(is_leader) - 1) * size + members

    def gather(self, fragment: Fragment) -> Tiles:
        context, layout, width = self.context, fragment.layout, fragment.values[0].width
        values = context.values(fragment.values)
        held = np.empty((len(values), self.count * self.size), values[0].dtype)
        for index, value in enumerate(values):
            held[index] = value if self._places is None else self._padded(value, width)
        context.domain.work += _GATHERING_WORK + _CELL_WORK * held.size
        cells = held.ravel().take(_sources(layout, self.count))
        return Tiles(cells.reshape(-1, layout.rows, layout.columns), width)

    def _padded(self, values: Lanes, width: int) -> Lanes:
        count = self.count * self.size
        padded = broadcast(self.context.domain.absent(width, count), count).copy()
        padded[self._places] = values
        return padded

    def scatter(self, cells: Lanes, fragment: Fragment) -> None:
        """Gives the fragment's results their values."""
        held = cells.ravel().take(_cells(fragment.layout, self.count))
        self.context.domain.work += _GATHERING_WORK + _CELL_WORK * held.size
        held = held if self._places is None else held[:, self._places]
        self.context.results.update(zip(fragment.values, held, strict=True))


@lru_cache(maxsize=32)
def _cells(layout: FragmentLayout, groups: int) -> Indices:
    """Returns, for each value and each thread of all groups, the number of its cell among those of all tiles."""
    bits = np.arange(layout.threads)[:, None] >> np.arange(len(layout.strides)) & 1
    firsts = np.arange(groups)[:, None] * (layout.tiles * layout.rows * layout.columns) + bits @ layout.strides
    cells: Indices = np.array(layout.offsets)[:, None] + firsts.ravel()
    return cells


@lru_cache(maxsize=32)
def _sources(layout: FragmentLayout, groups: int) -> Indices:
    """Inverts `_cells`."""
    cells = _cells(layout, groups)
    shared_bits = sum(1 << bit for bit, stride in enumerate(layout.strides) if not stride)
    owned = np.flatnonzero(np.arange(cells.size) & shared_bits == layout.owner)
    sources = np.empty_like(owned)
    sources[cells.ravel()[owned]] = owned
    return sources


def read_tiles(leaders: InstructionContext, step: Step, tile: SharedTile, readers: Indices | None = None) -> Tiles:
    """Reads a tile for each lane. If there are `readers`, those lanes of the batch share its rows equally instead."""
    addresses = unit_addresses(leaders, tile)
    count, outer, inner = addresses.shape
    addresses += leaders.threads.rank[leaders.lanes][:, None, None] * BLOCK_SHARED_STRIDE
    reading = leaders.narrowed(np.arange(count).repeat(outer * inner))
    if readers is not None:
        reading.lanes = readers.repeat(addresses.size // len(readers))
    request = AccessRequest("shared", addresses.ravel().view(np.uint64), TILE_UNIT, TILE_UNIT, writes=False)
    size = tile.transposed_size or _WORD_SIZE
    parts = transfers.read(reading, step, TILE_ACCESS, request, TILE_UNIT // size)
    cells = np.stack(parts, axis=-1).reshape(count, outer, inner, -1)
    return Tiles((cells.swapaxes(2, 3) if tile.transposed_size else cells).reshape(count, tile.rows, -1), 8 * size)


def _factor(groups: ThreadGroups, step: MatMul, factor: Factor, *, is_left: bool) -> Tiles:
    """Each warp reads its own rows of the left factor. The first warp reads the right one for all."""
    if isinstance(factor, Fragment):
        return groups.gather(factor)
    readers = groups.context.lanes[::WARP_SIZE] if is_left and groups.are_whole else None
    return read_tiles(groups.context.narrowed(groups.leaders), step, factor, readers)


def _addend(groups: ThreadGroups, step: MatMul) -> Tiles:
    context, addend = groups.context, groups.gather(step.addend)
    if step.accumulates is TRUE or (accumulates := context.holds(step.accumulates)).all():
        return addend
    zero = context.domain.of_numbers(np.zeros(1, np.uint64), addend.width)
    is_kept = broadcast(accumulates, len(context.lanes))[groups.leaders]
    return Tiles(np.where(is_kept[:, None, None], addend.cells, zero), addend.width)


def multiply(context: InstructionContext, step: MatMul) -> bool:
    groups = ThreadGroups(context, step.result.layout.threads)
    if context.state.settings.access_slice:  # only its reads matter
        for tile in step.shared_tiles:
            _factor(groups, step, tile, is_left=tile is step.left)
        return True
    left, right = _factor(groups, step, step.left, is_left=True), _factor(groups, step, step.right, is_left=False)
    metadata = None if step.metadata is None else groups.gather(step.metadata)
    product = TileProduct(step.dot, left, right, _addend(groups, step), step.negates, metadata)
    groups.scatter(context.domain.matmul(product), step.result)
    return True


def redistribute(context: InstructionContext, step: Redistribute) -> bool:
    groups = ThreadGroups(context, step.result.layout.threads)
    groups.scatter(groups.gather(step.source).cells, step.result)
    return True
