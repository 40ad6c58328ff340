"""What the symbolic step handlers share, and what they record for the caller to discharge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import (
    Access,
    Async,
    Atomic,
    Barrier,
    Commit,
    Fence,
    MbarrierInit,
    Queue,
    RegisterFence,
    ResizeRegisters,
    Step,
    Wait,
)
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Flags, broadcast
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.symbolic.domain import RelocatableDomain
from ptxrw.machine.symbolic.paths import CachedOracle, PathConditions
from ptxrw.machine.symbolic.races import BatchOrder, RegionHistory, SymbolicConflict
from ptxrw.machine.symbolic.values import Value
from ptxrw.machine.symbolic.warpgroups import WarpgroupProtocol
from ptxrw.machine.threads import Threads
from ptxrw.terms.term import FALSE, TRUE, Term, any_of
from ptxrw.undecided import UndecidedError

UNORDERED = "relaxed"  # the order of an access that orders nothing for other grids
SCOPES_WITHIN_LAUNCH = ("cta", "cluster")
_DECISION_WORK = 30


@dataclass
class SideConditions:
    """The inputs for which a run does not stand. Each entry's key is the condition under which it happens."""

    faults: dict[Term, Operation] = field(default_factory=dict)
    aborts: dict[FaultKind, dict[Term, Operation]] = field(default_factory=dict)  # traps, and failed asserts
    overruns: dict[Term, Operation] = field(default_factory=dict)  # accesses that leave a variable, perhaps for another
    conflicts: dict[Term, SymbolicConflict] = field(default_factory=dict)
    on_fault: Callable[[Term, Operation], None] = lambda condition, operation: None
    _has_aborted: Term = FALSE

    def add_aborts(self, kind: FaultKind, conditions: Sequence[Term], operation: Operation) -> None:
        self.aborts.setdefault(kind, {}).update(dict.fromkeys(conditions, operation))
        self._has_aborted |= any_of(conditions)

    def add_fault(self, condition: Term, operation: Operation) -> None:
        """Records a fault on the inputs that have not aborted by now. Only this run goes on past an abort."""
        condition &= ~self._has_aborted
        if condition is not FALSE and condition not in self.faults:
            self.faults[condition] = operation
            self.on_fault(condition, operation)


@dataclass
class AccessRequirements:
    """The alignment, coherence and ordering that accesses ask for, each with the first operation that does.

    They change nothing in symbolic execution, but may in a real run.
    """

    alignments: dict[tuple[Region, int], Operation] = field(default_factory=dict)  # beyond what the region declares
    widest: dict[str, int] = field(default_factory=dict)  # the largest alignment, by the name of a global region
    read_only: dict[str, Operation] = field(default_factory=dict)  # by the name of the region
    writes: dict[tuple[str, str], Operation] = field(default_factory=dict)  # by region, and order for other grids
    # A load after an ordered atomic, or such an atomic at a lower address than its thread's last one.
    out_of_order: Operation | None = None
    _last_ordered: dict[Threads, dict[int, tuple[str, int]]] = field(default_factory=dict)  # of each lane

    def add(self, view: InstructionView, access: Access, region: Region, step: Step | None, *, writes: bool) -> None:
        operation = view.operation
        if access.alignment > region.alignment:
            self.alignments.setdefault((region, access.alignment), operation)
        if region.space != "global":
            return
        self.widest[region.name] = max(self.widest.get(region.name, 1), access.alignment)
        # An atomic has the scope of the device by default. Any other access with a wide scope has asked for it.
        has_default_scope = isinstance(step, Atomic) and access.scope == "gpu"
        if access.order != "weak" and access.scope not in SCOPES_WITHIN_LAUNCH and not has_default_scope:
            reject_external_synchronisation(operation)
        if writes:
            self.writes.setdefault((region.name, order_for_other_grids(access)), operation)
        elif view.threads in self._last_ordered:
            self.out_of_order = self.out_of_order or operation
        if not access.is_coherent:
            self.read_only.setdefault(region.name, operation)

    def add_ordered(self, view: InstructionView, lane: int, region: Region, offset: Value) -> None:
        """Notes an ordered global atomic. If addresses ascend in every thread of both kernels, none are swapped."""
        last = self._last_ordered.setdefault(view.threads, {})
        if isinstance(offset, int):
            if last.get(lane, ()) > (region.name, offset):
                self.out_of_order = self.out_of_order or view.operation
            last[lane] = region.name, offset


def order_for_other_grids(access: Access) -> str:
    return access.order if access.scope == "gpu" else UNORDERED


def reject_external_synchronisation(operation: Operation) -> NoReturn:
    others = "other grids, other devices or the host"
    raise UndecidedError(f"{operation.kind} may be meant for {others}, which the proof of a launch leaves out")


@dataclass
class SymbolicContext:
    """What the handlers of one batch are given. It has no control over which lanes run."""

    # These belong to the whole launch.
    domain: RelocatableDomain
    oracle: CachedOracle
    side_conditions: SideConditions
    requirements: AccessRequirements
    global_histories: dict[Region, RegionHistory]

    order: BatchOrder
    products: WarpgroupProtocol
    paths: PathConditions = field(default_factory=PathConditions)
    _shared_histories: dict[Region, RegionHistory] = field(default_factory=dict)

    def history_of(self, region: Region) -> RegionHistory | None:
        """Returns the region's history, or None if its state space cannot have races."""
        if region.space in ("local", "param", "const"):
            return None
        if region.space not in ("shared", "global"):
            raise UndecidedError(f"the proof under a launch does not cover {region.space} memory")
        if self.paths.follows_conditional_barrier:
            raise UndecidedError("this access follows a barrier that is reached only for some data")
        histories = self._shared_histories if region.space == "shared" else self.global_histories
        if region not in histories:
            histories[region] = RegionHistory(region, self.side_conditions.conflicts, self.domain.normaliser)
        return histories[region]

    def synchronise(self, view: InstructionView, step: Step) -> None:
        """Adds the edges of a step to happens-before. A fence counts only if it always runs, and orders all memory."""
        order = self.order
        match step:
            case Fence(proxy=None, limit="mbarrier_init") if not self.paths.arms:
                order.mbarriers.publish(view)
            case Fence(proxy=proxy, limit=limit) if self.paths.arms or (limit and not proxy):
                return
            case Barrier(level="block"):
                order.barriers.arrive(view, step)
            case Barrier(orders_memory=False) | MbarrierInit():
                order.is_complete = False
            case Async(queue) if queue is not Queue.COPY:
                order.is_complete = False
            case RegisterFence():
                self.products.fence(view)
            case ResizeRegisters():
                self.products.resize(view, step)
            case Commit(Queue.MATRIX):
                self.products.commit(view)
            case Wait(Queue.MATRIX, pending):
                order.await_products(view, step, self.products.wait(view, pending))
                return
        order.synchronisation.step(view, step)
        if isinstance(step, Async) and step.queue is Queue.MATRIX:
            self.products.multiply(view)
            order.note_products(view.lanes)

    def conditions(self, view: InstructionView, condition: Term) -> list[Term]:
        """Evaluates a condition in each lane. It is TRUE or FALSE wherever the path or the oracle decides it."""
        if condition is TRUE:
            return [TRUE] * len(view.lanes)
        return list(map(self._decided, view.lanes.tolist(), values_of(view, condition)))

    def _decided(self, lane: int, value: Value) -> Term:
        if not isinstance(value, Term):
            return TRUE if value else FALSE
        self.domain.work += _DECISION_WORK
        truth = self.paths.truth(lane, value)
        return self.oracle.decided(value) if truth is None else TRUE if truth else FALSE


def values_of(view: InstructionView, term: Term) -> list[Value]:
    """Evaluates a term, and returns one value for each lane even if all agree."""
    values: list[Value] = broadcast(view.value(term), len(view.lanes)).tolist()
    return values


def may_hold(guards: Sequence[Term]) -> Flags:
    return np.array([guard is not FALSE for guard in guards])
