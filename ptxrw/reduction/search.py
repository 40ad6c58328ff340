"""The delta-debugging loop, which tries the moves until none helps.

Candidates are checked speculatively and in parallel, but their results are taken in order, so the outcome is the one
that a single job would reach.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from threading import Event
from typing import NamedTuple

from ptxrw.budget import Budget
from ptxrw.children import interrupting_other_threads
from ptxrw.records import record
from ptxrw.reduction.changes import Change, apply_change
from ptxrw.reduction.conditions import CancellableBudget, Condition, ConditionError, Reproduction, SerialCheck
from ptxrw.reduction.moves import MOVES, Move
from ptxrw.reduction.testcase import TestCase
from ptxrw.undecided import OutOfBudgetError


@record
class ReductionState:
    """The progress of a search."""

    best: TestCase
    evidence: Reproduction
    tried: int = 0
    move: str = MOVES[0].name


class _Cursor(NamedTuple):
    """Identifies a chunk of a move's changes."""

    length: int | None = None  # None for the longest
    first: int = 0


@record
class _Attempt:
    cursor: _Cursor
    candidate: TestCase
    future: Future[Reproduction | SerialCheck | None]

    def evidence(self) -> Reproduction | None:
        answer = self.future.result()
        return answer() if callable(answer) else answer


class Reducer:
    """Runs the search. `state` holds the best case so far, however the search ends."""

    def __init__(
        self, start: ReductionState, condition: Condition, *, jobs: int, budget: Budget, candidate_seconds: float
    ) -> None:
        self.state = start
        self._condition = condition
        self._jobs = jobs
        self._budget = budget
        self._candidate_seconds = candidate_seconds
        self._rejected: set[int] = set()

    def run(self, on_step: Callable[[ReductionState], None]) -> None:
        """Raises `OutOfBudgetError` at the deadline."""
        on_step(self.state)
        with ThreadPoolExecutor(self._jobs) as pool, interrupting_other_threads():
            failed_moves = 0
            for move in cycle(MOVES):
                before, cursor = self.state.best, _Cursor()
                while found_at := self._improve(move, cursor, pool, on_step):
                    cursor = found_at
                failed_moves = failed_moves + 1 if self.state.best is before else 0
                if failed_moves == len(MOVES):
                    break
        # The runs that got a candidate accepted are a biased sample, so measure again for the report.
        with suppress(ConditionError):
            self.state = replace(self.state, evidence=self._condition.calibrate(self.state.best, self._budget))

    def _improve(
        self, move: Move, start: _Cursor, pool: Executor, on_step: Callable[[ReductionState], None]
    ) -> _Cursor | None:
        """Takes the first candidate that meets the condition, and says where it was found."""
        cancelled = Event()
        try:
            for attempt in self._attempts(move, start, pool, cancelled):
                evidence, before = attempt.evidence(), self.state
                self._budget.check()
                best = before.best if evidence is None else attempt.candidate
                self.state = ReductionState(best, evidence or before.evidence, before.tried + 1, move.name)
                on_step(self.state)
                if evidence is not None:
                    return attempt.cursor
                self._rejected.add(hash(attempt.candidate))
            return None
        finally:
            cancelled.set()

    def _attempts(self, move: Move, start: _Cursor, pool: Executor, cancelled: Event) -> Iterator[_Attempt]:
        """Yields the attempts in order, and starts them early enough to keep every job busy."""
        started: deque[_Attempt] = deque()
        for cursor, candidate in self._candidates(move, start):
            started.append(_Attempt(cursor, candidate, pool.submit(self._check, candidate, cancelled)))
            while started and (len(started) >= self._jobs or started[0].future.done()):
                yield started.popleft()
        yield from started

    def _check(self, candidate: TestCase, cancelled: Event) -> Reproduction | SerialCheck | None:
        try:
            return self._condition.check(
                candidate, CancellableBudget(self._budget.within(self._candidate_seconds), cancelled)
            )
        except OutOfBudgetError:
            return None

    def _candidates(self, move: Move, start: _Cursor) -> Iterator[tuple[_Cursor, TestCase]]:
        best, offered = self.state.best, set()
        for cursor, change in _chunks(list(move.propose(best)), start if move.in_chunks else _Cursor(1, start.first)):
            self._budget.check()
            candidate = apply_change(best, change, removes_dead_code=move.removes_dead_code)
            if candidate is None or (key := hash(candidate)) in self._rejected or key in offered:
                continue
            offered.add(key)
            if candidate != best and candidate.improves_on(best):
                yield cursor, candidate


def _chunks(changes: list[Change], start: _Cursor) -> Iterator[tuple[_Cursor, Change]]:
    """Yields the remaining chunks of one length, then all of half that length, down to single changes."""
    length, first = min(start.length or len(changes), len(changes)), start.first
    while length:
        for index in range(first, len(changes), length):
            yield _Cursor(length, index), Change.of_all(changes[index : index + length])
        length, first = length // 2, 0
