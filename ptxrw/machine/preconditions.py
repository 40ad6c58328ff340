"""Checks the preconditions of operations during a run.

The executor carries on where one is violated. But the behaviour is then undefined, so no verdict may rest on that run.
"""

from collections.abc import Sequence
from typing import Any, Self, assert_never

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.spaces import ADDRESS_WIDTH, BLOCK_SHARED_STRIDE
from ptxrw.ir.steps import Access, Barrier, Call, MbarrierUpdate, Precondition, Require
from ptxrw.ir.symbols import Callee
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.regions import AREAS, LARGEST_CLUSTER
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import mask
from ptxrw.undecided import UndecidedError

_REACHES_OUT = "reaches into another block without .shared::cluster"


class PreconditionError(UndecidedError):
    """An operation may have undefined behaviour. `requirement` is None where no `Require` step states the rule."""

    def __init__(
        self, reason: str, operation: Operation, requirement: Require | None = None, path: str | None = None
    ) -> None:
        super().__init__(reason, operation.line, path=path)
        self.operation = operation
        self.requirement = requirement

    def at(self, line: int | None = None, path: str | None = None) -> Self:
        return type(self)(self.reason, self.operation, self.requirement, self.path or path)

    def __reduce__(self) -> tuple[Any, ...]:
        """An operation belongs to the process that loaded its program, so only the reason and the place leave it."""
        return UndecidedError, self.args


class PreconditionChecker(Observer):
    """Raises `PreconditionError` at the first violation.

    The sanitizer overrides `violated`, to go on. Symbolic execution overrides `guards`, `may_run`, `in_spaces` and
    `aligned`, since its values may be unknown.
    """

    def violated(self, view: InstructionView, reason: str, requirement: Require | None = None) -> None:
        """The lanes of the view break a precondition."""
        raise PreconditionError(reason, view.operation, requirement)

    def issued(self, view: InstructionView) -> None:
        requirements = view.decoded.requirements
        active = view.where(self.may_run(view)) if requirements else None
        if active is None:
            return
        for requirement in requirements:
            lanes = view if requirement.kind is Precondition.UNIFORM_GUARD else active
            if culprits := lanes.where(~self._is_met(lanes, requirement)):
                self.violated(culprits, f"{view.operation.kind} requires that {requirement.demand}", requirement)

    def _is_met(self, view: InstructionView, requirement: Require) -> Flags:
        match requirement.kind:
            case Precondition.UNIFORM_GUARD:
                return _agrees_with_warp(view, self.guards(view))
            case Precondition.UNIFORM:
                return _agrees_with_warp(view, view.value(requirement.subject))
            case Precondition.WHOLE_WARP:
                return np.asarray(view.threads.live_masks[view.threads.warp[view.lanes]] == mask(WARP_SIZE))
            case Precondition.STATE_SPACE | Precondition.ACCESSED_SPACE:
                return self.in_spaces(view, requirement)
            case Precondition.ALIGNMENT:
                return self.aligned(view, requirement)
            case Precondition.OPERAND:
                return view.holds(requirement.condition)
        assert_never(requirement.kind)

    def completed(self, view: InstructionView) -> None:
        match view.decoded.diverts and view.current_step:
            case Call(Callee(name)):
                if (routine := view.program.routine_called(name)) and not routine.may_return:
                    self.violated(view, f"{routine.name} may return, although it is .noreturn")

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if access.region.space == "shared" and access.access.within_block and view.threads.geometry.cluster.volume > 1:
            self._check_owners(view, access.lanes, access.offsets // access.region.stride)

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        if not isinstance(step := view.current_step, MbarrierUpdate):
            return
        if step.access.within_block:
            self._check_owners(view, lanes, mbarrier.block)
        if step.pending is not None and (arriving := view.where(np.isin(view.lanes, lanes))):
            arrivals = arriving.integers(step.arrivals, Purpose.COUNT).sum()
            if arrivals == mbarrier.pending and not mbarrier.pending_bytes:
                self.violated(arriving, f"{view.operation.kind} requires that it does not complete the phase")

    def awaited(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        owner = mbarrier.block
        self._check_owners(view, lanes, owner, "waits on an mbarrier of another block")

    def _check_owners(
        self, view: InstructionView, lanes: Indices, owners: Indices | int, fault: str = _REACHES_OUT
    ) -> None:
        strays = lanes[owners != view.threads.block[lanes]]
        if len(strays) and (culprits := view.where(np.isin(view.lanes, strays))):
            self.violated(culprits, f"{view.operation.kind} {fault}")

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        if len({view.operation for view in views}) == 1:
            return
        arrivals = {(warp, view.operation) for view in views for warp in view.threads.warp[view.lanes].tolist()}
        if step.aligned and len(arrivals) > len(dict(arrivals)):
            self.violated(views[0], "the lanes of a warp come to different copies of this aligned barrier")
        kinds = {(block, _is_reduction(view)) for view in views for block in view.threads.block[view.lanes].tolist()}
        if len(kinds) > len(dict(kinds)):
            self.violated(views[0], "only some threads come to this barrier with .red")

    def guards(self, view: InstructionView) -> Lanes:
        """Returns the value of the guard in each lane."""
        return view.value(view.decoded.guard)

    def may_run(self, view: InstructionView) -> Flags:
        """Returns for which lanes the guard may hold."""
        return view.holds(view.decoded.guard)

    def in_spaces(self, view: InstructionView, requirement: Require) -> Flags:
        """Returns for which lanes the address lies in a state space that the requirement allows."""
        if requirement.space is None or requirement.subject.width == ADDRESS_WIDTH:
            return view.holds(requirement.condition)
        # A narrow address has lost its window. But the state spaces lie apart in the low bits too.
        addresses, end = view.value(requirement.subject), LARGEST_CLUSTER * BLOCK_SHARED_STRIDE
        area = range(end) if requirement.space == "shared" else AREAS[requirement.space].addresses
        return (addresses >= area.start) & (addresses < area.stop)

    def aligned(self, view: InstructionView, requirement: Require) -> Flags:
        return view.holds(requirement.condition)


def check_remote_access(operation: Operation, access: Access) -> None:
    """Checks that the access is allowed to reach the shared memory of another block."""
    if access.within_block:
        raise PreconditionError(f"{operation.kind} {_REACHES_OUT}", operation)


def _is_reduction(view: InstructionView) -> bool:
    return any(isinstance(step, Barrier) and step.tally is not None for step in view.decoded.effects or ())


def _agrees_with_warp(view: InstructionView, values: Lanes) -> Flags:
    """Returns for which lanes the value is that of the first lane of their warp."""
    if len(values) == 1:
        return np.ones(1, np.bool_)
    warps = view.threads.warp[view.lanes]
    return np.asarray(values == values[np.searchsorted(warps, warps)], np.bool_)
