"""Rejects the steps for which one symbolic run would not stand for every real run."""

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir import steps
from ptxrw.ir.matrices import MatMul, Redistribute
from ptxrw.ir.symbols import Callee
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.symbolic.context import (
    SCOPES_WITHIN_LAUNCH,
    reject_external_synchronisation,
)
from ptxrw.machine.symbolic.paths import PathConditions
from ptxrw.machine.symbolic.polling import only_delays
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term
from ptxrw.undecided import UndecidedError

_QUEUES = (steps.Queue.COPY, steps.Queue.BULK, steps.Queue.REMOTE, steps.Queue.MATRIX)
_STEPS = (
    steps.MemoryStep | steps.AsynchronousStep | steps.StackStep | steps.ControlStep
    | steps.Exchange | steps.Barrier | steps.Fence | steps.RegisterFence | steps.ResizeRegisters
    | MatMul | Redistribute
)  # fmt: skip


def check_supported(paths: PathConditions, view: InstructionView, step: steps.Step) -> None:
    is_forked = bool(paths.arms)
    match step:
        case steps.Sample(special):
            raise UndecidedError(f"{special.name} is not fixed by the launch")
        case steps.Exchange(members=None) if not view.program.is_machine_code:
            raise UndecidedError("which lanes take part here depends on the schedule")
        case _ if not isinstance(step, _STEPS):
            raise UndecidedError(f"the proof under a launch does not cover {view.operation.kind}")
        case _ if isinstance(step, steps.AsynchronousStep | steps.RegisterFence | steps.ResizeRegisters):
            _check_asynchronous(paths, view, step)
        case steps.Call(Callee(name)) if name != "__assertfail" and view.program.routine_called(name) is None:
            raise UndecidedError(f"the proof under a launch does not cover calls to {name}")
        case steps.Allocate() | steps.SaveStack() | steps.RestoreStack() if is_forked:
            raise UndecidedError("the data decides whether the stack changes here")
        case steps.Fence(scope=scope, proxy=proxy) if proxy != "async" and (proxy or scope not in SCOPES_WITHIN_LAUNCH):
            reject_external_synchronisation(view.operation)
        case steps.Barrier():
            _check_barrier(paths, view, step)
        case steps.Exchange() if paths.follows_conditional_barrier:
            raise UndecidedError("lanes may wait here for others that the data holds at a barrier")
        case steps.Exchange(members) if is_forked:
            # Machine code counts on the lanes that are here, and a branch on data must not have parted them.
            named = np.full(1, mask(WARP_SIZE)) if members is None else view.integers(members, Purpose.LANE)
            _check_warps_converged(paths, view, named)


def _check_asynchronous(paths: PathConditions, view: InstructionView, step: steps.Step) -> None:
    if paths.arms or paths.follows_conditional_barrier:
        raise UndecidedError("the data decides whether this step of a protocol happens")
    match step:
        case steps.MbarrierUpdate(pending=Term()):
            raise UndecidedError("the count that this arrival finds depends on the schedule")
        case steps.MbarrierTest() if not only_delays(view.flow, view.operation):
            raise UndecidedError("this test of an mbarrier may fail, and is not simply repeated until it succeeds")
        case steps.Async(queue) | steps.Commit(queue) if queue not in _QUEUES:
            raise UndecidedError(f"the proof under a launch does not cover {view.operation.kind}")


def _check_barrier(paths: PathConditions, view: InstructionView, step: steps.Barrier) -> None:
    if paths.arms:
        whole_block = view.threads.warps_per_block * WARP_SIZE
        is_partial = step.count is not None and (view.integers(step.count, Purpose.COUNT) != whole_block).any()
        has_all_lanes = len(paths.arms[-1].path_conditions) == np.count_nonzero(view.threads.is_live)
        is_plain = step.level == "block" and step.waits and not (is_partial or step.tally)
        if not (has_all_lanes and is_plain) or paths.follows_conditional_barrier:
            raise UndecidedError("the data decides which threads come to this barrier")
        for arm in paths.arms:
            arm.has_barrier = True
    elif paths.follows_conditional_barrier:
        raise UndecidedError("this barrier follows one that is reached only for some data")


def _check_warps_converged(paths: PathConditions, view: InstructionView, members: Indices) -> None:
    """Checks that all members of an exchange are here, and that those of one warp have one path condition."""
    threads = view.threads
    warps = threads.warp[view.lanes]
    conditions = set(zip(warps.tolist(), map(paths.of, view.lanes.tolist()), strict=True))
    missing = members & threads.live_masks[warps] & ~threads.masks_of(view.lanes)[warps]
    if missing.any() or len(conditions) > len(np.unique(warps)) or (members != members[0]).any():
        raise UndecidedError("the data decides which lanes of a warp come here")
