"""Checks preconditions on unknown values, and tells the race checker of synchronisation and asynchronous work."""

from collections.abc import Collection, Sequence

import numpy as np

from ptxrw.ir import steps
from ptxrw.machine.domain import Purpose
from ptxrw.machine.happens_before.clocks import PROXY_LAYERS
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.observer import InstructionView, MemoryAccess
from ptxrw.machine.preconditions import PreconditionChecker
from ptxrw.machine.symbolic.context import (
    SymbolicContext,
    may_hold,
    values_of,
)
from ptxrw.machine.symbolic.races import READ, AccessRecord, CommutingClass, StoredValue
from ptxrw.machine.symbolic.values import as_term, as_value, lanes_from
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import TRUE, Term, concat

_RECORD_WORK = 15
_NESTED_SPACES = (("param", "global"), ("local", "param"))  # where a kernel's parameters lie, and a function's


class SymbolicObserver(PreconditionChecker):
    """Watches all batches of a run. Each has its entry in `contexts`."""

    def __init__(self) -> None:
        self.contexts: dict[Threads, SymbolicContext] = {}

    def _conditions(self, view: InstructionView, condition: Term) -> list[Term]:
        return self.contexts[view.threads].conditions(view, condition)

    def guards(self, view: InstructionView) -> Lanes:
        return lanes_from(self._conditions(view, view.decoded.guard))

    def may_run(self, view: InstructionView) -> Flags:
        return may_hold(self._conditions(view, view.decoded.guard))

    def in_spaces(self, view: InstructionView, requirement: steps.Require) -> Flags:
        """An address lies where the regions do that it is computed from."""
        domain, addresses = self.contexts[view.threads].domain, values_of(view, requirement.subject)
        allowed: set[str | None] = {requirement.space, *requirement.spaces}
        allowed |= {inner for inner, outer in _NESTED_SPACES if outer in allowed}
        is_met = {each: all(region.space in allowed for region in domain.regions_in(each)) for each in set(addresses)}
        is_used = may_hold(self._conditions(view, requirement.access.when if requirement.access else TRUE))
        return np.asarray(np.array([is_met[address] for address in addresses]) | ~is_used)

    def aligned(self, view: InstructionView, requirement: steps.Require) -> Flags:
        """Checks the offset within a region, and records what is asked of the region's own alignment."""
        symbolic, access = self.contexts[view.threads], requirement.access
        assert access is not None
        for address in set(values_of(view, access.address)):
            for region in symbolic.domain.regions_in(address):
                if access.alignment > region.alignment:
                    symbolic.requirements.alignments.setdefault((region, access.alignment), view.operation)
        return np.asarray(view.integers(access.address, Purpose.ADDRESS) % access.alignment == 0)

    def completed(self, view: InstructionView) -> None:
        super().completed(view)
        if isinstance(step := view.current_step, steps.ResizeRegisters) and step.grows:
            self.contexts[view.threads].products.has_grown = True

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        symbolic = self.contexts.pop(threads)
        symbolic.products.finish()
        symbolic.order.finish()

    def barrier_completed(self, views: Sequence[InstructionView], step: steps.Barrier) -> None:
        super().barrier_completed(views, step)
        order = self.contexts[views[0].threads].order
        if step.level == "block":
            order.barriers.complete(views)
        order.synchronisation.barrier(views, step)

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        super().signalled(view, mbarrier, lanes)
        order, owner = self.contexts[view.threads].order, mbarrier.offset // mbarrier.region.stride
        order.mbarriers.update(view, mbarrier, lanes)
        if isinstance(step := view.current_step, steps.MbarrierUpdate):
            for lane in lanes[view.threads.block[lanes] != owner].tolist():
                order.note_shared_access(view, step.access, lane, owner, view.time)
        order.synchronisation.signal(view, mbarrier, lanes)

    def awaited(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        super().awaited(view, mbarrier, lanes)
        order = self.contexts[view.threads].order
        order.mbarriers.wait(view, mbarrier, lanes)
        order.synchronisation.phase_seen(view, mbarrier, lanes)

    def retired(self, view: InstructionView, mbarrier: Mbarrier, lane: int) -> None:
        self.contexts[view.threads].order.mbarriers.retire(view, mbarrier, lane)

    def exchanged(self, views: Sequence[InstructionView], step: steps.Exchange) -> None:
        symbolic = self.contexts[views[0].threads]
        if symbolic.paths.arms:
            return
        symbolic.order.synchronisation.exchange(views, step)
        for view in views:
            whole_warps = view.threads.live_masks[view.threads.warp[view.lanes]]
            has_met = view.integers(step.present, Purpose.LANE) == whole_warps
            symbolic.order.mbarriers.converge(view.lanes[has_met], view.time)

    def exited(self, view: InstructionView) -> None:
        order = self.contexts[view.threads].order
        order.barriers.exit(view)
        order.synchronisation.ordering.now = view.time
        order.synchronisation.exit(view.lanes, ["block"])  # an exit releases nothing to other multiprocessors

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        """Sees the accesses of the concrete handlers, which are all at known addresses and on every input."""
        super().accessed(view, access)
        symbolic = self.contexts[view.threads]
        if (history := symbolic.history_of(access.region)) is None:
            return
        order, region, writes = symbolic.order, access.region, bool(access.written)
        symbolic.requirements.add(view, access.access, region, access.step, writes=writes)
        symbolic.domain.work += _RECORD_WORK * len(access.lanes)
        tickets = order.synchronisation.work.tickets(access.lanes, writing=writes)
        stamps = -tickets if access.queue else np.full_like(tickets, view.time)
        if region.space == "shared" and access.queue is not steps.Queue.COPY:
            owners = access.offsets // region.stride
            for lane, owner, stamp in set(zip(access.lanes.tolist(), owners.tolist(), stamps.tolist(), strict=True)):
                order.note_shared_access(view, access.access, lane, owner, stamp)
        proxy = PROXY_LAYERS[region.space] if access.queue and access.queue.uses_async_proxy else None
        columns = access.lanes.tolist(), stamps.tolist(), _commuting_classes(access), access.offsets.tolist()
        for lane, stamp, kind, offset in zip(*columns, strict=True):
            record = AccessRecord(order, lane, stamp, kind, TRUE, view.operation, not (writes and access.read), proxy)
            history.add(record, offset, access.size)


def _commuting_classes(access: MemoryAccess) -> list[CommutingClass]:
    """Returns one for each of the accesses. A reduction is taken to commute with nothing."""
    if not access.written:
        return [READ] * len(access.lanes)
    if access.read:
        return [object() for _ in access.lanes]
    width = 8 * access.size // len(access.written)
    values = (as_value(concat(as_term(each, width) for each in row)) for row in zip(*access.written, strict=True))
    return [StoredValue(*each, access.size) for each in zip(values, access.offsets.tolist(), strict=True)]
