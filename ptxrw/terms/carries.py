"""Joins the halves of a sum that was computed one word at a time, with a carry, into one wide sum.

Machine code adds to a pointer in that way. Only as one sum does an address show the buffer that it is derived from.
"""

from collections.abc import Iterator, Sequence

from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import Term, concat, constant

_DEEPEST_ADDEND = 4
_DEEPEST_JOIN = 16  # of sums whose addends are sums in halves too
_MOST_KEPT = 1 << 14

_known: dict[Term, Term] = {}  # a pointer that a loop advances is joined from the last iteration's


def with_carries_joined(term: Term, depth: int = _DEEPEST_JOIN) -> Term:
    """Returns a concatenation as a sum, if its lowest part is the low half of one and the rest has the carry."""
    low = term.operands[0] if term.operator is Operator.CONCAT else term
    is_half = low.operator is Operator.EXTRACT and low.attribute == 0 and low.width * 2 == term.width
    if not (is_half and depth and low.operands[0].width == term.width):
        return term
    if len(_known) >= _MOST_KEPT:
        _known.clear()
    known = _known.get(term)
    return _known.setdefault(term, _joined(term, depth)) if known is None else known


def _joined(term: Term, depth: int) -> Term:
    half = term.width // 2
    total, high = term.operands[0].operands[0], term.bits(half, half)
    if (rest := _without(high, [total.bits(half, half)])) is not None:
        return total + concat([constant(0, half), rest])
    lows = list(_addends(total, _DEEPEST_ADDEND))
    if any(each.value is None and each.bits(half, half).value != 0 for each in lows):
        return term
    most = sum(mask(half) if each.value is None else each.value for each in lows) >> half
    once, twice = total.bit(half), total.bit(half + 1)
    carries = {1: [once], 2: [once | twice, twice]}.get(most)
    if carries is None or (rest := _without(high, [each.resized(half) for each in carries])) is None:
        return term
    return _paired(lows, rest, depth - 1)


def _addends(term: Term, depth: int) -> Iterator[Term]:
    if term.operator is Operator.ADD and depth:
        for operand in term.operands:
            yield from _addends(operand, depth - 1)
    else:
        yield term


def _without(total: Term, addends: Sequence[Term], depth: int = _DEEPEST_ADDEND) -> Term | None:
    """Returns the sum less those addends, with its other parts as they are, or None if it lacks one."""
    if len(addends) > 1:
        rest = _without(total, addends[:1])
        return None if rest is None else _without(rest, addends[1:])
    if total is addends[0]:
        return constant(0, total.width)
    if total.operator is Operator.ADD and depth:
        for inner, other in (total.operands, total.operands[::-1]):
            if (rest := _without(inner, addends, depth - 1)) is not None:
                return rest + other
    return None


def _paired(lows: Sequence[Term], high: Term, depth: int) -> Term:
    """Adds up all the halves. Any pairing gives that sum, and the best makes whole values of its pairs."""
    half = high.width
    number = sum(each.value or 0 for each in lows)
    unpaired, wholes = [], []
    for low in (each.bits(0, half) for each in lows if each.value is None):
        for partner in dict.fromkeys(
            each for level in range(_DEEPEST_ADDEND, -1, -1) for each in _addends(high, level)
        ):
            whole = with_carries_joined(concat([low, partner]), depth)
            if whole.operator is not Operator.CONCAT and (rest := _without(high, [partner])) is not None:
                wholes.append(whole)
                high = rest
                break
        else:
            unpaired.append(low)
    if high.value is not None:
        number, high = number + (high.value << half), constant(0, half)
    total = concat([unpaired[0] if unpaired else constant(0, half), high])
    addends = [
        *(each for whole in wholes for each in _addends(whole, 1)),
        *(each.resized(2 * half) for each in unpaired[1:]),
    ]
    number += sum(each.value or 0 for each in addends)
    return sum((each for each in addends if each.value is None), total) + number
