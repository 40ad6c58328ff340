"""Helpers for arrays that have one entry for each lane, or a single entry that all lanes share."""

from __future__ import annotations

from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.dimensions import WARP_SIZE
from ptxrw.terms.evaluation import Lanes

Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

_ODD, _HALF_WORD = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def broadcast(values: Lanes, count: int) -> Lanes:
    """Returns an array with one entry for each of `count` lanes."""
    return values if len(values) == count else values.repeat(count)


def picked(values: Lanes, rows: Indices) -> Lanes:
    return values if len(values) == 1 else values[rows]


def lowest(numbers: Lanes) -> int:
    """Returns the least number. This is several times as quick as `min` for the arrays of a batch."""
    return int(numbers.item(numbers.argmin()))


def highest(numbers: Lanes) -> int:
    return int(numbers.item(numbers.argmax()))


def run_starts(*columns: Lanes) -> Flags:
    """Marks the rows that differ from the row before them in any column."""
    differs = np.zeros(len(columns[0]), np.bool_)
    differs[:1] = True
    for column in columns:
        differs[1:] |= column[1:] != column[:-1]
    return differs


def distinct(keys: Indices) -> Indices:
    """Returns each key once, in order. This is several times as quick as `np.unique`, which hashes."""
    ordered = np.sort(keys)
    return ordered[run_starts(ordered)]


def collisions(keys: Indices) -> tuple[Indices, Indices]:
    """Returns the indices sorted by key, and the places in that order at which each run of equal keys starts."""
    order = np.argsort(keys, kind="stable")
    return order, run_starts(keys[order]).nonzero()[0]


def grouped(keys: Lanes) -> list[tuple[int, Indices]]:
    """Returns each distinct key, in order, with the indices that hold it."""
    if len(keys) and not np.count_nonzero(keys != keys[0]):
        return [(keys.item(0), np.arange(len(keys)))]
    order, starts = collisions(keys)
    runs = (order[start:stop] for start, stop in pairwise([*starts.tolist(), len(order)]))
    return list(zip(keys[order[starts]].tolist(), runs, strict=True))


def hashed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Mixes the bits of each value. Values that differ still do."""
    values = values * _ODD
    return (values ^ values >> _HALF_WORD) * _ODD


def first(flags: Flags) -> int:
    """Returns the first row that is set."""
    return int(flags.argmax())


def lane_list(members: int) -> str:
    """Formats a lane mask as `0-3, 8`."""
    runs: list[list[int]] = []
    for lane in range(WARP_SIZE):
        if members >> lane & 1:
            if runs and runs[-1][-1] == lane - 1:
                runs[-1][1:] = [lane]
            else:
                runs.append([lane])
    return ", ".join("-".join(map(str, run)) for run in runs)
