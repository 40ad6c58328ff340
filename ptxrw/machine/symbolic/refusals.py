"""The steps for which one run over terms would not stand for every run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ptxrw.errors import UndecidedError
from ptxrw.isa import steps
from ptxrw.isa.operands import Callee
from ptxrw.machine.domain import Need, spread
from ptxrw.machine.frames import Activation
from ptxrw.machine.threads import Indices

if TYPE_CHECKING:
    from ptxrw.machine.symbolic.batch import ForkingBatch


def check_step(batch: ForkingBatch, site: Activation, step: steps.Step) -> None:
    is_forked = bool(batch.paths.arms)
    match step:
        case steps.Sample(special):
            raise UndecidedError(f"{special.name} is not fixed by the launch")
        case steps.Exchange(members=None):
            raise UndecidedError("which lanes take part here depends on the schedule")
        case steps.MbarrierInit() | steps.MbarrierUpdate() | steps.MbarrierTest() | steps.Copy(bulk=True):
            raise UndecidedError("the proof under a launch does not cover mbarriers and bulk copies")
        case steps.Call(Callee(name)) if name != "__assertfail" and batch.grid.routine_named(name) is None:
            raise UndecidedError(f"the proof under a launch does not cover calls to {name}")
        case steps.Copy() | steps.CommitCopies() | steps.AwaitCopies() if is_forked:
            raise UndecidedError("the data decides whether this step of an asynchronous copy happens")
        case steps.Allocate() | steps.SaveStack() | steps.RestoreStack() if is_forked:
            raise UndecidedError("the data decides whether the stack changes here")
        case steps.Load(access) if site.operation.opcode == "ldu":
            check_promise(site, spread(site.value(access.address), len(site.lanes)))
        case steps.Jump(positions, index) if len(positions) > 1 and "uni" in site.operation.spelling:
            check_promise(site, spread(site.value(index), len(site.lanes)))
        case steps.Barrier():
            _check_barrier(batch, site, step)
        case steps.Exchange(members) if is_forked and members is not None:
            _check_warps_are_whole(batch, site, site.integers(members, Need.LANE))


def check_promise(site: Activation, values: Iterable[Hashable]) -> None:
    """`.uni` and `ldu` are undefined unless the lanes of each warp have one value."""
    if not _agree_within_warps(zip(_warps_of(site), values, strict=True)):
        reason = f"{site.operation.spelling} promises that the lanes of a warp agree, and they may not"
        raise UndecidedError(reason, site.operation.line)


def check_meeting(sites: Sequence[Activation], step: steps.Barrier) -> None:
    places = ((warp, site.operation) for site in sites for warp in _warps_of(site))
    if step.aligned and not _agree_within_warps(places):
        reason = "the lanes of a warp come to different copies of this aligned barrier"
        raise UndecidedError(reason, sites[0].operation.line)


def _warps_of(site: Activation) -> list[int]:
    warps: list[int] = site.batch.threads.warp[site.lanes].tolist()
    return warps


def _agree_within_warps(values: Iterable[tuple[int, Hashable]]) -> bool:
    distinct = set(values)
    return len(distinct) == len(dict(distinct))


def _check_barrier(batch: ForkingBatch, site: Activation, step: steps.Barrier) -> None:
    """Where only some warps make a barrier complete, the schedule may decide which."""
    whole_block = batch.threads.warps_per_block * steps.WARP_SIZE
    is_for_some = step.count is not None and (site.integers(step.count, Need.COUNT) != whole_block).any()
    if step.level == "block" and (is_for_some or not step.waits):
        raise UndecidedError("the proof under a launch covers only barriers at which the whole block waits")
    if arms := batch.paths.arms:
        has_everyone = len(arms[-1].conditions) == np.count_nonzero(batch.threads.is_live)
        if not has_everyone or step.level != "block" or step.tally or batch.paths.is_order_lost:
            raise UndecidedError("the data decides which threads come to this barrier")
        for arm in arms:
            arm.has_synchronised = True
    elif batch.paths.is_order_lost:
        raise UndecidedError("this barrier follows one that is reached only for some data")


def _check_warps_are_whole(batch: ForkingBatch, site: Activation, members: Indices) -> None:
    threads = batch.threads
    warps = threads.warp[site.lanes]
    conditions = {(warp, batch.paths.of(lane)) for warp, lane in zip(warps.tolist(), site.lanes.tolist(), strict=True)}
    missing = members & threads.live_masks[warps] & ~threads.masks_of(site.lanes)[warps]
    if missing.any() or len(conditions) > len(np.unique(warps)) or (members != members[0]).any():
        raise UndecidedError("the data decides which lanes of a warp come here")
