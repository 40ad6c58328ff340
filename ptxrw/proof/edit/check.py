"""Runs the proof of an edit, from the two programs to its outcome."""

from collections.abc import Callable
from dataclasses import replace

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.budget import Budget
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import Operation, Program
from ptxrw.ir.steps import Precondition
from ptxrw.proof.edit.fusion import changed_fusion
from ptxrw.proof.edit.goals import EditGoals, explain_failure, paired_headers
from ptxrw.proof.edit.pairing import Pairing
from ptxrw.proof.edit.unification import LoopInvariant, Unification
from ptxrw.proof.edit.versions import RoutineVersion
from ptxrw.proof.ladder import Prover
from ptxrw.proof.model import Model
from ptxrw.proof.open_results import may_give_any_nan, open_nans
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.proof.solver.queries import abstracted, shared_frontier
from ptxrw.terms.bounds import unbounded
from ptxrw.terms.term import TRUE, Term, all_of
from ptxrw.undecided import Cause, Undecided, UndecidedError

_LOCAL_DEPTHS = (0, 2)
_MOST_RETRIES = 3


def check_refinement(before: Program, after: Program, routine_name: str, budget: Budget) -> Outcome:
    """Whether an edit is safe: each thread does what it could have done before, and gives the same floats on a GPU.

    So the NaNs are those of sm_90 as before and no more of them are open, and ptxas has the same chances to fuse.
    """
    return _checked(_Refinement.of_a_fix, before, after, routine_name, budget)


def check_simulation(before: Program, after: Program, routine_name: str, budget: Budget) -> Outcome:
    """Whether on every launch each thread of `after` does what it could have done in `before`, by their steps alone.

    Refuted means that a step of the induction fails, in a state that the routine may or may not be able to reach.
    """
    return _checked(_Refinement.outcome, before, after, routine_name, budget)


def _checked(
    check: Callable[["_Refinement"], Outcome], before: Program, after: Program, routine_name: str, budget: Budget
) -> Outcome:
    if (change := before.changed_declarations(after, routine_name)) is not None:
        return Refuted(Model({}), explanation=change)
    if before.has_legacy_floats:
        return Undecided(f"the float arithmetic of {before.target} is not modelled")
    try:
        return check(_Refinement(before, after, routine_name, budget))
    except UndecidedError as error:
        return error.undecided


def _relaxation(operation: Operation) -> str | None:
    """Describes the freedom that an operation gives the assembler beyond what its steps say, if it gives any."""
    if any(requirement.kind is Precondition.STATE_SPACE for requirement in operation.requirements()):
        return f"lets ptxas assume the state space of an address (`{operation.kind}`)"
    return None


def _with_open_nans(program: Program, routine_name: str) -> Program:
    routine = program.routines[routine_name]
    rewrite = RoutineRewrite(routine)
    open_nans(rewrite, routine)
    return program.with_routines({routine_name: rewrite.routine()})


class _Refinement:
    def __init__(self, before: Program, after: Program, routine_name: str, budget: Budget) -> None:
        flows = [ControlFlow(program.routines[routine_name]) for program in (before, after)]
        blockwise = not all(flow.is_reducible for flow in flows)
        self._old = RoutineVersion(before, flows[0], blockwise=blockwise)
        self._new = RoutineVersion(after, flows[1], blockwise=blockwise)
        self._programs = before, after
        self._budget = budget
        self._pairing = Pairing(self._old, self._new)
        self._headers = paired_headers(self._old, self._new, self._pairing)
        self._goals = EditGoals(self._old, self._new, self._pairing, self._headers, budget)
        self._prover = Prover(launch_facts(self._old.routine), budget)
        self._local_prover = Prover((), budget)
        self._local_outcomes: dict[Term, Outcome] = {}
        self._highest_local_rung = Rung.NORMAL_FORM

    def outcome(self) -> Outcome:
        outcome = self._induction()
        relaxation = self._new_relaxation() if isinstance(outcome, Proved) else None
        return outcome if relaxation is None else Undecided(relaxation)

    def of_a_fix(self) -> Outcome:
        if not isinstance(outcome := self.outcome(), Proved):
            return outcome
        if (change := changed_fusion(self._old, self._new, self._pairing)) is not None:
            return Undecided(change, Cause.NOT_PROVED)
        if line := self._line_with_newly_open_nan():
            return Undecided(f"line {line} of the new code may give any NaN where the old did not", Cause.NOT_PROVED)
        return outcome

    def _line_with_newly_open_nan(self) -> int | None:
        """Repeats the proof with open NaNs, if the edit brings in a float operation."""
        kept = {after for after, before in self._pairing.operations.items() if after.kind == before.kind}
        if not (
            added := [
                each
                for each in self._new.routine.operations_where(may_give_any_nan)
                if each not in kept and self._new.flow.is_reachable(each)
            ]
        ):
            return None
        name = self._new.routine.name
        before, after = (_with_open_nans(program, name) for program in self._programs)
        is_proved = isinstance(_Refinement(before, after, name, self._budget).outcome(), Proved)
        return None if is_proved else added[0].line

    def _new_relaxation(self) -> str | None:
        """Describes the first operation that gives the assembler a freedom which the old code did not give."""
        old_texts = {operation.text for operation in self._old.operations}
        for after in self._new.operations:
            if after.text not in old_texts and (relaxation := _relaxation(after)) is not None:
                before = self._pairing.operations.get(after)
                if before is None or _relaxation(before) != relaxation:
                    return f"line {after.line} of the new code {relaxation}"
        return None

    def _induction(self) -> Outcome:
        """Retries without an invariant that fails, since a register may differ where nothing observes it."""
        dropped: set[LoopInvariant] = set()
        first, failed = self._attempt(dropped)
        while failed is not None and len(dropped) < _MOST_RETRIES:
            dropped.add(failed)
            retried, failed = self._attempt(dropped)
            if isinstance(retried, Proved):
                return retried
        return first

    def _attempt(self, dropped: set[LoopInvariant]) -> tuple[Outcome, LoopInvariant | None]:
        """Returns the outcome without those invariants, and the invariant that failed, if one did."""
        unified = Unification((self._old, self._new), self._pairing, self._headers, dropped, self._budget)
        self._merge_rewritten_values(unified)
        goals = [
            replace(goal, old=unified(goal.old), new=unified(goal.new), when=unified(goal.when))
            for goal in self._goals.with_invariants(unified.invariant_of)
            if unified(goal.old) is not unified(goal.new)
        ]
        claim = all_of(goal.claim for goal in goals)
        outcome = Proved(Rung.NORMAL_FORM) if claim is TRUE else self._prover.prove(claim)
        if isinstance(outcome, Refuted):
            failing = next(goal for goal in goals if not outcome.model.value(goal.claim))
            return replace(outcome, explanation=explain_failure(failing, outcome.model)), failing.invariant
        return Proved(max(outcome.rung, self._highest_local_rung)) if isinstance(outcome, Proved) else outcome, None

    def _merge_rewritten_values(self, unified: Unification) -> None:
        """Proves each rewritten value equal to the old one locally, so that all terms built on it are identical."""
        for after, before in self._pairing.operations.items():
            for register in () if after in self._pairing.unchanged else after.writes:
                if (counterpart := self._pairing.registers.get(register)) in before.writes:
                    old, new = self._old.values.after(before, counterpart), self._new.values.after(after, register)
                    if unified(old) is not unified(new) and self._holds_locally(unified(old).equals(unified(new))):
                        unified.merge(old, new)

    def _holds_locally(self, equation: Term) -> bool:
        """Tries the cone in which the sides differ, with little effort and without the facts of the launch."""
        for depth in _LOCAL_DEPTHS:
            cone = abstracted([equation], shared_frontier(equation, depth), lambda cut: unbounded(cut.width))
            claim = cone.query.condition
            if claim not in self._local_outcomes:
                self._local_outcomes[claim] = self._local_prover.prove(claim, effort=1)
            if isinstance(outcome := self._local_outcomes[claim], Proved):
                self._highest_local_rung = max(self._highest_local_rung, outcome.rung)
                return True
        return False
