"""The functions that the driver supplies to a kernel. Each serves one thread, and takes and returns numbers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.memory.access import AccessRequest
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.pending_clusters import PendingClusters
from ptxrw.machine.printf import formatted
from ptxrw.terms.operators import mask

_HEAP_SIZE = 8 << 20  # the driver's default
_LONGEST_TEXT = 4096


class Runtime:
    def __init__(self) -> None:
        self.printed: list[str] = []
        self.pending = PendingClusters()
        self._heap: dict[int, Region] = {}
        # Each with the number of its arguments.
        self.functions: dict[str, tuple[int, Callable[[InstructionContext, Sequence[int]], int]]] = {
            "vprintf": (2, self._vprintf),
            "__assertfail": (5, _assertfail),
            "malloc": (1, self._malloc),
            "free": (1, self._free),
        }

    def _vprintf(self, context: InstructionContext, arguments: Sequence[int]) -> int:
        pattern, cursor = arguments
        taken = 0

        def next_argument(size: int) -> int:
            nonlocal cursor, taken
            cursor += -cursor % size + size
            taken += 1
            return _number_at(context, cursor - size & mask(64), size)

        self.printed.append(formatted(_text_at(context, pattern), next_argument, partial(_text_at, context)))
        return taken

    def _malloc(self, context: InstructionContext, arguments: Sequence[int]) -> int:
        (size,) = arguments
        if size > _HEAP_SIZE:
            return 0
        region = context.memory.grid.layout.spaces["global"].allocate(
            f"memory from line {context.operation.line}", size
        )
        self._heap[region.base] = region
        return region.base

    def _free(self, context: InstructionContext, arguments: Sequence[int]) -> int:
        (address,) = arguments
        if address in self._heap:
            region = self._heap.pop(address)
            region.size = 0  # it keeps its addresses, so that a use after free is caught
            context.memory.grid.storages.pop(region, None)
        elif address:
            raise context.fault(FaultKind.OUT_OF_BOUNDS, 0, f"frees {address:#x}, which is not allocated", address)
        return 0


def _assertfail(context: InstructionContext, arguments: Sequence[int]) -> int:
    condition, path = (_text_at(context, address) for address in arguments[:2])
    raise context.fault(FaultKind.ASSERTION, 0, f"{condition!r} at {path!r}, line {arguments[2]}")


def _number_at(context: InstructionContext, address: int, size: int) -> int:
    context.state.settings.deadline.check()
    (target,) = context.resolve(AccessRequest("generic", np.array([address], np.uint64), size, size, writes=False))
    return int(context.domain.numbers(target.storage.load(target.offsets, size), Purpose.COUNT)[0])


def _text_at(context: InstructionContext, address: int) -> str:
    text = bytearray()
    while len(text) < _LONGEST_TEXT and (byte := _number_at(context, address + len(text) & mask(64), 1)):
        text.append(byte)
    return text.decode(errors="replace")
