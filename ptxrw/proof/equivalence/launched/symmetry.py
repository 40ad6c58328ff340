"""Threads mostly do the same to different elements, so one claim can stand for many."""

from collections.abc import Hashable, Iterable, Sequence

from ptxrw.terms.free import is_free_application
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms

_MOST_VISITS = 1 << 19  # claims that are long and overlap, as those of a scan do, are not worth comparing


def representatives(claims: Iterable[Term], facts: Sequence[Term]) -> list[Term]:
    """Of claims that become each other when elements and undefined bits are renamed, only the first."""
    if any(is_free_application(term) or _is_element(term) for term in subterms(facts)):
        return list(claims)
    kept: dict[Hashable, Term] = {}
    visits = 0
    for claim in claims:
        shape = _shape_of(claim) if visits < _MOST_VISITS else []
        visits += len(shape)
        kept.setdefault(tuple(shape) or claim, claim)
    return list(kept.values())


def _is_element(term: Term) -> bool:
    return term.operator is Operator.UNDEFINED or (is_free_application(term) and term.operands[0].value is not None)


def _shape_of(claim: Term) -> list[Hashable]:
    """Each term with the numbers of its operands, in the order in which they are met. Empty if it cannot be renamed."""
    numbers, terms = {claim: 0}, [claim]
    shape: list[Hashable] = []
    for term in terms:
        if _is_element(term):
            shape.append(term.width)
            continue
        if is_free_application(term):  # read at an unknown index, so it may be any of the elements
            return []
        for operand in term.operands:
            if operand not in numbers:
                numbers[operand] = len(terms)
                terms.append(operand)
        shape.append((term.operator, term.width, term.attribute, *map(numbers.__getitem__, term.operands)))
    return shape
