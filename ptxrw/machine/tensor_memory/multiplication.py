"""The product into tensor memory.

Each quarter of the lanes computes the cells that it holds, from its own copies of whatever else lies in tensor memory.
So a product is one tile for each thread, block and quarter, and those are the first three axes of the arrays here.

A quarter has 32 rows of the accumulator. If the block has fewer than 128, then either the columns are cut into *parts*
that lie in different quarters, or each quarter has only 16 rows. That gives all of the ISA's layouts A to G.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxrw.ir.tensor_memory import LANE_STRIDE, QUARTER_LANES, QUARTERS, ProductKind, TmemMatMul
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Flags, Indices, broadcast, first, grouped
from ptxrw.machine.products import TileProduct, Tiles
from ptxrw.machine.tensor_memory.cells import CELL_SIZE, Cells, TensorMemory, blocks_of
from ptxrw.machine.tensor_memory.descriptors import (
    DescriptorError,
    ProductFormat,
    column_shift,
    product_format,
    zero_columns,
)
from ptxrw.machine.tensor_memory.moves import cells_at
from ptxrw.machine.tensor_memory.shared_tiles import shared_tiles
from ptxrw.terms import floats
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import Term, constant, symbol
from ptxrw.undecided import UndecidedError

_ROW_SIZE = 32  # bytes of a row of A. A column of B has twice as many if A is sparse
_QUARTERS = np.arange(QUARTERS)[:, None]
_SCALE_ADDRESSES = 1 << 30  # CUTLASS leaves the byte of the first scale in the bits above these


def multiply(memory: TensorMemory, context: InstructionContext, step: TmemMatMul) -> bool:
    """The threads that agree on their descriptors are served together."""
    keys = context.integers(step.descriptor, Purpose.COUNT) << 1 | context.holds(step.accumulates)
    for key, rows in grouped(keys):
        alike = context.narrowed(rows)
        try:
            spec = product_format(step, key >> 1)
        except DescriptorError as error:
            message = f"has the instruction descriptor {key >> 1:#x}, which {error}"
            raise alike.fault(FaultKind.TENSOR_MEMORY, 0, message) from None
        masks = np.zeros_like(rows) if step.zero_columns is None else alike.integers(step.zero_columns, Purpose.COUNT)
        for zeros, some in grouped(masks):
            _Product(memory, alike.narrowed(some), step, spec, zeros).run(accumulates=bool(key & 1))
    return True


@dataclass
class _Product:
    memory: TensorMemory
    context: InstructionContext
    step: TmemMatMul
    spec: ProductFormat
    zero_columns_descriptor: int

    def run(self, *, accumulates: bool) -> None:
        context, step, spec = self.context, self.step, self.spec
        cells = self._cells(self._start(step.accumulator), self._rows_of(spec.columns // spec.parts))
        is_enabled = self._enabled(cells)
        enabled = cells if is_enabled.all() else cells.where(is_enabled)
        addend = self._zero(spec.result_width).repeat(is_enabled.size).reshape(is_enabled.shape)
        if accumulates and is_enabled.any():
            addend[is_enabled] = self._halved(self.memory.read(context, step, enabled, spec.result_width // 8).ravel())
        product = TileProduct(
            spec.dot,
            _stacked(self._left()),
            _stacked(self._right()),
            _stacked(Tiles(addend, spec.result_width)),
            spec.negates,
            None if step.metadata is None else _stacked(self._metadata(step.metadata)),
            self._scales(),
        )
        result = context.domain.matmul(product).reshape(addend.shape)
        if is_enabled.any():
            values = result if enabled is cells else result[is_enabled]
            self.memory.write(context, step, enabled, values, spec.result_width // 8)

    @cached_property
    def _blocks(self) -> Indices:
        return blocks_of(self.context, self.step.blocks)

    @cached_property
    def _lanes(self) -> Indices:
        """The lane of each row of each quarter."""
        return _QUARTERS * QUARTER_LANES + np.arange(self.spec.rows * self.spec.parts // QUARTERS)

    @cached_property
    def _rows(self) -> Indices:
        """Which of its block's rows each row of each quarter is."""
        return np.arange(self._lanes.size).reshape(self._lanes.shape) % self.spec.rows

    def _rows_of(self, columns: int) -> Indices:
        """Returns the offsets of a matrix that has so many columns in the lanes of the accumulator."""
        return self._lanes[:, :, None] * LANE_STRIDE + np.arange(columns)

    def _start(self, address: Term) -> Indices:
        starts, height = self.context.integers(address, Purpose.ADDRESS), self._lanes.shape[1]
        lanes = starts // LANE_STRIDE
        if (is_askew := (lanes % height != 0) | (lanes >= QUARTER_LANES)).any():
            allowed = " or ".join(map(str, range(0, QUARTER_LANES, height)))
            message = f"has a matrix that starts at lane {lanes[first(is_askew)]}, and not at {allowed}"
            raise self.context.fault(FaultKind.TENSOR_MEMORY, first(is_askew), message)
        return starts

    def _cells(self, starts: Indices, offsets: Indices, byte: Indices | int = 0) -> Cells:
        return cells_at(self._blocks, starts, offsets, byte)

    def _read(self, cells: Cells, size: int = CELL_SIZE) -> Tiles:
        return Tiles(self.memory.read(self.context, self.step, cells, size), 8 * size)

    def _zero(self, width: int) -> Lanes:
        return self.context.domain.of_numbers(np.zeros(1, np.uint64), width)

    def _enabled(self, cells: Cells) -> Flags:
        shape = np.broadcast(*cells).shape
        if not self.step.disabled_lanes:
            return np.ones(shape, np.bool_)
        masks = np.stack([self.context.integers(each, Purpose.LANE) for each in self.step.disabled_lanes], axis=1)
        bits = cells.addresses[..., :1] // LANE_STRIDE % QUARTER_LANES
        return np.broadcast_to(masks.reshape(*shape[:3], 1, 1) >> bits & 1 == 0, shape)

    def _halved(self, addend: Lanes) -> Lanes:
        if not self.step.halvings:
            return addend
        result = floats.F32 if self.spec.result_width == 32 else floats.F16
        factor = constant(result.nearest(2.0**-self.step.halvings), result.width)
        term = floats.multiply(result, symbol("addend", result.width), factor)
        return broadcast(self.context.domain.evaluate((term,), lambda _: addend)[0], len(addend))

    def _left(self) -> Tiles:
        context, step, spec = self.context, self.step, self.spec
        if step.left.width == 32:
            starts = self._start(step.left)
            if (is_askew := (starts ^ self._start(step.accumulator)) >= LANE_STRIDE).any():
                raise context.fault(FaultKind.TENSOR_MEMORY, first(is_askew), "has A in other lanes than D")
            return self._read(self._cells(starts, self._rows_of(_ROW_SIZE // CELL_SIZE)))
        cells, width = shared_tiles(context, step, step.left, self._blocks, (spec.rows, _ROW_SIZE), *spec.left[:2])
        return Tiles(cells[:, :, self._rows], width)

    def _right(self) -> Tiles:
        """Each block of a pair holds half of the columns, and both multiply by all."""
        context, step, spec = self.context, self.step, self.spec
        if (skipped := column_shift(self.zero_columns_descriptor)) and spec.right.transposed_size:
            raise UndecidedError("the executor cannot shift the columns of a transposed factor")
        shape = (spec.columns // step.blocks + skipped, _ROW_SIZE * (1 if step.metadata is None else 2))
        halves, width = shared_tiles(context, step, step.right, self._blocks, shape, *spec.right[:2])
        columns = halves[:, :, skipped:].reshape(len(halves), spec.columns, -1)
        if self.zero_columns_descriptor:
            columns = np.where(zero_columns(self.zero_columns_descriptor, spec)[:, None], self._zero(width), columns)
        parts = columns.reshape(len(halves), 1, spec.parts, spec.columns // spec.parts, -1)
        return Tiles(parts.repeat(step.blocks, axis=1).repeat(QUARTERS // spec.parts, axis=2), width)

    def _metadata(self, address: Term) -> Tiles:
        starts = self._start(address)
        if self.step.kind not in (ProductKind.F16, ProductKind.TF32):
            return self._read(self._cells(starts, self._rows_of(2)))
        # Rows that are eight apart share their cells, and the second half of a row lies eight lanes below the first.
        lanes = self._lanes[:, :, None]
        offsets = (lanes & ~8 | np.array([0, 8])) * LANE_STRIDE + self.spec.metadata_column
        return self._read(self._cells(starts, offsets, byte=lanes // 8 % 2 * 2), size=2)

    def _scales(self) -> tuple[Tiles, ...]:
        """Each quarter has a copy of the scales, those of 32 rows or columns in each column of cells."""
        if (scales := self.step.scales) is None:
            return ()

        def read(address: Term, indices: Indices, first_byte: int) -> Tiles:
            starts = self.context.integers(address, Purpose.ADDRESS) % _SCALE_ADDRESSES
            offsets = (_QUARTERS * QUARTER_LANES + indices % QUARTER_LANES) * LANE_STRIDE + indices // QUARTER_LANES
            return _stacked(
                self._read(self._cells(starts, offsets[..., None], first_byte + np.arange(scales.count)), 1)
            )

        spec = self.spec
        columns = np.arange(spec.columns // spec.parts)
        return read(scales.left, self._rows, spec.left.scale_byte), read(scales.right, columns, spec.right.scale_byte)


def _stacked(tiles: Tiles) -> Tiles:
    return Tiles(tiles.cells.reshape(-1, *tiles.cells.shape[3:]), tiles.width)
