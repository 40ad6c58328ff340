"""The functions that the driver supplies. Each serves one thread, and takes and gives numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.frames import InstructionContext
from ptxrw.machine.memory import AccessRequest
from ptxrw.machine.printing import formatted
from ptxrw.terms.operators import mask

_HEAP_SIZE = 8 << 20  # the driver's default
_LONGEST_TEXT = 4096


def _number_at(context: InstructionContext, address: int, size: int) -> int:
    context.batch.grid.settings.deadline.check()
    request = AccessRequest("generic", np.array([address], np.uint64), size, size, writes=False)
    (reach,) = context.batch.memory.resolve(context, request)
    return int(context.batch.domain.numbers(reach.storage.load(reach.offsets, size), Purpose.COUNT, context)[0])


def _text_at(context: InstructionContext, address: int) -> str:
    text = bytearray()
    while len(text) < _LONGEST_TEXT and (byte := _number_at(context, address + len(text) & mask(64), 1)):
        text.append(byte)
    return text.decode(errors="replace")


def _vprintf(context: InstructionContext, arguments: Sequence[int]) -> int:
    pattern, cursor = arguments
    taken = 0

    def next_argument(size: int) -> int:
        nonlocal cursor, taken
        cursor += -cursor % size + size
        taken += 1
        return _number_at(context, cursor - size & mask(64), size)

    context.batch.grid.printed.append(formatted(_text_at(context, pattern), next_argument, partial(_text_at, context)))
    return taken


def _assertfail(context: InstructionContext, arguments: Sequence[int]) -> int:
    condition, path, line = arguments[:3]
    raise context.fault(
        FaultKind.ASSERTION, 0, f"{_text_at(context, condition)!r} at {_text_at(context, path)!r}, line {line}"
    )


def _malloc(context: InstructionContext, arguments: Sequence[int]) -> int:
    grid, (size,) = context.batch.grid, arguments
    if size > _HEAP_SIZE:
        return 0
    region = grid.memory.layout.spaces["global"].allocate(f"memory from line {context.operation.line}", size)
    grid.heap[region.base] = region
    return region.base


def _free(context: InstructionContext, arguments: Sequence[int]) -> int:
    grid, (address,) = context.batch.grid, arguments
    if address in grid.heap:
        region = grid.heap.pop(address)
        region.size = 0  # it keeps its place, so that a later use is caught
        grid.memory.storages.pop(region, None)
    elif address:
        raise context.fault(FaultKind.OUT_OF_BOUNDS, 0, f"frees {address:#x}, which is not allocated", address)
    return 0


Service = Callable[[InstructionContext, Sequence[int]], int]

# Each with the number of its arguments.
SERVICES: dict[str, tuple[int, Service]] = {
    "vprintf": (2, _vprintf),
    "__assertfail": (5, _assertfail),
    "malloc": (1, _malloc),
    "free": (1, _free),
}
