"""The interpreter of one batch of blocks. It knows the kinds of step, and no instruction."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ptxrw.ir import steps
from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE, Window
from ptxrw.ir.symbols import Callee, Special, Variable
from ptxrw.machine import calls, stack, transfers
from ptxrw.machine.barriers import BlockBarriers, ClusterBarrier
from ptxrw.machine.domain import Purpose, grouped, picked
from ptxrw.machine.exchanges import Exchanges
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.frames import Frame, InstructionContext, Registers
from ptxrw.machine.layout import RESERVED_OFFSETS
from ptxrw.machine.mbarriers import Mbarriers
from ptxrw.machine.memory import Memory
from ptxrw.machine.regions import Region
from ptxrw.machine.scheduler import LaneGroup, Scheduler
from ptxrw.machine.settings import Order
from ptxrw.machine.specials import clock_value, steady_value
from ptxrw.machine.stalls import CycleDetector
from ptxrw.machine.threads import Threads
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import mask
from ptxrw.terms.term import TRUE, Term
from ptxrw.terms.walk import inputs
from ptxrw.undecided import UndecidedError

if TYPE_CHECKING:
    from ptxrw.machine.grid import Grid

_RETURN = steps.Leave("ret")


class Batch:
    def __init__(self, grid: Grid, threads: Threads) -> None:
        self.grid = grid
        self.threads = threads
        self.domain = grid.domain
        self.observers = grid.settings.observers
        self.lane_order = slice(None, None, -1 if grid.settings.order is Order.BACKWARD else 1)
        self.memory = Memory(grid.memory, threads)
        self.scheduler = Scheduler(threads, grid.settings.order)
        self.exchanges = Exchanges(threads)
        self.barriers = BlockBarriers(threads)
        self.cluster_barrier = ClusterBarrier(threads)
        self.mbarriers = Mbarriers()
        self.private_changes = 0
        self.polls_global_memory = False  # once it is stuck
        self.inputs_of = cache(lambda term: inputs([term]))
        self._fixed_values: dict[Term, Lanes] = {}
        # A handler says whether the lanes go straight on. If not, it sees to it that they are resumed or sent on.
        self.handlers: dict[type, Callable[[InstructionContext, Any], bool]] = {
            steps.MemoryLoad: transfers.load,
            steps.MemoryStore: transfers.store,
            steps.Atomic: transfers.atomic,
            steps.Copy: transfers.copy,
            steps.MbarrierInit: self.mbarriers.initialise,
            steps.MbarrierUpdate: self.mbarriers.update,
            steps.MbarrierTest: self.mbarriers.test,
            steps.Exchange: self.exchanges.arrive,
            steps.Barrier: self._barrier,
            steps.Sample: self._sample,
            steps.Allocate: stack.allocate,
            steps.SaveStack: stack.save,
            steps.RestoreStack: stack.restore,
            steps.Jump: self._jump,
            steps.Call: calls.call,
            steps.Leave: calls.leave,
            # Every access and copy takes effect at once, so these matter only to observers.
            **dict.fromkeys((steps.Fence, steps.CommitCopies, steps.AwaitCopies), lambda context, step: True),
        }
        self.scheduler.start(Frame(grid.code_of(grid.kernel), Registers(self.domain, threads.count), threads.count))

    def run(self) -> bool:
        """Whether all threads have exited. If not, none can go on unless other blocks change global memory."""
        scheduler, cycles = self.scheduler, CycleDetector(self)
        self.polls_global_memory = False
        while True:
            while group := scheduler.take():
                self._run_group(group)
            if scheduler.parked and cycles.has_recurred():
                self.polls_global_memory = cycles.has_seen_global_accesses
                return False
            self.exchanges.settle()
            self.barriers.settle()
            self.cluster_barrier.settle()
            scheduler.unpark()
            if not scheduler.has_work:
                return not self.threads.is_live.any()

    def _run_group(self, group: LaneGroup) -> None:
        code, settings = group.frame.code, self.grid.settings
        if group.position == code.end:
            self._run_off_the_end(group)
            return
        context = InstructionContext(self, group.frame, code.action_at(group.position), group.lanes)
        line = context.operation.line
        settings.deadline.check(line)
        if self.scheduler.steps > settings.step_limit:
            raise context.fault(FaultKind.STEP_LIMIT, 0, f"still running after {settings.step_limit:,} instructions")
        for observer in self.observers:
            observer.issued(context)
        try:
            self.issue(context)
        except UndecidedError as error:
            raise error.at(line) from None

    def _run_off_the_end(self, group: LaneGroup) -> None:
        frame = group.frame
        if frame.code.end:
            calls.leave(InstructionContext(self, frame, frame.code.action_at(frame.code.end - 1), group.lanes), _RETURN)
        elif frame.caller:  # an empty function, so the call is the only operation to name
            calls.leave(InstructionContext(self, frame, frame.caller.action, group.lanes), _RETURN)
        else:
            self.threads.retire(group.lanes)

    def issue(self, context: InstructionContext) -> None:
        """Runs the operation in the lanes whose guard holds, and sends the others on."""
        action = context.action
        if action.guard is TRUE:
            self.resume(context)
            return
        holds = context.holds(action.guard)
        active = context.where(holds)
        if active is not None and action.diverts:
            self.resume(active)
            if idle := context.where(~holds):
                self.go_to(idle, action.operation.position + 1)
            return
        if active is not None:
            self.advance(active)
        self.go_to(context, action.operation.position + 1)

    def resume(self, context: InstructionContext) -> None:
        """Carries on from the step that the lanes were at."""
        if self.advance(context):
            self.go_to(context, context.operation.position + 1)

    def advance(self, context: InstructionContext) -> bool:
        """Runs the steps that are left, and says whether the lanes came to the end of them."""
        action = context.action
        if action.effects is None:
            self._pass_over(context)
        for step in (action.effects or ())[context.done :]:
            context.done += 1
            for observer in self.observers:
                observer.stepping(context, step)
            if not self.handlers[type(step)](context, step):
                return False
        if action.assignments:
            values = context.values([assignment.value for assignment in action.assignments])
            for assignment, value in zip(action.assignments, values, strict=True):
                context.frame.registers.write(assignment.register, context.lanes, value)
        for observer in self.observers:
            observer.completed(context)
        return True

    def _pass_over(self, context: InstructionContext) -> None:
        operation, stand_in = context.operation, self.grid.settings.stand_in
        if operation.form is None or stand_in is None or not stand_in(context):
            cause = "is no instruction that ptxrw knows" if operation.form is None else "has no meaning in ptxrw"
            raise UndecidedError(f"the executor cannot run `{operation.spelling}`: it {cause}", operation.line)
        for register in operation.writes:
            context.frame.registers.write(
                register, context.lanes, self.domain.undefined(register.type.width, len(context.lanes))
            )

    def go_to(self, context: InstructionContext, position: int) -> None:
        self.scheduler.move(context.frame, context.operation.position, position, context.lanes)

    def _jump(self, context: InstructionContext, step: steps.Jump) -> bool:
        if step.index.value == 0:
            self.go_to(context, step.positions[0])
            return False
        for index, rows in grouped(context.integers(step.index, Purpose.TARGET)):
            if index >= len(step.positions):
                raise context.fault(FaultKind.BAD_TARGET, rows[0], f"index {index} into {len(step.positions)} labels")
            self.go_to(context.narrowed(rows), step.positions[index])
        return False

    def _barrier(self, context: InstructionContext, step: steps.Barrier) -> bool:
        if step.level == "cluster":
            return self.cluster_barrier.arrive(context, step)
        self.barriers.arrive(context, step)
        return False

    def _sample(self, context: InstructionContext, step: steps.Sample) -> bool:
        numbers = steady_value(step.special.name, self.threads)
        if numbers is None:
            numbers = clock_value(step.special.name, self.scheduler.steps)
            self.note_change(private=True)
        context.give(step.result, picked(numbers, context.lanes).astype(np.uint64) & mask(step.result.width))
        return True

    def note_change(self, *, private: bool = False) -> None:
        """Something has changed beside registers. If it is private, no other thread can be waiting for it."""
        if private:
            self.private_changes += 1
        else:
            self.scheduler.changes += 1

    def region_of(self, frame: Frame, variable: Variable, passed_size: int = 0) -> Region:
        if not self.memory.grid.layout.is_private(variable):
            return self.memory.grid.layout.region_of(variable)
        if variable not in frame.regions:
            size = variable.size or passed_size
            frame.regions[variable] = self.memory.stack.allocate(variable.name, size, alignment=variable.alignment)
        return frame.regions[variable]

    def fixed_value(self, term: Term, frame: Frame) -> Lanes:
        """A special register or an address, in every lane of the batch."""
        key = term.attribute
        if term not in self._fixed_values:
            values = self._fixed_value(key, term.width, frame)
            if isinstance(key, Variable) and key in frame.regions:
                return values
            self._fixed_values[term] = values
        return self._fixed_values[term]

    def _fixed_value(self, key: object, width: int, frame: Frame) -> Lanes:
        domain, layout = self.domain, self.memory.grid.layout
        match key:
            case Special(name) if (numbers := steady_value(name, self.threads)) is not None:
                return domain.of_numbers(numbers.astype(np.uint64), width)
            case Special(name) if name in RESERVED_OFFSETS:
                return self._address(layout.reserved_shared, RESERVED_OFFSETS[name], width)
            case Variable():
                return self._address(self.region_of(frame, key), 0, width)
            case Callee(name):
                return domain.handle(layout.function_address(name), width, Purpose.TARGET)
            case Window(space):
                return domain.of_numbers(np.array([layout.windows[space]], np.uint64), width)
        raise UndecidedError(f"the executor has no value for {key}")

    def _address(self, region: Region, offset: int, width: int) -> Lanes:
        is_in_a_cluster = region.space == "shared" and self.threads.geometry.cluster.volume > 1
        ranks = self.threads.rank if is_in_a_cluster else np.zeros(1, np.int64)
        return self.domain.addresses(region, ranks * BLOCK_SHARED_STRIDE + offset, width)
