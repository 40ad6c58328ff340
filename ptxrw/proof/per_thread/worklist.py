"""Schedules the symbolic execution of one side, and stops it at cut points."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Precondition
from ptxrw.proof.per_thread.code import FINISHED, LoopHead, LoopLatch, ProgramPoint, beside, following
from ptxrw.proof.per_thread.events import Event
from ptxrw.proof.per_thread.failures import SourceLine, failure_at
from ptxrw.proof.per_thread.state import ThreadState
from ptxrw.proof.per_thread.thread import Branch, SymbolicThread, ThreadLog
from ptxrw.undecided import UndecidedError


@dataclass
class LoopProgress:
    """Records how a loop has been unrolled or paired since the thread last entered it."""

    iterations_left: int = 0
    iterations_unrolled: int = 0
    iterations_per_round: int = 0  # in the last induction, which may leave up to that many to do
    partners: set[ProgramPoint] = field(default_factory=set)


@dataclass(eq=False)
class CutPoint:
    """A state at a loop or an event, which waits to be paired with one of the other side."""

    worklist: Worklist
    point: ProgramPoint
    state: ThreadState

    @property
    def thread(self) -> SymbolicThread:
        return self.worklist.thread

    @property
    def is_loop(self) -> bool:
        return isinstance(self.thread.slot_at(self.point), LoopHead)

    @property
    def progress(self) -> LoopProgress:
        return self.worklist.progress.setdefault(self.point, LoopProgress())

    @property
    def where(self) -> SourceLine:
        return self.thread.where(self.point)

    @cached_property
    def event(self) -> Event:
        try:
            return Event(self.thread, self.point, self.state)
        except UndecidedError as error:
            raise failure_at(self.where, error) from None

    def leave(self) -> ThreadState:
        """Takes the state off the worklist."""
        del self.worklist.waiting[self.point], self.worklist.known_cuts[self.point]
        return self.state

    def unroll(self, iterations: int) -> None:
        self.progress.iterations_left, self.progress.iterations_unrolled = (
            iterations - 1,
            self.progress.iterations_unrolled + iterations,
        )
        self.worklist.put(following(self.point), self.leave())


class Worklist:
    """Holds one side's states by program point. It runs the lowest first, so that all paths into it can be merged."""

    def __init__(self, thread: SymbolicThread, log: ThreadLog, last: ProgramPoint | None = None) -> None:
        self.thread, self.log = thread, log
        self.waiting: dict[ProgramPoint, list[ThreadState]] = {}
        self.progress: dict[ProgramPoint, LoopProgress] = {}
        self._head: ProgramPoint = ()
        self._last = last
        self.known_cuts: dict[ProgramPoint, CutPoint] = {}

    def for_loop(
        self, head: ProgramPoint, state: ThreadState, iterations: int, log: ThreadLog | None = None
    ) -> Worklist:
        """Returns a worklist that runs so many iterations of a loop, and keeps the states that exit or come back."""
        slot = self.thread.slot_at(head)
        assert isinstance(slot, LoopHead)
        inner = Worklist(self.thread, log or self.log, beside(head, slot.latch))
        inner._head, inner.progress[head] = head, LoopProgress(iterations - 1)
        inner.put(following(head), state)
        return inner

    def put(self, point: ProgramPoint, state: ThreadState) -> None:
        self.waiting.setdefault(point, []).append(state)

    def arrive(self, point: ProgramPoint, state: ThreadState) -> None:
        """Adds a state that comes from an earlier point, and so enters any loop there anew."""
        self.progress.pop(point, None)
        self.put(point, state)

    def take(self, point: ProgramPoint) -> ThreadState | None:
        if point not in self.waiting:
            return None
        state = self._merged(point)
        del self.waiting[point]
        return state

    def first_cut(self) -> CutPoint | None:
        return next(self.cuts(), None)

    def cuts(self) -> Iterator[CutPoint]:
        """Yields the cut points in order. To go past one runs later points before all their paths have arrived."""
        passed: set[ProgramPoint] = set()
        while (point := min(filter(self._is_inside, self.waiting.keys() - passed), default=None)) is not None:
            self.thread.env.budget.check()
            slot = self.thread.slot_at(point)
            if isinstance(slot, LoopLatch):
                if passed and max(passed) >= beside(point, slot.head):
                    passed.add(point)
                else:
                    self._take_back_edge(point, beside(point, slot.head))
            elif isinstance(slot, LoopHead) or self.thread.is_event(point):
                if (cut := self._cut_at(point)) is not None:
                    passed.add(point)
                    yield cut
            else:
                state = self._merged(point)
                del self.waiting[point]
                for arrival in self.thread.run(point, state, self.log):
                    self.arrive(*arrival)

    def _is_inside(self, point: ProgramPoint) -> bool:
        return point < FINISHED if self._last is None else self._head < point <= self._last

    def _take_back_edge(self, latch: ProgramPoint, head: ProgramPoint) -> None:
        states, progress = self.waiting.pop(latch), self.progress.setdefault(head, LoopProgress())
        self.waiting.setdefault(following(head) if progress.iterations_left else head, []).extend(states)
        progress.iterations_left = max(progress.iterations_left - 1, 0)

    def _merged(self, point: ProgramPoint) -> ThreadState:
        states = self.waiting[point]
        if len(states) > 1:
            live = self.thread.code_at(point).live_at(point[-1]) if point < FINISHED else None
            for state in states if live is not None else ():
                state.registers = {each: value for each, value in state.registers.items() if live and each in live}
            states[:] = [self.thread.env.merged(states, self.thread.side.label)]
        return states[0]

    def _cut_at(self, point: ProgramPoint) -> CutPoint | None:
        state, slot = self._merged(point), self.thread.slot_at(point)
        if point in self.known_cuts and self.known_cuts[point].state is state:
            return self.known_cuts[point]
        if isinstance(slot, Operation):
            condition = self.thread.evaluator(state, {})(slot.condition())
            if condition.value is None and any(each.kind is Precondition.UNIFORM_GUARD for each in slot.requirements()):
                self.log.branches.append(Branch(slot, condition, state.path))
            taken, skipped = self.thread.fork(state, condition)
            del self.waiting[point]
            if skipped is not None:
                self.arrive(self.thread.after(point, slot), skipped)
            if taken is None:
                return None
            self.put(point, state := taken)
        self.known_cuts[point] = CutPoint(self, point, state)
        return self.known_cuts[point]
