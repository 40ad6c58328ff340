"""Runs both sides of a proof under the sanitizer: B may show no defect on an input on which A shows none.

Each prover argues that B is well defined in its own model of memory and of preconditions. These runs hold B to the
model of `verify B` itself, as far as a fixed amount of work allows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ptxrw.budget import SECOND
from ptxrw.launch import Launch
from ptxrw.machine.settings import only_writes_registers
from ptxrw.proof.counterexample.trials import GUESSED_STEP_LIMIT, TrialInputs
from ptxrw.proof.definedness import ill_defined, races_among
from ptxrw.proof.problem import Candidate, Problem, RaceFound, Side, with_bits_of_first
from ptxrw.sanitizer.checked_runs import LAUNCH_STEP_LIMIT, run_checked
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.runner import CheckedRun
from ptxrw.undecided import Undecided, UndecidedError

_WORK_FOR_A_RUN = 3 * SECOND
_WORK = 2 * SECOND  # after which no further input is begun
_GOOD_GUESSES = 2
_WORK_TO_THE_END = 120 * SECOND
_MOST_STEPS = 20_000_000


def defects_of_pair(problem: Problem) -> Iterator[Candidate | RaceFound | Undecided]:
    """Yields what the first input shows on which B alone has a defect. Under a launch, a race of A counts too."""
    wanted, end = 1 if problem.is_launched else _GOOD_GUESSES, problem.budget.spent + _WORK
    for candidate in _inputs(problem):
        ours = _checked(problem, problem.first, candidate.first)
        if problem.is_launched and not ours.opaque and (races := races_among(ours.defects)):
            yield ill_defined(problem.first, races)
            return
        if not (ours.fault or any(defect.is_certain for defect in ours.defects)):
            theirs = _checked(problem, problem.second, candidate.second)
            # An index that wraps is no more than a likely mistake, and the proof shows that it changes nothing.
            excused = {DefectKind.INDEX_OVERFLOW, *(defect.kind for defect in ours.defects)}
            if defects := _unexcused(theirs, excused):
                yield from [candidate] if theirs.fault else []
                yield ill_defined(problem.second, defects)
                return
            wanted -= 1
        if not wanted or problem.budget.spent > end:
            return


def defects_of_either(problem: Problem, sides: Iterable[Side], chance: float) -> Iterator[RaceFound | Undecided]:
    """Yields whatever keeps the sanitizer from calling those sides well defined under their launches.

    Stores that only their equal values excuse must be equal for all data, with at most that `chance` of error.
    """
    from ptxrw.proof.reals.equal_stores import unequal_stores
    from ptxrw.proof.reals.proof import seed_of

    for side in sides:
        assert side.launch is not None
        launch, budget = with_bits_of_first(side.launch, problem.first, side), problem.budget
        run = run_checked(side.program, side.kernel, launch, budget.unless_timed(_WORK_TO_THE_END), _MOST_STEPS)
        budget.check()
        if defects := _unexcused(run, {DefectKind.INDEX_OVERFLOW}):
            yield ill_defined(side, defects)
            return
        yield from (replace(gap, path=side.program.path) for gap in run.gaps)
        if run.has_equal_stores and not run.gaps:
            yield from unequal_stores(side, launch, seed_of(problem), chance, budget.unless_timed(_WORK_TO_THE_END))


def _unexcused(run: CheckedRun, excused: set[DefectKind]) -> list[Defect]:
    return [each for each in run.defects if each.is_certain or not (each.kind in excused or each.is_customary)]


def _inputs(problem: Problem) -> Iterator[Candidate]:
    trials = TrialInputs(problem)
    try:
        for template in trials.templates():
            yield from trials.draws(template)[:1]
    except UndecidedError:  # no launch can be guessed
        problem.budget.check()


def _checked(problem: Problem, side: Side, launch: Launch) -> CheckedRun:
    step_limit = LAUNCH_STEP_LIMIT if problem.is_launched else GUESSED_STEP_LIMIT
    budget = problem.budget.part(_WORK_FOR_A_RUN)
    run = run_checked(side.program, side.kernel, launch, budget, step_limit, only_writes_registers)
    problem.budget.check()
    return run
