"""Proves that two launches leave the same real numbers, by comparing their fingerprints at random points."""

import math
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b

from ptxrw.budget import SECOND, Budget
from ptxrw.findings import Counterexample
from ptxrw.launch import Launch
from ptxrw.launch.labels import element_name
from ptxrw.machine.lanes import Indices
from ptxrw.machine.reals.field import Trial
from ptxrw.machine.reals.fingerprints import RealRun, chance_of_error, run_over_reals, trials_needed
from ptxrw.proof.counterexample.candidates import outputs_of
from ptxrw.proof.problem import Answer, Equivalent, Problem, Side, with_bits_of_first
from ptxrw.proof.reals.search import search_over_reals
from ptxrw.undecided import Cause, Undecided, UndecidedError

NEEDS_A_LAUNCH = Undecided(
    "a proof over the reals is for one size of problem: give --launch, once for both kernels or once for each",
    Cause.NEEDS_INPUT,
)
_WORK_OF_A_TRIAL = 120 * SECOND
_STANDING = (
    "floats are real numbers: inputs are finite, zero has no sign, and nothing overflows or is rounded, even in `cvt`",
    "no divisor is zero, and no root or logarithm is taken outside its domain, in either kernel",
    "the buffers are distinct, each is aligned to 256 bytes, and nothing else about their addresses matters",
)


class _UnequalError(UndecidedError):
    """Some elements have different fingerprints. That shows nothing, but it tells the search where to look."""

    def __init__(self, suspects: Mapping[str, Indices], launch: Launch) -> None:
        name, indices = next(iter(suspects.items()))
        others = sum(map(len, suspects.values())) - 1
        elements = element_name(name, launch.views_of(name), int(indices[0])) + f" and {others:,} more" * (others > 0)
        reason = f"the laws of the real numbers do not show that both leave the same in {elements}"
        super().__init__(reason, kind=Cause.NOT_PROVED)
        self.suspects = suspects


def decide_over_reals(problem: Problem) -> Iterator[Answer]:
    """Yields a proof, or else why there is none and what the search for a difference finds."""
    suspects = None
    try:
        proof, is_restricted = _prove(problem)
    except UndecidedError as error:
        problem.budget.check()
        suspects = error.suspects if isinstance(error, _UnequalError) else None
        yield error.undecided
    else:
        if is_restricted:  # the proof says nothing of the inputs on which B alone gives a NaN
            problem.progress("looking for a zero divisor")
            yield from (each for each in search_over_reals(problem) if isinstance(each, Counterexample))
        yield proof
        return
    problem.progress("looking for more than rounding")
    yield from search_over_reals(problem, suspects)


def _prove(problem: Problem) -> tuple[Equivalent, bool]:
    """Returns the proof, and whether B has a divisor or a root that A has not.

    Raises `UndecidedError` if there is no proof. The gate must still show that neither side has a race.
    """
    if not problem.is_launched:
        raise NEEDS_A_LAUNCH.as_error()
    if problem.may_alias:
        raise UndecidedError("a launch gives each argument a buffer of its own, so it does not cover --may-alias")
    seed = seed_of(problem)
    runs = _agreeing_runs(problem, Trial(f"{seed} 0"))
    chance = chance_of_error(runs)
    trials = trials_needed(chance)
    for number in range(1, trials):
        _agreeing_runs(problem, Trial(f"{seed} {number}"))
    bound = math.ceil(trials * math.log2(chance))
    assumptions = (
        *_STANDING,
        *(
            f"taken as exact in {label}: {'; '.join(run.exact)}"
            for label, run in zip("AB", runs, strict=True)
            if run.exact
        ),
        f"a randomised identity test has not erred, the chance of which is at most 2^{bound}",
    )
    sequential = tuple(side.label for side, run in zip(problem.sides, runs, strict=True) if run.is_sequential)
    narrowing = tuple(_narrowing(problem.sides, runs))
    proof = Equivalent(assumptions, chance_of_error=2.0**bound, narrowing=narrowing, sequential=sequential)
    return proof, runs[1].restricts_more_than(runs[0])


def seed_of(problem: Problem) -> str:
    """Seeds the trials, so that a verdict repeats and yet no kernel can be written with its random points in mind."""
    texts = (operation.text for side in problem.sides for each in side.routines for operation in each.operations)
    return blake2b("\n".join(texts).encode(errors="replace")).hexdigest()


def _agreeing_runs(problem: Problem, trial: Trial) -> list[RealRun]:
    budget = problem.budget.unless_timed(_WORK_OF_A_TRIAL)
    first, second = runs = [_run(problem, side, trial, budget) for side in problem.sides]
    assert problem.first.launch is not None
    ours, theirs = ({**run.variables, **run.buffers} for run in (first, second))
    names = {output.name for output in outputs_of(problem, problem.first.launch)}
    for name in filter(problem.compares, sorted({*first.variables, *second.variables})):
        if name not in names or name not in ours or name not in theirs:
            raise UndecidedError(f"only one of the kernels writes {name}", kind=Cause.NOT_PROVED)
    differences = {name: ours[name].differences(theirs[name]) for name in sorted(names & ours.keys())}
    if suspects := {name: indices for name, indices in differences.items() if len(indices)}:
        raise _UnequalError(suspects, problem.first.launch)
    return runs


def _run(problem: Problem, side: Side, trial: Trial, budget: Budget) -> RealRun:
    assert side.launch is not None
    problem.progress(f"running {side.label} over the reals")
    launch = with_bits_of_first(side.launch, problem.first, side)
    try:
        return run_over_reals(side.program, side.kernel, launch, trial, budget)
    except UndecidedError as error:
        raise error.at(path=side.program.path) from None


def _narrowing(sides: Sequence[Side], runs: Sequence[RealRun]) -> Iterator[str]:
    """Names a side whose least or whose most precise float type is narrower than that of the other."""
    formats = [sorted(run.rounded, key=lambda form: form.fraction_bits) for run in runs]
    for own, other in ((1, 0), (0, 1)) if all(formats) else ():
        side, rival = sides[own], sides[other].label
        if (least := formats[own][0]).fraction_bits < formats[other][0].fraction_bits:
            place, limit = side.place(runs[own].rounded[least]), formats[other][0]
            yield f"{side.label} rounds through {least} at {place}, and {rival} through nothing below {limit}"
        elif formats[own][-1].fraction_bits < formats[other][-1].fraction_bits:
            yield f"{side.label} computes in nothing above {formats[own][-1]}, and {rival} in {formats[other][-1]}"
