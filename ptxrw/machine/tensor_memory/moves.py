"""The steps that move data into tensor memory, out of it, and within it."""

from functools import cache

import numpy as np

from ptxrw.ir.matrices import FragmentLayout
from ptxrw.ir.tensor_memory import LANE_STRIDE, LANES, QUARTER_LANES, QUARTERS, TmemCopy, TmemLoad, TmemShift, TmemStore
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Indices, broadcast, first
from ptxrw.machine.tensor_memory.cells import CELL_SIZE, Cells, TensorMemory, blocks_of
from ptxrw.machine.tensor_memory.shared_tiles import shared_tiles

_QUARTER_STRIDE = QUARTER_LANES * LANE_STRIDE
_SHIFTED_COLUMNS = 8


def load(memory: TensorMemory, context: InstructionContext, step: TmemLoad) -> bool:
    results = step.fragment.values
    values = memory.read(context, step, _held_cells(context, step), results[0].width // 8)
    context.results.update(zip(results, values, strict=True))
    return True


def store(memory: TensorMemory, context: InstructionContext, step: TmemStore) -> bool:
    terms = step.fragment.values
    values = np.stack([broadcast(each, len(context.lanes)) for each in context.values(terms)])
    memory.write(context, step, _held_cells(context, step), values, terms[0].width // 8)
    return True


def _held_cells(context: InstructionContext, step: TmemLoad | TmemStore) -> Cells:
    """Returns the cell of each value and thread. A warp gets its own quarter, whichever its address names."""
    threads, lanes = context.threads, context.lanes
    starts = context.integers(step.address, Purpose.ADDRESS) % _QUARTER_STRIDE
    within = starts + _offsets(step.fragment.layout)[:, threads.in_warp[lanes]]
    if (is_beyond := within.max(axis=0) >= _QUARTER_STRIDE).any():
        row = first(is_beyond)
        message = f"starts at lane {starts[row] // LANE_STRIDE} of its warp's {QUARTER_LANES}, and runs past their end"
        raise context.fault(FaultKind.TENSOR_MEMORY, row, message)
    quarters = threads.warp_in_block[lanes] % QUARTERS
    return Cells(np.arange(len(lanes)), threads.block[lanes], within + quarters * _QUARTER_STRIDE)


@cache
def _offsets(layout: FragmentLayout) -> Indices:
    bits = np.arange(layout.threads)[:, None] >> np.arange(len(layout.strides)) & 1
    return np.asarray(np.array(layout.offsets)[:, None] + bits @ layout.strides)


def copy(memory: TensorMemory, context: InstructionContext, step: TmemCopy) -> bool:
    blocks, shape = blocks_of(context, step.blocks), (step.rows, step.row_size)
    rows = shared_tiles(context, step, step.descriptor, blocks, shape, packed_width=step.packed_width).cells
    offsets = np.array(step.lanes)[:, None] * LANE_STRIDE + np.arange(step.row_size // CELL_SIZE)
    cells = cells_at(blocks, context.integers(step.address, Purpose.ADDRESS), offsets)
    memory.write(context, step, cells, rows[:, :, np.arange(len(step.lanes)) % step.rows])
    return True


def shift(memory: TensorMemory, context: InstructionContext, step: TmemShift) -> bool:
    """The ISA says neither which way is down nor how many lanes move. This is what others have measured on a B300."""
    blocks, columns = blocks_of(context, step.blocks), context.integers(step.address, Purpose.ADDRESS) % LANE_STRIDE
    lanes = np.flatnonzero(np.arange(1, LANES + 1) % QUARTER_LANES)
    offsets = lanes[:, None] * LANE_STRIDE + np.arange(_SHIFTED_COLUMNS)
    values = memory.read(context, step, cells_at(blocks, columns, offsets + LANE_STRIDE))
    memory.write(context, step, cells_at(blocks, columns, offsets), values)
    return True


def cells_at(blocks: Indices, addresses: Indices, offsets: Indices, byte: Indices | int = 0) -> Cells:
    """Returns the cells at the offsets from each thread's address. The axes of `blocks` come before those of these."""
    rest = (1,) * offsets.ndim
    rows, starts = (each.reshape(-1, 1, *rest) for each in (np.arange(len(blocks)), addresses))
    return Cells(rows, blocks.reshape(*blocks.shape, *rest), starts + offsets, byte)
