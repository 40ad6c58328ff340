"""The threads of one batch of blocks. Each is a lane, and lanes are numbered block by block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.dimensions import WARP_SIZE
from ptxrw.launch import Dimensions, Launch
from ptxrw.machine.faults import ThreadId
from ptxrw.machine.settings import Order, Settings

Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

WARPGROUP_WARPS = 4


def coordinates(numbers: Indices, shape: Dimensions) -> Indices:
    """The rows x, y and z of places that are counted with x running fastest."""
    return np.stack([numbers % shape.x, numbers // shape.x % shape.y, numbers // (shape.x * shape.y)])


@dataclass(frozen=True)
class Geometry:
    launch: Launch
    explicit_cluster: Dimensions | None

    @property
    def cluster(self) -> Dimensions:
        return self.explicit_cluster or Dimensions(1)

    @property
    def clusters(self) -> Dimensions:
        return Dimensions(*(blocks // side for blocks, side in zip(self.launch.grid, self.cluster, strict=True)))

    @property
    def is_whole(self) -> bool:
        """Whether every block of the grid runs."""
        return len(self.cluster_numbers()) == self.clusters.volume if self.launch.only_blocks is not None else True

    def cluster_numbers(self) -> range | list[int]:
        """Of the clusters that run. A block in `only_blocks` brings the rest of its cluster along."""
        if self.launch.only_blocks is None:
            return range(self.clusters.volume)
        across, side = self.clusters, self.cluster
        places = ((x // side.x, y // side.y, z // side.z) for x, y, z in self.launch.only_blocks)
        return sorted({x + across.x * (y + across.y * z) for x, y, z in places})

    def batches(self, settings: Settings) -> Iterator[Threads]:
        numbers = self.cluster_numbers()[:: -1 if settings.order is Order.BACKWARD else 1]
        size = max(1, settings.batch_threads // (self.launch.block.volume * self.cluster.volume))
        for start in range(0, len(numbers), size):
            yield Threads(self, np.sort(np.array(numbers[start : start + size], np.int64)))


class Threads:
    """The arrays give, for each lane, a number within the batch. The blocks of a cluster are neighbours."""

    def __init__(self, geometry: Geometry, cluster_numbers: Indices) -> None:
        self.geometry = geometry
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

    def masks_of(self, lanes: Indices) -> Indices:
        """For each warp, the mask of its members among these lanes."""
        return np.bincount(self.warp[lanes], self.bit[lanes], self.warp_count).astype(np.int64)

    def retire(self, lanes: Indices) -> None:
        self.is_live[lanes] = False
        self.live_masks -= self.masks_of(lanes)

    def identify(self, lane: int) -> ThreadId:
        place = coordinates(self.in_block[lane : lane + 1], self.geometry.launch.block)[:, 0]
        return ThreadId(Dimensions(*self.block_places[:, self.block[lane]].tolist()), Dimensions(*place.tolist()))
