"""Tries the strategies in turn, from the cheapest up, and turns their answers into a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ptxrw.errors import UsageError
from ptxrw.findings import Counterexample, Report, Verdict
from ptxrw.ir.program import parameters_of
from ptxrw.launch.assumptions import parse_assumptions
from ptxrw.launch.model import argument_name
from ptxrw.machine.kernels import slots_of
from ptxrw.proof.assumptions import check_assumptions, resolve_assumptions, standing_assumptions
from ptxrw.proof.problem import MAY_NEED_A_LAUNCH, Answer, Candidate, Equivalent, Problem, RaceFound, Strategy
from ptxrw.proof.syntactic import prove_edit, prove_same
from ptxrw.undecided import Cause, OutOfBudgetError, Undecided, UndecidedError

_SECONDS_OF_A_FIRST_TRY = 5


class Stage(NamedTuple):
    name: str
    strategy: Strategy
    seconds: float | None = None  # a stage with a limit of its own is a short cut, whose failure is not reported


def decide(problem: Problem) -> Report:
    for side in problem.sides:
        if side.program.has_legacy_floats:
            return _unknown([Undecided("the floats of sm_1x targets are not modelled", path=side.program.path)])
    doubts: list[Undecided] = []
    name = "checking the assumptions"
    try:
        check_assumptions(problem)
        for stage in plan(problem):
            problem.progress(name := stage.name)
            if (report := _tried(stage, problem, doubts)) is not None:
                return report
    except UndecidedError as error:
        doubts.insert(0, Undecided(f"{error.reason} while {name}", error.kind))
    return _unknown(doubts)


def plan(problem: Problem) -> Iterator[Stage]:
    """Imports wait, since an early answer spares them. Under a launch the runs come first, as they find races."""
    same = Stage("comparing the instructions", prove_same)
    if not problem.is_launched:
        yield same
    from ptxrw.proof.counterexample.search import search_by_running

    yield Stage("running both kernels", search_by_running)
    from ptxrw.proof.per_thread.proof import prove_per_thread, prove_quickly

    if problem.has_one_shape:
        yield from [same] if problem.is_launched else []
        yield Stage("proving the edits", prove_edit)
    if problem.is_launched:
        if problem.has_one_shape:
            yield Stage("proving thread by thread", prove_quickly, _SECONDS_OF_A_FIRST_TRY)
        from ptxrw.proof.per_launch.proof import prove_launched

        yield Stage("proving the launch", prove_launched)
    if problem.has_one_shape:
        yield Stage("proving thread by thread", prove_per_thread)


def _tried(stage: Stage, problem: Problem, doubts: list[Undecided]) -> Report | None:
    """A report if the stage settles the matter. Otherwise its reasons are added to the doubts."""
    unconfirmed: list[Undecided] = []
    for answer in _answers(stage, problem):
        outcome = _replayed(problem, answer) if isinstance(answer, Candidate) else answer
        if isinstance(outcome, Counterexample):
            return Report(Verdict.DIFFERENT, counterexample=with_remedy_proved(problem, outcome))
        if isinstance(outcome, Equivalent):
            return Report(Verdict.EQUIVALENT, assumptions=(*standing_assumptions(problem), *outcome.assumptions))
        if isinstance(outcome, RaceFound):
            return Report(Verdict.UNKNOWN, tuple(dict.fromkeys(outcome.findings)), undecided=(outcome.undecided,))
        (doubts if outcome is answer else unconfirmed).append(outcome)
    doubts += unconfirmed
    return None


def _answers(stage: Stage, problem: Problem) -> Iterator[Answer]:
    budget = problem.budget if stage.seconds is None else problem.budget.within(stage.seconds)
    try:
        yield from stage.strategy(replace(problem, budget=budget))
    except UndecidedError as error:
        if stage.seconds is None and not (isinstance(error, OutOfBudgetError) and budget.seconds_left == 0):
            yield error.undecided
    problem.budget.check()


def _replayed(problem: Problem, candidate: Candidate) -> Counterexample | RaceFound | Undecided:
    from ptxrw.proof.counterexample.replay import replay

    try:
        return replay(problem, candidate)
    except UndecidedError as error:
        problem.budget.check()
        return error.undecided


def _unknown(doubts: Sequence[Undecided]) -> Report:
    if sum(doubt.kind is Cause.NEEDS_INPUT for doubt in doubts) > 1:
        doubts = [doubt for doubt in doubts if doubt is not MAY_NEED_A_LAUNCH]
    return Report(Verdict.UNKNOWN, undecided=tuple(dict.fromkeys(doubts)))


_SECONDS = 3
_SIZE_TYPES = ("u32", "s32")


def with_remedy_proved(problem: Problem, example: Counterexample) -> Counterexample:
    """The other sizes get the same bound: they are small in this input, and need not be in the next."""
    remedy = example.details.get("assume")
    if not isinstance(remedy, list) or not remedy or problem.is_launched:
        return example
    bound, slots = remedy[0].split()[-1], slots_of(parameters_of(problem.first.kernel))
    sizes = (f"{argument_name(position)} <= {bound}" for position, slot in enumerate(slots) if slot.type in _SIZE_TYPES)
    assumptions = sorted({*remedy, *sizes})
    if not _is_proved_under(problem, assumptions):
        return example
    line = f"the kernels are proved equivalent where {' and '.join(assumptions)}"
    details = {**example.details, "equivalent_if": assumptions}
    return replace(example, explanation=(*example.explanation, line), details=details)


def _is_proved_under(problem: Problem, assumptions: Sequence[str]) -> bool:
    from ptxrw.proof.per_thread.proof import prove_quickly

    try:
        further = resolve_assumptions(parse_assumptions(assumptions), problem.first.kernel)
        narrowed = replace(problem, assumptions=problem.assumptions + further, budget=problem.budget.within(_SECONDS))
        check_assumptions(narrowed)
        return any(prove_quickly(narrowed))
    except (UndecidedError, UsageError):
        return False
