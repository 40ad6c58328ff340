"""Runs the partial meanings of opaque operations, so that a search for hazards can go on past them.

Their results stay undefined. But they make the accesses that they are certain to make, and take part in the protocols
of waiting, so a race with them shows. Observers see each access as a piece of a `Copy`.
"""

from dataclasses import replace

import numpy as np

from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE
from ptxrw.ir.steps import (
    TILE_UNIT,
    Access,
    Async,
    Copy,
    MbarrierUpdate,
    MemoryLoad,
    PartialStep,
    Queue,
    ReadSource,
    ReadTiles,
    Step,
    TensorLoad,
    Tile,
)
from ptxrw.machine import transfers
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.copies import pieces
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Indices, grouped
from ptxrw.machine.memory.access import AccessRequest
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.sync.mbarrier_steps import Mbarriers
from ptxrw.machine.threads import WARPGROUP_WARPS
from ptxrw.terms.term import constant
from ptxrw.undecided import UndecidedError

_WORD = 4
_NO_BYTES = constant(0, 32)
_UNKNOWN = Access("shared", constant(0, 64), 0, TILE_UNIT)

_DESCRIPTOR_FIELD = 0x3FFF
_DESCRIPTOR_REACH = (_DESCRIPTOR_FIELD + 1) * TILE_UNIT
_ROW_BYTES = (TILE_UNIT, 128, 64, 32)  # by swizzle mode
_CORE = 8  # the rows of a core matrix, and the 16-bit elements of a unit
_UNITS_DEEP = 2
_SWIZZLE_ROW = 128


def has_partial_meaning(view: InstructionView) -> bool:
    return view.decoded.partial_meaning is not None


def writes_no_memory(view: InstructionView) -> bool:
    """Accepts only the operations past which a run still shows how far each buffer is used."""
    meaning = view.decoded.partial_meaning
    return meaning is not None and not meaning.writes_memory


def run_partial_step(context: InstructionContext, step: Step | PartialStep, mbarriers: Mbarriers) -> None:
    match step:
        case ReadTiles(tiles):
            is_watched = any(observer.watches_tiles for observer in context.state.observers)
            for _, rows in grouped(context.threads.warpgroup[context.lanes]) if is_watched else ():
                leaders = rows[context.threads.in_warp[context.lanes[rows]] == 0]
                if len(leaders) == WARPGROUP_WARPS:
                    _read_tiles(context.narrowed(leaders), tiles)
        case ReadSource(source, size, is_tile):
            copy: Step = MemoryLoad(source, ()) if is_tile else Copy(_UNKNOWN, source, size, size)
            spans = (np.zeros_like(context.lanes), context.integers(size, Purpose.COUNT))
            transfers.read(*pieces(_begun(context, Async(Queue.BULK, ())), copy, source, spans, _WORD, writes=False))
        case TensorLoad(target, signal):
            _load_tensor(context, target, signal, mbarriers)
        case _:
            _begun(context, step)


def _begun(context: InstructionContext, step: Step) -> InstructionContext:
    """Returns the context as if the operation consisted of that step, which has just begun."""
    begun = InstructionContext(context.state, context.frame, replace(context.decoded, effects=(step,)), context.lanes)
    begun.done = 1
    for observer in context.state.observers:
        observer.stepping(begun, step)
    return begun


def _load_tensor(context: InstructionContext, target: Access, signal: Access, mbarriers: Mbarriers) -> None:
    if not mbarriers.defer_landing(context, signal):
        raise UndecidedError("the size of this tensor copy lies in its map, and no `expect_tx` before it gives one")
    copy, landing = (
        Copy(target, _UNKNOWN, _NO_BYTES, _NO_BYTES),
        MbarrierUpdate(signal, _NO_BYTES, _NO_BYTES, _NO_BYTES),
    )
    context = _begun(context, Async(Queue.BULK, (), landing))
    words = [np.array([context.time], np.uint64)] * (TILE_UNIT // _WORD)
    transfers.write(context, copy, target, transfers.request_of(context, target, writes=True), words)
    mbarriers.update(context, landing)


def _read_tiles(leaders: InstructionContext, tiles: tuple[Tile, ...]) -> None:
    """Each warp reads its own rows of the left tile. The first warp reads the right tile for all."""
    copy = MemoryLoad(_UNKNOWN, ())
    leaders = _begun(leaders, Async(Queue.MATRIX, ()))
    for tile in tiles:
        addresses, rows = _units_in_variable(leaders, tile)
        if len(addresses):
            readers = leaders.narrowed(rows * WARPGROUP_WARPS // tile.rows * tile.is_left)
            request = AccessRequest("shared", addresses.view(np.uint64), TILE_UNIT, TILE_UNIT, writes=False)
            transfers.read(readers, copy, _UNKNOWN, request, TILE_UNIT // _WORD)


def _units_in_variable(leaders: InstructionContext, tile: Tile) -> tuple[Indices, Indices]:
    """Keeps the units within the variable where the tile starts. A kernel may multiply junk beyond it."""
    addresses, rows = units_of(tile, int(leaders.integers(tile.descriptor, Purpose.ADDRESS)[0]))
    # The executor leaves gaps between variables, so one may lie further out than a descriptor can say.
    variables = leaders.memory.grid.layout.spaces["shared"].regions
    holders = [each for each in variables if (addresses[0] - each.base) % _DESCRIPTOR_REACH < each.size]
    start, size = (holders[0].base, holders[0].size) if len(holders) == 1 else (0, 0)
    is_inside = (addresses >= start) & (addresses + TILE_UNIT <= start + size)
    own_block = leaders.threads.rank[leaders.lanes[0]] * BLOCK_SHARED_STRIDE
    return addresses[is_inside] + own_block, rows[is_inside]


def units_of(tile: Tile, descriptor: int) -> tuple[Indices, Indices]:
    """Returns the address of each unit of the tile, and the first row that has elements in it."""
    start, leading, stride = ((descriptor >> shift & _DESCRIPTOR_FIELD) * TILE_UNIT for shift in (0, 16, 32))
    pitch = _ROW_BYTES[descriptor >> 62 & 3]
    per_row = pitch // TILE_UNIT
    if tile.is_transposed:
        unit, depth = np.indices((tile.rows // _CORE, _UNITS_DEEP * _CORE)).reshape(2, -1)
        across, down = (stride, leading) if pitch == TILE_UNIT else (leading, stride)
        offsets = unit % per_row * TILE_UNIT + unit // per_row * across + depth % _CORE * pitch + depth // _CORE * down
        rows = unit * _CORE
    else:
        rows, unit = np.indices((tile.rows, _UNITS_DEEP)).reshape(2, -1)
        offsets = rows // _CORE * stride + rows % _CORE * pitch + unit * (leading if pitch == TILE_UNIT else TILE_UNIT)
    addresses = start + offsets
    return addresses ^ addresses // _SWIZZLE_ROW % per_row * TILE_UNIT, rows
