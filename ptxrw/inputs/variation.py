"""Varies the contents of a launch, since constant and moderate values hide most faults."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from ptxrw.launch import Buffer, Launch
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import with_buffers

_THREADS_WITH_EDGES = 512  # enough that some thread meets each edge value in each buffer
_MOST_SEEDS = 8
_PERIOD = 251  # a prime, so that the rows of a tile differ
_FINITE_BYTES = range(0x28, 0x3C)  # any run of these is a small positive number in every float format


def tamed(launch: Launch, *, is_checked_on_cpu: bool) -> Iterator[Launch]:
    """Yields the launch with small positive numbers in its free buffers, for a kernel that makes NaN of the others.

    A buffer of integers may hold packed floats. It may hold indices too, so it stays unless `is_checked_on_cpu`.
    """

    def positive(name: str, buffer: Buffer) -> Buffer:
        if not (buffer.is_free and isinstance(buffer.type, FloatType)):
            return buffer
        random = Random(f"{launch.seed} {name}")
        values = (buffer.type.encode(random.uniform(1 / 16, 1)) for _ in range(min(buffer.count, _PERIOD)))
        return replace(buffer, repeated=tuple(values))

    def packed(name: str, buffer: Buffer) -> Buffer:
        if not buffer.is_free:
            return buffer
        random = Random(f"{launch.seed} {name}")
        elements = (random.choices(_FINITE_BYTES, k=buffer.type.size) for _ in range(min(buffer.count, _PERIOD)))
        return replace(buffer, repeated=tuple(int.from_bytes(bytes(each)) for each in elements))

    floats = with_buffers(launch, positive)
    candidates = (floats, with_buffers(floats, packed)) if is_checked_on_cpu else (floats,)
    yield from (each for each in dict.fromkeys(candidates) if each != launch)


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
