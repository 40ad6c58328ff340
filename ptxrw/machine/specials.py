"""The values of the special registers, on a device like an H100."""

from collections.abc import Callable

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.machine.lanes import Indices
from ptxrw.machine.threads import Threads, coordinates
from ptxrw.terms.operators import mask

_MULTIPROCESSORS = 132
_WARP_SLOTS = 64
_TICKS_PER_STEP = 64
_AXES = "xyzw"

_VECTORS: dict[str, Callable[[Threads], Indices | tuple[int, ...]]] = {
    "%tid": lambda threads: coordinates(threads.in_block, threads.geometry.launch.block),
    "%ntid": lambda threads: threads.geometry.launch.block,
    "%ctaid": lambda threads: threads.block_places[:, threads.block],
    "%nctaid": lambda threads: threads.geometry.launch.grid,
    "%clusterid": lambda threads: threads.cluster_places[:, threads.cluster],
    "%nclusterid": lambda threads: threads.geometry.clusters,
    "%cluster_ctaid": lambda threads: coordinates(threads.rank, threads.geometry.cluster),
    "%cluster_nctaid": lambda threads: threads.geometry.cluster,
}
_SCALARS: dict[str, Callable[[Threads], Indices | int]] = {
    "%laneid": lambda threads: threads.in_warp,
    "%lanemask_eq": lambda threads: threads.bit,
    "%lanemask_lt": lambda threads: threads.bit - 1,
    "%lanemask_le": lambda threads: 2 * threads.bit - 1,
    "%lanemask_ge": lambda threads: -threads.bit & mask(WARP_SIZE),
    "%lanemask_gt": lambda threads: -2 * threads.bit & mask(WARP_SIZE),
    "%cluster_ctarank": lambda threads: threads.rank,
    "%cluster_nctarank": lambda threads: threads.geometry.cluster.volume,
    "%is_explicit_cluster": lambda threads: threads.geometry.explicit_cluster is not None,
    "%dynamic_smem_size": lambda threads: threads.geometry.launch.shared,
}
# The launch does not fix these.
PLACEMENT: dict[str, Callable[[Threads], Indices | int]] = {
    "%warpid": lambda threads: threads.warp_in_block,
    "%nwarpid": lambda _: _WARP_SLOTS,
    "%smid": lambda threads: threads.block_places[0, threads.block] % _MULTIPROCESSORS,
    "%nsmid": lambda _: _MULTIPROCESSORS,
    "%gridid": lambda _: 1,
}


def steady_value(name: str, threads: Threads) -> Indices | None:
    """Returns the value in each lane, or one if all agree. None means that only the driver or ptxas knows it."""
    base, _, axis = name.partition(".")
    if base in _VECTORS:
        value = np.atleast_1d([*_VECTORS[base](threads), 0][_AXES.index(axis)])
    elif compute := _SCALARS.get(name) or PLACEMENT.get(name):
        value = np.atleast_1d(compute(threads))
    else:
        return None
    return (value[:1] if (value == value[0]).all() else value).astype(np.int64)


def clock_value(name: str, steps: int) -> Indices:
    """Every clock and counter advances with the instructions issued."""
    ticks = steps * _TICKS_PER_STEP
    return np.array([ticks >> 32 if name.endswith("_hi") else ticks], np.int64)
