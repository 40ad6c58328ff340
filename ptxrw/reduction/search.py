"""Tries the moves until none helps.

Candidates are examined ahead of their turn, side by side, but their results are taken in order. So the outcome is the
one that a single job would reach.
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
from ptxrw.records import record
from ptxrw.reduction.changes import Change, changed
from ptxrw.reduction.conditions import Allowance, Condition, ConditionError, Remainder, Reproduction
from ptxrw.reduction.moves import MOVES, Move
from ptxrw.reduction.specimen import Specimen
from ptxrw.undecided import OutOfBudgetError


@record
class ReductionState:
    """How far a search has come."""

    best: Specimen
    evidence: Reproduction
    tried: int = 0
    move: str = MOVES[0].name


class _Cursor(NamedTuple):
    """A chunk of a move's changes."""

    length: int | None = None  # None for the longest
    first: int = 0


@record
class _Attempt:
    cursor: _Cursor
    candidate: Specimen
    examination: Future[Reproduction | Remainder | None]

    def evidence(self) -> Reproduction | None:
        answer = self.examination.result()
        return answer() if callable(answer) else answer


class Reducer:
    """`standing` has the best so far, however the search ends."""

    def __init__(
        self, start: ReductionState, condition: Condition, *, jobs: int, budget: Budget, seconds_each: float
    ) -> None:
        self.standing = start
        self._condition = condition
        self._jobs = jobs
        self._budget = budget
        self._seconds_each = seconds_each
        self._rejected: set[int] = set()

    def run(self, on_step: Callable[[ReductionState], None]) -> None:
        """Raises `OutOfBudgetError` at the deadline."""
        on_step(self.standing)
        with ThreadPoolExecutor(self._jobs) as pool:
            moves_in_vain = 0
            for move in cycle(MOVES):
                before, cursor = self.standing.best, _Cursor()
                while found_at := self._improve(move, cursor, pool, on_step):
                    cursor = found_at
                moves_in_vain = moves_in_vain + 1 if self.standing.best is before else 0
                if moves_in_vain == len(MOVES):
                    break
        # The evidence so far is that of a few lucky runs. A report deserves a count that chose nothing.
        with suppress(ConditionError):
            self.standing = replace(self.standing, evidence=self._condition.study(self.standing.best, self._budget))

    def _improve(
        self, move: Move, start: _Cursor, pool: Executor, on_step: Callable[[ReductionState], None]
    ) -> _Cursor | None:
        """Takes the first candidate that meets the condition, and says where it was found."""
        called_off = Event()
        try:
            for attempt in self._attempts(move, start, pool, called_off):
                evidence, before = attempt.evidence(), self.standing
                self._budget.check()
                best = before.best if evidence is None else attempt.candidate
                self.standing = ReductionState(best, evidence or before.evidence, before.tried + 1, move.name)
                on_step(self.standing)
                if evidence is not None:
                    return attempt.cursor
                self._rejected.add(hash(attempt.candidate))
            return None
        finally:
            called_off.set()

    def _attempts(self, move: Move, start: _Cursor, pool: Executor, called_off: Event) -> Iterator[_Attempt]:
        """In order, and started early enough to keep every job busy."""
        started: deque[_Attempt] = deque()
        for cursor, candidate in self._candidates(move, start):
            started.append(_Attempt(cursor, candidate, pool.submit(self._examine, candidate, called_off)))
            while started and (len(started) >= self._jobs or started[0].examination.done()):
                yield started.popleft()
        yield from started

    def _examine(self, candidate: Specimen, called_off: Event) -> Reproduction | Remainder | None:
        try:
            return self._condition.examine(candidate, Allowance(self._budget.within(self._seconds_each), called_off))
        except OutOfBudgetError:
            return None

    def _candidates(self, move: Move, start: _Cursor) -> Iterator[tuple[_Cursor, Specimen]]:
        best, offered = self.standing.best, set()
        for cursor, change in _chunks(list(move.propose(best)), start if move.in_chunks else _Cursor(1, start.first)):
            self._budget.check()
            candidate = changed(best, change, sweeps=move.sweeps)
            if candidate is None or (key := hash(candidate)) in self._rejected or key in offered:
                continue
            offered.add(key)
            if candidate != best and candidate.improves_on(best):
                yield cursor, candidate


def _chunks(changes: list[Change], start: _Cursor) -> Iterator[tuple[_Cursor, Change]]:
    """The rest of the chunks of one length, then all of half that length, and so on down to single changes."""
    length, first = min(start.length or len(changes), len(changes)), start.first
    while length:
        for index in range(first, len(changes), length):
            yield _Cursor(length, index), Change.of_all(changes[index : index + length])
        length, first = length // 2, 0
