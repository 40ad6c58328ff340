"""Tries the strategies in turn, from the cheapest up, and turns their answers into a report."""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.errors import UndecidedError
from ptxrw.findings import Counterexample, Report, Verdict
from ptxrw.proof.equivalence.problem import Answer, Candidate, Equivalent, Problem, Strategy, Undecided
from ptxrw.proof.equivalence.statements import check_assumptions, standing_assumptions


def decide(problem: Problem) -> Report:
    try:
        check_assumptions(problem)
    except UndecidedError as error:
        return _unknown([Undecided(str(error))])
    doubts: list[Undecided] = []
    for stage, strategy, seconds in _plan(problem):
        problem.progress(stage)
        limited = problem if seconds is None else replace(problem, deadline=problem.deadline.within(seconds))
        for answer in _answers(strategy, limited):
            outcome = _replayed(problem, answer) if isinstance(answer, Candidate) else answer
            if isinstance(outcome, Counterexample):
                return Report(Verdict.DIFFERENT, counterexample=outcome)
            if isinstance(outcome, Equivalent):
                return Report(Verdict.EQUIVALENT, assumptions=(*standing_assumptions(problem), *outcome.assumptions))
            if outcome.is_final:
                return _unknown([outcome])
            doubts.append(outcome)
    return _unknown(doubts)


def _plan(problem: Problem) -> Iterator[tuple[str, Strategy, float | None]]:
    """Each strategy with its name and its own time limit. Imports wait, since an early answer spares them."""
    from ptxrw.proof.equivalence.differences.search import search_by_running

    yield "running both kernels", search_by_running, None
    if problem.is_launched:
        from ptxrw.proof.equivalence.launched.proof import prove_launched

        yield "proving the launch", prove_launched, None


def _answers(strategy: Strategy, problem: Problem) -> Iterator[Answer]:
    try:
        yield from strategy(problem)
    except UndecidedError as error:
        yield Undecided(str(error))


def _replayed(problem: Problem, candidate: Candidate) -> Counterexample | Undecided:
    from ptxrw.proof.equivalence.differences.replay import replay

    try:
        return replay(problem, candidate)
    except UndecidedError as error:
        return Undecided(str(error))


def _unknown(doubts: list[Undecided]) -> Report:
    findings = dict.fromkeys(finding for doubt in doubts for finding in doubt.findings)
    return Report(Verdict.UNKNOWN, tuple(findings), not_checked=tuple(dict.fromkeys(map(str, doubts))))
