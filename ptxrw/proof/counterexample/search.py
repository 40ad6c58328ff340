"""Random testing: runs both kernels on a few seeded inputs, before any proof is tried."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import islice

from ptxrw.budget import SECOND
from ptxrw.errors import InputError
from ptxrw.inputs.guessing import candidate_launches, ramp
from ptxrw.inputs.sampling import some_blocks, thread_count
from ptxrw.inputs.shrinking import fitted
from ptxrw.ir.program import parameters_of
from ptxrw.launch import AnyValue, Buffer, Dimensions, Launch
from ptxrw.launch.model import with_buffers
from ptxrw.machine.kernels import check_shape
from ptxrw.proof.counterexample.candidates import changed, constraints_of, on_both_sides, outputs_of, runs_of
from ptxrw.proof.counterexample.races import race_in
from ptxrw.proof.problem import Answer, Candidate, Problem
from ptxrw.sanitizer.execution import Execution, mismatches
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_WORK = 0.6 * SECOND  # after which no further input is begun if one has run to its end
_WORK_WITHOUT_A_RUN = 2 * SECOND  # the same, if none has
_MOST_CANDIDATES = 3
_GOOD_GUESSES = 3
_RUN_IN_FULL = 1 << 14  # threads
_MOST_THREADS = 1 << 21
_GUESSED_STEP_LIMIT = 10_000
_SIZE_STEP = 64  # bytes, to which a fitted buffer is rounded up


def search_by_running(problem: Problem) -> Iterator[Answer]:
    """Yields candidates and races. Whatever cannot be run is silently left to the provers."""
    return islice(_Search(problem).answers(), _MOST_CANDIDATES)


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._constraints = constraints_of(problem)
        self._spent_before = problem.budget.spent
        self._good_runs = 0

    def answers(self) -> Iterator[Answer]:
        launch = self._problem.first.launch
        wanted = 1 if launch else _GOOD_GUESSES
        for template in self._given(launch) if launch else self._guesses():
            before = self._good_runs
            for candidate in self._draws(template):
                spent = self._problem.budget.spent - self._spent_before
                if spent > (_WORK if self._good_runs else _WORK_WITHOUT_A_RUN) or not (yield from self._try(candidate)):
                    break
                self._good_runs += 1
            wanted -= self._good_runs > before
            if not wanted:
                return

    def _try(self, candidate: Candidate) -> Generator[Answer, None, bool]:
        """Returns whether A has run to its end and has stored something. One run has ones for undefined bits."""
        problem = self._problem
        first, second = runs_of(problem, candidate, ones=self._good_runs == 1)
        if not problem.is_launched:
            first, second = (replace(each, step_limit=_GUESSED_STEP_LIMIT) for each in (first, second))
        try:
            if (expected := first.run()).fault:
                return False
            race = race_in(problem.first, first, is_given=True) if problem.is_launched and not self._good_runs else None
            actual = second.run()
        except OutOfBudgetError:
            raise
        except UndecidedError:
            return False
        if race:
            yield race
        elif actual.fault or mismatches(expected, actual, outputs_of(problem, candidate.first)):
            yield candidate if problem.is_launched else _fitted(candidate, expected, actual)
        return problem.is_launched or bool(expected.written_regions)

    def _draws(self, template: Launch) -> Iterator[Candidate]:
        """Yields moderate contents, and then some with edge values among them."""
        parts = [part for _, _, part in template.fields()]
        is_open = any(isinstance(part, AnyValue) or (isinstance(part, Buffer) and part.is_free) for part in parts)
        others = [replace(template, random="edges", seed=template.seed + step) for step in (1, 2) if is_open]
        for launch in filter(None, map(self._constraints.repaired, [template, *others])):
            yield on_both_sides(self._problem, launch)

    def _given(self, launch: Launch) -> Iterator[Launch]:
        """Yields the launch, and then the same with integers that count upwards, in case A uses them as indices."""
        threads = max(thread_count(side.launch) for side in self._problem.sides if side.launch)
        if threads > _RUN_IN_FULL and self._problem.has_one_shape:
            launch = some_blocks(launch)
        elif threads > _MOST_THREADS:
            return
        yield from dict.fromkeys([launch, with_buffers(launch, lambda name, buffer: ramp(buffer))])

    def _guesses(self) -> Iterator[Launch]:
        """Yields guessed launches, each also with one block, for kernels that ignore their block's index."""
        first, second = (side.kernel for side in self._problem.sides)
        count = min(len(parameters_of(first)), len(parameters_of(second)))
        for own, other in zip(candidate_launches(first), candidate_launches(second), strict=False):
            # A parameter that one side does not use may still be a pointer to the other.
            pairs = zip(own.args[:count], other.args[:count], strict=True)
            args = tuple(
                theirs if isinstance(theirs, Buffer) and not isinstance(ours, Buffer) else ours
                for ours, theirs in pairs
            )
            shapes = [replace(each, args=args, kernel=first.name) for each in (own, other)]
            for launches in (shapes, [replace(each, grid=Dimensions(1)) for each in shapes]):
                yield from islice(filter(self._suits_both, filter(None, map(self._constraints.repaired, launches))), 1)

    def _suits_both(self, launch: Launch) -> bool:
        try:
            for side in self._problem.sides:
                check_shape(side.kernel, launch)
        except InputError:
            return False
        return thread_count(launch) <= _RUN_IN_FULL


def _fitted(candidate: Candidate, *executions: Execution) -> Candidate:
    """Cuts the buffers and dynamic shared memory to what the runs have used."""

    def used_size(name: str | None) -> int:
        return max(execution.used_size(name) for execution in executions)

    return changed(candidate, lambda launch: fitted(launch, used_size, _SIZE_STEP))
