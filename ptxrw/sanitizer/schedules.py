"""Picks the other schedules that can show an order to be a matter of luck.

A thread that reads a flag or tests an mbarrier gains an edge if the signal is there already. If it would have gone on
without the signal too, the edge orders nothing, and the race shows under a schedule in which the signal comes later.
Each of these schedules is one that the ISA allows, so a race that it shows is real.
"""

from collections.abc import Iterator, Sequence

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
from ptxrw.machine.happens_before.synchronisation import SignalsSeen
from ptxrw.machine.settings import Choices, Order


def telling_schedules(signals: Sequence[SignalsSeen], batch_threads: int) -> Iterator[Choices]:
    """`signals` is what the runs in lock step have seen."""
    if not all(_spins_until_done(test, flow) for seen in signals for test, flow in seen.tests.items()):
        yield Choices(late_phases=True, batch_threads=batch_threads)
    if any(seen.between_warps for seen in signals):
        yield from (Choices(order=order, batch_threads=batch_threads) for order in (Order.BACKWARD, Order.FORWARD))
    if any(seen.between_clusters for seen in signals):
        yield from (Choices(batch_threads=1, last_cluster_first=backwards) for backwards in (True, False))


def _spins_until_done(test: Operation, flow: ControlFlow) -> bool:
    """Says whether the test lies in a loop that does nothing else, and that only its result can end."""
    loops = flow.loops_around(flow.block_of(test))
    others = (each for loop in loops[-1:] for block in loop.blocks for each in block.operations if each is not test)
    return bool(loops) and all(each.effects is Effect.CONTROL and {*each.reads} <= {*test.writes} for each in others)
