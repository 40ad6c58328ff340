"""The proof of an edit, from the two texts to its outcome."""

from __future__ import annotations

from dataclasses import replace

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.budget import Budget
from ptxrw.ir.program import Program
from ptxrw.proof.edit.duties import EditGoals, EqualityGoal, paired_headers
from ptxrw.proof.edit.explanation import explained
from ptxrw.proof.edit.pairing import Pairing
from ptxrw.proof.edit.relaxations import new_licence
from ptxrw.proof.edit.sides import RoutineVersion
from ptxrw.proof.edit.unification import Link, Unification
from ptxrw.proof.ladder import Prover
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.proof.solver.queries import abstracted, shared_frontier
from ptxrw.terms.bounds import unbounded
from ptxrw.terms.term import TRUE, Term, all_of
from ptxrw.undecided import Undecided, UndecidedError

_LOCAL_DEPTHS = (0, 2)
_MOST_RETRIES = 3


def check_refinement(before: Program, after: Program, routine_name: str, budget: Budget) -> Outcome:
    """Whether on every launch each thread of `after` does what it could have done in `before`.

    Refuted means that a step of the induction fails, in a state that the routine may or may not be able to reach.
    """
    if (change := before.changed_declarations(after, routine_name)) is not None:
        return Refuted(Model({}), explanation=change)
    if before.has_legacy_floats:
        return Undecided(f"the float arithmetic of {before.target} is not modelled")
    try:
        return _Refinement(before, after, routine_name, budget).outcome()
    except UndecidedError as error:
        return error.undecided


def _claim(duty: EqualityGoal) -> Term:
    return ~duty.when | duty.old.equals(duty.new)


class _Refinement:
    def __init__(self, before: Program, after: Program, routine_name: str, budget: Budget) -> None:
        flows = [ControlFlow(program.routines[routine_name]) for program in (before, after)]
        blockwise = not all(flow.is_reducible for flow in flows)
        self._old = RoutineVersion(before, flows[0], blockwise=blockwise)
        self._new = RoutineVersion(after, flows[1], blockwise=blockwise)
        self._budget = budget
        self._pairing = Pairing(self._old, self._new)
        self._headers = paired_headers(self._old, self._new, self._pairing)
        self._duties = EditGoals(self._old, self._new, self._pairing, self._headers, budget)
        self._prover = Prover(launch_facts(self._old.routine), budget)
        self._local_prover = Prover((), budget)
        self._local_outcomes: dict[Term, Outcome] = {}
        self._highest_local_rung = Rung.NORMAL_FORM

    def outcome(self) -> Outcome:
        outcome = self._induction()
        licence = new_licence(self._old, self._new, self._pairing) if isinstance(outcome, Proved) else None
        return outcome if licence is None else Undecided(licence)

    def _induction(self) -> Outcome:
        """A register may differ between iterations where nothing sees it, so a hypothesis that fails is given up."""
        given_up: set[Link] = set()
        first, failed = self._attempt(given_up)
        while failed is not None and len(given_up) < _MOST_RETRIES:
            given_up.add(failed)
            retried, failed = self._attempt(given_up)
            if isinstance(retried, Proved):
                return retried
        return first

    def _attempt(self, given_up: set[Link]) -> tuple[Outcome, Link | None]:
        unified = Unification((self._old, self._new), self._pairing, self._headers, given_up, self._budget)
        self._merge_rewritten_values(unified)
        duties = [
            replace(duty, old=unified(duty.old), new=unified(duty.new), when=unified(duty.when))
            for duty in self._duties.resting_on(unified.link_of)
            if unified(duty.old) is not unified(duty.new)
        ]
        claim = all_of(map(_claim, duties))
        outcome = Proved(Rung.NORMAL_FORM) if claim is TRUE else self._prover.prove(claim)
        if isinstance(outcome, Refuted):
            failing = next(duty for duty in duties if not outcome.model.value(_claim(duty)))
            return replace(outcome, explanation=explained(failing, outcome.model)), failing.link
        return Proved(max(outcome.rung, self._highest_local_rung)) if isinstance(outcome, Proved) else outcome, None

    def _merge_rewritten_values(self, unified: Unification) -> None:
        """Proves each small edit where it stands, after which all that follows from it is identical again."""
        for after, before in self._pairing.operations.items():
            for register in () if after in self._pairing.unchanged else after.writes:
                if (counterpart := self._pairing.registers.get(register)) in before.writes:
                    old, new = self._old.values.after(before, counterpart), self._new.values.after(after, register)
                    if unified(old) is not unified(new) and self._holds_locally(unified(old).equals(unified(new))):
                        unified.merge(old, new)

    def _holds_locally(self, equation: Term) -> bool:
        for depth in _LOCAL_DEPTHS:
            cone = abstracted([equation], shared_frontier(equation, depth), lambda cut: unbounded(cut.width))
            claim = cone.query.condition
            if claim not in self._local_outcomes:
                self._local_outcomes[claim] = self._local_prover.prove(claim, effort=1)
            if isinstance(outcome := self._local_outcomes[claim], Proved):
                self._highest_local_rung = max(self._highest_local_rung, outcome.rung)
                return True
        return False
