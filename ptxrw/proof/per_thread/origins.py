"""Traces an address back to the buffer or variable that it is derived from."""

from collections.abc import Callable, Sequence

from ptxrw.proof.per_thread.regions import AbstractRegion, Fresh, Origin, Unplaced
from ptxrw.terms.free import is_free_application
from ptxrw.terms.operators import COMPARISONS, Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import is_input, subterms

_ADDRESS_WIDTH = 64
_LOW_BITS = 12
_COMBINING = frozenset({Operator.ADD, Operator.OR, Operator.XOR, Operator.AND})
_KEEPING_A_CERTAIN_ADDRESS = _COMBINING | {Operator.SUBTRACT, Operator.CONCAT, Operator.EXTRACT, Operator.SIGN_EXTEND}


class Origins:
    def __init__(self, region_based_at: Callable[[Term], AbstractRegion | None]) -> None:
        self._region_based_at = region_based_at
        self._known: dict[Term, Origin] = {}
        self.taken_for_numbers: set[AbstractRegion] = set()  # arguments that were combined with a certain address

    def __call__(self, root: Term) -> Origin:
        known = self._known
        for term in subterms([root], known=known):
            operands = [known[operand] for operand in term.operands]
            known[term] = self._of_input(term) if is_input(term) else _derived(term, operands)
            if isinstance(origin := known[term], AbstractRegion) and term.operator is not Operator.SELECT:
                self.taken_for_numbers.update(
                    each for each in operands if isinstance(each, AbstractRegion) and each != origin
                )
        return known[root]

    def _of_input(self, leaf: Term) -> Origin:
        if isinstance(leaf.attribute, Fresh):
            return leaf.attribute.origin
        return self._region_based_at(leaf) or Unplaced.NUMBER


def joined(one: Origin, other: Origin) -> Origin:
    """The origin of a value that has either."""
    if one is other:
        return one
    return Unplaced.BETWEEN if Unplaced.BETWEEN in (one, other) else Unplaced.ANYWHERE


def _derived(term: Term, origins: Sequence[Origin]) -> Origin:
    operator = term.operator
    if is_free_application(term):
        return Unplaced.ANYWHERE
    if operator in COMPARISONS or operator is Operator.CONSTANT or _is_misalignment(term):
        return Unplaced.NUMBER
    if operator is Operator.SELECT:
        arms = zip(term.operands[1:], origins[1:], strict=True)
        meant = [origin for arm, origin in arms if arm.value != 0 and arm.operator is not Operator.UNDEFINED]
        return joined(meant[0], meant[-1]) if meant else Unplaced.NUMBER
    certain = [origin for origin in origins if isinstance(origin, AbstractRegion) and origin.is_certain]
    if Unplaced.BETWEEN in origins or len(set(certain)) > 1:
        return Unplaced.BETWEEN
    if operator is Operator.SUBTRACT and certain and origins[1] is certain[0]:
        return Unplaced.NUMBER if origins[0] is origins[1] else Unplaced.BETWEEN
    if certain:
        return certain[0] if operator in _KEEPING_A_CERTAIN_ADDRESS else Unplaced.BETWEEN
    return _without_certainty(term, origins)


def _is_misalignment(term: Term) -> bool:
    """The low bits of an address lead nowhere by themselves, and may be added to any other."""
    masks = (operand.value for operand in term.operands) if term.operator is Operator.AND else ()
    is_masked = any(mask is not None and mask.bit_length() <= _LOW_BITS for mask in masks)
    return is_masked or (term.operator is Operator.EXTRACT and term.width <= _LOW_BITS)


def _without_certainty(term: Term, origins: Sequence[Origin]) -> Origin:
    """An index is widened or scaled, so a 64-bit value that is merely added may be the address."""
    if term.width != _ADDRESS_WIDTH:
        return Unplaced.NUMBER if term.width < _ADDRESS_WIDTH else Unplaced.ANYWHERE
    if term.operator is Operator.SUBTRACT:
        return origins[0] if origins[1] is Unplaced.NUMBER else Unplaced.ANYWHERE
    if term.operator in _COMBINING:
        placed = [origin for origin in origins if origin is not Unplaced.NUMBER]
        return Unplaced.ANYWHERE if len(placed) > 1 else placed[0] if placed else Unplaced.NUMBER
    if term.operator is Operator.CONCAT and any(part.value is not None for part in term.operands):
        return Unplaced.NUMBER
    is_arithmetic = term.operator not in (Operator.CONCAT, Operator.EXTRACT)
    return Unplaced.NUMBER if is_arithmetic else Unplaced.ANYWHERE
