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
        shape = shape_of(claim, _MOST_VISITS - visits)
        visits += len(shape)
        kept.setdefault(shape, claim)
    return list(kept.values())


def _is_element(term: Term) -> bool:
    is_fixed = is_free_application(term) and all(operand.value is not None for operand in term.operands)
    return is_fixed or term.operator is Operator.UNDEFINED


def shape_of(root: Term, most_terms: int) -> tuple[Hashable, ...]:
    """Equal for terms that become each other by renaming. One that is too large has a shape of its own."""
    numbers, terms = {root: 0}, [root]
    shape: list[Hashable] = []
    for term in terms:
        if len(shape) >= most_terms:
            return (*shape, root)
        if _is_element(term):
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
