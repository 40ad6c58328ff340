"""The interface through which the families of rewrite rules call each other. All operands are normal forms."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol, TypeAlias

from ptxrw.terms.bounds import Ranges
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term

Addend: TypeAlias = tuple[Term, int]  # a term and its coefficient

# Rules call each other down through the operands. Below this depth they build plain terms, which bounds work and stack.
_DEEPEST_RULE = 14


class Nesting:
    """Counts the rules in progress."""

    def __init__(self) -> None:
        self._depth = 0

    @property
    def exhausted(self) -> bool:
        return self._depth >= _DEEPEST_RULE

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1


class SliceRules(Protocol):
    def slice(self, term: Term, low: int, width: int) -> Term: ...
    def origins(self, piece: Term) -> list[tuple[Term, int]]: ...
    def concat(self, parts: Iterable[Term]) -> Term: ...


class SumRules(Protocol):
    def is_sum(self, term: Term) -> bool: ...
    def total(self, addends: Iterable[Addend], width: int, offset: int = 0) -> Term: ...
    def truncated(self, term: Term, width: int) -> Term | None: ...
    def sign_extended(self, term: Term, width: int) -> Term: ...
    def balanced(self, a: Term, b: Term) -> tuple[Term, Term]: ...
    def shared_addends(self, a: Term, b: Term) -> tuple[Term, Term, Term] | None: ...


class LogicRules(Protocol):
    def inverted(self, term: Term) -> Term: ...
    def all_of(self, conditions: Iterable[Term]) -> Term: ...
    def both(self, a: Term, b: Term) -> Term: ...
    def either(self, a: Term, b: Term) -> Term: ...
    def bitwise(self, operator: Operator, a: Term, b: Term) -> Term: ...


class ChoiceRules(Protocol):
    def is_extreme(self, term: Term) -> bool: ...
    def select(self, condition: Term, if_true: Term, if_false: Term) -> Term: ...


class ComparisonRules(Protocol):
    def less(self, a: Term, b: Term, *, signed: bool) -> Term: ...


class RuleSet(ABC):
    """All that one family of rules may use of the others, and the state that they share."""

    ranges: Ranges
    nesting: Nesting
    slices: SliceRules
    sums: SumRules
    logic: LogicRules
    selects: ChoiceRules
    comparisons: ComparisonRules

    @abstractmethod
    def tightened(self, term: Term) -> Term:
        """Returns the term with the bits that the facts and its range determine made constant."""
