"""What the steps `TensorCopy` and `MapUpdate` have in common.

A map is 128 bytes of memory, in the encoding of `launch.tensor_maps`. An ordinary load fetches it before each copy, so
its address, and any race on it, are checked as those of any other access.
"""

from enum import Enum

TILE_ALIGNMENT = 128
MAP_PROXY = "tensormap::generic"


class TensorMode(Enum):
    """How a copy picks the rows of its tile."""

    TILED = "tiled"
    FOUR_ROWS = "four-row"  # a gather or a scatter: the coordinates are a column and four rows
    IM2COL = "im2col"
    WIDE = "wide im2col"
    WIDE_128 = "wide im2col of 128 pixels"
