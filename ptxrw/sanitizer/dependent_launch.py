"""Finds loads that may run while the grid before this one is still writing what they read.

A kernel that waits for the previous grid may be launched before that grid ends. What the previous grid writes is not
known, and loading constants such as weights before the wait is the purpose of an early launch. So an early load is
reported only with evidence that it reads no constant, and never as certain.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Copy, MemoryStep, Step, TensorCopy
from ptxrw.ir.structure import flattened
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.machine.happens_before.clocks import ClockLayer
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.terms.walk import inputs


@record
class _EarlyLoad:
    operation: Operation
    flow: ControlFlow
    is_coherent: bool  # if not, the program says that nothing writes the memory while the kernel runs


class DependentLaunchChecker(Observer):
    """A load is early unless the wait of its own thread, or of another in its cluster, happens before it."""

    def __init__(self, synchronisation_of: Callable[[Threads], Synchronisation]) -> None:
        self._synchronisation_of = synchronisation_of
        self._waited_at: dict[Threads, Indices] = {}  # 0 for a lane that has not
        self._wait: Operation | None = None
        self._early: dict[Region, dict[Operation, _EarlyLoad]] = defaultdict(dict)
        self._written: set[Region] = set()
        self._has_late_loads = False

    def started(self, threads: Threads) -> None:
        self._waited_at[threads] = np.zeros_like(threads.all)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        del self._waited_at[threads]

    def stepping(self, view: InstructionView, step: Step) -> None:
        if Trait.AWAITS_GRID in view.operation.traits:
            waited_at, self._wait = self._waited_at[view.threads], self._wait or view.operation
            waited_at[view.lanes[waited_at[view.lanes] == 0]] = view.time

    def completed(self, view: InstructionView) -> None:
        # What an opaque operation reads is not seen, and may well be the input that the wait is for.
        if view.decoded.effects is None and self._wait is not None:
            self._has_late_loads = True

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.region.space != "global":
            return
        if event.written:
            self._written.add(event.region)
        if not event.read:
            return
        is_late = self._follows_a_wait(view.threads, np.unique(event.lanes))
        self._has_late_loads |= bool(is_late.any())
        if not is_late.all() and event.access.order == "weak":  # a strong load may be polling the other grid
            load = _EarlyLoad(view.operation, view.flow, event.access.is_coherent)
            self._early[event.region].setdefault(view.operation, load)

    def _follows_a_wait(self, threads: Threads, lanes: Indices) -> Flags:
        waited_at, ordering = self._waited_at[threads], self._synchronisation_of(threads).ordering
        follows: Flags = waited_at[lanes] > 0
        if not follows.all() and waited_at.any():
            for cluster, rows in grouped(threads.cluster[lanes]):
                waiters = np.flatnonzero((waited_at > 0) & (threads.cluster == cluster))
                known = ordering.knows(
                    lanes[rows, None], waiters + ordering.first, waited_at[waiters], layer=ClockLayer.UNSCOPED
                )
                follows[rows] |= known.any(axis=1)
        return follows

    @property
    def defects(self) -> list[Defect]:
        """There is one for each region."""
        if self._wait is None:
            return []
        found = (next(self._suspects(region, self._wait), None) for region in self._early)
        return [defect for defect in found if defect is not None]

    def _suspects(self, region: Region, wait: Operation) -> Iterator[Defect]:
        for load in self._early[region].values():
            if region in self._written:
                evidence = "this kernel writes it too, so it holds no constants"
            elif not self._has_late_loads:
                evidence = "no load follows the wait, so the wait guards none of the kernel's inputs"
            elif load.is_coherent and (steered := _steered_by(load)):
                evidence = f"the value is an index or a bound at line {steered.line}, which weights are not"
            else:
                continue
            message = (
                f"this load may run before the previous grid has written its data. It reads {region} before "
                f"`griddepcontrol.wait`, and {evidence}. That is right only if no grid still in flight writes it."
            )
            related = ((wait, "the previous grid is waited for here"),)
            yield Defect(DefectKind.EARLY_READ, load.operation, message, related, is_certain=False)


def _steered_by(load: _EarlyLoad) -> Operation | None:
    """Returns a branch or an access whose course or address depends on an integer that the load gives."""
    users = Definitions(load.flow).downstream([load.operation])
    computing = [load.operation, *(user for user in users if not user.effects)]
    if any(each.kind is TypeKind.FLOAT for operation in computing for each in operation.types):
        return None  # functions of floats branch on their arguments, and index tables with them
    derived: set[Register] = {register for operation in computing for register in operation.writes}
    for user in sorted(users, key=lambda operation: operation.position):
        steps = list(flattened(user.steps()))
        addresses = [step.access.address for step in steps if isinstance(step, MemoryStep)]
        addresses += [step.source.address for step in steps if isinstance(step, Copy)]
        addresses += [each for step in steps if isinstance(step, TensorCopy) for each in step.coordinates]
        if user.targets or any(leaf.attribute in derived for leaf in inputs(addresses)):
            return user
    return None
