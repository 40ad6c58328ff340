"""What an instruction promises about its lanes and operands. The executor goes on where a promise is broken, but
what the kernel then does is undefined, so a verdict may not rest on such a run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Routine
from ptxrw.ir.spaces import ADDRESS_WIDTH, Space, lies_in, window
from ptxrw.ir.steps import Barrier, Call, Copy, Jump, MemoryLoad, Step
from ptxrw.ir.symbols import Callee, content
from ptxrw.isa.accesses import OWN_SHARED, space_of
from ptxrw.isa.forms import Spelling
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import broadcast
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.terms.term import Term
from ptxrw.undecided import UndecidedError


class PreconditionChecker(Observer):
    """Raises `UndecidedError` at the first that may be broken."""

    def issued(self, view: InstructionView) -> None:
        if "uni" in view.operation.spelling and Effect.CONTROL in view.operation.effects:
            _check_lanes_agree(view, self.guards(view))

    def guards(self, view: InstructionView) -> Iterable[Hashable]:
        return _values(view, view.decoded.guard)

    def stepping(self, view: InstructionView, step: Step) -> None:
        match step:
            case MemoryLoad(access) if view.operation.opcode == "ldu":
                _check_lanes_agree(view, _values(view, access.address))
            case Jump(index=target) | Call(Term() as target) if "uni" in view.operation.spelling:
                _check_lanes_agree(view, _values(view, target))
            case Copy(copied=copied, filled=filled) if copied is not filled:
                if (view.integers(copied, Purpose.COUNT) > view.integers(filled, Purpose.COUNT)).any():
                    raise UndecidedError("this copy is told to read more bytes than it writes", view.operation.line)

    def completed(self, view: InstructionView) -> None:
        match view.current_step:
            case Call(Callee(name)) if routine := view.program.routine_called(name):
                check_may_return(routine)
            case None if view.operation.opcode == "cvta":
                self._check_conversion(view)

    def _check_conversion(self, view: InstructionView) -> None:
        spelling, space = view.operation.spelling, space_of(view.operation.spelling)
        for register in view.operation.writes if spelling.type.width == ADDRESS_WIDTH else ():
            generic = content(register) + window(space) if "to" in spelling else content(register)
            if not self.points_into(view, generic, space):
                raise UndecidedError(f"{spelling} may be given an address of another state space", view.operation.line)

    def points_into(self, view: InstructionView, generic: Term, space: Space) -> bool:
        return bool(view.holds(lies_in(generic, space)).all())

    def accessed(self, view: InstructionView, touch: MemoryAccess) -> None:
        threads, region = view.threads, touch.region
        if region.space == "shared" and np.any(touch.offsets // region.stride != threads.block[touch.lanes]):
            check_may_leave_block(view)

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        places = ((warp, view.operation) for view in views for warp in _warps_of(view))
        if step.aligned and not _agree_within_warps(places):
            reason = "the lanes of a warp come to different copies of this aligned barrier"
            raise UndecidedError(reason, views[0].operation.line)
        if len({"red" in view.operation.spelling for view in views}) > 1:
            raise UndecidedError("only some threads come to this barrier with .red", views[0].operation.line)


def stays_in_block(spelling: Spelling) -> bool:
    """Whether it promises that its shared memory is not that of another block of the cluster."""
    return spelling.choice(OWN_SHARED) is not None and "shared::cluster" not in spelling


def check_may_return(routine: Routine) -> None:
    if not routine.may_return:
        raise UndecidedError(f"{routine.name} may return, although it is .noreturn")


def check_may_leave_block(view: InstructionView) -> None:
    if stays_in_block(spelling := view.operation.spelling):
        raise UndecidedError(f"{spelling} reaches into another block without .shared::cluster", view.operation.line)


def _check_lanes_agree(view: InstructionView, values: Iterable[Hashable]) -> None:
    if not _agree_within_warps(zip(_warps_of(view), values, strict=True)):
        reason = f"{view.operation.spelling} promises that the lanes of a warp agree, and they may not"
        raise UndecidedError(reason, view.operation.line)


def _values(view: InstructionView, term: Term) -> list[Hashable]:
    values: list[Hashable] = broadcast(view.value(term), len(view.lanes)).tolist()
    return values


def _warps_of(view: InstructionView) -> list[int]:
    warps: list[int] = view.threads.warp[view.lanes].tolist()
    return warps


def _agree_within_warps(values: Iterable[tuple[int, Hashable]]) -> bool:
    distinct = set(values)
    return len(distinct) == len(dict(distinct))
