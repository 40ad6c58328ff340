"""Looks for an input on which two kernels differ by far more than rounding.

Floats around zero hide many faults: a lost rescale needs a maximum that comes late, a misplaced epsilon a tiny
variance, a skipped tile zeros. So each launch is tried with several shapes of data. A gross gap is confirmed at once,
and a slight one only if no shape of data makes it larger.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from random import Random

from ptxrw.budget import SECOND
from ptxrw.findings import Counterexample
from ptxrw.inputs.sampling import thread_count
from ptxrw.launch import AnyValue, Buffer, Dimensions, Launch
from ptxrw.launch.model import with_buffers
from ptxrw.proof.counterexample.candidates import constraints_of, on_both_sides
from ptxrw.proof.counterexample.trials import MOST_THREADS, Pattern, TrialInputs, with_pattern
from ptxrw.proof.problem import Answer, Candidate, Problem
from ptxrw.proof.reals.replay import MAY_BE_ROUNDING, Discrepancy, Suspects
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_WORK = 25 * SECOND  # after which no further input is begun
_WORK_WITHOUT_A_LAUNCH = SECOND
_FILLING_WORK = 0.02 * SECOND
_GROSS, _SLIGHT = 2.0**-5, 2.0**-15  # as shares of a result
_MOST_SLIGHT_TRIES = 2
_MOST_SETBACKS = 8  # gross gaps that are not confirmed, for each launch
_MIXTURES = 6
_GUESSES = 3
_FEW_THREADS, _FEW_ELEMENTS = 1 << 16, 1 << 21  # a launch of no more is run whole

_PATTERNS: Mapping[str, Pattern] = {
    "numbers of either sign up to about 12": lambda index, random: random.gauss(0, 4),
    "rising rows": lambda index, random: index / 4 + random.random(),
    "numbers with a tiny variance": lambda index, random: random.gauss(0, 0.001),
    "small integers, none above zero": lambda index, random: -random.randrange(4),
    "numbers with a large mean": lambda index, random: random.gauss(4, 1),
    "ones of either sign": lambda index, random: random.choice((-1, 1)),
    "zeros with a few ones": lambda index, random: random.random() < 1 / 64,
    "slowly rising rows": lambda index, random: index / 1024 + random.random() / 8,
    "falling rows": lambda index, random: -index / 4 - random.random(),
    "numbers between 0 and 1": lambda index, random: random.random(),
    "long runs of zeros": lambda index, random: random.gauss(0, 1) * (index > 3000),
    "zeros": lambda index, random: 0,
}


def search_over_reals(problem: Problem, suspects: Suspects | None = None) -> Iterator[Answer]:
    """Looks only at the `suspects`, if a proof has run the whole of both launches and has left only those."""
    end = problem.budget.spent + (_WORK if problem.is_launched else _WORK_WITHOUT_A_LAUNCH)
    shapes = list(_shapes(problem, is_whole=suspects is not None))
    slight: list[tuple[float, Candidate, Mapping[str, str]]] = []
    patience = _MOST_SETBACKS * len(shapes)
    for candidate, contents in _inputs(problem, shapes):
        if problem.budget.spent > end or patience <= 0:
            break
        if (found := _discrepancy(problem, candidate, suspects)) is None:
            patience -= _MOST_SETBACKS // 2
        elif found.size >= _GROSS:
            yield _confirmed(found, contents)
            patience -= _MOST_SETBACKS if found.is_fault else 1  # other floats seldom change how a run ends
        elif found.size:
            slight.append((found.size, candidate, contents))
    for size, candidate, contents in sorted(slight, key=lambda each: -each[0])[:_MOST_SLIGHT_TRIES]:
        yield _confirmed(Discrepancy(problem, candidate, suspects), contents) if size >= _SLIGHT else MAY_BE_ROUNDING


def look_at_last_blocks(problem: Problem) -> Iterator[Answer]:
    """Runs the ragged end of a large launch once, which costs little beside a proof."""
    if not _is_small(problem):
        candidate, contents = next(_inputs(problem, list(islice(_shapes(problem), 1))), (None, {}))
        if candidate and (found := _discrepancy(problem, candidate)) and found.size >= _GROSS:
            answer = _confirmed(found, contents)
            yield from [answer] if isinstance(answer, Counterexample) else []


def _discrepancy(problem: Problem, candidate: Candidate, suspects: Suspects | None = None) -> Discrepancy | None:
    try:
        return Discrepancy(problem, candidate, suspects)
    except OutOfBudgetError:
        raise
    except UndecidedError:  # the provers say why a kernel cannot be run
        return None


def _confirmed(found: Discrepancy, contents: Mapping[str, str]) -> Answer:
    try:
        return found.confirmed(contents)
    except OutOfBudgetError:
        raise
    except UndecidedError as error:
        return error.undecided


def _is_small(problem: Problem) -> bool:
    launches = [side.launch for side in problem.sides if side.launch]
    if all(thread_count(each) == each.block.volume for each in launches):
        return True
    counts = (buffer.count for each in launches for buffer in each.buffers.values())
    return max(map(thread_count, launches)) <= _FEW_THREADS and max(counts, default=0) <= _FEW_ELEMENTS


def _shapes(problem: Problem, *, is_whole: bool = False) -> Iterator[Candidate]:
    """Yields the launches to fill. Of a large grid, they have the last block of each side, or the first."""
    first, second = (side.launch for side in problem.sides)
    if first is None or second is None:
        yield from (on_both_sides(problem, each) for each in islice(TrialInputs(problem).templates(), _GUESSES))
    elif is_whole or _is_small(problem):
        yield Candidate(first, second)
    else:
        for place in (-1, 0):
            yield Candidate(_with_one_block(first, place), _with_one_block(second, place))
        if max(map(thread_count, (first, second))) <= MOST_THREADS:
            yield Candidate(first, second)


def _with_one_block(launch: Launch, place: int) -> Launch:
    corner = Dimensions(*(place % size for size in launch.grid))
    return replace(launch, only_blocks=(launch.only_blocks[place] if launch.only_blocks else corner,))


def _inputs(problem: Problem, shapes: list[Candidate]) -> Iterator[tuple[Candidate, Mapping[str, str]]]:
    """Yields each launch with the contents that it has, then with each pattern, then with one for each buffer."""
    constraints = constraints_of(problem)
    for seed, patterns in enumerate(_choices_of_patterns(shapes)):
        for shape in shapes:
            launch = with_buffers(replace(shape.first, seed=shape.first.seed + seed), partial(_filled, patterns))
            if (repaired := constraints.repaired(launch)) and (seed == 0 or _has_open_values(shape.first)):
                both = on_both_sides(problem, repaired)
                filled = [name for name, buffer in launch.buffers.items() if buffer != shape.first.buffers[name]]
                problem.budget.charge(_FILLING_WORK * len(filled))
                contents = {name: patterns[name] for name in filled}
                yield Candidate(both.first, replace(both.second, only_blocks=shape.second.only_blocks)), contents


def _has_open_values(launch: Launch) -> bool:
    parts = (part for _, _, part in launch.fields())
    return any(isinstance(part, AnyValue) or (isinstance(part, Buffer) and part.is_free) for part in parts)


def _choices_of_patterns(shapes: list[Candidate]) -> Iterator[Mapping[str, str]]:
    names = list(dict.fromkeys(name for shape in shapes for name in shape.first.buffers))
    yield {}
    yield from (dict.fromkeys(names, pattern) for pattern in _PATTERNS)
    for seed in range(_MIXTURES):
        yield dict(zip(names, Random(seed).choices(list(_PATTERNS), k=len(names)), strict=True))


def _filled(patterns: Mapping[str, str], name: str, buffer: Buffer) -> Buffer:
    return with_pattern(_PATTERNS[patterns[name]], name, buffer) if patterns else buffer
