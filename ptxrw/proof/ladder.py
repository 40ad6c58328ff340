"""Decides claims about terms by the cheapest method that suffices: normal forms, then sampling, then solvers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial

from ptxrw.budget import Budget
from ptxrw.proof.model import Model, model_of
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.proof.solver.obligations import FactSet, Obligation, local_queries
from ptxrw.proof.solver.queries import Query
from ptxrw.proof.solver.search import EFFORTS, Answer, QuerySolver, sampled_model
from ptxrw.terms.free import is_unknown
from ptxrw.terms.normal import Normaliser, conjuncts
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term, all_of
from ptxrw.terms.walk import subterms
from ptxrw.undecided import Cause, OutOfBudgetError, Undecided

_FACT_SETS_KEPT = 32
_SOLVERS_KEPT = 4096
_DEEPEST_SPLIT = 3


def prove(claim: Term, *, given: Sequence[Term] = (), deadline: Budget) -> Outcome:
    """Decides whether the one-bit claim holds for all inputs that satisfy the given facts."""
    return Prover(given, deadline).prove(claim)


def find_example(condition: Term, *, given: Sequence[Term] = (), deadline: Budget) -> Outcome:
    """Looks for an input that satisfies the condition. `Refuted` holds one; `Proved` means that there is none."""
    return prove(~condition, given=given, deadline=deadline)


class Prover:
    """Decides many claims under common facts, and shares the work between them. It belongs to one thread."""

    def __init__(self, given: Sequence[Term], deadline: Budget) -> None:
        self._given = tuple(given)
        self._budget = deadline
        self._fact_set = lru_cache(_FACT_SETS_KEPT)(partial(FactSet, budget=deadline))
        self._solvers: dict[Term, QuerySolver] = {}

    def prove(self, claim: Term, *, given: Sequence[Term] = (), effort: int = len(EFFORTS)) -> Outcome:
        """Decides the claim. An effort of 1 allows a query about 0.1 s of work, and each step up ten times as much."""
        given = (*self._given, *given)
        try:
            facts = self._fact_set(given)
            answer = self._decide(claim, facts, EFFORTS[:effort])
        except OutOfBudgetError as error:
            return error.undecided
        if isinstance(answer, Model):
            return _refutation(answer, claim, given, facts.normaliser)
        return Proved(answer) if isinstance(answer, Rung) else answer

    def find_example(self, condition: Term, *, given: Sequence[Term] = (), effort: int = len(EFFORTS)) -> Outcome:
        return self.prove(~condition, given=given, effort=effort)

    def normaliser(self, given: Sequence[Term] = ()) -> Normaliser:
        """Returns the normaliser that this prover uses under those further facts."""
        return self._fact_set((*self._given, *given)).normaliser

    def _decide(self, claim: Term, facts: FactSet, efforts: Sequence[int]) -> Answer | Undecided:
        normal = facts.normaliser(claim)
        if normal is TRUE or facts.contradictory:
            return Rung.NORMAL_FORM
        if (model := sampled_model(facts.query_of(~normal), self._budget)) is not None:
            return model
        rungs = {Rung.NORMAL_FORM}
        pending = self._first_obligations(claim, facts, rungs)
        for effort in efforts:
            left_open = []
            for obligation, answer in self._advance_all(pending, effort, rungs):
                if isinstance(answer, Model):
                    return answer
                if answer is None:
                    left_open.append(obligation)
                else:
                    rungs.add(answer)
            if not left_open:
                return max(rungs)
            if all(obligation.is_undecidable for obligation in left_open):
                return Undecided("it depends on the exact bits of an approximate or unmodelled operation")
            pending = iter(left_open)
        return Undecided("the solver gave up", Cause.NOT_PROVED)

    def _first_obligations(self, claim: Term, facts: FactSet, rungs: set[Rung]) -> Iterator[Obligation]:
        """Yields the obligations of the claim's normal form while they are easy, and then those of the swept claim.

        The claim is swept as it was written, since normal forms dissolve the inner terms that sweeping would merge.
        """
        normal = facts.normaliser(claim)
        done = set()
        for obligation in self._split(normal, facts):
            if obligation.is_large or obligation.advance(EFFORTS[0]) is None:
                break
            done.add((obligation.goal, obligation.facts.given))
            yield obligation
        else:
            return
        for obligation in self._split(self._swept(claim, facts, EFFORTS[0], rungs), facts):
            if (obligation.goal, obligation.facts.given) not in done:
                yield obligation

    def _advance_all(
        self, pending: Iterable[Obligation], effort: int, rungs: set[Rung]
    ) -> Iterator[tuple[Obligation, Answer | None]]:
        """Yields each obligation with its answer. One that stays open is replaced by what sweeping leaves of it."""
        for obligation in pending:
            answer = None if obligation.is_large else obligation.advance(effort)
            goal = (
                obligation.goal if answer is not None else self._swept(obligation.goal, obligation.facts, effort, rungs)
            )
            for rest in [obligation] if goal is obligation.goal else self._split(~goal, obligation.facts):
                yield rest, rest.advance(effort)

    def _swept(self, term: Term, facts: FactSet, effort: int, rungs: set[Rung]) -> Term:
        from ptxrw.proof.solver.sat_sweeping import Sweep

        def holds(equation: Term) -> Model | bool:
            for part in self._split(equation, facts):
                answer = part.advance(effort)
                if not isinstance(answer, Rung):
                    return False if answer is None else answer
                rungs.add(answer)
            return True

        def holds_locally(equation: Term) -> bool:
            for query in local_queries(~equation, facts, self._fact_set(()), self._budget):
                if not isinstance(answer := self._solver_for(query).advance(EFFORTS[0]), Model):
                    rungs.update(filter(None, [answer]))
                    return answer is not None
            return False

        return Sweep(facts, holds, holds_locally, self._budget)(term)

    def _split(self, claim: Term, facts: FactSet, depth: int = 0) -> Iterator[Obligation]:
        """Yields an obligation for each conjunct, with the premises of an implication moved among the facts."""
        for part in () if facts.contradictory else conjuncts(claim):
            literals = conjuncts(~part)
            if len(literals) < 2 or depth == _DEEPEST_SPLIT:
                yield Obligation(~part, facts, self._solver_for, self._budget)
                continue
            goal = max(literals, key=_weight_as_goal)
            premises = [literal for literal in literals if literal is not goal]
            easy = Obligation(~part, facts, self._solver_for, self._budget)
            if easy.holds_by_cone(goal, premises):
                yield easy
                continue
            inner = self._fact_set((*facts.given, *premises))
            yield from self._split(inner.normaliser(~goal), inner, depth + 1)

    def _solver_for(self, query: Query) -> QuerySolver:
        if query.condition not in self._solvers:
            if len(self._solvers) >= _SOLVERS_KEPT:
                del self._solvers[next(iter(self._solvers))]
            self._solvers[query.condition] = QuerySolver(query, self._budget)
        return self._solvers[query.condition]


def _weight_as_goal(literal: Term) -> tuple[bool, int]:
    """Ranks the literals of a negated implication. Its conclusion is most likely the largest equation."""
    relation = literal.operands[0] if literal.operator is Operator.NOT else literal
    denies_equality = literal.operator is Operator.XOR or (
        relation is not literal and relation.operator in (Operator.EQUAL, Operator.AND)
    )
    return denies_equality, len(subterms([literal]))


def _refutation(found: Model, claim: Term, facts: Sequence[Term], normaliser: Normaliser) -> Refuted | Undecided:
    """Checks the model against the claim as it was written, so that a refutation trusts no rule and no solver."""
    failure = all_of(facts) & ~claim
    model = model_of(list(filter(is_unknown, subterms([failure]))), found.value)
    if not model.value(failure):
        return Undecided("a counterexample did not hold up under evaluation", Cause.NOT_PROVED)
    failing = [part for part in conjuncts(normaliser(claim)) if not found.value(part)]
    approximate = all(_depends_on_approximation([part, *facts], found) for part in failing)
    return Refuted(model, approximate)


def _depends_on_approximation(roots: Sequence[Term], model: Model) -> bool:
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
