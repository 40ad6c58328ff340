"""Bit-level dependence: which inputs each bit of a term may depend on."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from operator import or_

from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import is_input, subterms

# A set of sources is a bit mask. Its lowest bit only says that the bit may be one, so 0 means a known zero.
MAY_BE_ONE = 1


class BitSources:
    """Maps a term to the sources of each of its bits, lowest first. `of_input` gives those of an input."""

    def __init__(self, of_input: Callable[[Term], Sequence[int]] = lambda term: [MAY_BE_ONE] * term.width) -> None:
        self._of_input = of_input
        self._sources: dict[Term, Sequence[int]] = {}

    def __call__(self, root: Term) -> Sequence[int]:
        sources = self._sources
        for term in subterms([root], known=sources):
            operands = [sources[operand] for operand in term.operands]
            sources[term] = self._of_input(term) if is_input(term) else _combined(term, operands)
        return sources[root]

    def possible_ones(self, term: Term) -> int:
        return sum(1 << index for index, sources in enumerate(self(term)) if sources)


def union(sources: Sequence[int]) -> int:
    return reduce(or_, sources, 0)


def _combined(term: Term, operands: list[Sequence[int]]) -> Sequence[int]:
    match term.operator, operands:
        case Operator.CONSTANT, _:
            return [term.attribute >> index & MAY_BE_ONE for index in range(term.width)]
        case Operator.EXTRACT, [whole]:
            return whole[term.attribute : term.attribute + term.width]
        case Operator.CONCAT, _:
            return [bit for part in operands for bit in part]
        case Operator.SIGN_EXTEND, [narrow]:
            return [*narrow, *[narrow[-1]] * (term.width - len(narrow))]
        case Operator.NOT, [bits]:
            return [bit | MAY_BE_ONE for bit in bits]
        case Operator.AND, [left, right]:
            return [a | b if a and b else 0 for a, b in zip(left, right, strict=True)]
        case ((Operator.OR | Operator.XOR), [left, right]):
            return list(map(or_, left, right))
        case Operator.SELECT, [[condition], left, right]:
            return [a | b | condition if a or b else 0 for a, b in zip(left, right, strict=True)]
        case Operator.ADD, [left, right]:
            return _sum(left, right)
        case Operator.MULTIPLY, [left, _] if (factor := term.operands[1].value) and factor.bit_count() == 1:
            return [*[0] * (factor.bit_length() - 1), *left][: term.width]
        case ((Operator.MULTIPLY | Operator.SUBTRACT), [left, right]):
            return list(accumulate(map(or_, left, right), or_))
    return [union([union(operand) for operand in operands]) | MAY_BE_ONE] * term.width


def _sum(left: Sequence[int], right: Sequence[int]) -> list[int]:
    """Returns the sources of a sum. A carry needs two ones, so fields that do not overlap stay apart."""
    bits, carry = [], 0
    for a, b in zip(left, right, strict=True):
        bits.append(a | b | carry)
        carry = bits[-1] if bool(a) + bool(b) + bool(carry) > 1 else 0
    return bits
