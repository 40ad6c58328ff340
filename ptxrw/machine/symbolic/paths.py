"""Path conditions, and the solver queries that decide guards and bound offsets.

Threads mostly do the same to different elements, so terms that are equal up to renaming need only one query.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from ptxrw.machine.symbolic.inputs import SymbolicInputs
from ptxrw.machine.symbolic.values import Value, as_value
from ptxrw.terms.free import is_free_application, is_unknown
from ptxrw.terms.normal import Normaliser
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term
from ptxrw.terms.walk import subterms
from ptxrw.undecided import UndecidedError

_MOST_OPEN_ARMS = 80
_LARGEST_SHAPE = 400
_MOST_RANGE_SEARCHES = 16
_MOST_TERMS_COMPARED = 1 << 19  # claims that are long and overlap, as those of a scan do, are not worth comparing


@dataclass
class BranchArm:
    """One arm of a branch on data. Its mappings have an entry for each lane that may take it."""

    path_conditions: Mapping[int, Term]
    implied: Mapping[int, Mapping[Term, bool]]  # the conditions that taking the arm decides
    has_barrier: bool = False


class PathConditions:
    """The stack of arms that the lanes of a batch are in."""

    def __init__(self) -> None:
        self.arms: list[BranchArm] = []
        self.follows_conditional_barrier = False  # if so, the order between threads depends on the data

    def of(self, lane: int) -> Term:
        return self.arms[-1].path_conditions[lane] if self.arms else TRUE

    @contextmanager
    def assuming(self, guards: Mapping[int, Term]) -> Iterator[None]:
        """Enters an arm that each of these lanes takes under its own guard."""
        if len(self.arms) >= _MOST_OPEN_ARMS:
            raise UndecidedError(f"branches that depend on the data nest or repeat more than {_MOST_OPEN_ARMS} deep")
        conditions = {lane: self.of(lane) & guard for lane, guard in guards.items()}
        implied = {
            lane: {guard: True, conditions[lane]: True, self.of(lane) & ~guard: False} for lane, guard in guards.items()
        }
        self.arms.append(BranchArm(conditions, implied))
        yield
        self.follows_conditional_barrier |= self.arms.pop().has_barrier

    def truth(self, lane: int, condition: Term) -> bool | None:
        """Returns the value of a condition that the lane has already branched on."""
        for arm in self.arms:
            implied = arm.implied[lane]
            if condition in implied:
                return implied[condition]
            if ~condition in implied:
                return not implied[~condition]
        return None

    def simplified(self, lane: int, value: Value) -> Value:
        """Strips from a value the outer selects that the lane's path decides."""
        while self.arms and isinstance(value, Term) and value.operator is Operator.SELECT:
            condition, if_true, if_false = value.operands
            if (truth := self.truth(lane, condition)) is None:
                break
            value = as_value(if_true if truth else if_false)
        return value


class Oracle(Protocol):
    """A solver that assumes the facts about a launch's inputs. None of those may mention an element of a buffer."""

    @property
    def inputs(self) -> SymbolicInputs: ...

    @property
    def normaliser(self) -> Normaliser: ...

    def is_possible(self, condition: Term) -> bool:
        """Returns False only if the condition is proved unsatisfiable."""


class CachedOracle:
    """Asks an oracle once for each shape of term."""

    def __init__(self, oracle: Oracle) -> None:
        self.is_possible = oracle.is_possible
        self._oracle = oracle
        self._truths: dict[Hashable, Term | None] = {}
        self._ranges: dict[Hashable, range | None] = {}

    def decided(self, condition: Term) -> Term:
        """Returns TRUE or FALSE if the condition is found to be constant, and otherwise the condition."""
        shape = _shape_of(condition, _LARGEST_SHAPE)
        if shape not in self._truths:
            self._truths[shape] = self._truth_of(condition)
        truth = self._truths[shape]
        return condition if truth is None else truth

    def _truth_of(self, condition: Term) -> Term | None:
        """Tries the normal form, and then the solver if the only unknowns are addresses."""
        normal = self._oracle.normaliser(condition)
        if normal.value is not None:
            return normal
        addresses = self._oracle.inputs.addresses_in(normal)
        if not addresses or set(filter(is_unknown, subterms([normal]))) - addresses:
            return None
        return FALSE if not self.is_possible(normal) else None if self.is_possible(~normal) else TRUE

    def range_of(self, offset: Term, last: int) -> range | None:
        """Returns a range that holds every value of the offset, if that is proved never to exceed `last`."""
        low, high = self._oracle.normaliser.bounds(offset).unsigned
        if high <= last:
            return range(low, high + 1)
        key = _shape_of(offset, _LARGEST_SHAPE), last
        if key not in self._ranges and len(self._ranges) < _MOST_RANGE_SEARCHES and last >= 0:
            self._ranges[key] = None if self.is_possible(offset.greater(last)) else self._bisected(offset, last)
        return self._ranges.get(key)

    def _bisected(self, offset: Term, last: int) -> range:
        # Bisection ends next to a proof or at a known bound, so a query that gives up can only widen the range.
        values = range(last + 1)
        low = bisect_left(values, True, key=lambda value: self.is_possible(~offset.greater(value)))
        high = bisect_left(values, True, key=lambda value: not self.is_possible(offset.greater(value)))
        return range(low, min(high, last) + 1)


def representatives(claims: Iterable[Term], facts: Sequence[Term]) -> list[Term]:
    """Drops each claim that equals an earlier one up to a renaming of input elements and undefined bits."""
    if any(is_free_application(term) or _can_be_renamed(term) for term in subterms(facts)):
        return list(claims)
    kept: dict[Hashable, Term] = {}
    compared = 0
    for claim in claims:
        shape = _shape_of(claim, _MOST_TERMS_COMPARED - compared)
        compared += len(shape)
        kept.setdefault(shape, claim)
    return list(kept.values())


def _can_be_renamed(term: Term) -> bool:
    is_element = is_free_application(term) and all(operand.value is not None for operand in term.operands)
    return is_element or term.operator is Operator.UNDEFINED


def _shape_of(root: Term, most_terms: int) -> tuple[Hashable, ...]:
    """Returns a key that terms share only if they are equal up to renaming. A term that is too large shares none."""
    numbers, terms = {root: 0}, [root]
    shape: list[Hashable] = []
    for term in terms:
        if len(shape) >= most_terms:
            return (*shape, root)
        if _can_be_renamed(term):
            shape.append(term.width)
            continue
        if is_free_application(term):  # read at an unknown index, so it may be any of the elements
            return (*shape, root)
        for operand in term.operands:
            if operand not in numbers:
                numbers[operand] = len(terms)
                terms.append(operand)
        shape.append((term.operator, term.width, term.attribute, *map(numbers.__getitem__, term.operands)))
    return tuple(shape)
