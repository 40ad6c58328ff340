"""The quick search: runs both kernels on a few seeded inputs, before any proof is tried."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import islice

from ptxrw.errors import InputError
from ptxrw.inputs.guessing import candidate_launches, ramp
from ptxrw.inputs.sampling import some_blocks, thread_count
from ptxrw.ir.program import parameters_of
from ptxrw.launch import AnyValue, Buffer, Dimensions, Launch
from ptxrw.launch.model import with_buffers
from ptxrw.machine.kernels import check_shape
from ptxrw.proof.counterexample.candidates import Admission, changed, on_both_sides, outputs_of
from ptxrw.proof.counterexample.endings import runners_of
from ptxrw.proof.counterexample.races import race_in
from ptxrw.proof.problem import Answer, Candidate, Problem
from ptxrw.sanitizer.execution import Execution, mismatches
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_SECONDS = 0.3  # of CPU time, after which no further input is begun if one has run to its end
_SECONDS_IN_VAIN = 1.5  # and if none has
_MOST_CANDIDATES = 3
_GOOD_GUESSES = 3
_RUN_IN_FULL = 1 << 14  # threads
_MOST_THREADS = 1 << 21
_GUESSED_STEP_LIMIT = 10_000
_SIZE_STEP = 64  # bytes, to which a fitted buffer is rounded up


def search_by_running(problem: Problem) -> Iterator[Answer]:
    """What cannot be run is left to the proofs without a word."""
    return islice(_Search(problem).answers(), _MOST_CANDIDATES)


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._admission = Admission(problem)
        self._start = time.process_time()
        self._good_runs = 0

    def answers(self) -> Iterator[Answer]:
        launch = self._problem.first.launch
        wanted = 1 if launch else _GOOD_GUESSES
        for template in self._given(launch) if launch else self._guesses():
            before = self._good_runs
            for candidate in self._draws(template):
                is_late = time.process_time() - self._start > (_SECONDS if self._good_runs else _SECONDS_IN_VAIN)
                if is_late or not (yield from self._tried(candidate)):
                    break
                self._good_runs += 1
            wanted -= self._good_runs > before
            if not wanted:
                return

    def _tried(self, candidate: Candidate) -> Generator[Answer, None, bool]:
        """Returns whether A has run to its end and has stored something. One run has ones for undefined bits."""
        problem = self._problem
        first, second = runners_of(problem, candidate, ones=self._good_runs == 1)
        if not problem.is_launched:
            first, second = (replace(each, step_limit=_GUESSED_STEP_LIMIT) for each in (first, second))
        try:
            if (expected := first.run()).fault:
                return False
            race = race_in(first, is_given=True) if problem.is_launched and not self._good_runs else None
            actual = second.run()
        except OutOfBudgetError:
            raise
        except UndecidedError:
            return False
        if race:
            yield race
        elif actual.fault or mismatches(expected, actual, outputs_of(problem, candidate.first)):
            yield candidate if problem.is_launched else _fitted(candidate, expected, actual)
        return problem.is_launched or any(extent.written for extent in expected.grid.memory.extents.values())

    def _draws(self, template: Launch) -> Iterator[Candidate]:
        """Moderate contents, then some with edge values among them."""
        parts = [part for _, _, part in template.fields()]
        is_open = any(isinstance(part, AnyValue) or (isinstance(part, Buffer) and part.is_free) for part in parts)
        others = [replace(template, random="edges", seed=template.seed + step) for step in (1, 2) if is_open]
        for launch in filter(None, map(self._admission.conformed, [template, *others])):
            yield on_both_sides(self._problem, launch)

    def _given(self, launch: Launch) -> Iterator[Launch]:
        """If A faults on random contents, they may be indices."""
        threads = max(thread_count(side.launch) for side in self._problem.sides if side.launch)
        if threads > _RUN_IN_FULL and self._problem.has_one_shape:
            launch = some_blocks(launch)
        elif threads > _MOST_THREADS:
            return
        yield from dict.fromkeys([launch, with_buffers(launch, lambda name, buffer: ramp(buffer))])

    def _guesses(self) -> Iterator[Launch]:
        """Also with one block, for kernels that take no notice of their block's index."""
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
                yield from islice(filter(self._suits_both, filter(None, map(self._admission.conformed, launches))), 1)

    def _suits_both(self, launch: Launch) -> bool:
        try:
            for side in self._problem.sides:
                check_shape(side.kernel, launch)
        except InputError:
            return False
        return thread_count(launch) <= _RUN_IN_FULL


def _fitted(candidate: Candidate, *endings: Execution) -> Candidate:
    """With buffers and dynamic shared memory no larger than the runs need."""

    def end_of(ending: Execution, name: str | None) -> int:
        layout = ending.grid.memory.layout
        region = layout.dynamic_shared if name is None else layout.buffers[name]
        return ending.grid.memory.extents[region].end if region in ending.grid.memory.extents else 0

    def shrunk(name: str, buffer: Buffer) -> Buffer:
        size = (max(end_of(ending, name) for ending in endings) // _SIZE_STEP + 1) * _SIZE_STEP
        return replace(buffer, count=size // buffer.type.size, repeated=buffer.repeated[: size // buffer.type.size])

    shared = max(end_of(ending, None) for ending in endings)
    return changed(candidate, lambda launch: replace(with_buffers(launch, shrunk), shared=shared))
