"""Vector clocks for the threads of a grid."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from operator import or_
from typing import Any, TypeAlias
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.machine.threads import ThreadId, Threads
from ptxrw.undecided import Cause, UndecidedError

Times: TypeAlias = NDArray[np.int32]
Integers: TypeAlias = NDArray[np.signedinteger[Any]]

_MOST_SIGNALS = 512
_MOST_RELEASED_TIMES = 1 << 26
_CLOCK_WORK = 25


class ScopeLevel(IntEnum):
    """How far a scope reaches. Within one launch, `.sys` is no wider than `.gpu`."""

    BLOCK = 0
    CLUSTER = 1
    GRID = 2

    @classmethod
    def of(cls, scope: str | None) -> ScopeLevel:
        return {"cta": cls.BLOCK, "cluster": cls.CLUSTER}.get(scope or "", cls.GRID)


class ClockLayer(IntEnum):
    """The relations that a clock holds side by side."""

    CAUSAL = 0
    SHARED_PROXY = 1  # the part of the causal order that passes through a proxy fence for that state space
    GLOBAL_PROXY = 2
    UNSCOPED = 3  # what the causal order would be if every flag were acquired, and every scope were wide enough


PROXY_LAYERS = {"shared": ClockLayer.SHARED_PROXY, "global": ClockLayer.GLOBAL_PROXY}
_NO_TIMES: Times = np.zeros((len(ClockLayer), 0), np.int32)


def _widened(times: Times, columns: int) -> Times:
    """Returns a copy with at least that many columns."""
    wide = np.zeros((*times.shape[:-1], max(columns, times.shape[-1])), np.int32)
    wide[..., : times.shape[-1]] = times
    return wide


@dataclass(frozen=True, slots=True, eq=False)
class VectorClock:
    """A time for each layer and column, and sets of `GridReleases`, one bit each. `|` joins two clocks.

    The columns are the threads of one cluster, and then its signals. Those that the array lacks are zero.
    """

    times: Times
    releases: int = 0
    unscoped_releases: int = 0
    proxied_releases: int = 0  # those that were acquired before a proxy fence for global memory

    def __or__(self, other: VectorClock) -> VectorClock:
        if other is self or other is NO_CLOCK:
            return self
        if self is NO_CLOCK:
            return other
        times, shared = _widened(self.times, other.times.shape[1]), slice(other.times.shape[1])
        np.maximum(times[:, shared], other.times, out=times[:, shared])
        return VectorClock(
            times,
            self.releases | other.releases,
            self.unscoped_releases | other.unscoped_releases,
            self.proxied_releases | other.proxied_releases,
        )

    def __bool__(self) -> bool:
        return self is not NO_CLOCK

    def unscoped(self) -> VectorClock:
        """Returns the clock with that layer alone."""
        if not self:
            return self
        times = np.zeros_like(self.times)
        times[ClockLayer.UNSCOPED] = self.times[ClockLayer.UNSCOPED]
        return VectorClock(times, unscoped_releases=self.unscoped_releases)

    def past_proxy_fence(self, layer: ClockLayer) -> VectorClock:
        times = self.times.copy()
        times[layer] = times[ClockLayer.CAUSAL]
        proxied = self.releases if layer is ClockLayer.GLOBAL_PROXY else self.proxied_releases
        return replace(self, times=times, proxied_releases=proxied)


NO_CLOCK = VectorClock(_NO_TIMES)
_NO_CLOCKS = (NO_CLOCK,) * len(ScopeLevel)


def _joined_by_scope(ours: tuple[VectorClock, ...], theirs: tuple[VectorClock, ...]) -> tuple[VectorClock, ...]:
    return ours if theirs is ours or theirs is _NO_CLOCKS else tuple(map(or_, ours, theirs))


@dataclass(frozen=True, slots=True, eq=False)
class ThreadView:
    """A thread's clock, with the first halves of its release and acquire patterns, one for each `ScopeLevel`."""

    current: VectorClock = NO_CLOCK
    fenced: tuple[VectorClock, ...] = _NO_CLOCKS  # what a relaxed write releases, thanks to a fence before it
    observed: tuple[VectorClock, ...] = _NO_CLOCKS  # what a fence acquires, thanks to relaxed reads before it

    def __or__(self, other: ThreadView) -> ThreadView:
        fenced, observed = _joined_by_scope(self.fenced, other.fenced), _joined_by_scope(self.observed, other.observed)
        return ThreadView(self.current | other.current, fenced, observed)


NO_VIEW = ThreadView()


def joined(views: Iterable[ThreadView]) -> ThreadView:
    return reduce(or_, views)


class ThreadNumbering:
    """Numbers the threads of a run, batch after batch, so that a number outlives its batch."""

    def __init__(self, threads: Threads) -> None:
        self._geometry = threads.geometry
        self.per_block = threads.per_block
        self.per_cluster = threads.per_block * threads.geometry.cluster.volume
        self.count = 0
        self._firsts: list[int] = []
        self._clusters: list[Indices] = []

    def add(self, threads: Threads) -> int:
        """Returns the number of the batch's lane 0."""
        self._firsts.append(self.count)
        self._clusters.append(threads.cluster_numbers)
        self.count += threads.count
        return self._firsts[-1]

    def identify(self, number: int) -> ThreadId:
        batch = bisect_right(self._firsts, number) - 1
        cluster, lane = divmod(number - self._firsts[batch], self.per_cluster)
        return Threads(self._geometry, self._clusters[batch][cluster : cluster + 1]).identify(lane)

    def scope_between(self, these: Integers, those: Integers) -> Indices:
        """Returns the narrowest `ScopeLevel` that holds both threads of each pair."""
        return sum(
            (these // size != those // size for size in (self.per_block, self.per_cluster)), np.zeros_like(these)
        )


class _ClusterReleases:
    def __init__(self) -> None:
        self.count = 0
        self.numbers: Indices = np.zeros(0, np.int64)
        self.times: Times = _NO_TIMES[None][:0]

    def add(self, number: int, times: Times) -> None:
        if self.count == len(self.numbers):
            self.numbers = np.resize(self.numbers, 2 * self.count + 1)
            self.times = np.resize(self.times, (len(self.numbers), *self.times.shape[1:]))
        if times.shape[1] > self.times.shape[2]:
            self.times = _widened(self.times, times.shape[1])
        self.numbers[self.count], self.times[self.count] = number, _widened(times, self.times.shape[2])
        self.count += 1

    def latest(self, members: Flags, layer: ClockLayer, columns: Integers) -> Times:
        """Returns, for each column, the latest time in any of the releases that are members of a set."""
        chosen = self.times[: self.count, layer][members[self.numbers[: self.count]]]
        return _widened(chosen.max(axis=0, initial=0), int(columns.max()) + 1)[columns]


class GridReleases:
    """The clocks that clusters have released to the whole grid, numbered in their order."""

    def __init__(self) -> None:
        self.work = 0.0  # of all operations on clocks, since it was last charged for
        self.count = self._size = 0
        self._by_cluster: dict[int, _ClusterReleases] = {}

    def add(self, cluster: int, clock: VectorClock) -> VectorClock:
        """Returns a clock that stands for this one in any cluster."""
        self._size += clock.times.size
        if self._size > _MOST_RELEASED_TIMES:
            raise UndecidedError(f"races are not looked for after {self.count:,} releases", kind=Cause.WORK_LIMIT)
        self._by_cluster.setdefault(cluster, _ClusterReleases()).add(self.count, clock.times)
        bit, self.count = 1 << self.count, self.count + 1
        return VectorClock(_NO_TIMES, clock.releases | bit, clock.unscoped_releases | bit, clock.proxied_releases)

    def times_in(self, clock: VectorClock, layer: ClockLayer, clusters: Integers, columns: Integers) -> Times:
        """Returns the times that the clock's releases hold for those columns of those clusters."""
        sets = [(clock.unscoped_releases if layer is ClockLayer.UNSCOPED else clock.releases, layer)]
        if layer is ClockLayer.GLOBAL_PROXY:
            sets.append((clock.proxied_releases, ClockLayer.CAUSAL))
        times = np.zeros(len(columns), np.int32)
        for bits, source in sets:
            packed = np.frombuffer(bits.to_bytes(self.count // 8 + 1, "little"), np.uint8)
            members = np.unpackbits(packed, bitorder="little").view(np.bool_)
            for cluster, rows in grouped(clusters):
                self.work += _CLOCK_WORK
                if releases := self._by_cluster.get(cluster):
                    times[rows] = np.maximum(times[rows], releases.latest(members, source, columns[rows]))
        return times


@dataclass(frozen=True, eq=False)
class Snapshots:
    """Each lane's view at some moment, as a row of the pool, and the time of that moment. Row 0 is all zero."""

    rows: Indices
    times: Indices


class HappensBefore:
    """The view of every lane of a batch. Lanes that have synchronised have equal views, and share a row of a pool.

    A thread's own time is kept out of its view. A *lane* belongs to this batch, and a *thread* is a number of the
    `ThreadNumbering`, from any batch.
    """

    def __init__(self, threads: Threads, numbering: ThreadNumbering, releases: GridReleases) -> None:
        self.now = 1
        self.first = numbering.add(threads)
        self.has_fenced: Flags = np.zeros(threads.count, np.bool_)  # the lane's view may have something `fenced`
        self._releases = releases
        self._per_cluster = numbering.per_cluster
        self._clusters, self._columns = np.divmod(self.first + threads.all, self._per_cluster)
        self._signals: dict[int, int] = {}  # how many each cluster has
        self._views = [NO_VIEW] * 8
        self._pool: Times = np.zeros((len(self._views), len(ClockLayer), self._per_cluster), np.int32)
        self._has_releases: Flags = np.zeros(len(self._views), np.bool_)
        self._free = list(range(len(self._views) - 1, 0, -1))
        self._all_snapshots: WeakSet[Snapshots] = WeakSet()
        self._frozen: Snapshots | None = None
        # When each lane last ran a proxy fence, and a releasing fence of at least each scope.
        self._proxy_fences = np.zeros((len(ClockLayer), threads.count), np.int64)
        self._fences = np.zeros((len(ScopeLevel), threads.count), np.int64)
        self.current = self.new_snapshots()

    def cluster_of(self, lane: int) -> int:
        return int(self._clusters[lane])

    def new_snapshots(self) -> Snapshots:
        snapshots = Snapshots(*np.zeros((2, len(self._columns)), np.int64))
        self._all_snapshots.add(snapshots)
        return snapshots

    @property
    def frozen(self) -> Snapshots:
        """The present views of all lanes, in a snapshot that does not change. It has no times."""
        if self._frozen is None:
            self._frozen = self.new_snapshots()
            self._frozen.rows[:] = self.current.rows
        return self._frozen

    def take_snapshot(self, snapshots: Snapshots, lanes: Indices) -> None:
        snapshots.rows[lanes], snapshots.times[lanes] = self.current.rows[lanes], self.now

    def new_signal(self, cluster: int) -> int:
        """Returns a new column of the cluster's clocks, for the completion of the copies that signal one mbarrier."""
        count = self._signals[cluster] = self._signals.get(cluster, 0) + 1
        if count > _MOST_SIGNALS:
            raise UndecidedError(f"races are not looked for among more than {_MOST_SIGNALS} mbarriers")
        if self._per_cluster + count > self._pool.shape[-1]:
            self._pool = _widened(self._pool, self._per_cluster + 2 * count)
        return self._per_cluster + count - 1

    def clock_of_signal(self, column: int) -> VectorClock:
        times = _widened(_NO_TIMES, column + 1)
        times[[ClockLayer.CAUSAL, ClockLayer.UNSCOPED], column] = self.now
        return VectorClock(times)

    def knows(
        self,
        lanes: Indices,
        threads: Integers,
        times: Integers,
        *,
        layer: ClockLayer = ClockLayer.CAUSAL,
        snapshots: Snapshots | None = None,
    ) -> Flags:
        """Says whether what the threads did at those times happens before the lanes' next accesses, or snapshots."""
        is_own: Flags = lanes + self.first == threads
        if layer in PROXY_LAYERS.values():
            is_own = is_own & (self._proxy_fences[layer, lanes] >= times)
        rows = (snapshots or self.current).rows[lanes]
        clusters = threads // self._per_cluster  # `divmod` is far slower
        return self._has_reached(lanes, rows, clusters, threads - clusters * self._per_cluster, times, layer, is_own)

    def knows_signals(
        self,
        lanes: Indices,
        threads: Integers,
        signals: Integers,
        times: Integers,
        layer: ClockLayer,
        snapshots: Snapshots | None = None,
    ) -> Flags:
        """Says the same of signals, each in the cluster of its thread."""
        rows, columns = (snapshots or self.current).rows[lanes], self._pool.shape[-1]
        if np.max(signals, initial=0) >= columns:  # of another batch, which has more signals
            self._pool = _widened(self._pool, int(signals.max()) + 1)
        return self._has_reached(lanes, rows, threads // self._per_cluster, signals, times, layer, times == 0)

    def _has_reached(
        self,
        lanes: Indices,
        rows: Indices,
        clusters: Integers,
        columns: Integers,
        times: Integers,
        layer: ClockLayer,
        is_given: Flags,
    ) -> Flags:
        _, layers, width = self._pool.shape
        latest = self._pool.take(rows * (layers * width) + (columns + layer * width))
        known: Flags = is_given | (latest * (clusters == self._clusters[lanes]) >= times)
        if self._releases.count and (is_open := self._has_releases[rows] & ~known).any():
            rows, clusters, columns, times = (
                np.broadcast_to(each, known.shape)[is_open] for each in (rows, clusters, columns, times)
            )
            found = np.zeros(len(rows), np.bool_)
            for row, some in grouped(rows):
                clock = self._views[row].current
                found[some] = self._releases.times_in(clock, layer, clusters[some], columns[some]) >= times[some]
            known[is_open] = found
        return known

    def observes(self, lanes: Indices, threads: Integers, times: Integers) -> Flags:
        """Says whether a fence of the widest scope would let the lanes know what the threads did at those times."""
        clusters, columns = np.divmod(threads, self._per_cluster)
        found: Flags = np.zeros(len(lanes), np.bool_)
        for row, some in grouped(self.current.rows[lanes]):
            if clock := self._views[row].observed[ScopeLevel.GRID]:
                near = _widened(clock.times, self._per_cluster)[ClockLayer.CAUSAL, columns[some]]
                far = self._releases.times_in(clock, ClockLayer.CAUSAL, clusters[some], columns[some])
                found[some] = np.maximum(near * (clusters[some] == self._clusters[lanes[some]]), far) >= times[some]
        return found

    def share_acquired(self, lanes: Indices) -> None:
        """Lets each of the lanes know what any of them has acquired, but not what those have done themselves."""
        views = [self._views[row] for row in set(self.current.rows[lanes].tolist())]
        self.acquire(lanes, replace(joined(views), fenced=_NO_CLOCKS))

    def view_of(self, lanes: Indices, snapshots: Snapshots | None = None) -> ThreadView:
        """Returns the join of the views and own times of lanes of one cluster, at their snapshots or else now."""
        self._releases.work += _CLOCK_WORK
        view = joined(self._views[row] for row in set((snapshots or self.current).rows[lanes].tolist()))
        times = np.full(len(lanes), self.now) if snapshots is None else snapshots.times[lanes]
        fenced = view.fenced
        if (fences := np.minimum(self._fences[:, lanes], times)).any():
            fenced = tuple(self._with_own_times(clock, lanes, at) for clock, at in zip(fenced, fences, strict=True))
        return ThreadView(self._with_own_times(view.current, lanes, times), fenced, view.observed)

    def _with_own_times(self, clock: VectorClock, lanes: Indices, moments: Indices) -> VectorClock:
        if not moments.any():
            return clock
        own = np.minimum(self._proxy_fences[:, lanes], moments)
        own[ClockLayer.CAUSAL] = own[ClockLayer.UNSCOPED] = moments
        times, columns = _widened(clock.times, self._per_cluster), self._columns[lanes]
        times[:, columns] = np.maximum(times[:, columns], own)
        return VectorClock(times, clock.releases, clock.unscoped_releases, clock.proxied_releases)

    def acquire(self, lanes: Indices, view: ThreadView) -> None:
        """Joins the view into those of the lanes."""
        if any(view.fenced):
            self.has_fenced[lanes] = True
        for own, some in self._by_view(lanes):
            self.current.rows[some] = self._store(own | view)

    def join_clusters(self, arrivals: Snapshots) -> bool:
        """Lets each lane know what all of its cluster have done up to their arrival, for all clusters at once.

        Returns False, and does nothing, unless the lanes of each cluster have one view, with no release pattern begun.
        """
        rows = self.current.rows.reshape(-1, self._per_cluster)
        if np.count_nonzero(self.has_fenced) or np.count_nonzero(rows != rows[:, :1]):
            return False
        own = np.minimum(self._proxy_fences, arrivals.times).astype(np.int32)
        own[ClockLayer.CAUSAL] = own[ClockLayer.UNSCOPED] = arrivals.times
        times = self._pool[rows[:, 0]]
        of_threads = times[..., : self._per_cluster]
        np.maximum(of_threads, own.reshape(len(ClockLayer), *rows.shape).swapaxes(0, 1), out=of_threads)
        for members, later in zip(rows, times, strict=True):
            view = self._views[members[0]]
            old = view.current
            clock = VectorClock(later, old.releases, old.unscoped_releases, old.proxied_releases)
            members[:] = self._store(ThreadView(clock, view.fenced, view.observed))
        return True

    def acquire_observed(self, lanes: Indices, scope: ScopeLevel) -> None:
        """Completes the acquire patterns that the lanes' relaxed reads have begun."""
        for own, some in self._by_view(lanes):
            if own.observed[scope]:
                rest = _NO_CLOCKS[: scope + 1] + own.observed[scope + 1 :]
                self.current.rows[some] = self._store(ThreadView(own.current | own.observed[scope], own.fenced, rest))

    def fence_releases(self, lanes: Indices, scope: ScopeLevel) -> None:
        """Begins a release pattern."""
        self._fences[: scope + 1, lanes], self.has_fenced[lanes] = self.now, True
        for own, some in self._by_view(lanes):
            if own.current:
                fenced = (own.current,) * (scope + 1) + own.fenced[scope + 1 :]
                self.current.rows[some] = self._store(replace(own, fenced=fenced))

    def fence_proxies(self, lanes: Indices, space: str) -> None:
        self._proxy_fences[PROXY_LAYERS[space], lanes] = self.now
        for own, some in self._by_view(lanes):
            if own.current:
                current = own.current.past_proxy_fence(PROXY_LAYERS[space])
                self.current.rows[some] = self._store(replace(own, current=current))

    def _by_view(self, lanes: Indices) -> list[tuple[ThreadView, Indices]]:
        rows = self.current.rows[lanes]
        if (rows == rows[0]).all():
            return [(self._views[rows[0]], lanes)]
        return [(self._views[row], lanes[members]) for row, members in grouped(rows)]

    def _store(self, view: ThreadView) -> int:
        self._releases.work += _CLOCK_WORK
        self._frozen = None
        if not self._free:
            self._collect_garbage()
        row, times = self._free.pop(), view.current.times
        self._views[row], self._has_releases[row] = view, bool(view.current.unscoped_releases)
        self._pool[row, :, : times.shape[1]], self._pool[row, :, times.shape[1] :] = times, 0
        return row

    def _collect_garbage(self) -> None:
        is_used = np.zeros(2 * len(self._pool), np.bool_)
        is_used[0] = True
        for snapshots in self._all_snapshots:
            is_used[snapshots.rows] = True
        if 2 * np.count_nonzero(is_used) > len(self._pool):
            self._pool = np.concatenate([self._pool, np.zeros_like(self._pool)])
            self._has_releases = np.resize(self._has_releases, len(self._pool))
            self._views = self._views * 2
        self._free = np.flatnonzero(~is_used[: len(self._pool)])[::-1].tolist()
