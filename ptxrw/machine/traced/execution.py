"""Runs a launch over traced values. A guard that depends on the data becomes a select."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable

from ptxrw.analysis.slicing import AccessSlice
from ptxrw.budget import Budget
from ptxrw.ir import steps
from ptxrw.ir.matrices import Redistribute
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.symbols import Register
from ptxrw.launch import Launch
from ptxrw.machine.batch import Batch
from ptxrw.machine.context import BatchState, InstructionContext, Registers
from ptxrw.machine.decoding import DecodedRoutine
from ptxrw.machine.forecast import BudgetForecast
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.runtime import Runtime
from ptxrw.machine.settings import Settings
from ptxrw.machine.symbolic.context import AccessRequirements
from ptxrw.machine.symbolic.execution import AbstractGrid, argument_names
from ptxrw.machine.traced.domain import TracedDomain
from ptxrw.machine.traced.values import Trace, are_known, are_numbers
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import TRUE, select, symbol
from ptxrw.undecided import UndecidedError

_BATCH_THREADS = 1 << 16


class TracedGrid(AbstractGrid):
    """After `run`, memory is right for all inputs, provided that the kernel has no race."""

    def __init__(self, program: Program, kernel: Routine, launch: Launch, trace: Trace, budget: Budget) -> None:
        self.requirements = AccessRequirements()
        domain = TracedDomain(trace, argument_names(kernel))
        observers = _StepChecker(self.requirements), BudgetForecast(budget)
        settings = Settings(deadline=budget, batch_threads=_BATCH_THREADS, step_limit=sys.maxsize, observers=observers)
        super().__init__(program, kernel, launch, settings, domain)
        domain.layout = self.memory.layout
        self._slice = AccessSlice(self.decoded_routine(kernel).flow)

    def new_batch(self, state: BatchState) -> Batch:
        return _IfConvertingBatch(state, self.kernel, self.decoded_routine, self.runtime, self._slice)

    def run(self) -> None:
        super().run()
        for name, _ in self.requirements.writes:
            if operation := self.requirements.read_only.get(name):
                raise UndecidedError("this load is not coherent, and the kernel writes its buffer", operation.line)


class _StepChecker(Observer):
    """Refuses the steps whose result may depend on the schedule in a kernel that has no race."""

    access_price = 0.0

    def __init__(self, requirements: AccessRequirements) -> None:
        self._requirements = requirements

    def stepping(self, view: InstructionView, step: steps.Step) -> None:
        match step:
            case steps.MemoryLoad(access) | steps.MemoryStore(access):
                is_covered = access.order == "weak"
            case steps.Atomic(access):
                is_covered = access.order == "relaxed"
            case steps.Barrier():
                is_covered = step.level == "block" and step.waits and step.count is None
            case steps.Exchange():
                is_covered = step.members is not None
            case _:
                is_covered = isinstance(step, steps.Jump | steps.Leave | Redistribute)
        if not is_covered:
            raise UndecidedError(f"{view.operation.kind} is not traced")

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        self._requirements.add(view, access.access, access.region, access.step, writes=bool(access.written))


class _IfConvertingBatch(Batch):
    def __init__(
        self,
        state: BatchState,
        kernel: Routine,
        decode: Callable[[Routine], DecodedRoutine],
        runtime: Runtime,
        access_slice: AccessSlice,
    ) -> None:
        super().__init__(state, kernel, decode, runtime)
        self._slice = access_slice
        self._last_reads = _last_reads(decode(kernel))

    def issue(self, context: InstructionContext) -> None:
        decoded = context.decoded
        subjects = (
            leaf for each in decoded.requirements if not each.access for leaf in self.state.inputs_of(each.subject)
        )
        if not all(are_known(context.value(leaf)) for leaf in subjects):
            raise UndecidedError("whether a precondition is met depends on the data")
        if decoded.guard is TRUE or are_numbers(context.value(decoded.guard)):
            super().issue(context)
        else:
            self.go_to(context, self._compute(context))
        if len(context.lanes) == self.state.threads.count and not decoded.diverts:
            for register in self._last_reads[decoded.operation]:  # unrolled code has thousands, each of a megabyte
                context.frame.registers.forget(register)

    def _compute(self, context: InstructionContext) -> int:
        """Runs an operation that has no effect, or both arms of a branch. Returns the position that comes next."""
        decoded, operation = context.decoded, context.operation
        is_skippable = operation.targets and operation not in self._slice.operations
        if decoded.effects is None or (decoded.effects and not is_skippable):
            raise UndecidedError("the data decides whether this happens")
        if not operation.targets:
            written = (each.register for each in decoded.assignments)
            self._merge(context, dict(zip(written, context.values(decoded.assigned_values), strict=True)), {})
            return operation.position + 1
        (target,) = (step.positions[0] for step in decoded.effects if isinstance(step, steps.Jump))
        if decoded.guard is TRUE:
            return target
        join = self._slice.successor(operation)
        self._merge(context, *(self._arm(context, start, join) for start in (target, operation.position + 1)))
        return join

    def _arm(self, context: InstructionContext, position: int, join: int) -> dict[Register, Lanes]:
        """Runs the lanes from a position up to the join on a copy of the registers, and returns what they write."""
        frame, before = context.frame, context.frame.registers
        frame.registers = copy = Registers(self.state.domain, self.state.threads.count)
        copy.contents.update(before.contents)
        while position != join:
            self.state.settings.deadline.check()
            position = self._compute(
                InstructionContext(self.state, frame, frame.code.decoded_at(position), context.lanes)
            )
        frame.registers = before
        written = (each for each, values in copy.contents.items() if values is not before.contents.get(each))
        return {register: copy.read(register, context.lanes) for register in written}

    def _merge(
        self, context: InstructionContext, if_true: dict[Register, Lanes], if_false: dict[Register, Lanes]
    ) -> None:
        """Gives each register its value in the one case or the other, as the guard has it."""
        registers, guard = context.frame.registers, context.value(context.decoded.guard)
        for register in if_true | if_false:
            cases = [
                each[register] if register in each else registers.read(register, context.lanes)
                for each in (if_true, if_false)
            ]
            registers.write(register, context.lanes, self._selected(register.type.width, guard, *cases))

    def _selected(self, width: int, *operands: Lanes) -> Lanes:
        term = select(symbol(0, 1), symbol(1, width), symbol(2, width))
        return self.state.domain.evaluate((term,), lambda leaf: operands[leaf.attribute])[0]


def _last_reads(code: DecodedRoutine) -> dict[Operation, list[Register]]:
    """Maps each operation outside all loops to the registers that it reads, and nothing after it."""
    in_order = sorted(code.routine.operations, key=lambda operation: code.turns[operation.position])
    repeated = {each for loop in code.flow.loops.values() for block in loop.blocks for each in block.operations}
    last_reads: dict[Operation, list[Register]] = defaultdict(list)
    for register, reader in {register: each for each in in_order for register in each.reads}.items():
        if reader not in repeated:
            last_reads[reader].append(register)
    return last_reads
