"""Random testing: runs both kernels on a few seeded inputs, before any proof is tried and after all have failed."""

import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from ptxrw.budget import SECOND
from ptxrw.inputs.shrinking import fitted
from ptxrw.proof.counterexample.candidates import changed, outputs_of, runs_of
from ptxrw.proof.counterexample.evidence import differ_by_rounding, relative_gap
from ptxrw.proof.counterexample.trials import (
    EXACT_PATTERNS,
    GUESSED_STEP_LIMIT,
    MOST_THREADS,
    RUN_IN_FULL,
    SKEWED_PATTERNS,
    TrialInputs,
)
from ptxrw.proof.machine_code.nearest import nearest_runs
from ptxrw.proof.problem import Answer, Candidate, Problem
from ptxrw.sanitizer.execution import Execution, mismatches
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_WORK = 0.6 * SECOND  # after which no further input is begun if one has run to its end
_WORK_WITHOUT_A_RUN = 2 * SECOND  # the same, if none has
_WORK_AFTER_A_MISMATCH = 10 * SECOND  # the same, if the sides have differed in a way that does not count
_MOST_CANDIDATES = 6
_GROSS = 1 / 8  # of the usual size of a float
_GOOD_GUESSES = 3
_SIZE_STEP = 64  # bytes, to which a fitted buffer is rounded up


def search_by_running(problem: Problem) -> Iterator[Answer]:
    """Yields candidates. Whatever cannot be run is silently left to the provers."""
    return islice(_Search(problem).candidates(), _MOST_CANDIDATES)


def is_searched_by_class(problem: Problem) -> bool:
    """Says whether the search needs the classes to know which blocks of two large launches do the same work."""
    return not problem.has_one_shape and TrialInputs(problem).given_threads > RUN_IN_FULL


def search_whole_grid(problem: Problem) -> Iterator[Answer]:
    """Runs every block of a launch of which `search_by_running` has run only some."""
    trials, launch = TrialInputs(problem), problem.first.launch
    if launch and problem.has_one_shape and RUN_IN_FULL < trials.given_threads <= MOST_THREADS:
        yield from _Search(problem).among(trials.draws(launch)[:1])


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._spent = 0.0  # on these runs, and not on the replays between them
        self._good_runs = 0
        self._has_mismatched = False

    def candidates(self) -> Iterator[Candidate]:
        trials, wanted = TrialInputs(self._problem), 1 if self._problem.is_launched else _GOOD_GUESSES
        for template in trials.templates():
            before, draws = self._good_runs, trials.draws(template)
            yield from self.among(draws[:1])
            if self._good_runs > before:
                if self._has_mismatched and not before:
                    yield from self.among(trials.patterned(template, SKEWED_PATTERNS))
                yield from self.among(draws[1:])
                wanted -= 1
            if not wanted or not self._has_work_left:
                return

    @property
    def _has_work_left(self) -> bool:
        if not self._good_runs:
            return self._spent <= _WORK_WITHOUT_A_RUN
        return self._spent <= (_WORK_AFTER_A_MISMATCH if self._has_mismatched else _WORK)

    def among(self, inputs: Iterable[Candidate]) -> Iterator[Candidate]:
        for candidate in inputs:
            if self._has_work_left and (yield from self._try(candidate)):
                self._good_runs += 1

    def _try(self, candidate: Candidate) -> Generator[Candidate, None, bool]:
        """Returns whether A has run to its end and has stored something."""
        problem = self._problem
        if not (executions := self._run(candidate)):
            return False
        expected, actual = executions
        if expected.fault:
            differs = actual.fault is None
        else:
            differs = bool(actual.fault or mismatches(expected, actual, outputs_of(problem, candidate.first)))
        if differs and not self._is_open_choice(candidate, executions):
            is_first, self._has_mismatched = not self._has_mismatched, True
            if is_first and self._looks_like_rounding(candidate, executions):
                yield from islice(self._gross_differences(candidate), 1)
            yield self._fitted(candidate, executions)
        return not expected.fault and (problem.is_launched or bool(expected.written_regions))

    def _is_open_choice(self, candidate: Candidate, executions: tuple[Execution, Execution]) -> bool:
        """Says whether A leaves what its machine code does, once it fuses and approximates alike."""
        problem = self._problem
        if any(each.fault for each in executions) or not (problem.is_translation and executions[0].nondeterminism):
            return False
        ours, theirs = nearest_runs(problem, *runs_of(problem, candidate, ones=self._good_runs == 1))
        return not (ours.fault or theirs.fault or mismatches(ours, theirs, outputs_of(problem, candidate.first)))

    def _looks_like_rounding(self, candidate: Candidate, executions: tuple[Execution, Execution]) -> bool:
        outputs = outputs_of(self._problem, candidate.first)
        return not any(each.fault for each in executions) and differ_by_rounding(*executions, outputs)

    def _gross_differences(self, slight: Candidate) -> Iterator[Candidate]:
        """Looks for a fault behind what seems to be rounding, since a reader would take it for no more than that."""
        for candidate in TrialInputs(self._problem).patterned(slight.first, EXACT_PATTERNS):
            executions = self._run(candidate) if self._has_work_left else None
            if executions and _GROSS < self._relative_gap(candidate, executions) < math.inf:
                yield self._fitted(candidate, executions)

    def _relative_gap(self, candidate: Candidate, executions: tuple[Execution, Execution]) -> float:
        outputs = outputs_of(self._problem, candidate.first)
        return math.inf if any(each.fault for each in executions) else relative_gap(*executions, outputs)

    def _fitted(self, candidate: Candidate, executions: tuple[Execution, Execution]) -> Candidate:
        """Cuts guessed buffers and dynamic shared memory to what the runs have used."""

        def used_size(name: str | None) -> int:
            return max(execution.used_size(name) for execution in executions)

        if self._problem.is_launched:
            return candidate
        return changed(candidate, lambda launch: fitted(launch, used_size, _SIZE_STEP))

    def _run(self, candidate: Candidate) -> tuple[Execution, Execution] | None:
        """Returns None if a side cannot be run, or if A is undefined. One run has ones for undefined bits."""
        problem, before = self._problem, self._problem.budget.spent
        first, second = runs_of(problem, candidate, ones=self._good_runs == 1)
        if not problem.is_launched:
            first, second = (replace(each, step_limit=GUESSED_STEP_LIMIT) for each in (first, second))
        try:
            expected = first.run()
            return None if expected.fault and not expected.fault.is_abort else (expected, second.run())
        except OutOfBudgetError:
            raise
        except UndecidedError:
            return None
        finally:
            self._spent += problem.budget.spent - before
