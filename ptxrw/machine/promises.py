"""What an instruction promises about its lanes and operands. The executor goes on where a promise is broken, but
what the kernel then does is undefined, so a verdict may not rest on such a run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from ptxrw.errors import UndecidedError
from ptxrw.isa.accesses import OWN_SHARED, space_of
from ptxrw.isa.families.addresses import lies_in, window
from ptxrw.isa.forms import Effect, Spelling
from ptxrw.isa.operands import Callee
from ptxrw.isa.program import Routine
from ptxrw.isa.state import ADDRESS_WIDTH, content
from ptxrw.isa.steps import Barrier, Call, Copy, Jump, Load, Space, Step
from ptxrw.machine.domain import Need, spread
from ptxrw.machine.frames import Activation
from ptxrw.machine.observer import Observer, Touch
from ptxrw.terms.term import Term


class Promises(Observer):
    """Raises `UndecidedError` at the first that may be broken."""

    def issued(self, site: Activation) -> None:
        if "uni" in site.operation.spelling and Effect.CONTROL in site.operation.effects:
            _check_lanes_agree(site, self.guards(site))

    def guards(self, site: Activation) -> Iterable[Hashable]:
        return _values(site, site.action.guard)

    def stepping(self, site: Activation, step: Step) -> None:
        match step:
            case Load(access) if site.operation.opcode == "ldu":
                _check_lanes_agree(site, _values(site, access.address))
            case Jump(index=target) | Call(Term() as target) if "uni" in site.operation.spelling:
                _check_lanes_agree(site, _values(site, target))
            case Copy(copied=copied, filled=filled) if copied is not filled:
                if (site.integers(copied, Need.COUNT) > site.integers(filled, Need.COUNT)).any():
                    raise UndecidedError("this copy is told to read more bytes than it writes", site.operation.line)

    def completed(self, site: Activation) -> None:
        match site.current_step:
            case Call(Callee(name)) if routine := site.batch.grid.routine_named(name):
                check_may_return(routine)
            case None if site.operation.opcode == "cvta":
                self._check_conversion(site)

    def _check_conversion(self, site: Activation) -> None:
        spelling, space = site.operation.spelling, space_of(site.operation.spelling)
        for register in site.operation.writes if spelling.type.width == ADDRESS_WIDTH else ():
            generic = content(register) + window(space) if "to" in spelling else content(register)
            if not self.points_into(site, generic, space):
                raise UndecidedError(f"{spelling} may be given an address of another state space", site.operation.line)

    def points_into(self, site: Activation, generic: Term, space: Space) -> bool:
        return bool(site.holds(lies_in(generic, space)).all())

    def touched(self, site: Activation, touch: Touch) -> None:
        threads, region = site.batch.threads, touch.region
        if region.space == "shared" and np.any(touch.offsets // region.stride != threads.block[touch.lanes]):
            check_may_leave_block(site)

    def met(self, sites: Sequence[Activation], step: Barrier) -> None:
        places = ((warp, site.operation) for site in sites for warp in _warps_of(site))
        if step.aligned and not _agree_within_warps(places):
            reason = "the lanes of a warp come to different copies of this aligned barrier"
            raise UndecidedError(reason, sites[0].operation.line)
        if len({"red" in site.operation.spelling for site in sites}) > 1:
            raise UndecidedError("only some threads come to this barrier with .red", sites[0].operation.line)


def stays_in_block(spelling: Spelling) -> bool:
    """Whether it promises that its shared memory is not that of another block of the cluster."""
    return spelling.choice(OWN_SHARED) is not None and "shared::cluster" not in spelling


def check_may_return(routine: Routine) -> None:
    if routine.directive("noreturn") is not None:
        raise UndecidedError(f"{routine.name} may return, although it is .noreturn")


def check_may_leave_block(site: Activation) -> None:
    if stays_in_block(spelling := site.operation.spelling):
        raise UndecidedError(f"{spelling} reaches into another block without .shared::cluster", site.operation.line)


def _check_lanes_agree(site: Activation, values: Iterable[Hashable]) -> None:
    if not _agree_within_warps(zip(_warps_of(site), values, strict=True)):
        reason = f"{site.operation.spelling} promises that the lanes of a warp agree, and they may not"
        raise UndecidedError(reason, site.operation.line)


def _values(site: Activation, term: Term) -> list[Hashable]:
    values: list[Hashable] = spread(site.value(term), len(site.lanes)).tolist()
    return values


def _warps_of(site: Activation) -> list[int]:
    warps: list[int] = site.batch.threads.warp[site.lanes].tolist()
    return warps


def _agree_within_warps(values: Iterable[tuple[int, Hashable]]) -> bool:
    distinct = set(values)
    return len(distinct) == len(dict(distinct))
