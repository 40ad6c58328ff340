"""Proof obligations, and the sequence of abstractions by which each is attempted."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from ptxrw.budget import Budget
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Rung
from ptxrw.proof.solver.queries import Abstraction, Query, abstracted, relevant_facts, shared_frontier
from ptxrw.proof.solver.search import EFFORTS, Answer, QuerySolver, sampled_model
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import FALSE, Term, all_of
from ptxrw.terms.walk import subterms

_CONE_DEPTHS = (0, 2)
_LARGEST_UNSWEPT = 600  # terms in a cone that goes to a solver without SAT sweeping
_LARGEST_LOCAL_CONE = 120
_WORK_PER_ABSTRACTED_TERM = 15


class FactSet:
    """Facts, with the normal forms and ranges that they allow."""

    def __init__(self, given: Sequence[Term], budget: Budget) -> None:
        self.given = tuple(given)
        self.normaliser = Normaliser(given, budget)

    @cached_property
    def contradictory(self) -> bool:
        return FALSE in self.normaliser.literals

    @cached_property
    def unknowns_by_literal(self) -> dict[Term, frozenset[Term]]:
        return {literal: frozenset(filter(is_unknown, subterms([literal]))) for literal in self.normaliser.literals}

    @cached_property
    def query(self) -> Query:
        return Query(all_of(self.normaliser.literals), self.normaliser.known_bounds)

    def query_of(self, goal: Term) -> Query:
        return Query(self.query.condition & goal, self.query.bounds)


def local_queries(goal: Term, facts: FactSet, no_facts: FactSet, budget: Budget) -> Iterator[Query]:
    """Yields the small cones of a goal that is not in normal form. Each is normalised only after it has been cut."""
    for depth in _CONE_DEPTHS:
        query = abstracted([goal], shared_frontier(goal, depth), facts.normaliser.bounds).query
        budget.charge(_WORK_PER_ABSTRACTED_TERM * len(query.terms))
        if len(query.terms) > _LARGEST_LOCAL_CONE:
            return
        yield Query(no_facts.normaliser(query.condition), query.bounds)


class Obligation:
    """A goal that must be unsatisfiable under some facts.

    It is tried on the cone in which its sides differ, then on a deeper cone, then with the relevant facts, then with
    all. If an abstraction has no model, the goal has none. A model of an abstraction is only a hint where to look.
    """

    def __init__(self, goal: Term, facts: FactSet, solver_for: Callable[[Query], QuerySolver], budget: Budget) -> None:
        self.goal = goal
        self.facts = facts
        self.is_undecidable = False
        self._answer: Answer | None = None
        self._solver_for = solver_for
        self._budget = budget
        self._abstractions: list[Abstraction] = []
        self._remaining = self._each_abstraction()
        self._hints: dict[Abstraction, QuerySolver] = {}

    @property
    def is_large(self) -> bool:
        return self._answer is None and len(next(self._cached_abstractions()).query.terms) > _LARGEST_UNSWEPT

    def holds_by_cone(self, conclusion: Term, premises: Sequence[Term]) -> bool:
        """Tries the conclusion's cone under the premises that are its cuts, which is cheaper than a new `FactSet`."""
        cuts = shared_frontier(conclusion, 0)
        useful = [premise for premise in premises if premise in cuts or ~premise in cuts]
        query = abstracted([*useful, conclusion], cuts, self.facts.normaliser.bounds_as_written).query
        self._budget.charge(_WORK_PER_ABSTRACTED_TERM * len(query.terms))
        if len(query.terms) <= _LARGEST_UNSWEPT:
            answer = self._solver_for(query).advance(EFFORTS[0])
            self._answer = answer if isinstance(answer, Rung) else None
        return self._answer is not None

    def advance(self, effort: int) -> Answer | None:
        if self._answer is None:
            self._answer = self._attempt(effort)
        return self._answer

    def _attempt(self, effort: int) -> Answer | None:
        solvers = []
        for abstraction in self._cached_abstractions():
            solver = self._solver_for(abstraction.query)
            solvers.append(solver)
            answer = solver.advance(effort)
            if isinstance(answer, Rung):
                return answer
            if answer is not None and abstraction not in self._hints:
                hint = self._whole.query.pinned(abstraction.original_values(answer))
                self._hints[abstraction] = QuerySolver(hint, self._budget)
                if (model := sampled_model(hint, self._budget)) is not None:
                    return model
        for hint_solver in reversed(self._hints.values()):
            if isinstance(hinted := hint_solver.advance(effort), Model):
                return hinted
        if solvers[-1].answer is not None or solvers[-1].is_undecidable:
            solvers.append(self._whole)
            if (answer := self._whole.advance(effort)) is not None:
                return answer
        self.is_undecidable = all(solver.is_undecidable or solver.answer is not None for solver in solvers)
        return None

    @cached_property
    def _whole(self) -> QuerySolver:
        return QuerySolver(self.facts.query_of(self.goal), self._budget)

    def _cached_abstractions(self) -> Iterator[Abstraction]:
        yield from self._abstractions
        for abstraction in self._remaining:
            self._budget.charge(_WORK_PER_ABSTRACTED_TERM * len(abstraction.query.terms))
            self._abstractions.append(abstraction)
            yield abstraction

    def _each_abstraction(self) -> Iterator[Abstraction]:
        bounds_of = self.facts.normaliser.bounds_as_written
        for depth in _CONE_DEPTHS:
            yield abstracted([self.goal], shared_frontier(self.goal, depth), bounds_of)
        yield abstracted([*relevant_facts(self.goal, self.facts.unknowns_by_literal), self.goal], (), bounds_of)
