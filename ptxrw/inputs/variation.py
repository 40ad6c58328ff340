"""Varies the contents of a launch, since constant and moderate values hide most faults."""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.launch import Buffer, Launch
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import with_buffers

_THREADS_WITH_EDGES = 512  # enough that some thread meets each edge value in each buffer
_MOST_SEEDS = 8


def varied(launch: Launch, *, is_checked_on_cpu: bool) -> Iterator[Launch]:
    """Yields the launch with constant buffers made random, and then with edge values. Scalars, lists and files stay.

    A constant integer may be a lock or an index, so it stays unless each launch `is_checked_on_cpu` first.
    """

    def randomised(_: str, buffer: Buffer) -> Buffer:
        is_data = is_checked_on_cpu or isinstance(buffer.type, FloatType)
        return replace(buffer, repeated=()) if is_data and len(buffer.repeated) == 1 else buffer

    free = with_buffers(launch, randomised)
    if free != launch:
        yield free
    if any(buffer.is_free for buffer in free.buffers.values()):
        blocks = len(launch.only_blocks) if launch.only_blocks else launch.grid.volume
        seeds = min(-(-_THREADS_WITH_EDGES // (blocks * launch.block.volume)), _MOST_SEEDS)
        yield from (replace(free, seed=launch.seed + 1 + step, random="edges") for step in range(seeds))
