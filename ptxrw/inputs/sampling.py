"""Samples the blocks of a grid that is too large to run in full."""

from dataclasses import replace

from ptxrw.launch import Dimensions, Launch

_FEW_BLOCKS = 4


def thread_count(launch: Launch) -> int:
    """Returns the number of threads in the blocks that run."""
    return launch.block.volume * (launch.grid.volume if launch.only_blocks is None else len(launch.only_blocks))


def some_blocks(launch: Launch) -> Launch:
    """Returns the launch cut down to its first, second, middle and last block."""
    grid = launch.grid
    if launch.only_blocks is not None:
        return replace(launch, only_blocks=launch.only_blocks[:_FEW_BLOCKS])
    if grid.volume <= _FEW_BLOCKS:
        return launch
    places = {
        (0, 0, 0),
        (min(1, grid.x - 1), 0, 0),
        tuple(size // 2 for size in grid),
        tuple(size - 1 for size in grid),
    }
    return replace(launch, only_blocks=tuple(Dimensions(*place) for place in sorted(places)))
