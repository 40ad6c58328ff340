"""The shape of a block, a cluster or a grid, or an index into one."""

import math
from typing import NamedTuple

WARP_SIZE = 32
MAX_BLOCK_THREADS = 1024


class Dimensions(NamedTuple):
    x: int
    y: int = 1
    z: int = 1

    @property
    def volume(self) -> int:
        return math.prod(self)
