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
from ptxrw.machine.domain import Purpose, spread
from ptxrw.machine.frames import InstructionContext
from ptxrw.machine.observer import MemoryAccess, Observer
from ptxrw.terms.term import Term
from ptxrw.undecided import UndecidedError


class PreconditionChecker(Observer):
    """Raises `UndecidedError` at the first that may be broken."""

    def issued(self, context: InstructionContext) -> None:
        if "uni" in context.operation.spelling and Effect.CONTROL in context.operation.effects:
            _check_lanes_agree(context, self.guards(context))

    def guards(self, context: InstructionContext) -> Iterable[Hashable]:
        return _values(context, context.action.guard)

    def stepping(self, context: InstructionContext, step: Step) -> None:
        match step:
            case MemoryLoad(access) if context.operation.opcode == "ldu":
                _check_lanes_agree(context, _values(context, access.address))
            case Jump(index=target) | Call(Term() as target) if "uni" in context.operation.spelling:
                _check_lanes_agree(context, _values(context, target))
            case Copy(copied=copied, filled=filled) if copied is not filled:
                if (context.integers(copied, Purpose.COUNT) > context.integers(filled, Purpose.COUNT)).any():
                    raise UndecidedError("this copy is told to read more bytes than it writes", context.operation.line)

    def completed(self, context: InstructionContext) -> None:
        match context.current_step:
            case Call(Callee(name)) if routine := context.batch.grid.routine_named(name):
                check_may_return(routine)
            case None if context.operation.opcode == "cvta":
                self._check_conversion(context)

    def _check_conversion(self, context: InstructionContext) -> None:
        spelling, space = context.operation.spelling, space_of(context.operation.spelling)
        for register in context.operation.writes if spelling.type.width == ADDRESS_WIDTH else ():
            generic = content(register) + window(space) if "to" in spelling else content(register)
            if not self.points_into(context, generic, space):
                raise UndecidedError(
                    f"{spelling} may be given an address of another state space", context.operation.line
                )

    def points_into(self, context: InstructionContext, generic: Term, space: Space) -> bool:
        return bool(context.holds(lies_in(generic, space)).all())

    def accessed(self, context: InstructionContext, touch: MemoryAccess) -> None:
        threads, region = context.batch.threads, touch.region
        if region.space == "shared" and np.any(touch.offsets // region.stride != threads.block[touch.lanes]):
            check_may_leave_block(context)

    def met(self, contexts: Sequence[InstructionContext], step: Barrier) -> None:
        places = ((warp, context.operation) for context in contexts for warp in _warps_of(context))
        if step.aligned and not _agree_within_warps(places):
            reason = "the lanes of a warp come to different copies of this aligned barrier"
            raise UndecidedError(reason, contexts[0].operation.line)
        if len({"red" in context.operation.spelling for context in contexts}) > 1:
            raise UndecidedError("only some threads come to this barrier with .red", contexts[0].operation.line)


def stays_in_block(spelling: Spelling) -> bool:
    """Whether it promises that its shared memory is not that of another block of the cluster."""
    return spelling.choice(OWN_SHARED) is not None and "shared::cluster" not in spelling


def check_may_return(routine: Routine) -> None:
    if not routine.may_return:
        raise UndecidedError(f"{routine.name} may return, although it is .noreturn")


def check_may_leave_block(context: InstructionContext) -> None:
    if stays_in_block(spelling := context.operation.spelling):
        raise UndecidedError(f"{spelling} reaches into another block without .shared::cluster", context.operation.line)


def _check_lanes_agree(context: InstructionContext, values: Iterable[Hashable]) -> None:
    if not _agree_within_warps(zip(_warps_of(context), values, strict=True)):
        reason = f"{context.operation.spelling} promises that the lanes of a warp agree, and they may not"
        raise UndecidedError(reason, context.operation.line)


def _values(context: InstructionContext, term: Term) -> list[Hashable]:
    values: list[Hashable] = spread(context.value(term), len(context.lanes)).tolist()
    return values


def _warps_of(context: InstructionContext) -> list[int]:
    warps: list[int] = context.batch.threads.warp[context.lanes].tolist()
    return warps


def _agree_within_warps(values: Iterable[tuple[int, Hashable]]) -> bool:
    distinct = set(values)
    return len(distinct) == len(dict(distinct))
