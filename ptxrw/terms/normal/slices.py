"""Normal forms of bit slices: they sink through logic, choices and sums, and neighbours join up again."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from ptxrw.terms.normal.rules import RuleSet
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, concat, extract, sign_extend

_MOST_ORIGINS = 4


def parts_of(term: Term) -> tuple[Term, ...]:
    return term.operands if term.operator is Operator.CONCAT else (term,)


def seams(term: Term) -> set[int]:
    """Where the parts begin and end."""
    return set(accumulate((part.width for part in parts_of(term)), initial=0))


def significant_width(term: Term) -> int:
    """The width without the leading bits that are plainly zero."""
    top = parts_of(term)[-1]
    return term.width if top.value is None else term.width - top.width + top.value.bit_length()


def _clean_cuts(term: Term) -> set[int]:
    cuts, offset = {0}, 0
    for part in parts_of(term):
        cuts.update((offset + part.width,) if part.value is None else range(offset, offset + part.width + 1))
        offset += part.width
    return cuts


def aligned_parts(a: Term, b: Term) -> list[tuple[Term, Term]]:
    """Both terms cut at each seam that splits nothing but a constant in either."""
    if a.operator is not Operator.CONCAT and b.operator is not Operator.CONCAT:
        return [(a, b)]
    cuts = sorted((seams(a) | seams(b)) & _clean_cuts(a) & _clean_cuts(b))
    return [(a.bits(low, end - low), b.bits(low, end - low)) for low, end in pairwise(cuts)]


class Slices:
    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules
        self._slices: dict[tuple[Term, int, int], Term] = {}
        self._origins: dict[Term, list[tuple[Term, int]]] = {}

    def slice(self, term: Term, low: int, width: int) -> Term:
        if width in (0, term.width) or term.operator is Operator.CONSTANT:
            return extract(term, low, width)
        key = term, low, width
        if key not in self._slices:
            self._slices[key] = self._rules.tightened(self._sliced(term, low, width))
        return self._slices[key]

    def origins(self, piece: Term) -> list[tuple[Term, int]]:
        """Terms of which the piece is a slice, each with the lowest bit taken."""
        sunk = self._origins.get(piece, [])
        return [*sunk, (piece.operands[0], piece.attribute)] if piece.operator is Operator.EXTRACT else sunk

    def concat(self, parts: Iterable[Term]) -> Term:
        joined: list[Term] = []
        for part in parts_of(concat(parts)):
            while joined and (both := self._joined(joined[-1], part)) is not None:
                joined.pop()
                part = both
            joined.append(part)
        return concat(joined)

    def sign_extended(self, term: Term, width: int) -> Term:
        if width == term.width or self._rules.ranges(term).signed.low >= 0:
            return term.resized(width)
        *lower, top = parts_of(term)
        if lower:
            return concat([*lower, self.sign_extended(top, width - term.width + top.width)])
        return self._rules.sums.sign_extended(term, width)

    def _sliced(self, term: Term, low: int, width: int) -> Term:
        if term.operator is Operator.CONCAT:
            cuts = sorted({low, low + width} | {seam for seam in seams(term) if low < seam < low + width})
            starts = accumulate((part.width for part in term.operands), initial=0)
            covering = [(part, start) for part, start in zip(term.operands, starts, strict=False)]
            covering = [(part, start) for part, start in covering if low - part.width < start < low + width]
            pieces = zip(covering, pairwise(cuts), strict=True)
            return concat(self.slice(part, first - start, end - first) for (part, start), (first, end) in pieces)
        if self._rules.nesting.exhausted:
            return extract(term, low, width)
        with self._rules.nesting:
            piece = self._sunk(term, low, width)
        if piece is None:
            return extract(term, low, width)
        if piece.value is None and term.operator not in (Operator.EXTRACT, Operator.SIGN_EXTEND):
            origins = self._origins.setdefault(piece, [])
            if len(origins) < _MOST_ORIGINS:
                origins.append((term, low))
        return piece

    def _sunk(self, term: Term, low: int, width: int) -> Term | None:
        rules, operands = self._rules, term.operands
        match term.operator:
            case Operator.EXTRACT:
                return self.slice(operands[0], term.attribute + low, width)
            case Operator.SIGN_EXTEND:
                first = min(low, operands[0].width - 1)
                return self.sign_extended(self.slice(operands[0], first, min(width, operands[0].width - first)), width)
            case Operator.NOT:
                return rules.logic.inverted(self.slice(operands[0], low, width))
            case Operator.AND | Operator.OR | Operator.XOR:
                return rules.logic.bitwise(term.operator, *(self.slice(side, low, width) for side in operands))
            case Operator.SELECT if not rules.selects.is_extreme(term):
                return rules.selects.select(operands[0], *(self.slice(arm, low, width) for arm in operands[1:]))
            case Operator.ADD | Operator.MULTIPLY if low == 0:
                return rules.sums.truncated(term, width)
            case Operator.ADD | Operator.MULTIPLY if low + width < term.width:
                return self.slice(self.slice(term, 0, low + width), low, width)
        return None

    def _joined(self, low: Term, high: Term) -> Term | None:
        if low.value is not None or high.value is not None or self._rules.nesting.exhausted:
            return None
        with self._rules.nesting:
            both = self._as_one(low, high)
        return None if both is None or both.operator is Operator.CONCAT else both

    def _as_one(self, low: Term, high: Term) -> Term | None:
        width = low.width + high.width
        for whole, start in self.origins(high):
            if start >= low.width and self.slice(whole, start - low.width, low.width) is low:
                return self.slice(whole, start - low.width, width)
        if low.operator is high.operator is Operator.SELECT and low.operands[0] is high.operands[0]:
            arms = map(self.concat, zip(low.operands[1:], high.operands[1:], strict=True))
            return self._rules.selects.select(low.operands[0], *arms)
        filling = high.operands[0] if high.operator is Operator.SIGN_EXTEND else high
        if filling.width == 1 and filling is self._plain_sign(low):
            return sign_extend(low, width)
        return None

    def _plain_sign(self, term: Term) -> Term:
        narrowest = term.operands[0] if term.operator is Operator.SIGN_EXTEND else term
        return self._slices.get((narrowest, narrowest.width - 1, 1), narrowest.sign)
