"""The interpreter of one batch of blocks. It knows the kinds of step, and no instruction."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ptxrw.ir import steps
from ptxrw.ir.matrices import MatMul, Redistribute
from ptxrw.ir.program import Routine
from ptxrw.machine import calls, copies, matrices, transfers
from ptxrw.machine.async_work import AsyncEngine
from ptxrw.machine.concrete import random_bits
from ptxrw.machine.context import BatchState, Frame, InstructionContext, Registers
from ptxrw.machine.decoding import DecodedRoutine
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import Fault, FaultKind
from ptxrw.machine.lanes import grouped, picked
from ptxrw.machine.runtime import Runtime
from ptxrw.machine.scheduler import LaneGroup, Scheduler
from ptxrw.machine.specials import clock_value, steady_value
from ptxrw.machine.sync.deadlock import LivelockDetector, SyncState
from ptxrw.machine.tensor_memory.handlers import tensor_memory_handlers
from ptxrw.machine.tensors.copies import copy_tensor, update_map
from ptxrw.terms.operators import mask
from ptxrw.terms.term import TRUE
from ptxrw.undecided import UndecidedError

_RETURN = steps.Leave("ret")
_ISSUE_WORK = 10


class Batch:
    def __init__(
        self, state: BatchState, kernel: Routine, decode: Callable[[Routine], DecodedRoutine], runtime: Runtime
    ) -> None:
        self.state = state
        self.scheduler = Scheduler(state)
        self.sync = SyncState(state)
        self.polls_global_memory = False  # set when `run` stops with threads left
        self.has_yielded = False  # it stopped only to let other batches run
        self._decode = decode
        self._runtime = runtime
        # A handler returns whether the lanes go on to the next step. If not, they are resumed or sent elsewhere later.
        self.handlers: dict[type, Callable[[InstructionContext, Any], bool]] = {
            steps.MemoryLoad: transfers.load,
            steps.MemoryStore: transfers.store,
            steps.Atomic: transfers.atomic,
            steps.Copy: copies.copy,
            steps.TensorCopy: copy_tensor,
            steps.MapUpdate: update_map,
            steps.MbarrierInit: self.sync.mbarriers.initialise,
            steps.MbarrierUpdate: self.sync.mbarriers.update,
            steps.MbarrierTest: self.sync.mbarriers.test,
            MatMul: matrices.multiply,
            Redistribute: matrices.redistribute,
            steps.RegisterFence: lambda context, step: True,
            steps.ResizeRegisters: self.sync.register_pools.resize,
            steps.Allocate: calls.allocate,
            steps.SaveStack: calls.save_stack,
            steps.RestoreStack: calls.restore_stack,
            steps.Sample: _sample,
            steps.CancelCluster: runtime.pending.cancel,
            steps.Exchange: self._exchange,
            steps.Barrier: self._barrier,
            steps.Jump: self._jump,
            steps.Call: self._call,
            steps.Leave: self._leave,
            steps.Fence: lambda context, step: True,  # every access takes effect at once, so only observers care
        }
        self.handlers |= tensor_memory_handlers(self.sync.columns)
        self._engine = engine = AsyncEngine(state, self.handlers)
        self.handlers |= {steps.Async: engine.start, steps.Commit: engine.commit, steps.Wait: engine.wait}
        threads = state.threads
        registers = Registers(state.domain, threads.count)
        for register in state.settings.poisoned:
            junk = random_bits(np.random.default_rng(register.index), register.type.width, threads.count)
            registers.write(register, threads.all, junk)
        self.scheduler.start(Frame(decode(kernel), registers, threads.count))

    def run(self) -> bool:
        """Returns whether all threads have exited. If not, none can go on unless other blocks change global memory."""
        scheduler, sync, livelock = self.scheduler, self.sync, LivelockDetector(self.state, self.sync)
        self.polls_global_memory = self.has_yielded = False
        while True:
            while group := scheduler.take():
                self._run_group(group)
            if scheduler.parked and livelock.has_recurred(scheduler.parked) and not self._engine.land_next():
                self.polls_global_memory = livelock.has_seen_global_accesses
                return False
            if scheduler.parked and self.state.settings.takes_turns and livelock.has_polled_long():
                self.polls_global_memory = self.has_yielded = True
                return False
            for waiting in (sync.exchanges, sync.barriers, sync.cluster_barrier, sync.register_pools, sync.columns):
                self.resume_all(waiting.release())
            has_landed = not scheduler.has_work and self._engine.land_next()
            scheduler.unpark()
            if not (scheduler.has_work or has_landed):
                return not self.state.threads.is_live.any()

    def deadlock(self) -> Fault:
        return self.sync.deadlock(self.scheduler.parked)

    def _run_group(self, group: LaneGroup) -> None:
        state, code = self.state, group.frame.code
        if group.position == code.end:
            self._run_off_the_end(group)
            return
        context = InstructionContext(state, group.frame, code.decoded_at(group.position), group.lanes)
        line, settings, domain = context.decoded.line, state.settings, state.domain
        work, domain.work = domain.work, 0
        settings.deadline.check(line, _ISSUE_WORK + work)
        if state.time > settings.step_limit:
            raise context.fault(FaultKind.STEP_LIMIT, 0, f"still running after {settings.step_limit:,} instructions")
        try:
            for issued in state.listeners.issued:
                issued(context)
            self.issue(context)
        except UndecidedError as error:
            raise error.at(line) from None

    def _run_off_the_end(self, group: LaneGroup) -> None:
        frame = group.frame
        if frame.code.end or frame.caller:
            # In an empty function, the call is the only operation to name.
            last = (
                frame.caller.decoded
                if frame.caller and not frame.code.end
                else frame.code.decoded_at(frame.code.end - 1)
            )
            self._leave(InstructionContext(self.state, frame, last, group.lanes), _RETURN)
        else:
            self.state.threads.retire(group.lanes)

    def issue(self, context: InstructionContext) -> None:
        """Runs the operation in the lanes whose guard holds, and sends the others on."""
        decoded = context.decoded
        if decoded.guard is TRUE:
            self.resume(context)
            return
        holds = context.holds(decoded.guard)
        active = context.where(holds)
        if active is not None and decoded.diverts:
            self.resume(active)
            if idle := context.where(~holds):
                self.go_to(idle, decoded.operation.position + 1)
            return
        if active is not None:
            self.advance(active)
        self.go_to(context, decoded.operation.position + 1)

    def resume(self, context: InstructionContext) -> None:
        """Carries on from the step that the lanes were at."""
        if self.advance(context):
            self.go_to(context, context.decoded.operation.position + 1)

    def resume_all(self, contexts: Iterable[InstructionContext]) -> None:
        for context in contexts:
            self.resume(context)

    def advance(self, context: InstructionContext) -> bool:
        """Runs the steps that are left, and returns whether the lanes came to the end of them."""
        decoded, listeners = context.decoded, self.state.listeners
        if decoded.effects is None:
            self._pass_over(context)
        for step in (decoded.effects or ())[context.done :]:
            context.done += 1
            for stepping in listeners.stepping:
                stepping(context, step)
            if not self.handlers[type(step)](context, step):
                return False
        if decoded.assignments:
            values = context.values(decoded.assigned_values)
            for assignment, value in zip(decoded.assignments, values, strict=True):
                context.frame.registers.write(assignment.register, context.lanes, value)
        for completed in listeners.completed:
            completed(context)
        return True

    def _pass_over(self, context: InstructionContext) -> None:
        operation, stand_in = context.operation, self.state.settings.stand_in
        if not operation.is_known or stand_in is None or not stand_in(context):
            cause = "has no meaning in ptxrw" if operation.is_known else "is no instruction that ptxrw knows"
            raise UndecidedError(f"the executor cannot run `{operation.kind}`: it {cause}", operation.line)
        for register in operation.writes:
            undefined = context.domain.undefined(register.type.width, len(context.lanes))
            context.frame.registers.write(register, context.lanes, undefined)

    def go_to(self, context: InstructionContext, position: int) -> None:
        self.scheduler.move(context.frame, context.decoded.operation.position, position, context.lanes)

    def _jump(self, context: InstructionContext, step: steps.Jump) -> bool:
        if step.index.value == 0:
            self.go_to(context, step.positions[0])
            return False
        for index, rows in grouped(context.integers(step.index, Purpose.TARGET)):
            if index >= len(step.positions):
                raise context.fault(FaultKind.BAD_TARGET, rows[0], f"index {index} into {len(step.positions)} labels")
            self.go_to(context.narrowed(rows), step.positions[index])
        return False

    def _call(self, context: InstructionContext, step: steps.Call) -> bool:
        for callers, name in calls.callees(context, step):
            if routine := context.program.routine_called(name):
                self.scheduler.enter(calls.push_frame(callers, step, self._decode(routine)), 0, callers.lanes)
            else:
                calls.call_runtime(callers, step, name, self._runtime)
                self.resume(callers)
        return False

    def _leave(self, context: InstructionContext, step: steps.Leave) -> bool:
        if step.how == "trap":
            raise context.fault(FaultKind.TRAP, 0, "the kernel aborts")
        if step.how == "ret" and context.caller is not None:
            self.resume(calls.pop_frame(context, context.caller))
        else:
            calls.exit_threads(context)
        return False

    def _exchange(self, context: InstructionContext, step: steps.Exchange) -> bool:
        released = self.sync.exchanges.arrive(context, step)
        if released == [context]:
            return True
        self.resume_all(released)
        return False

    def _barrier(self, context: InstructionContext, step: steps.Barrier) -> bool:
        if step.level == "cluster":
            return self.sync.cluster_barrier.arrive(context, step)
        self.sync.barriers.arrive(context, step)
        return False


def _sample(context: InstructionContext, step: steps.Sample) -> bool:
    numbers = steady_value(step.special.name, context.threads)
    if numbers is None:
        numbers = clock_value(step.special.name, context.time)
        context.note_change(private=True)
    context.give(step.result, picked(numbers, context.lanes).astype(np.uint64) & mask(step.result.width))
    return True
