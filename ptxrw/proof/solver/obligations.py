"""One literal that must be impossible under some facts, and the queries that would show it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from ptxrw.budget import Budget
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Rung
from ptxrw.proof.solver.queries import Abstraction, Query, abstracted, related, shared_frontier
from ptxrw.proof.solver.search import EFFORTS, Answer, QuerySolver, sampled_model
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.term import FALSE, Term, all_of
from ptxrw.terms.walk import subterms

_CONE_DEPTHS = (0, 2)
_LARGEST_UNMERGED = 600  # terms in a cone that goes to a solver before its inner terms are merged
_WORK_PER_ABSTRACTED_TERM = 15


class Context:
    """Facts, with the normal forms and ranges that they allow."""

    def __init__(self, facts: Sequence[Term], budget: Budget) -> None:
        self.facts = tuple(facts)
        self.normaliser = Normaliser(facts, budget)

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


class Obligation:
    """Tries the cone in which the goal's sides differ, then more of it, then the facts that bear on it, then all.

    No model of a smaller query means none of the whole. A model of one is only a hint where to look.
    """

    def __init__(
        self, goal: Term, context: Context, search_for: Callable[[Query], QuerySolver], budget: Budget
    ) -> None:
        self.goal = goal
        self.context = context
        self.hopeless = False
        self._answer: Answer | None = None
        self._search_for = search_for
        self._budget = budget
        self._abstractions: list[Abstraction] = []
        self._unmade = self._each_abstraction()
        self._hints: dict[Abstraction, QuerySolver] = {}

    @property
    def is_large(self) -> bool:
        return self._answer is None and len(next(self._tried_in_turn()).query.terms) > _LARGEST_UNMERGED

    def closes_at_once(self, conclusion: Term, premises: Sequence[Term]) -> bool:
        """Tries the cone of one conjunct of the goal, with the others that are its cuts. A context costs more."""
        cuts = shared_frontier(conclusion, 0)
        useful = [premise for premise in premises if premise in cuts or ~premise in cuts]
        query = abstracted([*useful, conclusion], cuts, self.context.normaliser.bounds_as_written).query
        self._budget.charge(_WORK_PER_ABSTRACTED_TERM * len(query.terms))
        if len(query.terms) <= _LARGEST_UNMERGED:
            answer = self._search_for(query).advance(EFFORTS[0])
            self._answer = answer if isinstance(answer, Rung) else None
        return self._answer is not None

    def advance(self, effort: int) -> Answer | None:
        if self._answer is None:
            self._answer = self._tried(effort)
        return self._answer

    def _tried(self, effort: int) -> Answer | None:
        searches = []
        for abstraction in self._tried_in_turn():
            search = self._search_for(abstraction.query)
            searches.append(search)
            answer = search.advance(effort)
            if isinstance(answer, Rung):
                return answer
            if answer is not None and abstraction not in self._hints:
                hint = self._whole.query.pinned(abstraction.original_values(answer))
                self._hints[abstraction] = QuerySolver(hint, self._budget)
                if (model := sampled_model(hint, self._budget)) is not None:
                    return model
        for hint_search in reversed(self._hints.values()):
            if isinstance(hinted := hint_search.advance(effort), Model):
                return hinted
        if searches[-1].answer is not None or searches[-1].hopeless:
            searches.append(self._whole)
            if (answer := self._whole.advance(effort)) is not None:
                return answer
        self.hopeless = all(search.hopeless or search.answer is not None for search in searches)
        return None

    @cached_property
    def _whole(self) -> QuerySolver:
        return QuerySolver(self.context.query_of(self.goal), self._budget)

    def _tried_in_turn(self) -> Iterator[Abstraction]:
        yield from self._abstractions
        for abstraction in self._unmade:
            self._budget.charge(_WORK_PER_ABSTRACTED_TERM * len(abstraction.query.terms))
            self._abstractions.append(abstraction)
            yield abstraction

    def _each_abstraction(self) -> Iterator[Abstraction]:
        bounds_of = self.context.normaliser.bounds_as_written
        for depth in _CONE_DEPTHS:
            yield abstracted([self.goal], shared_frontier(self.goal, depth), bounds_of)
        yield abstracted([*related(self.goal, self.context.unknowns_by_literal), self.goal], (), bounds_of)
