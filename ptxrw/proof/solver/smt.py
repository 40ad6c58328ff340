"""What the lowerings to Z3 share, and a check that stops at the budget's limits, at Ctrl-C or after a set effort."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeAlias, TypeVar

import z3

from ptxrw.budget import Budget
from ptxrw.proof.model import Model, model_of
from ptxrw.proof.solver.queries import Query
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms

Expression: TypeAlias = Any
Solver: TypeAlias = Any
Lowered = TypeVar("Lowered")

_INTERRUPT_EVERY_SECONDS = 0.02
_MOST_MEGABYTES = 1500

_WORK_PER_QUERY = 7000  # to set up a context and a solver
_WORK_PER_TERM = 50
_WORK_PER_RESOURCE_UNIT = 0.5


class Lowering(ABC, Generic[Lowered]):
    """Translates terms for Z3. Each has its own context, so threads share none and no query affects the next."""

    def __init__(self, budget: Budget) -> None:
        self.context = z3.Context()
        self._budget = budget
        self._side_conditions: list[Expression] = []
        self._lowered: dict[Term, Lowered] = {}
        self._declarations: dict[Hashable, Expression] = {}

    def __call__(self, root: Term) -> Lowered:
        lowered = self._lowered
        for term in subterms([root], known=lowered):
            self._budget.check(work=_WORK_PER_TERM)
            lowered[term] = self._lower(term, [lowered[operand] for operand in term.operands])
        return lowered[root]

    def solve(self, query: Query, effort: int) -> Model | bool:
        """Returns a model, or else whether there may be one. Effort is in Z3's deterministic resource units."""
        self._budget.check(work=_WORK_PER_QUERY)
        solver = z3.Solver(ctx=self.context)
        solver.add(self.unsigned(query.condition) == 1, *self._side_conditions)
        # One more than the budget allows, so that the next check raises. To Z3, a limit of 0 would mean none.
        resource_limit = int(min(effort, self._budget.work_left / _WORK_PER_RESOURCE_UNIT + 1))
        solver.set(rlimit=resource_limit, ctrl_c=False, max_memory=_MOST_MEGABYTES)
        answer = _interruptible_check(solver, self._budget)
        self._budget.charge(_WORK_PER_RESOURCE_UNIT * _resources_used(solver))
        if answer == z3.unsat:
            return False
        if answer == z3.unknown:
            self._budget.check()
            return True
        solution = solver.model()
        return model_of(
            query.unknowns, lambda term: solution.eval(self.unsigned(term), model_completion=True).as_long()
        )

    @abstractmethod
    def unsigned(self, term: Term) -> Expression: ...

    @abstractmethod
    def _sort(self, width: int) -> Expression: ...

    @abstractmethod
    def _lower(self, term: Term, operands: list[Lowered]) -> Lowered: ...

    def _input(self, term: Term) -> Expression:
        return z3.Const(f"input{len(self._lowered)}", self._sort(term.width))

    def _uninterpreted(self, term: Term, operands: list[Expression]) -> Expression:
        widths = tuple(part.width for part in (*term.operands, term))
        key = term.operator, term.attribute, widths
        if key not in self._declarations:
            self._declarations[key] = z3.Function(f"function{len(self._declarations)}", *map(self._sort, widths))
        declaration = self._declarations[key]
        result = declaration(*operands)
        if term.operator is Operator.APPLY and term.attribute.commutative:
            self._side_conditions.append(result == declaration(operands[1], operands[0], *operands[2:]))
        return result


def _resources_used(solver: Solver) -> int:
    return sum(value for key, value in solver.statistics() if key == "rlimit count")


def _interruptible_check(solver: Solver, budget: Budget) -> Any:
    # Python handles signals only between bytecodes, so the long call into Z3 gets a thread of its own.
    finished = threading.Event()
    with ThreadPoolExecutor(max_workers=1) as worker:
        answer = worker.submit(solver.check)
        answer.add_done_callback(lambda _: finished.set())
        try:
            finished.wait(min(budget.seconds_left, threading.TIMEOUT_MAX))
        finally:
            # An interrupt that comes before Z3 has started is lost.
            while not finished.is_set():
                solver.interrupt()
                finished.wait(_INTERRUPT_EVERY_SECONDS)
    return answer.result()
