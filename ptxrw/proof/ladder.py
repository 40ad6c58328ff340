"""Decides claims by the cheapest method that suffices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial

from ptxrw.budget import Budget
from ptxrw.proof.model import Model, model_of
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.proof.solver.obligations import Context, Obligation
from ptxrw.proof.solver.queries import Query
from ptxrw.proof.solver.search import EFFORTS, Answer, QuerySolver, sampled_model
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal import Normaliser, conjuncts
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term, all_of
from ptxrw.terms.walk import subterms
from ptxrw.undecided import Cause, OutOfBudgetError, Undecided

_CONTEXTS_KEPT = 32
_SEARCHES_KEPT = 4096
_DEEPEST_SPLIT = 3


def prove(claim: Term, *, given: Sequence[Term] = (), deadline: Budget) -> Outcome:
    """Whether the one-bit claim holds for all inputs on which the given facts do."""
    return Prover(given, deadline).prove(claim)


def find_example(condition: Term, *, given: Sequence[Term] = (), deadline: Budget) -> Outcome:
    """Refuted holds an example of the condition; Proved means that there is none."""
    return prove(~condition, given=given, deadline=deadline)


class Prover:
    """Decides many claims under common facts, and shares the work between them. It belongs to one thread."""

    def __init__(self, given: Sequence[Term], deadline: Budget) -> None:
        self._given = tuple(given)
        self._budget = deadline
        self._context = lru_cache(_CONTEXTS_KEPT)(partial(Context, budget=deadline))
        self._searches: dict[Term, QuerySolver] = {}

    def prove(self, claim: Term, *, given: Sequence[Term] = (), effort: int = len(EFFORTS)) -> Outcome:
        """A patience of 1 allows each query some hundredths of a second, and each step more ten times as much."""
        facts = (*self._given, *given)
        try:
            context = self._context(facts)
            answer = self._decided(claim, context, EFFORTS[:effort])
        except OutOfBudgetError as error:
            return error.undecided
        if isinstance(answer, Model):
            return _refutation(answer, claim, facts, context.normaliser)
        return Proved(answer) if isinstance(answer, Rung) else answer

    def find_example(self, condition: Term, *, given: Sequence[Term] = (), effort: int = len(EFFORTS)) -> Outcome:
        return self.prove(~condition, given=given, effort=effort)

    def normaliser(self, given: Sequence[Term] = ()) -> Normaliser:
        """The one that this prover uses under those further facts."""
        return self._context((*self._given, *given)).normaliser

    def _decided(self, claim: Term, context: Context, efforts: Sequence[int]) -> Answer | Undecided:
        normal = context.normaliser(claim)
        if normal is TRUE or context.contradictory:
            return Rung.NORMAL_FORM
        if (model := sampled_model(context.query_of(~normal), self._budget)) is not None:
            return model
        rungs = {Rung.NORMAL_FORM}
        pending = self._first_obligations(claim, context, rungs)
        for effort in efforts:
            left_open = []
            for obligation, answer in self._attempts(pending, effort, rungs):
                if isinstance(answer, Model):
                    return answer
                if answer is None:
                    left_open.append(obligation)
                else:
                    rungs.add(answer)
            if not left_open:
                return max(rungs)
            if all(obligation.hopeless for obligation in left_open):
                return Undecided("it depends on the exact bits of an approximate or unmodelled operation")
            pending = iter(left_open)
        return Undecided("the solver gave up", Cause.NOT_PROVED)

    def _first_obligations(self, claim: Term, context: Context, rungs: set[Rung]) -> Iterator[Obligation]:
        """From the first that is not easy, those of the claim merged as written: normal forms dissolve inner terms."""
        normal = context.normaliser(claim)
        done = set()
        for obligation in self._split(normal, context):
            if obligation.is_large or obligation.advance(EFFORTS[0]) is None:
                break
            done.add((obligation.goal, obligation.context.facts))
            yield obligation
        else:
            return
        for obligation in self._split(self._merged(claim, context, EFFORTS[0], rungs), context):
            if (obligation.goal, obligation.context.facts) not in done:
                yield obligation

    def _attempts(
        self, pending: Iterable[Obligation], effort: int, rungs: set[Rung]
    ) -> Iterator[tuple[Obligation, Answer | None]]:
        """Each obligation with its answer, or else those that merging its inner terms leaves, with theirs."""
        for obligation in pending:
            answer = None if obligation.is_large else obligation.advance(effort)
            goal = (
                obligation.goal
                if answer is not None
                else self._merged(obligation.goal, obligation.context, effort, rungs)
            )
            for rest in [obligation] if goal is obligation.goal else self._split(~goal, obligation.context):
                yield rest, rest.advance(effort)

    def _merged(self, term: Term, context: Context, effort: int, rungs: set[Rung]) -> Term:
        from ptxrw.proof.solver.sat_sweeping import merged

        def holds(equation: Term) -> bool | None:
            for part in self._split(equation, context):
                answer = part.advance(effort)
                if not isinstance(answer, Rung):
                    return None if answer is None else False
                rungs.add(answer)
            return True

        return merged(term, context, holds, self._budget)

    def _split(self, claim: Term, context: Context, depth: int = 0) -> Iterator[Obligation]:
        """An obligation for each conjunct, with the premises of an implication moved among the facts."""
        for part in () if context.contradictory else conjuncts(claim):
            literals = conjuncts(~part)
            if len(literals) < 2 or depth == _DEEPEST_SPLIT:
                yield Obligation(~part, context, self._search_for, self._budget)
                continue
            goal = max(literals, key=_weight_as_goal)
            premises = [literal for literal in literals if literal is not goal]
            easy = Obligation(~part, context, self._search_for, self._budget)
            if easy.closes_at_once(goal, premises):
                yield easy
                continue
            inner = self._context((*context.facts, *premises))
            yield from self._split(inner.normaliser(~goal), inner, depth + 1)

    def _search_for(self, query: Query) -> QuerySolver:
        if query.condition not in self._searches:
            if len(self._searches) >= _SEARCHES_KEPT:
                del self._searches[next(iter(self._searches))]
            self._searches[query.condition] = QuerySolver(query, self._budget)
        return self._searches[query.condition]


def _weight_as_goal(literal: Term) -> tuple[bool, int]:
    """The conclusion of an implication is most likely its largest equation."""
    relation = literal.operands[0] if literal.operator is Operator.NOT else literal
    denies_equality = literal.operator is Operator.XOR or (
        relation is not literal and relation.operator in (Operator.EQUAL, Operator.AND)
    )
    return denies_equality, len(subterms([literal]))


def _refutation(found: Model, claim: Term, facts: Sequence[Term], normaliser: Normaliser) -> Refuted | Undecided:
    """Checks the model against the claim as it was put, so that no rule or solver is trusted with a difference."""
    failure = all_of(facts) & ~claim
    model = model_of(list(filter(is_unknown, subterms([failure]))), found.value)
    if not model.value(failure):
        return Undecided("a counterexample did not hold up under evaluation", Cause.NOT_PROVED)
    failing = [part for part in conjuncts(normaliser(claim)) if not found.value(part)]
    approximate = all(_rests_on_approximation([part, *facts], found) for part in failing)
    return Refuted(model, approximate)


def _rests_on_approximation(roots: Sequence[Term], model: Model) -> bool:
    pending, seen = list(roots), set(roots)
    while pending:
        term = pending.pop()
        if term.operator is Operator.APPLY and not term.attribute.exact:
            return True
        operands = term.operands
        if term.operator is Operator.SELECT:
            operands = operands[0], operands[1 if model.value(operands[0]) else 2]
        pending += [operand for operand in operands if operand not in seen]
        seen.update(operands)
    return False
