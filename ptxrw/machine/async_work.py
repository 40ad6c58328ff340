"""Runs asynchronous work, at one end or the other of the time that the ISA allows it.

By default it takes effect at issue. With `Choices.late_work` it is held back until its thread waits for its group, or
until no thread can go on without it. Work that gives values to registers always runs at issue.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ptxrw.ir.steps import Async, Commit, MbarrierUpdate, Queue, TensorCopy, Wait
from ptxrw.machine.context import BatchState, InstructionContext, Registers
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.transfers import active_lanes

Handlers: TypeAlias = Mapping[type, Callable[[InstructionContext, Any], bool]]


@dataclass(slots=True)
class _HeldWork:
    context: InstructionContext  # with the registers as they were at issue
    step: Async | Commit
    groups: Indices  # how many groups each lane of the batch had committed


class AsyncEngine:
    """Runs the inner steps by their ordinary handlers. Meanwhile the `current_step` stays the `Async`."""

    def __init__(self, state: BatchState, handlers: Handlers) -> None:
        self._handlers = handlers
        self._is_late = state.settings.late_work
        self._held: list[_HeldWork] = []  # in the order of issue
        self._commits = dict.fromkeys(Queue, np.zeros(state.threads.count * self._is_late, np.int64))

    def start(self, context: InstructionContext, step: Async | Commit) -> bool:
        if part := _issuing_lanes(context, step):
            if self._is_late and not context.decoded.assignments:
                self._held.append(_HeldWork(_frozen(part), step, self._commits[step.queue]))
            else:
                self._run(part, step)
        return True

    def commit(self, context: InstructionContext, step: Commit) -> bool:
        if step.signal is not None:
            return self.start(context, step)
        if self._is_late:
            self._commits[step.queue] = self._commits[step.queue].copy()
            self._commits[step.queue][context.lanes] += 1
        return True

    def wait(self, context: InstructionContext, step: Wait) -> bool:
        if self._held:
            finished = np.zeros(context.threads.count, np.int64)
            finished[context.lanes] = self._commits[step.queue][context.lanes] - step.pending
            self._land(self._held, step.queue, lambda work: work.groups < finished)
        return True

    def land_next(self) -> bool:
        """Lands the oldest work that has a signal, or else the oldest of all. Returns whether there was any."""
        if not self._held:
            return False
        index = next((index for index, work in enumerate(self._held) if work.step.signal), 0)
        earlier, work = self._held[:index], self._held.pop(index)
        if isinstance(work.step, Commit) or work.step.queue.is_ordered:
            is_own = np.isin(work.context.threads.all, work.context.lanes)
            self._land(earlier, work.step.queue, lambda _: is_own)
        self._run(work.context, work.step)
        return True

    def _land(self, candidates: list[_HeldWork], queue: Queue, due_lanes: Callable[[_HeldWork], Flags]) -> None:
        """Lands the queue's work that has no signal of its own, in the lanes of the batch for which it is due."""
        landed = set()
        for work in candidates:
            if work.step.queue is queue and work.step.signal is None:
                is_due = due_lanes(work)[work.context.lanes]
                if part := work.context.where(is_due):
                    self._run(part, work.step)
                if rest := work.context.where(~is_due):
                    work.context = rest
                else:
                    landed.add(id(work))
        self._held = [work for work in self._held if id(work) not in landed]

    def _run(self, context: InstructionContext, step: Async | Commit) -> None:
        for inner in step.steps if isinstance(step, Async) else ():
            for observer in context.state.observers:
                observer.stepping(context, inner)
            self._handlers[type(inner)](context, inner)
        if step.signal is not None:
            self._handlers[MbarrierUpdate](context, step.signal)


def _issuing_lanes(context: InstructionContext, step: Async | Commit) -> InstructionContext | None:
    match step:
        case Async(signal=MbarrierUpdate(access)) | Commit(signal=MbarrierUpdate(access)):
            return active_lanes(context, access)
        case Async(steps=(TensorCopy(tile=tile),)):
            return active_lanes(context, tile)
    return context


def _frozen(context: InstructionContext) -> InstructionContext:
    """Returns a copy of the context that later changes of registers do not reach."""
    frozen, everyone = context.narrowed(np.arange(len(context.lanes))), context.threads.all
    frozen.frame = copy(context.frame)
    frozen.frame.registers = Registers(context.domain, len(everyone))
    for register in context.operation.reads:
        frozen.frame.registers.write(register, everyone, context.frame.registers.read(register, everyone))
    return frozen
