"""The methods of the ladder, applied to one query with ever more effort."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from ptxrw.budget import Budget
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Rung
from ptxrw.proof.solver.queries import Query
from ptxrw.terms.free import is_unknown
from ptxrw.terms.operators import DIVISIONS, Operator
from ptxrw.terms.term import FALSE, Term
from ptxrw.terms.walk import subterms

if TYPE_CHECKING:
    from ptxrw.proof.solver.exhaustion import Exhaustion

# In Z3's resource units, of which about two million take a second.
EFFORTS = (150_000, 2_000_000, 20_000_000, 200_000_000, 2_000_000_000)

_EVALUATIONS_PER_UNIT = 40


class SolverFailure(Enum):
    NEEDS_MORE_EFFORT = auto()
    CANNOT_DECIDE = auto()
    NOTHING_CAN_DECIDE = auto()


# The rung that has shown there to be no model, or a model that evaluation has confirmed.
Answer: TypeAlias = Rung | Model
Method: TypeAlias = Callable[[int], Answer | SolverFailure]


def sampled_model(query: Query, budget: Budget, seed: int = 0) -> Model | None:
    from ptxrw.proof.solver.sampling import Samples

    return _confirmed(query, Samples(query, budget, seed).models())


def _confirmed(query: Query, models: Iterable[Model]) -> Model | None:
    return next((model for model in models if model.value(query.condition)), None)


def _is_arithmetic(term: Term) -> bool:
    return term.operator in DIVISIONS or (term.operator is Operator.MULTIPLY and term.width > 8)


class QuerySolver:
    """Remembers its answer, and which methods can no longer give one."""

    def __init__(self, query: Query, budget: Budget) -> None:
        self.query = query
        self.answer: Answer | None = Rung.NORMAL_FORM if query.condition is FALSE else None
        self._budget = budget
        self._effort_spent = 0
        self._methods: list[Method] = [
            self._by_sampling,
            self._by_exhaustion,
            self._by_integers,
            self._by_bit_vectors,
            self._by_exact_floats,
        ]

    @property
    def hopeless(self) -> bool:
        """Whether more effort would not help. Sampling alone is not worth going on for."""
        return self.answer is None and set(self._methods) <= {self._by_sampling}

    def advance(self, effort: int) -> Answer | None:
        if self.answer is None and effort > self._effort_spent:
            self._effort_spent = effort
            for method in list(self._methods):
                result = method(effort)
                if not isinstance(result, SolverFailure):
                    self.answer = result
                    break
                if result is SolverFailure.NOTHING_CAN_DECIDE:
                    self._methods.clear()
                    break
                if result is SolverFailure.CANNOT_DECIDE:
                    self._methods.remove(method)
        return self.answer

    def _by_sampling(self, effort: int) -> Answer | SolverFailure:
        rank = EFFORTS.index(effort)
        for seed in range(rank * rank, (rank + 1) ** 2):
            if (model := sampled_model(self.query, self._budget, seed)) is not None:
                return model
        return SolverFailure.NEEDS_MORE_EFFORT

    @cached_property
    def _exhaustion(self) -> Exhaustion:
        from ptxrw.proof.solver.exhaustion import Exhaustion

        return Exhaustion(self.query)

    def _by_exhaustion(self, effort: int) -> Answer | SolverFailure:
        if self._exhaustion.cost > EFFORTS[-1] * _EVALUATIONS_PER_UNIT:
            return SolverFailure.CANNOT_DECIDE
        if self._exhaustion.cost > effort * _EVALUATIONS_PER_UNIT:
            return SolverFailure.NEEDS_MORE_EFFORT
        model = self._exhaustion.search(self._budget)
        return self._judged(False if model is None else model, Rung.EXHAUSTION)

    def _by_integers(self, effort: int) -> Answer | SolverFailure:
        if not any(map(_is_arithmetic, self.query.terms)):
            return SolverFailure.CANNOT_DECIDE
        from ptxrw.proof.solver.integers import IntegerLowering

        lowering = IntegerLowering(self._budget, self.query.bounds)
        return self._judged(lowering.solve(self.query, effort // 4), Rung.INTEGERS)

    def _by_bit_vectors(self, effort: int) -> Answer | SolverFailure:
        from ptxrw.proof.solver.bit_vectors import BitVectorLowering

        return self._judged(BitVectorLowering(self._budget).solve(self.query, effort), Rung.BIT_VECTORS)

    @property
    def _has_exact_functions(self) -> bool:
        return any(term.attribute.exact for term in self.query.computed_applications)

    def _by_exact_floats(self, effort: int) -> Answer | SolverFailure:
        if not self._has_exact_functions:
            return SolverFailure.CANNOT_DECIDE
        if effort == EFFORTS[0]:
            return SolverFailure.NEEDS_MORE_EFFORT
        from ptxrw.proof.solver.bit_vectors import BitVectorLowering

        return self._judged(
            BitVectorLowering(self._budget, exact_floats=True).solve(self.query, effort), Rung.EXACT_FLOATS
        )

    def _judged(self, result: Model | bool, rung: Rung) -> Answer | SolverFailure:
        if isinstance(result, bool):
            return SolverFailure.NEEDS_MORE_EFFORT if result else rung
        model = _confirmed(self.query, [result])
        if model is None and self.query.computed_applications:
            model = self._with_floats_redrawn(result)
        if model is not None:
            return model
        knows_all = rung is Rung.EXACT_FLOATS or (rung is Rung.BIT_VECTORS and not self._has_exact_functions)
        return SolverFailure.NOTHING_CAN_DECIDE if knows_all else SolverFailure.CANNOT_DECIDE

    def _with_floats_redrawn(self, model: Model) -> Model | None:
        """A solver that does not know the functions may still have found the path on which they matter."""
        unknowns = set(self.query.unknowns)
        feeding = subterms(self.query.computed_applications, known=unknowns)
        redrawn = {operand for term in feeding for operand in term.operands if is_unknown(operand)}
        kept = {term: model.value(term) for term in self.query.unknowns if term not in redrawn}
        return sampled_model(self.query.pinned(kept), self._budget) if kept else None
