"""The inputs to try both kernels on: the user's launch or guessed ones, each with several kinds of contents."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from random import Random
from typing import TypeAlias

from ptxrw.errors import InputError
from ptxrw.inputs.guessing import candidate_launches, ramp
from ptxrw.inputs.sampling import some_blocks, thread_count
from ptxrw.ir.program import parameters_of
from ptxrw.launch import AnyValue, Buffer, Dimensions, Launch
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import with_buffers
from ptxrw.machine.kernels import check_shape
from ptxrw.proof.counterexample.candidates import constraints_of, on_both_sides
from ptxrw.proof.problem import Candidate, Problem

GUESSED_STEP_LIMIT = 10_000
RUN_IN_FULL = 1 << 14  # threads
MOST_THREADS = 1 << 21
_PERIOD = 4093  # a prime, so that a pattern does not line up with the rows of a matrix

Pattern: TypeAlias = Callable[[int, Random], float]
"""Gives the float at an index."""

# Small integers make sums and products exact, and with gains of one a recurrence forgets nothing.
EXACT_PATTERNS: tuple[Pattern, ...] = (
    lambda index, random: random.choice((-1, 1)),
    lambda index, random: -random.randrange(4),
)
# Floats around zero hide a lost rescale, a misplaced epsilon or a counted padding below the error of `.approx`.
SKEWED_PATTERNS: tuple[Pattern, ...] = (
    lambda index, random: index / 4 + random.random(),
    lambda index, random: random.gauss(0, 0.001),
    lambda index, random: random.gauss(4, 1),
)


class TrialInputs:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._constraints = constraints_of(problem)

    def templates(self) -> Iterator[Launch]:
        """Yields launches of A, the likeliest first. Of a large grid, they have only some blocks."""
        launch = self._problem.first.launch
        if launch is None:
            return self._guesses()
        if self.given_threads > RUN_IN_FULL and self._problem.has_one_shape:
            launch = some_blocks(launch)
        elif self.given_threads > MOST_THREADS:
            return iter(())
        # Integers that count upwards suit a kernel that uses them as indices.
        return iter(dict.fromkeys([launch, with_buffers(launch, lambda name, buffer: ramp(buffer))]))

    @property
    def given_threads(self) -> int:
        return max((thread_count(side.launch) for side in self._problem.sides if side.launch), default=0)

    def draws(self, template: Launch) -> list[Candidate]:
        """Returns moderate contents, and then some with edge values among them."""
        parts = [part for _, _, part in template.fields()]
        is_open = any(isinstance(part, AnyValue) or (isinstance(part, Buffer) and part.is_free) for part in parts)
        others = [replace(template, random="edges", seed=template.seed + step) for step in (1, 2) if is_open]
        return [each for launch in (template, *others) for each in self._within_assumptions(launch)]

    def patterned(self, template: Launch, patterns: Iterable[Pattern]) -> Iterator[Candidate]:
        """Yields the launch with each pattern in its free buffers of floats."""
        for pattern in patterns:
            if (launch := with_buffers(template, partial(with_pattern, pattern))) != template:
                yield from self._within_assumptions(launch)

    def _within_assumptions(self, launch: Launch) -> Iterator[Candidate]:
        if repaired := self._constraints.repaired(launch):
            yield on_both_sides(self._problem, repaired)

    def _guesses(self) -> Iterator[Launch]:
        """Yields guessed launches, each also with one block, for kernels that ignore their block's index."""
        first, second = (side.kernel for side in self._problem.sides)
        count = min(len(parameters_of(first)), len(parameters_of(second)))
        # PTX says more about its parameters than machine code does.
        typed = [side for side in self._problem.sides if not side.program.is_machine_code] or self._problem.sides
        guessed = [candidate_launches(side.program, side.kernel) for side in (typed[0], typed[-1])]
        for own, other in zip(*guessed, strict=False):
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
        return thread_count(launch) <= RUN_IN_FULL


def with_pattern(pattern: Pattern, name: str, buffer: Buffer) -> Buffer:
    if not (buffer.is_free and isinstance(buffer.type, FloatType)):
        return buffer
    random, largest = Random(name), buffer.type.decode(buffer.type.largest)
    values = (min(pattern(index, random), largest) for index in range(min(buffer.count, _PERIOD)))
    return replace(buffer, repeated=tuple(map(buffer.type.encode, values)))
