"""Release and acquire patterns: what a write leaves at a flag or an mbarrier, and what a read takes from there."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import accumulate
from operator import or_

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Atomic
from ptxrw.machine.happens_before.clocks import NO_CLOCK, NO_VIEW, ScopeLevel, ThreadView, VectorClock
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import MemoryAccess

RELEASING = ("release", "acq_rel", "sc")
ACQUIRING = ("acquire", "acq_rel", "sc")


class FlagReads:
    """Says which strong reads a thread can be waiting on."""

    def __init__(self) -> None:
        self._definitions: dict[ControlFlow, Definitions] = {}
        self._heeded: dict[Operation, bool] = {}
        self._polls: dict[ControlFlow, bool] = {}

    def heeds(self, flow: ControlFlow, read: Operation) -> bool:
        """Says whether the value that is read can have any effect. If not, the thread waits for nothing."""
        if read not in self._heeded:
            users = self._definitions.setdefault(flow, Definitions(flow)).downstream([read])
            may_return = bool(read.writes) and not flow.routine.is_kernel
            self._heeded[read] = may_return or any(user.effects for user in users)
        return self._heeded[read]

    def may_occur(self, flow: ControlFlow) -> bool:
        """Says whether a run that is in this routine may heed any strong read."""
        if flow not in self._polls:
            reads = flow.operations_where(lambda each: Trait.MAY_POLL in each.traits)
            self._polls[flow] = not flow.routine.is_kernel or any(
                Trait.CALLS in read.traits or (Effect.SYNCHRONISES not in read.effects and self.heeds(flow, read))
                for read in reads
            )
        return self._polls[flow]


@dataclass(slots=True)
class ReleaseSequence:
    """What the writes to one location have released, by who can acquire it. Blocks and clusters go by their numbers."""

    to_block: dict[int, ThreadView] = field(default_factory=dict)
    to_cluster: dict[int, ThreadView] = field(default_factory=dict)
    to_grid: VectorClock = NO_CLOCK
    releasers: set[int] = field(default_factory=set)  # the threads whose own later stores continue the sequence
    warps: dict[int, set[int]] = field(default_factory=dict)  # those that have released, by cluster

    def continued(self) -> ReleaseSequence:
        """Returns a sequence that starts with all that this one has released."""
        return ReleaseSequence(dict(self.to_block), dict(self.to_cluster), self.to_grid)

    def release_to_block(self, block: int, view: ThreadView) -> None:
        self.to_block[block] = self.to_block.get(block, NO_VIEW) | view

    def release_to_cluster(self, cluster: int, view: ThreadView) -> None:
        self.to_cluster[cluster] = self.to_cluster.get(cluster, NO_VIEW) | view

    def gain_of(self, read: Access, block: int, cluster: int) -> ThreadView:
        """Returns what the read adds to the view of a thread. What it does not acquire is left for a later fence."""
        parts = self.to_block.get(block, NO_VIEW), self.to_cluster.get(cluster, NO_VIEW), ThreadView(self.to_grid)
        seen = list(accumulate(parts, or_))
        acquired = ScopeLevel.of(read.scope) + 1 if read.order in ACQUIRING else 0
        observed = (NO_CLOCK,) * acquired + tuple(view.current for view in seen[acquired:])
        return [NO_VIEW, *seen][acquired] | ThreadView(seen[-1].current.unscoped(), observed=observed)


def released_by(view: ThreadView, order: str, scope: ScopeLevel) -> list[ThreadView]:
    """Returns what a write of a thread with this view releases to each `ScopeLevel`."""
    parts = [view if order in RELEASING and level <= scope else ThreadView(view.fenced[level]) for level in ScopeLevel]
    unscoped = ThreadView(parts[ScopeLevel.BLOCK].current.unscoped())
    return [parts[ScopeLevel.BLOCK], *(part | unscoped for part in parts[ScopeLevel.CLUSTER :])]


def coherence_order(event: MemoryAccess) -> Indices | None:
    """Returns the rows of an atomic that change memory, by address, and for each in the order of their effects.

    The values show that order. Returns None unless it is that of the lanes, or the reverse.
    """
    assert isinstance(event.step, Atomic)
    (read,), (written,) = event.read, event.written
    changing = np.flatnonzero(read != written)
    for rows in (changing, changing[::-1]):
        order = rows[np.argsort(event.offsets[rows], kind="stable")]
        before, after = order[:-1], order[1:]
        if ((event.offsets[before] != event.offsets[after]) | (written[before] == read[after])).all():
            return order
    return None
