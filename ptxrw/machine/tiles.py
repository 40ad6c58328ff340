"""Where the units of a tile lie in shared memory."""

from functools import lru_cache

import numpy as np

from ptxrw.ir.matrices import DESCRIPTOR_REACH, TILE_UNIT, SharedTile
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView

_CORE_LINES = 8
_PATTERN_LINE = 128  # bytes. The number of such a line says how its units are permuted


def unit_addresses(view: InstructionView, tile: SharedTile) -> Indices:
    """Returns, for each lane, the addresses of its tile's units from the start of its block's shared memory.

    The last two axes are the row and the unit in it. If the tile is transposed, a unit holds part of a column, and they
    are the run of rows and the column.
    """
    terms = (tile.leading, tile.stride, tile.swizzle, tile.base_offset)
    leading, stride, swizzle, base = (view.integers(term, Purpose.COUNT)[:, None, None] for term in terms)
    start = view.integers(tile.start, Purpose.ADDRESS)[:, None, None]
    units_in_line = swizzle // TILE_UNIT
    line, unit = _lines_and_units(tile.rows, tile.row_size, tile.transposed_size)
    # Core matrices lie `along` apart in the direction of their lines, and `across` apart in the other.
    is_swapped = (swizzle == TILE_UNIT) & (tile.transposed_size is not None)
    along, across = np.where(is_swapped, stride, leading), np.where(is_swapped, leading, stride)
    together, core_lines = tile.swizzled_units, _CORE_LINES // tile.swizzled_units
    line_starts = start + line // core_lines * across + line % core_lines * swizzle
    addresses = line_starts + (unit // units_in_line * along + unit % units_in_line * TILE_UNIT)
    pattern_line = addresses // _PATTERN_LINE - base & units_in_line // together - 1
    swizzled: Indices = addresses ^ pattern_line * (together * TILE_UNIT)
    return swizzled & DESCRIPTOR_REACH - 1


@lru_cache(maxsize=64)
def _lines_and_units(rows: int, row_size: int, transposed_size: int | None) -> tuple[Indices, Indices]:
    if transposed_size is None:
        return np.arange(rows)[:, None], np.arange(row_size // TILE_UNIT)
    return np.arange(row_size // transposed_size), np.arange(rows * transposed_size // TILE_UNIT)[:, None]
