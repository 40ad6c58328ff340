"""The quick search: runs both kernels on a few seeded inputs, before any proof is tried."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from ptxrw.errors import InputError, OutOfTimeError, UndecidedError
from ptxrw.launch import Buffer, Dimensions, Launch
from ptxrw.machine.guessing import candidate_launches, ramp, with_buffers
from ptxrw.machine.kernels import check_shape, parameters_of
from ptxrw.proof.equivalence.differences.endings import Ending, mismatches, outputs_of, runners_of
from ptxrw.proof.equivalence.differences.inputs import Admission, changed, some_blocks, thread_count
from ptxrw.proof.equivalence.differences.races import race_in
from ptxrw.proof.equivalence.problem import Answer, Candidate, Problem

_SECONDS = 0.35  # of CPU time, after which no further input is begun if one has run to its end
_MOST_SECONDS = 3
_MOST_CANDIDATES = 3
_RUN_IN_FULL = 1 << 14  # threads
_MOST_THREADS = 1 << 21
_GUESSED_STEP_LIMIT = 20_000
_SIZE_STEP = 64  # bytes, to which a fitted buffer is rounded up
_DRAWS = (("moderate", 0), ("edges", 1), ("edges", 2), ("moderate", 3))


def search_by_running(problem: Problem) -> Iterator[Answer]:
    """What cannot be run is left to the proofs without a word."""
    try:
        yield from islice(_Search(problem).answers(), _MOST_CANDIDATES)
    except OutOfTimeError:
        raise
    except UndecidedError:
        return


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._admission = Admission(problem)
        self._start = time.process_time()
        self._has_run = False

    def answers(self) -> Iterator[Answer]:
        problem = self._problem
        for candidate in self._given() if problem.is_launched else self._guessed():
            if time.process_time() - self._start > (_SECONDS if self._has_run else _MOST_SECONDS):
                return
            first, second = runners_of(problem, candidate)
            if not problem.is_launched:
                first, second = (replace(each, step_limit=_GUESSED_STEP_LIMIT) for each in (first, second))
            if (expected := first.run()).fault:
                continue
            if problem.is_launched and not self._has_run and (race := race_in(first, is_given=True)):
                yield race
                return
            self._has_run |= problem.is_launched or any(each.written for each in expected.grid.memory.extents.values())
            actual = second.run()
            if actual.fault or mismatches(expected, actual, outputs_of(problem, candidate.first)):
                yield candidate if problem.is_launched else _fitted(candidate, expected, actual)

    def _given(self) -> Iterator[Candidate]:
        first, second = (side.launch for side in self._problem.sides)
        assert first is not None and second is not None
        whole = Candidate(first, second)
        threads = max(thread_count(first), thread_count(second))
        if threads > _RUN_IN_FULL and self._problem.has_one_shape:
            whole = changed(whole, some_blocks)
        elif threads > _MOST_THREADS:
            return
        tamed = with_buffers(whole.first, lambda name, buffer: ramp(buffer))
        for template in (whole.first, tamed):
            for launch in _draws(template):
                if launch := self._admission.conformed(launch):
                    inputs = {
                        "args": launch.args,
                        "globals": launch.globals,
                        "seed": launch.seed,
                        "random": launch.random,
                    }
                    yield Candidate(launch, replace(whole.second, **inputs))
            if self._has_run:
                return

    def _guessed(self) -> Iterator[Candidate]:
        """Each guess is varied only if it runs. The kernel that asks more of a launch leads."""
        for guess in self._common_guesses():
            for number, launch in enumerate(_draws(guess)):
                self._has_run, had_run = False, self._has_run
                has_time = not had_run or time.process_time() - self._start < _SECONDS
                if has_time:
                    yield Candidate(launch, replace(launch, kernel=self._problem.second.kernel.name))
                is_good, self._has_run = self._has_run, self._has_run or had_run
                if not is_good or (had_run and number == 0):
                    break

    def _common_guesses(self) -> Iterator[Launch]:
        first, second = (side.kernel for side in self._problem.sides)
        count = min(len(parameters_of(first)), len(parameters_of(second)))
        for own, other in zip(candidate_launches(first), candidate_launches(second), strict=False):
            # A parameter that one side does not use may still be a pointer to the other.
            pairs = zip(own.args[:count], other.args[:count], strict=True)
            args = tuple(
                theirs if isinstance(theirs, Buffer) and not isinstance(ours, Buffer) else ours
                for ours, theirs in pairs
            )
            shapes = (self._admission.conformed(replace(each, args=args, kernel=first.name)) for each in (own, other))
            if launch := next((each for each in shapes if each and self._suits_both(each)), None):
                yield launch
                if launch.grid == Dimensions(2) and (
                    single := self._admission.conformed(replace(launch, grid=Dimensions(1)))
                ):
                    yield single

    def _suits_both(self, launch: Launch) -> bool:
        try:
            for side in self._problem.sides:
                check_shape(side.kernel, launch)
        except InputError:
            return False
        return thread_count(launch) <= _RUN_IN_FULL


def _draws(launch: Launch) -> Iterator[Launch]:
    yield launch
    for kind, step in _DRAWS[1:]:
        yield replace(launch, random="edges" if kind == "edges" else "moderate", seed=launch.seed + step)


def _fitted(candidate: Candidate, *endings: Ending) -> Candidate:
    """With buffers and dynamic shared memory no larger than the runs need."""

    def end_of(ending: Ending, name: str | None) -> int:
        layout = ending.grid.memory.layout
        region = layout.dynamic_shared if name is None else layout.buffers[name]
        return ending.grid.memory.extents[region].end if region in ending.grid.memory.extents else 0

    def shrunk(name: str, buffer: Buffer) -> Buffer:
        size = (max(end_of(ending, name) for ending in endings) // _SIZE_STEP + 1) * _SIZE_STEP
        return replace(buffer, count=size // buffer.type.size, repeated=buffer.repeated[: size // buffer.type.size])

    shared = max(end_of(ending, None) for ending in endings)
    return changed(candidate, lambda launch: replace(with_buffers(launch, shrunk), shared=shared))
