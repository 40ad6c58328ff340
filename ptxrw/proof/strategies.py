"""Decides equivalence: tries the strategies in turn, from the cheapest up, and turns their answers into a report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from ptxrw.budget import SECOND
from ptxrw.errors import UsageError
from ptxrw.findings import Counterexample, Report, Verdict
from ptxrw.ir.program import parameters_of
from ptxrw.launch.assumptions import parse_assumptions
from ptxrw.launch.model import argument_name
from ptxrw.machine.kernels import slots_of
from ptxrw.proof import gate
from ptxrw.proof.assumptions import check_assumptions, resolve_assumptions
from ptxrw.proof.open_floats import unmatched_fusion, with_open_floats
from ptxrw.proof.problem import (
    MAY_NEED_A_LAUNCH,
    NEEDS_TWO_LAUNCHES,
    Answer,
    Candidate,
    Equivalent,
    Problem,
    RaceFound,
    Strategy,
)
from ptxrw.proof.syntactic import prove_edit, prove_same
from ptxrw.undecided import Cause, OutOfBudgetError, Undecided, UndecidedError

_WORK_OF_A_FIRST_TRY = 5 * SECOND
_WORK_OF_A_LAST_TRY = 3 * SECOND
_WORK_OF_A_REMEDY = 3 * SECOND
_WORK_OF_A_WHOLE_GRID = 20 * SECOND
_WORK_BEYOND_ROUNDING = 90 * SECOND
_SIZE_TYPES = ("u32", "s32")


class _Stage(NamedTuple):
    name: str
    strategy: Strategy
    work: int | None = None  # a stage with a limit of its own is a short cut, whose failure is not reported
    by_class: bool = True  # it is given only the blocks that stand for all


def decide_modules(problems: Sequence[Problem], missing: Sequence[str]) -> Report:
    """Decides each pair of kernels. Two modules are different as soon as one pair is."""
    reports: dict[str, Report] = {}
    for problem in problems:
        name = problem.first.kernel.name
        report = reports[name] = decide(problem)
        if (example := report.counterexample) is not None:
            summary = f"{name}: {example.summary}" if missing or len(problems) > 1 else example.summary
            return replace(report, counterexample=replace(example, summary=summary))
    return gate.verdict_on_modules(reports, missing, problems[0])


def decide_kernel(problem: Problem) -> Report:
    return gate.verdict_on_kernel(decide(problem), problem)


def decide(problem: Problem) -> Report:
    if problem.reals and not problem.has_floats:
        problem = replace(problem, reals=False)
    report = _decide_by(_plan(problem), problem)
    may_differ = problem.is_launched and any(reason.kind is Cause.OPEN_RESULT for reason in report.undecided)
    goes_on = not (problem.reals or problem.is_translation)  # for an assembler, other rounding is a fault like any
    if (report.verdict is Verdict.DIFFERENT or may_differ) and goes_on and problem.has_floats:
        return _with_verdict_over_reals(report, problem)
    return report


def _decide_by(stages: Iterable[_Stage], problem: Problem) -> Report:
    for side in problem.sides:
        if side.program.has_legacy_floats:
            return _unknown([Undecided("the floats of sm_1x targets are not modelled", path=side.program.path)])
    reasons: list[Undecided] = []
    name, representatives = "checking the assumptions", cache(partial(_with_representatives, problem))
    try:
        check_assumptions(problem)
        for stage in stages:
            if problem.reals and stage.work is None and any(each.kind is Cause.OPEN_RESULT for each in reasons):
                stage = stage._replace(work=_WORK_OF_A_LAST_TRY)  # bits that differ in a run are seldom proved equal
            name = stage.name
            subject = representatives() if stage.by_class else problem
            problem.progress(name)
            if (report := _run_stage(stage, subject, problem, reasons)) is not None:
                return report
    except UndecidedError as error:
        reasons.insert(0, Undecided(f"{error.reason} while {name}", error.kind))
    return _unknown(reasons)


def _plan(problem: Problem) -> Iterator[_Stage]:
    """Yields the stages in order, and imports each only when it is due."""
    if problem.has_one_shape:
        yield _Stage("comparing the instructions", prove_same, by_class=False)
    from ptxrw.proof.counterexample.search import is_searched_by_class, search_by_running, search_whole_grid

    if problem.reals:
        yield from _plan_over_reals(problem)
    else:
        yield _Stage("running both kernels", search_by_running, by_class=is_searched_by_class(problem))
    from ptxrw.proof.per_thread.proof import prove_per_thread, prove_quickly

    if problem.has_one_shape and not problem.has_machine_code:
        yield _Stage("proving the edits", with_open_floats(prove_edit), by_class=False)
    if problem.has_one_shape:
        yield _Stage(
            "proving thread by thread", _with_choices(prove_quickly, problem), _WORK_OF_A_FIRST_TRY, by_class=False
        )
    if problem.is_launched:
        from ptxrw.proof.per_launch.by_templates import prove_by_templates
        from ptxrw.proof.per_launch.proof import prove_launched

        if problem.is_large:
            yield _Stage("proving the launch by templates", _with_choices(prove_by_templates, problem))
        yield _Stage("proving the launch", _with_choices(prove_launched, problem))
    else:
        from ptxrw.proof.counterexample.work_sharing import ask_for_launches

        yield _Stage("comparing how the work is shared out", ask_for_launches)
    if problem.has_one_shape:
        yield _Stage("proving thread by thread", _with_choices(prove_per_thread, problem), by_class=False)
    yield _Stage("comparing the chances to fuse", unmatched_fusion)
    from ptxrw.proof.sanitizing import defects_of_pair

    yield _Stage("running both kernels under the sanitizer", defects_of_pair)  # a defect of B is why no proof works
    if problem.is_launched and not problem.reals:
        yield _Stage("running the whole grid", search_whole_grid, _WORK_OF_A_WHOLE_GRID, by_class=False)


def _with_choices(prover: Strategy, problem: Problem) -> Strategy:
    """Wraps a prover so that A makes the choices that the ISA leaves to it."""
    if not problem.is_translation:
        return with_open_floats(prover)
    from ptxrw.proof.machine_code.sequences import with_sequences_summarised

    return with_sequences_summarised(with_open_floats(prover))


def _plan_over_reals(problem: Problem) -> Iterator[_Stage]:
    """Yields the stages that look past rounding. Those for equal bits may follow, since that implies equal reals."""
    from ptxrw.proof.reals.proof import decide_over_reals
    from ptxrw.proof.reals.search import look_at_last_blocks

    if problem.is_launched:
        yield _Stage("running the last blocks", look_at_last_blocks, by_class=False)
    yield _Stage("proving over the reals", decide_over_reals)


def _with_verdict_over_reals(report: Report, problem: Problem) -> Report:
    """Says whether a difference in bits is rounding alone. If it is not, the counterexample shows more than that."""
    from ptxrw.proof.reals.replay import candidate_of, exceeds_rounding

    budget = problem.budget.share(1 / 2).unless_timed(_WORK_BEYOND_ROUNDING)
    exact = replace(problem, reals=True, budget=budget)
    if report.counterexample and exceeds_rounding(exact, report.counterexample):
        return replace(report, over_reals=Verdict.DIFFERENT)
    real = _decide_by(_plan_over_reals(exact), exact)
    if (example := real.counterexample) is not None:
        if report.verdict is Verdict.UNKNOWN:  # only a replay shows that the ISA does not allow A that result
            replayed = _Stage("replaying", lambda _: iter([candidate_of(example)]), by_class=False)
            if not _decide_by([replayed], replace(exact, reals=False)).counterexample:
                return replace(report, counterexample=example, over_reals=real.verdict)
        return replace(real, over_reals=real.verdict)
    return replace(
        real,
        verdict=report.verdict,
        undecided=(*report.undecided, *(reason.within("over the reals") for reason in real.undecided)),
        counterexample=report.counterexample,
        over_reals=real.verdict,
    )


def _with_representatives(problem: Problem) -> Problem:
    if not problem.is_large:
        return problem
    from ptxrw.proof.representatives import with_representatives

    return with_representatives(problem)


def _run_stage(stage: _Stage, problem: Problem, asked: Problem, reasons: list[Undecided]) -> Report | None:
    """Returns a report if the stage reaches a verdict. Otherwise it adds the stage's reasons to the list.

    The stage works on `problem`, which may have fewer blocks than the one that was `asked`.
    """
    unconfirmed: list[Undecided] = []
    for answer in _answers(stage, problem):
        if isinstance(answer, Equivalent):
            return _through_gate(answer, problem, asked)
        if isinstance(outcome := _outcome_of(answer, problem), Report):
            return outcome
        (reasons if outcome is answer else unconfirmed).append(outcome)
    reasons += unconfirmed
    return None


def _through_gate(proof: Equivalent, problem: Problem, asked: Problem) -> Report:
    """Returns the final report on a proof, since what the gate holds against one it would hold against any."""
    reasons = []
    for failure in gate.failed_checks(proof, problem):
        if isinstance(outcome := _outcome_of(failure, problem), Report):
            return outcome
        reasons.append(outcome)
    return _unknown(reasons) if reasons else gate.admitted(proof, asked)


def _outcome_of(answer: Candidate | Counterexample | RaceFound | Undecided, problem: Problem) -> Report | Undecided:
    outcome = _replay(problem, answer) if isinstance(answer, Candidate) else answer
    if isinstance(outcome, Counterexample):
        return Report(Verdict.DIFFERENT, counterexample=_with_remedy_proved(problem, outcome))
    if isinstance(outcome, RaceFound):
        return Report(Verdict.UNKNOWN, tuple(dict.fromkeys(outcome.findings)), undecided=(outcome.undecided,))
    # No proof that gives both kernels one launch can work then.
    return _unknown([outcome]) if outcome == NEEDS_TWO_LAUNCHES else outcome


def _answers(stage: _Stage, problem: Problem) -> Iterator[Answer]:
    budget = problem.budget if stage.work is None else problem.budget.part(stage.work)
    try:
        yield from stage.strategy(replace(problem, budget=budget))
    except UndecidedError as error:
        if stage.work is None and not (isinstance(error, OutOfBudgetError) and budget.is_spent):
            yield error.undecided
    problem.budget.check()


def _replay(problem: Problem, candidate: Candidate) -> Counterexample | RaceFound | Undecided:
    from ptxrw.proof.counterexample.replay import replay
    from ptxrw.proof.reals.replay import replay_over_reals

    try:
        return replay_over_reals(problem, candidate) if problem.reals else replay(problem, candidate)
    except UndecidedError as error:
        problem.budget.check()
        return error.undecided


def _unknown(reasons: Sequence[Undecided]) -> Report:
    # The hint that a launch may help says nothing new beside a reason that asks for one.
    if sum(reason.kind is Cause.NEEDS_INPUT for reason in reasons) > 1:
        reasons = [reason for reason in reasons if reason is not MAY_NEED_A_LAUNCH]
    return Report(Verdict.UNKNOWN, undecided=tuple(dict.fromkeys(reasons)))


def _with_remedy_proved(problem: Problem, example: Counterexample) -> Counterexample:
    """Tries to prove the kernels equivalent under the bounds that keep an index from wrapping, and says so if they are.

    The other sizes get the same bound: they are small in this input, and need not be in the next.
    """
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
        narrowed = replace(
            problem, assumptions=problem.assumptions + further, budget=problem.budget.part(_WORK_OF_A_REMEDY)
        )
        check_assumptions(narrowed)
        proofs = (answer for answer in with_open_floats(prove_quickly)(narrowed) if isinstance(answer, Equivalent))
        return any(not any(gate.failed_checks(proof, replace(narrowed, budget=problem.budget))) for proof in proofs)
    except (UndecidedError, UsageError):
        return False
