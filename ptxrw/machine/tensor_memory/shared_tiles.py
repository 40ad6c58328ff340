"""Reads the tiles that the shared memory descriptors of Blackwell name."""

from dataclasses import replace
from functools import cache

import numpy as np

from ptxrw.ir.matrices import TILE_UNIT, SharedTile
from ptxrw.ir.steps import Step
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Domain, Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Indices, first
from ptxrw.machine.matrices import read_tiles
from ptxrw.machine.products import Tiles
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.undecided import UndecidedError

_WIDE_UNITS_MODE = 1  # it permutes units of 32 bytes, in lines of 128
_TF32_SIZE = 4


def shared_tiles(
    context: InstructionContext,
    step: Step,
    descriptor: Term,
    blocks: Indices,
    shape: tuple[int, int],
    transposed_size: int | None = None,
    packed_width: int | None = None,
) -> Tiles:
    """Reads a tile of so many rows and bytes from each of each lane's `blocks`, which are the first two axes."""
    _check_modes(context, descriptor, transposed_size)
    tile, ranks = _tile(descriptor, *shape, transposed_size), blocks % context.threads.geometry.cluster.volume
    readers = context.narrowed(np.arange(len(blocks)).repeat(blocks.shape[1]))
    cells, width = read_tiles(readers, step, tile, ranks=ranks.ravel() if blocks.shape[1] > 1 else None)
    if packed_width and transposed_size:
        cells = _decompressed(context.domain, cells.swapaxes(1, 2), width, packed_width).swapaxes(1, 2)
    elif packed_width:
        cells = _decompressed(context.domain, cells, width, packed_width)
    return Tiles(cells.reshape(*blocks.shape, *cells.shape[1:]), width)


def _check_modes(context: InstructionContext, descriptor: Term, transposed_size: int | None) -> None:
    """The three bits of the version are left alone: Triton has had them zero, and its kernels work."""
    if context.holds(descriptor.bit(52)).any():
        raise UndecidedError("the executor cannot read a tile whose leading dimension is an absolute address")
    modes = context.integers(descriptor.bits(61, 3), Purpose.COUNT)
    if transposed_size is None and (modes == _WIDE_UNITS_MODE).any():
        raise UndecidedError("the executor does not know the swizzle in units of 32 bytes for a tile that is K-major")
    if (is_wrong := modes != _WIDE_UNITS_MODE if transposed_size == _TF32_SIZE else modes % 2 == 1).any():
        message = f"has a tile with the swizzle mode {modes[first(is_wrong)]}, which that tile cannot have"
        raise context.fault(FaultKind.TENSOR_MEMORY, first(is_wrong), message)


@cache
def _tile(descriptor: Term, rows: int, row_size: int, transposed_size: int | None) -> SharedTile:
    tile = SharedTile.described_by(descriptor, rows, row_size, transposed_size)
    return replace(tile, swizzle=constant(128, 32), swizzled_units=2) if transposed_size == _TF32_SIZE else tile


def _decompressed(domain: Domain, cells: Lanes, width: int, packed_width: int) -> Lanes:
    """Gives a byte to each of the 16 elements at the start of each unit. The units lie along the last axis."""
    terms = _decompression(width, packed_width)
    units = cells.reshape(-1, len(terms))
    return np.stack(domain.evaluate(terms, lambda cell: units[:, cell.attribute]), axis=-1).reshape(cells.shape)


@cache
def _decompression(width: int, packed_width: int) -> tuple[Term, ...]:
    """In its byte, an element of four or six bits ends at bit 5."""
    unit = concat(symbol(index, width) for index in range(8 * TILE_UNIT // width))
    elements = (unit.bits(index * packed_width, packed_width) for index in range(TILE_UNIT))
    widened = [concat([constant(0, 2), each]) if packed_width == 4 else each for each in elements]
    return tuple(concat(each.resized(8) for each in widened).split(width))
