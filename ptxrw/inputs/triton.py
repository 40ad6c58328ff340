"""Reads the `.json` that Triton keeps beside a `.ptx` in its cache. Importing this module does not import numpy."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

from ptxrw.dimensions import MAX_BLOCK_THREADS, WARP_SIZE, Dimensions
from ptxrw.errors import InputError
from ptxrw.files import read_bytes
from ptxrw.records import record

if TYPE_CHECKING:
    from ptxrw.launch import Launch

_LARGEST_FILE = 1 << 20
_MOST_SHARED_BYTES = 1 << 20
_MOST_CLUSTERED_BLOCKS = 16


@record
class TritonMetadata:
    """What Triton's launcher passes to the driver for one kernel. It holds neither the grid nor the arguments."""

    kernel: str | None = None
    block: Dimensions | None = None
    cluster: Dimensions | None = None
    shared: int | None = None  # bytes of dynamic shared memory


def metadata_beside(ptx_path: str, kernel: str | None = None) -> TritonMetadata:
    """Returns an empty record if the file is missing, is not Triton's, or describes another kernel than `kernel`."""
    with suppress(InputError, OSError, ValueError, RecursionError):
        if (path := Path(ptx_path).with_suffix(".json")).is_file():
            match json.loads(read_bytes(path, _LARGEST_FILE)):
                case {"name": str(name), **fields} if kernel in (None, name):
                    warps = _bounded(fields.get("num_warps"), MAX_BLOCK_THREADS // WARP_SIZE)
                    block = Dimensions(warps * WARP_SIZE) if warps else None
                    shared = _bounded(fields.get("shared"), _MOST_SHARED_BYTES)
                    return TritonMetadata(name, block, _cluster(fields), shared)
    return TritonMetadata()


def with_triton_metadata(launch: Launch, ptx_path: str, kernel: str) -> Launch:
    """Gives a launch that asks for no dynamic shared memory as much as Triton's launcher would."""
    return launch if launch.shared else replace(launch, shared=metadata_beside(ptx_path, kernel).shared or 0)


def _bounded(value: object, most: int) -> int | None:
    return value if type(value) is int and 0 <= value <= most else None


def _cluster(fields: dict[object, object]) -> Dimensions | None:
    """Older releases give the shape of a cluster, and newer ones only its number of blocks."""
    match fields.get("cluster_dims", [fields.get("num_ctas"), 1, 1]):
        case [_, _, _] as given:
            sides = [_bounded(side, _MOST_CLUSTERED_BLOCKS) or 0 for side in given]
            return Dimensions(*sides) if 1 < prod(sides) <= _MOST_CLUSTERED_BLOCKS else None
    return None
