"""Resolves addresses to storage, and checks bounds, alignment and state space."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE, WINDOW_SIZE
from ptxrw.machine.domain import Domain, Storage
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Indices, broadcast, first, highest, lowest
from ptxrw.machine.memory.layout import Layout
from ptxrw.machine.memory.regions import AREAS, LARGEST_CLUSTER, AddressSpace, Region
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.operators import to_signed
from ptxrw.wording import counted

_READ_ONLY = ("const", "param")


@dataclass(slots=True)
class Extent:
    """The ranges of byte offsets that cover all reads of a region, and all writes."""

    read: range = range(0)
    written: range = range(0)

    @property
    def end(self) -> int:
        return max(self.read.stop, self.written.stop)

    def include(self, span: range, *, writes: bool) -> None:
        if writes:
            self.written = hull(self.written, span)
        else:
            self.read = hull(self.read, span)


def hull(first: range, second: range) -> range:
    """Returns the least range that covers both. Only the first may be empty."""
    return range(min(first.start, second.start), max(first.stop, second.stop)) if first else second


@dataclass
class GridMemory:
    """The memory that all blocks share."""

    layout: Layout
    domain: Domain
    storages: dict[Region, Storage] = field(default_factory=dict)
    extents: dict[Region, Extent] = field(default_factory=dict)

    def storage(self, region: Region) -> Storage:
        if region not in self.storages:
            self.storages[region] = self.domain.storage(region, region.size)
        return self.storages[region]


@record
class AccessRequest:
    """One access by each of some lanes. There is an address for each lane, or one for all."""

    space: str
    addresses: Lanes
    size: int
    alignment: int
    writes: bool


class ResolvedAccess(NamedTuple):
    """The accesses of a request that fall in one region."""

    region: Region
    storage: Storage
    rows: Indices | None  # None for all
    offsets: Indices
    span: range  # covers the bytes that are accessed, counted from the start of any one copy of the region


class AccessError(Exception):
    """A faulting access. `row` is its index among the lanes of the request."""

    def __init__(self, kind: FaultKind, row: int, message: str, address: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.row, self.message, self.address = kind, row, message, address


class _Place(NamedTuple):
    space: str
    rank: int  # of the block in its cluster, for shared memory
    address: int  # within that space and block


class Memory:
    """A batch's memory: that of the grid, with the shared memory of its blocks and the local memory of its threads."""

    def __init__(self, grid: GridMemory, threads: Threads) -> None:
        self.grid = grid
        self.stack = AddressSpace("local", grid.layout.arrangement)
        self.global_accesses = 0
        self._threads = threads
        self._spaces = {**grid.layout.spaces, "local": self.stack}
        self._copies = {"shared": threads.block_count, "local": threads.count}
        self._storages: dict[Region, Storage] = {}
        self._origins: dict[tuple[Region, int], Indices] = {}  # of each lane's copy of a shared region, by rank

    def storage(self, region: Region) -> Storage:
        if region.space not in self._copies:
            return self.grid.storage(region)
        if region not in self._storages:
            self._storages[region] = self.grid.domain.storage(region, region.stride * self._copies[region.space])
        return self._storages[region]

    def release(self, region: Region) -> None:
        self.stack.release(region)
        self._storages.pop(region, None)

    def resolve(self, lanes: Indices, request: AccessRequest) -> list[ResolvedAccess]:
        """Checks every access before any happens. Raises `AccessError` for the first that faults."""
        resolved = list(self._by_region(lanes, request))
        if np.count_nonzero(misaligned := request.addresses & request.alignment - 1):
            row = first(misaligned != 0)
            address = int(request.addresses[row])
            message = f"{self._described(request, address)}, which is no multiple of {request.alignment}"
            raise AccessError(FaultKind.MISALIGNED, row, message, address)
        return resolved

    def _by_region(self, lanes: Indices, request: AccessRequest) -> Iterator[ResolvedAccess]:
        addresses, rows = request.addresses, None
        while True:
            address = addresses.item(0)
            place = self._decoded(request.space, address)
            region = self._spaces[place.space].nearest(place.address)
            if region is None or not self._allows(region, place, request):
                raise self._bad_access(0 if rows is None else int(rows[0]), request, address)
            offsets = addresses - np.uint64(address - place.address + region.base)
            if highest(offsets) <= region.size - request.size:
                yield self._resolved(lanes, request, region, place.rank, rows, offsets)
                return
            inside = offsets <= region.size - request.size
            rows = np.arange(len(addresses)) if rows is None else rows
            yield self._resolved(lanes, request, region, place.rank, rows[inside], offsets[inside])
            addresses, rows = addresses[~inside], rows[~inside]

    def _decoded(self, space: str, address: int) -> _Place:
        if space == "generic":
            windows = self.grid.layout.windows
            space = next((name for name, start in windows.items() if 0 <= address - start < WINDOW_SIZE), "global")
            address -= windows.get(space, 0)
        if space == "param" and address in AREAS["local"].addresses:
            space = "local"
        if space == "shared" and address < LARGEST_CLUSTER * BLOCK_SHARED_STRIDE:
            return _Place(space, *divmod(address, BLOCK_SHARED_STRIDE))
        return _Place(space, 0, address)

    def _allows(self, region: Region, place: _Place, request: AccessRequest) -> bool:
        is_inside = 0 <= place.address - region.base <= region.size - request.size
        is_permitted = not (request.writes and region.space in _READ_ONLY)
        return is_inside and is_permitted and place.rank < self._threads.geometry.cluster.volume

    def _resolved(
        self,
        lanes: Indices,
        request: AccessRequest,
        region: Region,
        rank: int,
        rows: Indices | None,
        within: Lanes,
    ) -> ResolvedAccess:
        threads, offsets = self._threads, within.view(np.int64)
        lanes = lanes if rows is None else lanes[rows]
        span = range(lowest(offsets), highest(offsets) + request.size)
        if region.space in ("global", "shared"):
            self.grid.extents.setdefault(region, Extent()).include(span, writes=request.writes)
            self.global_accesses += region.space == "global"
        if region.space == "local":
            offsets = offsets + lanes * region.stride
        elif region.space == "shared" and threads.block_count > 1:
            if (region, rank) not in self._origins:
                self._origins[region, rank] = (threads.cluster * threads.geometry.cluster.volume + rank) * region.stride
            offsets = offsets + self._origins[region, rank][threads.index(lanes)]
        offsets = broadcast(offsets, len(lanes)) if request.writes else offsets
        return ResolvedAccess(region, self.storage(region), rows, offsets, span)

    def _bad_access(self, row: int, request: AccessRequest, address: int) -> AccessError:
        place = self._decoded(request.space, address)
        if self._region_at(place) and request.writes and place.space in _READ_ONLY:
            return AccessError(FaultKind.WRONG_SPACE, row, f"{self._described(request, address)}, which is read-only")
        if self._region_at(place) is None and (intended := self._in_another_space(address)):
            kind = "a generic" if request.space == "generic" else f"a .{request.space}"
            return AccessError(FaultKind.WRONG_SPACE, row, f"{intended} is used as {kind} address", address)
        message = self._described(request, address)
        if place.rank >= self._threads.geometry.cluster.volume:
            message += f", in block {place.rank} of a cluster of {self._threads.geometry.cluster.volume}"
        return AccessError(FaultKind.OUT_OF_BOUNDS, row, message, address)

    def _region_at(self, place: _Place) -> Region | None:
        region = self._spaces[place.space].nearest(place.address)
        return region if region and 0 <= place.address - region.base < region.size else None

    def _in_another_space(self, address: int) -> str | None:
        """Describes what the address would point to in some other state space."""
        for space in ("generic", *self._spaces):
            place = self._decoded(space, address)
            if (region := self._region_at(place)) and place.rank < self._threads.geometry.cluster.volume:
                return f"the {'generic' if space == 'generic' else f'.{space}'} address of {region.name}"
        return None

    def _described(self, request: AccessRequest, address: int) -> str:
        decoded = f"{'writes' if request.writes else 'reads'} {counted(request.size, 'byte')}"
        place = self._decoded(request.space, address)
        region = self._spaces[place.space].nearest(to_signed(place.address, WORD))
        if region is None or place.address not in AREAS[place.space].addresses:
            return f"{decoded} at the {request.space} address {address:#x}, where nothing lies"
        offset = place.address - region.base
        # Of a vector that starts inside, the first element that is outside is the one to name.
        is_cut = 0 <= offset < region.size < offset + request.size
        if element := region.element_at(region.size if is_cut else offset):
            return f"{decoded} {'that reach' if is_cut else 'at'} {element}"
        return f"{decoded} at offset {offset} of {region} ({region.size} bytes)"
