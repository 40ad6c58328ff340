"""Finds arrivals at a named barrier or the cluster's that may be counted in the wrong phase.

A barrier counts warps and does not ask which. So the warps that meet at it are the same under every schedule only if
each arrival of one phase happens after the completion of the phase before.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Barrier, Step
from ptxrw.machine.happens_before.clocks import ClockLayer
from ptxrw.machine.happens_before.synchronisation import Synchronisation, barrier_numbers
from ptxrw.machine.lanes import Flags, Indices, first
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import ThreadId, Threads
from ptxrw.records import record
from ptxrw.sanitizer.defects import Defect, DefectKind


@record
class _Phase:
    """The arrivals of one phase, with one lane standing for each warp."""

    operations: list[Operation]
    lanes: Indices
    times: Indices


class BarrierPhaseChecker(Observer):
    def __init__(self, synchronisation_of: Callable[[Threads], Synchronisation]) -> None:
        self._synchronisation_of = synchronisation_of
        self._last_phases: dict[Threads, dict[tuple[int, int], _Phase]] = defaultdict(dict)  # by block and number
        self._found: dict[int | None, Defect] = {}  # by number, or None for the cluster's barrier

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        self._last_phases.pop(threads, None)

    def stepping(self, view: InstructionView, step: Step) -> None:
        """A thread may arrive at the cluster's barrier again only once it knows that some thread has got past it."""
        if not (isinstance(step, Barrier) and step.level == "cluster" and step.arrives):
            return
        threads, synchronisation = view.threads, self._synchronisation_of(view.threads)
        if threads.per_block * threads.geometry.cluster.volume <= WARP_SIZE:
            return
        ordering, waited_for = synchronisation.ordering, synchronisation.waited_for
        previous = synchronisation.arrived_in - 1  # this arrival is counted already
        unsure = view.lanes[waited_for[view.lanes] < previous[view.lanes]]
        for lane in unsure[np.unique(threads.warp[unsure], return_index=True)[1]].tolist():
            past = np.flatnonzero((threads.cluster == threads.cluster[lane]) & (waited_for >= previous[lane]))
            times = synchronisation.met_at["cluster"][past]
            if not ordering.knows(
                np.full_like(past, lane), past + ordering.first, times, layer=ClockLayer.UNSCOPED
            ).any():
                message = (
                    "a thread may arrive twice in one phase of the cluster's barrier. "
                    f"Nothing makes {threads.identify(lane)} wait for the phase of its last arrival to complete."
                )
                self._found.setdefault(None, Defect(DefectKind.MIXED_PHASES, view.operation, message))
                return

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        threads = views[0].threads
        last_phases, synchronisation = self._last_phases[threads], self._synchronisation_of(threads)
        has_count = any(isinstance(own := view.current_step, Barrier) and own.count is not None for view in views)
        if step.level != "block" or not (has_count or last_phases):
            return
        leaders = [view.lanes[np.unique(threads.warp[view.lanes], return_index=True)[1]] for view in views]
        for block, number in barrier_numbers(views).items():
            own_leaders = [lanes[threads.block[lanes] == block] for lanes in leaders]
            operations = [view.operation for view, lanes in zip(views, own_leaders, strict=True) for _ in lanes]
            lanes = np.concatenate(own_leaders)
            phase = _Phase(operations, lanes, synchronisation.arrivals_at(number).times[lanes])
            self._check(threads, number, last_phases.pop((block, number), None), phase)
            if has_count and len(phase.lanes) > 1:  # a warp that meets only itself is done when it arrives
                last_phases[block, number] = phase

    def _check(self, threads: Threads, number: int, before: _Phase | None, phase: _Phase) -> None:
        synchronisation = self._synchronisation_of(threads)
        is_repeated = np.tril(phase.lanes[:, None] == phase.lanes, -1)
        if is_repeated.any():
            self._report(threads, number, phase, phase, is_repeated)
        elif before is not None:
            ordering, arrivals = synchronisation.ordering, synchronisation.arrivals_at(number)
            earlier = before.lanes + ordering.first
            is_known = ordering.knows(
                phase.lanes[:, None], earlier, before.times, layer=ClockLayer.UNSCOPED, snapshots=arrivals
            )
            if not is_known.all():
                self._report(threads, number, before, phase, ~is_known)

    def _report(self, threads: Threads, number: int, before: _Phase, phase: _Phase, is_unordered: Flags) -> None:
        """`is_unordered` has a row for each arrival of the phase, and a column for each that it should follow."""
        row = int(np.argwhere(is_unordered)[0, 0])
        lane = int(phase.lanes[row])
        is_own = before.lanes == lane
        column = first(is_own if is_own.any() else is_unordered[row])
        defect = _mixed_phases(
            number,
            phase.operations[row],
            threads.identify(lane),
            before.operations[column],
            is_twice=bool(is_own.any()),
        )
        self._found.setdefault(number, defect)


def _mixed_phases(number: int, later: Operation, thread: ThreadId, earlier: Operation, *, is_twice: bool) -> Defect:
    if is_twice:
        headline = f"a warp may arrive twice in one phase of barrier {number}"
        cause = f"has arrived at line {earlier.line}, and nothing makes it wait for that phase to complete"
    else:
        headline = f"this arrival may be counted in the wrong phase of barrier {number}"
        cause = f"may come here before other warps have met at line {earlier.line}, and take the place of one of them"
    message = f"{headline}. The warp of {thread} {cause}. The barrier then opens early, and a late warp may hang."
    related = () if earlier is later else ((earlier, "an arrival that belongs to the phase before"),)
    return Defect(DefectKind.MIXED_PHASES, later, message, related)
