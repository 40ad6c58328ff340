"""The shared memory that the matrix descriptors of a `wgmma` stand for."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register
from ptxrw.isa.families.matrices.fragments import MatrixShape
from ptxrw.machine.threads import Indices
from ptxrw.records import record
from ptxrw.syntax.tree import Integer

UNIT = 16  # bytes, in which descriptors count
_FIELD = 0x3FFF
DESCRIPTOR_REACH = (_FIELD + 1) * UNIT

_ROW_BYTES = (UNIT, 128, 64, 32)  # by swizzle mode
_CORE = 8  # the rows of a core matrix, and the 16-bit elements of a unit
_UNITS_DEEP = 2
_SWIZZLE_ROW = 128


@record
class Tile:
    """Its rows are those of the left operand, or the columns of the right one."""

    descriptor: Register
    rows: int
    is_left: bool
    is_transposed: bool

    def units(self, descriptor: int) -> tuple[Indices, Indices]:
        """The address of each unit, and the first row that has elements in it."""
        start, leading, stride = ((descriptor >> shift & _FIELD) * UNIT for shift in (0, 16, 32))
        pitch = _ROW_BYTES[descriptor >> 62 & 3]
        per_row = pitch // UNIT
        if self.is_transposed:
            unit, depth = np.indices((self.rows // _CORE, _UNITS_DEEP * _CORE)).reshape(2, -1)
            across, down = (stride, leading) if pitch == UNIT else (leading, stride)
            offsets = unit % per_row * UNIT + unit // per_row * across + depth % _CORE * pitch + depth // _CORE * down
            rows = unit * _CORE
        else:
            rows, unit = np.indices((self.rows, _UNITS_DEEP)).reshape(2, -1)
            offsets = rows // _CORE * stride + rows % _CORE * pitch + unit * (leading if pitch == UNIT else UNIT)
        addresses = start + offsets
        return addresses ^ addresses // _SWIZZLE_ROW % per_row * UNIT, rows


def tiles_of(product: Operation) -> Iterator[Tile]:
    """Of a dense product. Those of 16-bit elements end in a flag for each tile, which says if it is transposed."""
    shape, spelling = MatrixShape.of(product.spelling), product.spelling
    operands = zip(product.operands[1:3], (shape.rows, shape.columns), (True, False), (-2, -1), strict=True)
    for descriptor, rows, is_left, flag_index in operands:
        if isinstance(descriptor, Register):
            flag = product.operands[flag_index]
            is_transposed = spelling.types[-1].width == 16 and isinstance(flag, Integer) and flag.value != 0
            yield Tile(descriptor, rows, is_left, is_transposed)
