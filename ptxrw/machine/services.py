"""The functions that the driver supplies. Each serves one thread, and takes and gives numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ptxrw.machine.domain import Need
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.frames import Activation
from ptxrw.machine.memory import Request
from ptxrw.machine.printing import formatted
from ptxrw.terms.operators import mask

_HEAP_SIZE = 8 << 20  # the driver's default
_LONGEST_TEXT = 4096


def _number_at(site: Activation, address: int, size: int) -> int:
    site.batch.grid.settings.deadline.check()
    request = Request("generic", np.array([address], np.uint64), size, size, writes=False)
    (reach,) = site.batch.memory.resolve(site, request)
    return int(site.batch.domain.numbers(reach.storage.load(reach.offsets, size), Need.COUNT, site)[0])


def _text_at(site: Activation, address: int) -> str:
    text = bytearray()
    while len(text) < _LONGEST_TEXT and (byte := _number_at(site, address + len(text) & mask(64), 1)):
        text.append(byte)
    return text.decode(errors="replace")


def _vprintf(site: Activation, arguments: Sequence[int]) -> int:
    pattern, cursor = arguments
    taken = 0

    def next_argument(size: int) -> int:
        nonlocal cursor, taken
        cursor += -cursor % size + size
        taken += 1
        return _number_at(site, cursor - size & mask(64), size)

    site.batch.grid.printed.append(formatted(_text_at(site, pattern), next_argument, partial(_text_at, site)))
    return taken


def _assertfail(site: Activation, arguments: Sequence[int]) -> int:
    condition, path, line = arguments[:3]
    raise site.fault(FaultKind.ASSERTION, 0, f"{_text_at(site, condition)!r} at {_text_at(site, path)!r}, line {line}")


def _malloc(site: Activation, arguments: Sequence[int]) -> int:
    grid, (size,) = site.batch.grid, arguments
    if size > _HEAP_SIZE:
        return 0
    region = grid.memory.layout.spaces["global"].allocate(f"memory from line {site.operation.line}", size)
    grid.heap[region.base] = region
    return region.base


def _free(site: Activation, arguments: Sequence[int]) -> int:
    grid, (address,) = site.batch.grid, arguments
    if address in grid.heap:
        region = grid.heap.pop(address)
        region.size = 0  # it keeps its place, so that a later use is caught
        grid.memory.storages.pop(region, None)
    elif address:
        raise site.fault(FaultKind.OUT_OF_BOUNDS, 0, f"frees {address:#x}, which is not allocated", address)
    return 0


Service = Callable[[Activation, Sequence[int]], int]

# Each with the number of its arguments.
SERVICES: dict[str, tuple[int, Service]] = {
    "vprintf": (2, _vprintf),
    "__assertfail": (5, _assertfail),
    "malloc": (1, _malloc),
    "free": (1, _free),
}
