"""The handler of each step on tensor memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ptxrw.ir import tensor_memory as steps
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.tensor_memory import moves, multiplication
from ptxrw.machine.tensor_memory.allocation import ColumnAllocator


def tensor_memory_handlers(columns: ColumnAllocator) -> dict[type, Callable[[InstructionContext, Any], bool]]:
    return {
        steps.TmemAllocate: columns.allocate,
        steps.TmemFree: columns.free,
        steps.TmemRelinquish: columns.relinquish,
        steps.TmemLoad: partial(moves.load, columns.memory),
        steps.TmemStore: partial(moves.store, columns.memory),
        steps.TmemCopy: partial(moves.copy, columns.memory),
        steps.TmemShift: partial(moves.shift, columns.memory),
        steps.TmemMatMul: partial(multiplication.multiply, columns.memory),
        steps.TmemFence: lambda context, step: True,  # only observers care
    }
