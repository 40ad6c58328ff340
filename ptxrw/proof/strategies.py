"""Tries the strategies in turn, from the cheapest up, and turns their answers into a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ptxrw.findings import Counterexample, Report, Verdict
from ptxrw.proof.equivalence.problem import (
    MAY_NEED_A_LAUNCH,
    NEEDS_A_LAUNCH,
    Answer,
    Candidate,
    Equivalent,
    Problem,
    Strategy,
    Unproved,
)
from ptxrw.proof.equivalence.remedy import with_remedy_proved
from ptxrw.proof.equivalence.statements import check_assumptions, standing_assumptions
from ptxrw.proof.syntactic import prove_edit, prove_same
from ptxrw.undecided import OutOfBudgetError, Undecided, UndecidedError

_SECONDS_OF_A_FIRST_TRY = 5


class Stage(NamedTuple):
    name: str
    strategy: Strategy
    seconds: float | None = None  # a stage with a limit of its own is a short cut, whose failure is not reported


def decide(problem: Problem) -> Report:
    for side in problem.sides:
        if side.program.has_legacy_floats:
            return _unknown([Unproved("the floats of sm_1x targets are not modelled", side.program.path)])
    doubts: list[Unproved] = []
    name = "checking the assumptions"
    try:
        check_assumptions(problem)
        for stage in plan(problem):
            problem.progress(name := stage.name)
            if (report := _tried(stage, problem, doubts)) is not None:
                return report
    except UndecidedError as error:
        doubts.insert(0, Unproved(f"{error.reason} while {name}"))
    return _unknown(doubts)


def plan(problem: Problem) -> Iterator[Stage]:
    """Imports wait, since an early answer spares them. Under a launch the runs come first, as they find races."""
    same = Stage("comparing the instructions", prove_same)
    if not problem.is_launched:
        yield same
    from ptxrw.proof.counterexample.search import search_by_running

    yield Stage("running both kernels", search_by_running)
    from ptxrw.proof.per_thread.proof import prove_briskly, prove_per_thread

    if problem.has_one_shape:
        yield from [same] if problem.is_launched else []
        yield Stage("proving the edits", prove_edit)
    if problem.is_launched:
        if problem.has_one_shape:
            yield Stage("proving thread by thread", prove_briskly, _SECONDS_OF_A_FIRST_TRY)
        from ptxrw.proof.per_launch.proof import prove_launched

        yield Stage("proving the launch", prove_launched)
    if problem.has_one_shape:
        yield Stage("proving thread by thread", prove_per_thread)


def _tried(stage: Stage, problem: Problem, doubts: list[Unproved]) -> Report | None:
    """A report if the stage settles the matter. Otherwise its reasons are added to the doubts."""
    unconfirmed: list[Unproved] = []
    for answer in _answers(stage, problem):
        outcome = _replayed(problem, answer) if isinstance(answer, Candidate) else answer
        if isinstance(outcome, Counterexample):
            return Report(Verdict.DIFFERENT, counterexample=with_remedy_proved(problem, outcome))
        if isinstance(outcome, Equivalent):
            return Report(Verdict.EQUIVALENT, assumptions=(*standing_assumptions(problem), *outcome.assumptions))
        if outcome.is_final:
            return _unknown([outcome])
        (doubts if outcome is answer else unconfirmed).append(outcome)
    doubts += unconfirmed
    return None


def _answers(stage: Stage, problem: Problem) -> Iterator[Answer]:
    budget = problem.budget if stage.seconds is None else problem.budget.within(stage.seconds)
    try:
        yield from stage.strategy(replace(problem, budget=budget))
    except UndecidedError as error:
        if stage.seconds is None and not (isinstance(error, OutOfBudgetError) and budget.seconds_left == 0):
            yield Unproved(str(error))
    problem.budget.check()


def _replayed(problem: Problem, candidate: Candidate) -> Counterexample | Unproved:
    from ptxrw.proof.counterexample.replay import replay

    try:
        return replay(problem, candidate)
    except UndecidedError as error:
        problem.budget.check()
        return Unproved(str(error))


def _unknown(doubts: Sequence[Unproved]) -> Report:
    if any(doubt.reason.startswith(NEEDS_A_LAUNCH) for doubt in doubts):
        doubts = [doubt for doubt in doubts if doubt.reason != MAY_NEED_A_LAUNCH]
    findings = dict.fromkeys(finding for doubt in doubts for finding in doubt.findings)
    return Report(Verdict.UNKNOWN, tuple(findings), undecided=tuple(map(Undecided, dict.fromkeys(map(str, doubts)))))
