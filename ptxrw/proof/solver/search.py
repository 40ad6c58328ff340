"""Applies the methods of the ladder to one query, with growing effort."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from ptxrw.budget import Budget
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Rung
from ptxrw.proof.solver.queries import Query
from ptxrw.terms.floats.fusion import FusionFunction
from ptxrw.terms.free import is_unknown
from ptxrw.terms.operators import DIVISIONS, Operator
from ptxrw.terms.term import FALSE, Term
from ptxrw.terms.walk import subterms

if TYPE_CHECKING:
    from ptxrw.proof.solver.exhaustion import Exhaustion

# In Z3's resource units, of which about two million take a second.
EFFORTS = (150_000, 2_000_000, 20_000_000, 200_000_000, 2_000_000_000)

_EVALUATIONS_PER_UNIT = 40


class NoAnswer(Enum):
    """Why a method has not answered."""

    NEEDS_MORE_EFFORT = auto()
    CANNOT_DECIDE = auto()  # at any effort
    NOTHING_CAN_DECIDE = auto()  # the most precise method has found only a spurious model


# The rung that has shown there to be no model, or a model that evaluation has confirmed.
Answer: TypeAlias = Rung | Model
Method: TypeAlias = Callable[[int], Answer | NoAnswer]


def sampled_model(query: Query, budget: Budget, seed: int = 0) -> Model | None:
    from ptxrw.proof.solver.sampling import Samples

    return _confirmed(query, Samples(query, budget, seed).models())


def _confirmed(query: Query, models: Iterable[Model]) -> Model | None:
    return next((model for model in models if model.value(query.condition)), None)


def _is_arithmetic(term: Term) -> bool:
    return term.operator in DIVISIONS or (term.operator is Operator.MULTIPLY and term.width > 8)


class QuerySolver:
    """Solves one query. It remembers the answer, and drops the methods that cannot give one."""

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
    def is_undecidable(self) -> bool:
        """Whether more effort would not help. More sampling alone is not worth it."""
        return self.answer is None and set(self._methods) <= {self._by_sampling}

    def advance(self, effort: int) -> Answer | None:
        if self.answer is None and effort > self._effort_spent:
            self._effort_spent = effort
            for method in list(self._methods):
                result = method(effort)
                if not isinstance(result, NoAnswer):
                    self.answer = result
                    break
                if result is NoAnswer.NOTHING_CAN_DECIDE:
                    self._methods.clear()
                    break
                if result is NoAnswer.CANNOT_DECIDE:
                    self._methods.remove(method)
        return self.answer

    def _by_sampling(self, effort: int) -> Answer | NoAnswer:
        rank = EFFORTS.index(effort)
        for seed in range(rank * rank, (rank + 1) ** 2):
            if (model := sampled_model(self.query, self._budget, seed)) is not None:
                return model
        return NoAnswer.NEEDS_MORE_EFFORT

    @cached_property
    def _exhaustion(self) -> Exhaustion:
        from ptxrw.proof.solver.exhaustion import Exhaustion

        return Exhaustion(self.query)

    def _by_exhaustion(self, effort: int) -> Answer | NoAnswer:
        if self._exhaustion.cost > EFFORTS[-1] * _EVALUATIONS_PER_UNIT:
            return NoAnswer.CANNOT_DECIDE
        if self._exhaustion.cost > effort * _EVALUATIONS_PER_UNIT:
            return NoAnswer.NEEDS_MORE_EFFORT
        model = self._exhaustion.search(self._budget)
        return self._interpreted(False if model is None else model, Rung.EXHAUSTION)

    def _by_integers(self, effort: int) -> Answer | NoAnswer:
        if not any(map(_is_arithmetic, self.query.terms)):
            return NoAnswer.CANNOT_DECIDE
        from ptxrw.proof.solver.integers import IntegerLowering

        lowering = IntegerLowering(self._budget, self.query.bounds)
        return self._interpreted(lowering.solve(self.query, effort // 4), Rung.INTEGERS)

    def _by_bit_vectors(self, effort: int) -> Answer | NoAnswer:
        from ptxrw.proof.solver.bit_vectors import BitVectorLowering

        return self._interpreted(BitVectorLowering(self._budget).solve(self.query, effort), Rung.BIT_VECTORS)

    @property
    def _has_exact_functions(self) -> bool:
        """Whether IEEE arithmetic may help. Beside a sum that may be fused it is slow, and its models are spurious."""
        functions = [term.attribute for term in self.query.computed_applications]
        return any(each.exact for each in functions) and not any(isinstance(each, FusionFunction) for each in functions)

    def _by_exact_floats(self, effort: int) -> Answer | NoAnswer:
        if not self._has_exact_functions:
            return NoAnswer.CANNOT_DECIDE
        if effort == EFFORTS[0]:
            return NoAnswer.NEEDS_MORE_EFFORT
        from ptxrw.proof.solver.bit_vectors import BitVectorLowering

        return self._interpreted(
            BitVectorLowering(self._budget, exact_floats=True).solve(self.query, effort), Rung.EXACT_FLOATS
        )

    def _interpreted(self, result: Model | bool, rung: Rung) -> Answer | NoAnswer:
        """Turns a method's result, which is a candidate model or else whether there may be one, into an answer."""
        if isinstance(result, bool):
            return NoAnswer.NEEDS_MORE_EFFORT if result else rung
        model = _confirmed(self.query, [result])
        if model is None and self.query.computed_applications:
            model = self._with_floats_resampled(result)
        if model is not None:
            return model
        is_complete = rung is Rung.EXACT_FLOATS or (rung is Rung.BIT_VECTORS and not self._has_exact_functions)
        return NoAnswer.NOTHING_CAN_DECIDE if is_complete else NoAnswer.CANNOT_DECIDE

    def _with_floats_resampled(self, model: Model) -> Model | None:
        """Samples the operands of float cores anew. A spurious model may still lie on the path where they matter."""
        unknowns = set(self.query.unknowns)
        feeding = subterms(self.query.computed_applications, known=unknowns)
        resampled = {operand for term in feeding for operand in term.operands if is_unknown(operand)}
        kept = {term: model.value(term) for term in self.query.unknowns if term not in resampled}
        return sampled_model(self.query.pinned(kept), self._budget) if kept else None
