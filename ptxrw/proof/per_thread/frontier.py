"""Where one side's thread may be: its states, each waiting at a place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ptxrw.budget import Budget
from ptxrw.ir.program import Operation
from ptxrw.proof.per_thread.code import FINISHED, Head, Latch, Place, beside, following
from ptxrw.proof.per_thread.events import Event
from ptxrw.proof.per_thread.failures import ProofFailure
from ptxrw.proof.per_thread.state import ThreadState
from ptxrw.proof.per_thread.thread import Log, Thread
from ptxrw.undecided import UndecidedError


@dataclass
class LoopProgress:
    """What has been done about a loop since the thread last entered it."""

    passes_left: int = 0
    passes_granted: int = 0
    passes_per_round: int = 0  # in the last induction: no more than so many may be left over
    partners: set[Place] = field(default_factory=set)


@dataclass(eq=False)
class CutPoint:
    """A state at a loop or an event, which cannot go on until the other side has been looked at."""

    frontier: Worklist
    place: Place
    state: ThreadState

    @property
    def thread(self) -> Thread:
        return self.frontier.thread

    @property
    def is_loop(self) -> bool:
        return isinstance(self.thread.slot_at(self.place), Head)

    @property
    def visit(self) -> LoopProgress:
        return self.frontier.visits.setdefault(self.place, LoopProgress())

    @property
    def where(self) -> str:
        return self.thread.where(self.place)

    @cached_property
    def event(self) -> Event:
        try:
            return Event(self.thread, self.place, self.state)
        except UndecidedError as error:
            raise ProofFailure.within(error, self.where) from None

    def leave(self) -> ThreadState:
        """Takes the state off the frontier."""
        del self.frontier.waiting[self.place], self.frontier.known_stops[self.place]
        return self.state

    def unroll(self, passes: int) -> None:
        self.visit.passes_left, self.visit.passes_granted = passes - 1, self.visit.passes_granted + passes
        self.frontier.put(following(self.place), self.leave())


class Worklist:
    """Always runs the lowest place, so that all paths into it have arrived and can be merged."""

    def __init__(self, thread: Thread, log: Log, budget: Budget, last: Place | None = None) -> None:
        self.thread, self.log, self.budget = thread, log, budget
        self.waiting: dict[Place, list[ThreadState]] = {}
        self.visits: dict[Place, LoopProgress] = {}
        self._head: Place = ()
        self._last = last
        self.known_stops: dict[Place, CutPoint] = {}

    def around(self, head: Place, state: ThreadState, passes: int, log: Log | None = None) -> Worklist:
        """One that runs the state through a loop so many times. What comes out, or is back at the head, waits."""
        slot = self.thread.slot_at(head)
        assert isinstance(slot, Head)
        inner = Worklist(self.thread, log or self.log, self.budget, beside(head, slot.latch))
        inner._head, inner.visits[head] = head, LoopProgress(passes - 1)
        inner.put(following(head), state)
        return inner

    def put(self, place: Place, state: ThreadState) -> None:
        self.waiting.setdefault(place, []).append(state)

    def arrive(self, place: Place, state: ThreadState) -> None:
        """For a state that comes from an earlier place, and so enters any loop there anew."""
        self.visits.pop(place, None)
        self.put(place, state)

    def take(self, place: Place) -> ThreadState | None:
        if place not in self.waiting:
            return None
        state = self._merged(place)
        del self.waiting[place]
        return state

    def first_stop(self) -> CutPoint | None:
        return next(self.stops(), None)

    def stops(self) -> Iterator[CutPoint]:
        """In order. Going past one runs later places before all their paths have arrived, which makes more terms."""
        passed: set[Place] = set()
        while (place := min(filter(self._is_inside, self.waiting.keys() - passed), default=None)) is not None:
            self.budget.check()
            slot = self.thread.slot_at(place)
            if isinstance(slot, Latch):
                if passed and max(passed) >= beside(place, slot.head):
                    passed.add(place)
                else:
                    self._go_round(place, beside(place, slot.head))
            elif isinstance(slot, Head) or self.thread.is_event(place):
                if (stop := self._stop_at(place)) is not None:
                    passed.add(place)
                    yield stop
            else:
                state = self._merged(place)
                del self.waiting[place]
                for arrival in self.thread.run(place, state, self.log):
                    self.arrive(*arrival)

    def _is_inside(self, place: Place) -> bool:
        return place < FINISHED if self._last is None else self._head < place <= self._last

    def _go_round(self, latch: Place, head: Place) -> None:
        states, visit = self.waiting.pop(latch), self.visits.setdefault(head, LoopProgress())
        self.waiting.setdefault(following(head) if visit.passes_left else head, []).extend(states)
        visit.passes_left = max(visit.passes_left - 1, 0)

    def _merged(self, place: Place) -> ThreadState:
        states = self.waiting[place]
        if len(states) > 1:
            live = self.thread.code_at(place).live_at(place[-1]) if place < FINISHED else None
            for state in states if live is not None else ():
                state.registers = {each: value for each, value in state.registers.items() if live and each in live}
            states[:] = [self.thread.world.merged(states, self.thread.side.label)]
        return states[0]

    def _stop_at(self, place: Place) -> CutPoint | None:
        state, slot = self._merged(place), self.thread.slot_at(place)
        if place in self.known_stops and self.known_stops[place].state is state:
            return self.known_stops[place]
        if isinstance(slot, Operation):
            taken, skipped = self.thread.fork(state, self.thread.evaluator(slot, state, {})(slot.condition()))
            del self.waiting[place]
            if skipped is not None:
                self.arrive(self.thread.after(place, slot), skipped)
            if taken is None:
                return None
            self.put(place, state := taken)
        self.known_stops[place] = CutPoint(self, place, state)
        return self.known_stops[place]
