"""The geometry of a launch and of a batch. Each thread is a lane, and lanes are numbered block by block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.launch import Dimensions, Launch
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.records import record

WARPGROUP_WARPS = 4


def coordinates(numbers: Indices, shape: Dimensions) -> Indices:
    """Turns linear indices, in which x runs fastest, into the rows x, y and z."""
    return np.stack([numbers % shape.x, numbers // shape.x % shape.y, numbers // (shape.x * shape.y)])


@dataclass(frozen=True)
class Geometry:
    launch: Launch
    explicit_cluster: Dimensions | None

    @cached_property
    def cluster(self) -> Dimensions:
        return self.explicit_cluster or Dimensions(1)

    @property
    def clusters(self) -> Dimensions:
        return Dimensions(*(blocks // side for blocks, side in zip(self.launch.grid, self.cluster, strict=True)))

    @property
    def is_whole(self) -> bool:
        """Whether every block of the grid runs."""
        return len(self.cluster_numbers) == self.clusters.volume if self.launch.only_blocks is not None else True

    @cached_property
    def cluster_numbers(self) -> range | list[int]:
        """The indices of the clusters that run. A block in `only_blocks` brings its whole cluster."""
        if self.launch.only_blocks is None:
            return range(self.clusters.volume)
        across, side = self.clusters, self.cluster
        places = ((x // side.x, y // side.y, z // side.z) for x, y, z in self.launch.only_blocks)
        return sorted({x + across.x * (y + across.y * z) for x, y, z in places})

    def first_blocks(self, cluster_numbers: list[int]) -> tuple[Dimensions, ...]:
        """Returns the index of the first block of each of those clusters."""
        places = coordinates(np.array(cluster_numbers, np.int64), self.clusters).T * np.array(self.cluster)
        return tuple(Dimensions(*place) for place in places.tolist())

    def batches(self, batch_threads: int, *, backwards: bool) -> Iterator[Threads]:
        """Cuts the grid into batches of about that many threads, each of whole clusters."""
        numbers = self.cluster_numbers[:: -1 if backwards else 1]
        size = max(1, batch_threads // (self.launch.block.volume * self.cluster.volume))
        for start in range(0, len(numbers), size):
            yield Threads(self, np.sort(np.array(numbers[start : start + size], np.int64)))


class Threads:
    """The threads of one batch. Each array maps a lane to its block, warp and so on, numbered within the batch."""

    def __init__(self, geometry: Geometry, cluster_numbers: Indices) -> None:
        self.geometry = geometry
        self.cluster_numbers = cluster_numbers
        self.per_block = geometry.launch.block.volume
        self.warps_per_block = -(-self.per_block // WARP_SIZE)
        ranks = geometry.cluster.volume
        self.block_count = len(cluster_numbers) * ranks
        self.count = self.block_count * self.per_block
        self.all: Indices = np.arange(self.count)
        self.block, self.in_block = np.divmod(self.all, self.per_block)
        self.cluster, self.rank = np.divmod(self.block, ranks)
        self.warp_in_block, self.in_warp = np.divmod(self.in_block, WARP_SIZE)
        self.warp = self.block * self.warps_per_block + self.warp_in_block
        self.warpgroup = self.warp - self.warp_in_block % WARPGROUP_WARPS  # named by its first warp
        self.warp_count = self.block_count * self.warps_per_block
        self.bit: Indices = 1 << self.in_warp
        self.cluster_places = coordinates(cluster_numbers, geometry.clusters)
        corners = np.repeat(self.cluster_places, ranks, axis=1) * np.array(geometry.cluster)[:, None]
        self.block_places = corners + coordinates(np.arange(self.block_count) % ranks, geometry.cluster)
        self.is_live: Flags = np.ones(self.count, np.bool_)
        self.live_masks = self.masks_of(self.all)

    def index(self, lanes: Indices) -> Indices | slice:
        """Returns an index that selects these lanes from an array over the batch, with no copy if they are all."""
        return slice(None) if lanes is self.all else lanes

    def masks_of(self, lanes: Indices) -> Indices:
        """Returns, for each warp, the mask of its members among these lanes."""
        index = self.index(lanes)
        return np.bincount(self.warp[index], self.bit[index], self.warp_count).astype(np.int64)

    def retire(self, lanes: Indices) -> None:
        self.is_live[lanes] = False
        self.live_masks -= self.masks_of(lanes)

    def identify(self, lane: int) -> ThreadId:
        place = coordinates(self.in_block[lane : lane + 1], self.geometry.launch.block)[:, 0]
        return ThreadId(Dimensions(*self.block_places[:, self.block[lane]].tolist()), Dimensions(*place.tolist()))


@record
class ThreadId:
    block: Dimensions
    thread: Dimensions

    def __str__(self) -> str:
        return f"thread {index_text(self.thread)} of block {index_text(self.block)}"


def index_text(index: Dimensions) -> str:
    return str(index.x) if index.y == index.z == 0 else f"({index.x}, {index.y}, {index.z})"
