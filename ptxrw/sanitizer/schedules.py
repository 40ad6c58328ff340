"""Picks the other schedules that can show an order to be a matter of luck.

A thread that reads a flag or tests an mbarrier gains an edge if the signal is there already. If it would have gone on
without the signal too, the edge orders nothing, and the race shows under a schedule in which the signal comes later.
Each of these schedules is one that the ISA allows, so a race that it shows is real.
"""

from collections.abc import Iterator, Sequence

from ptxrw.analysis.slicing import spins_until_done
from ptxrw.machine.happens_before.synchronisation import SignalsSeen
from ptxrw.machine.settings import Choices, Order


def telling_schedules(signals: Sequence[SignalsSeen], batch_threads: int) -> Iterator[Choices]:
    """`signals` is what the runs in lock step have seen."""
    if not all(spins_until_done(test, flow) for seen in signals for test, flow in seen.tests.items()):
        yield Choices(late_phases=True, batch_threads=batch_threads)
    if any(seen.between_warps for seen in signals):
        yield from (Choices(order=order, batch_threads=batch_threads) for order in (Order.BACKWARD, Order.FORWARD))
    if any(seen.between_clusters for seen in signals):
        yield from (Choices(batch_threads=1, last_cluster_first=backwards) for backwards in (True, False))
