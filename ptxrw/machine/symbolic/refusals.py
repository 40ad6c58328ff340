"""The steps for which one run over terms would not stand for every run."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir import steps
from ptxrw.ir.symbols import Callee
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Indices
from ptxrw.undecided import UndecidedError

if TYPE_CHECKING:
    from ptxrw.machine.symbolic.batch import ForkingBatch

_WITHIN_THE_LAUNCH = ("cta", "cluster")


def check_step(batch: ForkingBatch, context: InstructionContext, step: steps.Step) -> None:
    is_forked = bool(batch.paths.arms)
    match step:
        case steps.Sample(special):
            raise UndecidedError(f"{special.name} is not fixed by the launch")
        case steps.Exchange(members=None):
            raise UndecidedError("which lanes take part here depends on the schedule")
        case steps.MbarrierInit() | steps.MbarrierUpdate() | steps.MbarrierTest() | steps.Copy(queue=steps.Queue.BULK):
            raise UndecidedError("the proof under a launch does not cover mbarriers and bulk copies")
        case steps.Call(Callee(name)) if name != "__assertfail" and context.program.routine_called(name) is None:
            raise UndecidedError(f"the proof under a launch does not cover calls to {name}")
        case steps.Copy() | steps.CommitCopies() | steps.AwaitCopies() if is_forked:
            raise UndecidedError("the data decides whether this step of an asynchronous copy happens")
        case steps.Allocate() | steps.SaveStack() | steps.RestoreStack() if is_forked:
            raise UndecidedError("the data decides whether the stack changes here")
        case steps.Fence(scope=scope, proxy=proxy) if proxy or scope not in _WITHIN_THE_LAUNCH:
            _refuse_outsiders(context)
        case steps.Barrier():
            _check_barrier(batch, context, step)
        case steps.Exchange() if batch.paths.is_order_lost:
            raise UndecidedError("lanes may wait here for others that the data holds at a barrier")
        case steps.Exchange(members) if is_forked and members is not None:
            _check_warps_are_whole(batch, context, context.integers(members, Purpose.LANE))


def check_global_access(context: InstructionContext, access: steps.Access) -> None:
    """An atomic has the scope of the device unless it says otherwise. Any other access has asked for it."""
    is_usual = isinstance(context.current_step, steps.Atomic) and access.scope == "gpu"
    if access.order != "weak" and access.scope not in _WITHIN_THE_LAUNCH and not is_usual:
        _refuse_outsiders(context)


def _refuse_outsiders(context: InstructionContext) -> None:
    others = "other grids, other devices or the host"
    raise UndecidedError(f"{context.operation.kind} may be meant for {others}, which the proof of a launch leaves out")


def _check_barrier(batch: ForkingBatch, context: InstructionContext, step: steps.Barrier) -> None:
    """Where only some warps make a barrier complete, the schedule may decide which."""
    whole_block = context.threads.warps_per_block * WARP_SIZE
    is_for_some = step.count is not None and (context.integers(step.count, Purpose.COUNT) != whole_block).any()
    if step.level == "block" and (is_for_some or not step.waits):
        raise UndecidedError("the proof under a launch covers only barriers at which the whole block waits")
    if not step.orders_memory:
        raise UndecidedError("the proof under a launch covers only barriers that order memory")
    if arms := batch.paths.arms:
        has_everyone = len(arms[-1].conditions) == np.count_nonzero(context.threads.is_live)
        if not has_everyone or step.level != "block" or step.tally or batch.paths.is_order_lost:
            raise UndecidedError("the data decides which threads come to this barrier")
        for arm in arms:
            arm.has_synchronised = True
    elif batch.paths.is_order_lost:
        raise UndecidedError("this barrier follows one that is reached only for some data")


def _check_warps_are_whole(batch: ForkingBatch, context: InstructionContext, members: Indices) -> None:
    threads = context.threads
    warps = threads.warp[context.lanes]
    conditions = {
        (warp, batch.paths.of(lane)) for warp, lane in zip(warps.tolist(), context.lanes.tolist(), strict=True)
    }
    missing = members & threads.live_masks[warps] & ~threads.masks_of(context.lanes)[warps]
    if missing.any() or len(conditions) > len(np.unique(warps)) or (members != members[0]).any():
        raise UndecidedError("the data decides which lanes of a warp come here")
