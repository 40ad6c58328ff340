"""The bytes of a region that each cluster accesses, as intervals, and the search for two clusters that conflict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ptxrw.budget import Budget
from ptxrw.machine.lanes import Indices, first
from ptxrw.undecided import Cause, UndecidedError

_MOST_INTERVALS = 1 << 24
_INTERVAL_WORK = 0.1


class AccessKind(Enum):
    READ = auto()
    WRITE = auto()
    REDUCTION = auto()  # an atomic for the whole grid from which no thread learns anything; these never conflict


class Intervals(NamedTuple):
    starts: Indices
    stops: Indices

    @classmethod
    def union(cls, parts: Sequence[Intervals]) -> Intervals:
        """Returns disjoint intervals in ascending order."""
        starts, stops = (np.sort(np.concatenate(ends)) for ends in zip(*parts, strict=True))
        is_gap = starts[1:] > stops[:-1]
        return cls(starts[np.append(True, is_gap)], stops[np.append(is_gap, True)])


class OwnedIntervals(NamedTuple):
    """Intervals in the order of their starts, each with its cluster. Those of one cluster are disjoint."""

    starts: Indices
    stops: Indices
    owners: Indices


class Footprints:
    """What the clusters of a grid do in one region."""

    def __init__(self) -> None:
        self._patterns: dict[AccessKind, list[tuple[Indices, Indices, Intervals]]] = defaultdict(list)

    def add(self, kind: AccessKind, clusters: Indices, origins: Indices, pattern: Intervals) -> None:
        """Each cluster uses the pattern, moved to its origin. No cluster may be added twice for one kind of access."""
        self._patterns[kind].append((clusters, origins, pattern))

    def meeting(self, budget: Budget) -> tuple[int, int] | None:
        """Returns two clusters that may conflict. They are one and the same if it reads what it reduces into."""
        return next(self._meetings(budget), None)

    @property
    def changes(self) -> list[OwnedIntervals]:
        """What the clusters write, and what they reduce into."""
        return [self._listed(kind) for kind in self._patterns if kind is not AccessKind.READ]

    def _meetings(self, budget: Budget) -> Iterator[tuple[int, int]]:
        if self._patterns.keys() == {AccessKind.REDUCTION}:
            return
        count = sum(len(owners) * len(each.starts) for uses in self._patterns.values() for owners, _, each in uses)
        if count > _MOST_INTERVALS:
            raise UndecidedError("the accesses are too scattered to be listed", kind=Cause.WORK_LIMIT)
        budget.check(work=count * _INTERVAL_WORK)
        kinds = {kind: self._listed(kind) for kind in self._patterns}
        if writes := kinds.pop(AccessKind.WRITE, None):
            # Sorted intervals that overlap at all have two neighbours that do.
            if (overlaps := writes.starts[1:] < writes.stops[:-1]).any():
                yield int(writes.owners[first(overlaps)]), int(writes.owners[first(overlaps) + 1])
            for others in kinds.values():
                yield from _foreign_overlaps(writes, others)
        if len(kinds) > 1:
            yield from _overlaps(kinds[AccessKind.READ], kinds[AccessKind.REDUCTION])

    def _listed(self, kind: AccessKind) -> OwnedIntervals:
        parts = [
            (*(np.add.outer(origins, ends).ravel() for ends in pattern), clusters.repeat(len(pattern.starts)))
            for clusters, origins, pattern in self._patterns[kind]
        ]
        starts, stops, owners = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(starts, kind="stable")
        return OwnedIntervals(starts[order], stops[order], owners[order])


def _foreign_overlaps(disjoint: OwnedIntervals, others: OwnedIntervals) -> Iterator[tuple[int, int]]:
    """Yields the owners of two intervals that overlap, if there are any with different owners."""
    begins, ends = (
        np.searchsorted(disjoint.stops, others.starts, "right"),
        np.searchsorted(disjoint.starts, others.stops),
    )
    begins, ends, owners = (each[begins < ends] for each in (begins, ends, others.owners))
    runs = np.cumsum(np.diff(disjoint.owners, prepend=-1) != 0)
    if (is_foreign := (disjoint.owners[begins] != owners) | (runs[begins] != runs[ends - 1])).any():
        row = first(is_foreign)
        met = disjoint.owners[begins[row] : ends[row]]
        yield int(owners[row]), int(met[first(met != owners[row])])


def _overlaps(ones: OwnedIntervals, others: OwnedIntervals) -> Iterator[tuple[int, int]]:
    """Yields the owners of two intervals that overlap, if there are any."""
    reach = np.append(-1, np.maximum.accumulate(ones.stops))[np.searchsorted(ones.starts, others.stops)]
    if (is_met := reach > others.starts).any():
        row = first(is_met)
        met = (ones.starts < others.stops[row]) & (ones.stops > others.starts[row])
        yield int(others.owners[row]), int(ones.owners[first(met)])
