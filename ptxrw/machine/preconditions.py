"""Checks the preconditions of operations during a run.

The executor carries on where one is violated. But the behaviour is then undefined, so no verdict may rest on that run.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Access, Barrier, Call, Precondition, Require
from ptxrw.ir.symbols import Callee
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Flags, broadcast
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.terms.term import Term
from ptxrw.undecided import UndecidedError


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
    """Raises `PreconditionError` at the first violation. With `only`, it checks just those kinds of `Require`.

    Symbolic execution overrides `guards`, `may_run` and `points_into_space`, since its values may be unknown.
    """

    def __init__(self, only: Collection[Precondition] | None = None) -> None:
        self._only = only

    def issued(self, view: InstructionView) -> None:
        for requirement in view.decoded.requirements:
            is_checked = self._only is None or requirement.kind in self._only
            if is_checked and (violation := self._violation(view, requirement)):
                raise PreconditionError(violation, view.operation, requirement)

    def _violation(self, view: InstructionView, requirement: Require) -> str | None:
        kind, subject = requirement.kind, requirement.subject
        active = view if kind is Precondition.UNIFORM_GUARD else view.where(self.may_run(view))
        if active is None:
            return None
        if requirement.is_about_lanes:
            values = self.guards(active) if kind is Precondition.UNIFORM_GUARD else _values(active, subject)
            if not _agree_within_warps(zip(_warps_of(active), values, strict=True)):
                return f"{view.operation.kind} requires that the lanes of a warp agree, and they may not"
        elif kind is Precondition.COPY_SIZE:
            if not active.integers(subject, Purpose.COUNT).all():
                return "this copy is told to read more bytes than it writes"
        elif subject.width == ADDRESS_WIDTH and not self.points_into_space(active, requirement):
            return f"{view.operation.kind} may be given an address of another state space"
        return None

    def completed(self, view: InstructionView) -> None:
        match view.current_step:
            case Call(Callee(name)) if self._only is None:
                if (routine := view.program.routine_called(name)) and not routine.may_return:
                    raise PreconditionError(f"{routine.name} may return, although it is .noreturn", view.operation)

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if self._only is None and access.region.space == "shared":
            owners = access.offsets // access.region.stride
            if np.any(owners != view.threads.block[access.lanes]):
                check_remote_access(view.operation, access.access)

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        if self._only is not None:
            return
        operation = views[0].operation
        arrivals = ((warp, view.operation) for view in views for warp in _warps_of(view))
        if step.aligned and not _agree_within_warps(arrivals):
            raise PreconditionError("the lanes of a warp come to different copies of this aligned barrier", operation)
        if len(set(map(_is_reduction, views))) > 1:
            raise PreconditionError("only some threads come to this barrier with .red", operation)

    def guards(self, view: InstructionView) -> Iterable[Hashable]:
        """Returns the value of the guard in each lane."""
        return _values(view, view.decoded.guard)

    def may_run(self, view: InstructionView) -> Flags:
        """Returns for which lanes the guard may hold."""
        return view.holds(view.decoded.guard)

    def points_into_space(self, view: InstructionView, requirement: Require) -> bool:
        return bool(view.holds(requirement.condition).all())


def check_remote_access(operation: Operation, access: Access) -> None:
    """Checks that the access is allowed to reach the shared memory of another block."""
    if access.within_block:
        raise PreconditionError(f"{operation.kind} reaches into another block without .shared::cluster", operation)


def _is_reduction(view: InstructionView) -> bool:
    return any(isinstance(step, Barrier) and step.tally is not None for step in view.decoded.effects or ())


def _values(view: InstructionView, term: Term) -> list[Hashable]:
    values: list[Hashable] = broadcast(view.value(term), len(view.lanes)).tolist()
    return values


def _warps_of(view: InstructionView) -> list[int]:
    warps: list[int] = view.threads.warp[view.lanes].tolist()
    return warps


def _agree_within_warps(values: Iterable[tuple[int, Hashable]]) -> bool:
    distinct = set(values)
    return len(distinct) == len(dict(distinct))
