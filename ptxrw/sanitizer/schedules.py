"""Picks the other schedules that can show an order to be a matter of luck.

A thread that reads a flag or tests an mbarrier gains an edge if the signal is there already. If it would have gone on
without the signal too, the edge orders nothing, and the race shows under a schedule in which the signal comes later.
A warp barrier on `activemask` orders only the lanes that happen to be converged, so another schedule keeps them apart.
A load that has found a write with no order between them might have missed it, so a further one has `stale_loads`.
A fence that is restricted to shared memory orders less than the first run grants, so each memory is checked apart.
Each of these schedules is one that the ISA allows, so a race that it shows is real.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ptxrw.analysis.slicing import spins_until_done
from ptxrw.machine.happens_before.synchronisation import CheckedMemory, SignalsSeen
from ptxrw.machine.settings import Choices, Order


class Schedule(NamedTuple):
    choices: Choices
    stale_regions: frozenset[str] = frozenset()  # in which loads miss the writes that they may miss
    condition: str = "a schedule in which some threads run ahead of the others"
    memory: CheckedMemory | None = None  # the only one that is checked, by the fences that cover it


def telling_schedules(
    signals: Sequence[SignalsSeen], batch_threads: int, cluster_size: int, *, cancels_clusters: bool
) -> Iterator[Schedule]:
    """`signals` is what the runs in lock step have seen."""
    plain = Choices(batch_threads=batch_threads)
    if cancels_clusters:
        yield Schedule(replace(plain, cancels_clusters=True), condition="a cluster that cancels all the others")
    if not all(spins_until_done(test, flow) for seen in signals for test, flow in seen.tests.items()):
        yield Schedule(replace(plain, late_phases=True))
    if any(seen.between_warps for seen in signals):
        yield from (Schedule(replace(plain, order=order)) for order in (Order.BACKWARD, Order.FORWARD))
    if any(seen.between_clusters for seen in signals):
        yield from (Schedule(Choices(batch_threads=1, last_cluster_first=backwards)) for backwards in (True, False))
    if any(seen.by_convergence for seen in signals):
        yield Schedule(replace(plain, lanes_apart=True), condition="lanes that are not converged at `activemask`")
    if any(seen.has_restricted_fences for seen in signals):
        condition = "a GPU on which a `.sync_restrict` fence orders only the memory that it names"
        memories = [
            CheckedMemory("global"),
            *(CheckedMemory("shared", rank) for rank in range(cluster_size) if cluster_size > 1),
        ]
        yield from (Schedule(plain, condition=condition, memory=memory) for memory in memories)
    if unordered := frozenset(name for seen in signals for name in seen.unordered):
        yield Schedule(
            plain, unordered, "a load that misses another thread's store, which `fence.sc` on both sides prevents"
        )
