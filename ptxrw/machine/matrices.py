"""The steps on whole tiles. Their handlers gather the tiles of all groups of threads, and scatter the results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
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
_PEER_ACCESS = replace(TILE_ACCESS, within_block=False)
_WORD_SIZE = 4
_CACHED_CELLS = 1 << 16
_GATHERING_WORK, _VALUE_WORK, _CELL_WORK = 15, 0.5, 0.003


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

    def held(self, fragment: Fragment) -> list[Lanes]:
        """Returns each of the fragment's values in every thread of every group."""
        values, count = self.context.values(fragment.values), self.count * self.size
        self.context.domain.work += _GATHERING_WORK + (_VALUE_WORK + _CELL_WORK * count) * len(values)
        if self._places is None:
            return [broadcast(value, count) for value in values]
        padded = [broadcast(self.context.domain.absent(each.width, count), count).copy() for each in fragment.values]
        for whole, value in zip(padded, values, strict=True):
            whole[self._places] = value
        return padded

    def gather(self, fragment: Fragment) -> Tiles:
        return _as_tiles(self.held(fragment), fragment)

    def give(self, held: Lanes, fragment: Fragment) -> None:
        """Sets the fragment's results. There is a row of `held` for each."""
        self.context.domain.work += _GATHERING_WORK + _CELL_WORK * held.size
        rows = held if self._places is None else held[:, self._places]
        self.context.results.update(zip(fragment.values, rows, strict=True))

    def parts(self, layout: FragmentLayout) -> Iterator[tuple[slice, slice]]:
        """Yields runs of groups whose cells fit in the cache, as slices of their tiles and of their threads."""
        step = max(_CACHED_CELLS // (layout.tiles * layout.rows * layout.columns), 1)
        for start in range(0, self.count, step):
            stop = start + step
            yield slice(start * layout.tiles, stop * layout.tiles), slice(start * self.size, stop * self.size)


def _as_tiles(held: Sequence[Lanes], fragment: Fragment) -> Tiles:
    layout = fragment.layout
    cells = np.concatenate(held).take(_sources(layout, len(held[0]) // layout.threads))
    return Tiles(cells.reshape(-1, layout.rows, layout.columns), fragment.values[0].width)


def _as_held(cells: Lanes, layout: FragmentLayout) -> Lanes:
    return cells.take(cell_numbers(layout, len(cells) // layout.tiles))


@lru_cache(maxsize=32)
def cell_numbers(layout: FragmentLayout, groups: int) -> Indices:
    """Returns, for each value and each thread of all groups, the number of its cell among those of all tiles."""
    bits = np.arange(layout.threads)[:, None] >> np.arange(len(layout.strides)) & 1
    firsts = np.arange(groups)[:, None] * (layout.tiles * layout.rows * layout.columns) + bits @ layout.strides
    cells: Indices = np.array(layout.offsets)[:, None] + firsts.ravel()
    return cells


@lru_cache(maxsize=32)
def _sources(layout: FragmentLayout, groups: int) -> Indices:
    """Inverts `cell_numbers`."""
    cells = cell_numbers(layout, groups)
    shared_bits = sum(1 << bit for bit, stride in enumerate(layout.strides) if not stride)
    owned = np.flatnonzero(np.arange(cells.size) & shared_bits == layout.owner)
    sources = np.empty_like(owned)
    sources[cells.ravel()[owned]] = owned
    return sources


def read_tiles(
    leaders: InstructionContext,
    step: Step,
    tile: SharedTile,
    readers: Indices | None = None,
    ranks: Indices | None = None,
) -> Tiles:
    """Reads a tile for each lane. If there are `readers`, those lanes of the batch share its rows equally instead.

    Each tile lies in its lane's own block, unless there are `ranks`.
    """
    addresses = unit_addresses(leaders, tile)
    size, count = tile.transposed_size or _WORD_SIZE, len(addresses)
    cells = np.stack(_read_units(leaders, step, addresses, readers, size, ranks), axis=-1).reshape(*addresses.shape, -1)
    return Tiles((cells.swapaxes(2, 3) if tile.transposed_size else cells).reshape(count, tile.rows, -1), 8 * size)


def _read_units(
    leaders: InstructionContext,
    step: Step,
    addresses: Indices,
    readers: Indices | None,
    size: int,
    ranks: Indices | None = None,
) -> list[Lanes]:
    """Returns the parts of that size of every unit."""
    access, ranks = (TILE_ACCESS, leaders.threads.rank[leaders.lanes]) if ranks is None else (_PEER_ACCESS, ranks)
    addresses = addresses + ranks[:, None, None] * BLOCK_SHARED_STRIDE
    reading = leaders.narrowed(np.arange(len(addresses)).repeat(addresses[0].size))
    if readers is not None:
        reading.lanes = readers.repeat(addresses.size // len(readers))
    request = AccessRequest("shared", addresses.ravel().view(np.uint64), TILE_UNIT, TILE_UNIT, writes=False)
    return transfers.read(reading, step, access, request, TILE_UNIT // size)


def _readers(groups: ThreadGroups, *, is_left: bool) -> Indices | None:
    """Each warp reads its own rows of the left factor. The first warp reads the right one for all."""
    return groups.context.lanes[::WARP_SIZE] if is_left and groups.are_whole else None


def _factor(groups: ThreadGroups, step: MatMul, factor: Factor, *, is_left: bool) -> Tiles:
    if isinstance(factor, Fragment):
        return groups.gather(factor)
    return read_tiles(groups.context.narrowed(groups.leaders), step, factor, _readers(groups, is_left=is_left))


def _addends(groups: ThreadGroups, step: MatMul) -> list[Lanes]:
    context, addends = groups.context, groups.held(step.addend)
    if step.accumulates is TRUE or (accumulates := context.holds(step.accumulates)).all():
        return addends
    zero = context.domain.of_numbers(np.zeros(1, np.uint64), step.addend.values[0].width)
    is_kept = broadcast(accumulates, len(context.lanes))[groups.leaders].repeat(groups.size)
    return [np.where(is_kept, addend, zero) for addend in addends]


def multiply(context: InstructionContext, step: MatMul) -> bool:
    layout = step.result.layout
    groups = ThreadGroups(context, layout.threads)
    if context.state.settings.access_slice:  # in a run without data, only its reads matter
        for tile in step.shared_tiles:
            leaders, readers = context.narrowed(groups.leaders), _readers(groups, is_left=tile is step.left)
            _read_units(leaders, step, unit_addresses(leaders, tile), readers, TILE_UNIT // 2)
        return True
    left, right = _factor(groups, step, step.left, is_left=True), _factor(groups, step, step.right, is_left=False)
    metadata = None if step.metadata is None else groups.gather(step.metadata)
    addends = _addends(groups, step)
    results = np.empty_like(addends[0], shape=(len(addends), len(addends[0])))
    for tiles, threads in groups.parts(layout):
        addend = _as_tiles([each[threads] for each in addends], step.addend)
        product = TileProduct(
            step.dot, left.part(tiles), right.part(tiles), addend, step.negates, metadata and metadata.part(tiles)
        )
        results[:, threads] = _as_held(context.domain.matmul(product), layout)
    groups.give(results, step.result)
    return True


def redistribute(context: InstructionContext, step: Redistribute) -> bool:
    groups = ThreadGroups(context, step.result.layout.threads)
    groups.give(_as_held(groups.gather(step.source).cells, step.result.layout), step.result)
    return True
