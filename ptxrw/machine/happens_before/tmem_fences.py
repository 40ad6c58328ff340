"""The fences that tie work on tensor memory to the synchronisation of threads.

That work needs only an order of execution, so any barrier, mbarrier or flag carries it, whatever its scope. That is
the layer `UNSCOPED`. The ISA also asks for a fence on either side, which is tracked here, apart from the order itself.
"""

from functools import cached_property

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.machine.happens_before.clocks import ClockLayer, HappensBefore, Integers, ScopeLevel, Snapshots, ThreadView
from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.machine.threads import Threads

_TIME_BITS = 32


class TmemFences:
    def __init__(self, ordering: HappensBefore, threads: Threads) -> None:
        self._ordering = ordering
        self._threads = threads
        self._releases: Indices = np.array([threads.warp_count << _TIME_BITS])  # each a warp and a time, in order

    @cached_property
    def acquired(self) -> Snapshots:
        """What each lane knew at its last acquiring fence."""
        return self._ordering.new_snapshots()

    def acquire(self, lanes: Indices) -> None:
        self._ordering.take_snapshot(self.acquired, lanes)

    def release(self, lanes: Indices) -> None:
        """After this, even a relaxed write passes the order of execution on."""
        ordering, warps = self._ordering, self._threads.warp[lanes]
        self._releases = np.union1d(self._releases, warps << _TIME_BITS | ordering.now)
        for _, rows in grouped(warps):
            clock = ordering.view_of(lanes[rows]).current.unscoped()
            ordering.acquire(lanes[rows], ThreadView(fenced=(clock,) * len(ScopeLevel)))

    def follow_release(self, lanes: Indices, issuers: Integers, times: Integers) -> Flags:
        """Says whether each lane comes after a releasing fence that its issuer's warp has run since that time."""
        threads, warps = self._threads, self._threads.warp[issuers]
        next_releases = self._releases[np.searchsorted(self._releases, warps << _TIME_BITS | times)]
        fencers, fenced_at = np.divmod(next_releases, 1 << _TIME_BITS)
        members = (issuers - threads.in_warp[issuers])[:, None] + np.arange(WARP_SIZE)
        known = self._ordering.knows(
            lanes[:, None],
            members.clip(max=threads.count - 1) + self._ordering.first,
            fenced_at[:, None],
            layer=ClockLayer.UNSCOPED,
        )
        return np.asarray((fencers == warps) & known.any(axis=1))
