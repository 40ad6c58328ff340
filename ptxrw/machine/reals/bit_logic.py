"""Evaluates the nodes of a formula on pieces, with no law of floats.

A lane whose operands are all known gets known bits. Whatever only moves bytes moves pieces, and predicates are the
numbers 0 and 1. All else is a random function of its operands.
"""

from collections.abc import Sequence
from math import gcd

import numpy as np

from ptxrw.machine.lanes import Flags
from ptxrw.machine.reals.algebra import Algebra
from ptxrw.machine.reals.field import Residues
from ptxrw.machine.reals.flags import in_all, in_any
from ptxrw.machine.reals.formulas import FormulaNode
from ptxrw.machine.reals.values import (
    RESIDUE,
    TAG,
    Kind,
    Pieces,
    side_by_side,
    where,
)
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.operators import Operator, mask

_BITWISE = (Operator.AND, Operator.OR, Operator.XOR)


class BitEvaluator:
    """Knows no law of floats, so values that it finds equal have the same bits."""

    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra

    def __call__(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces:
        template = node.template
        numbers = [operand.numbers() for operand in operands]
        if _is_exact(node) and all(each is not None for each in numbers):
            return Pieces.known(node.on_bits(numbers), node.width)  # type: ignore[arg-type]
        if node.is_operator:
            match template.operator:
                case Operator.EXTRACT if not (template.attribute | node.width | operands[0].width) % 8:
                    return operands[0].bits(template.attribute, node.width)
                case Operator.CONCAT if not any(operand.width % 8 for operand in operands):
                    return side_by_side(operands)
                case Operator.SIGN_EXTEND if not (node.width | operands[0].width) % 8:
                    own = operands[0].width
                    return side_by_side([operands[0], self.uninterpreted(node, operands).bits(own, node.width - own)])
                case Operator.SELECT:
                    return self._select(node, *operands)
                case operator if node.width == 1 == operands[0].width and operator in (Operator.NOT, *_BITWISE):
                    return self._logic(node, operands)
                case operator if operator in _BITWISE and not node.width % 8:
                    return self._bitwise(node, *operands)
        return self.uninterpreted(node, operands)

    def uninterpreted(self, node: FormulaNode, operands: Sequence[Pieces], kind: int = Kind.OPAQUE) -> Pieces:
        algebra = self.algebra
        wholes = [algebra.whole(operand) for operand in operands]
        if node.width > WORD:
            return algebra.undefined(node.width)
        data = algebra.opaque(node.name, wholes, Kind.CONDITION if node.width == 1 else kind, commutes=node.commutes)
        result, is_known = Pieces(data[None], node.width), in_all([whole[TAG] == 0 for whole in wholes])
        return where(is_known, on_known(node, wholes), result) if _is_exact(node) and is_known.any() else result

    def _select(self, node: FormulaNode, condition: Pieces, if_true: Pieces, otherwise: Pieces) -> Pieces:
        if (numbers := condition.numbers()) is not None:
            if len(numbers) == 1:
                return if_true if numbers.item() else otherwise
            return where(numbers != 0, if_true, otherwise)
        whole, mixture = self.algebra.whole(condition), self.mixture(node, condition, if_true, otherwise)
        is_settled = (whole[TAG] == 0) | ~(if_true != otherwise)
        return where(is_settled, where(whole[RESIDUE] != 0, if_true, otherwise), mixture)

    def mixture(self, node: FormulaNode, condition: Pieces, if_true: Pieces, otherwise: Pieces) -> Pieces:
        """Returns the result of a select, for the lanes whose condition is not known."""
        return self.uninterpreted(node, (condition, if_true, otherwise))

    def _logic(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces:
        """Computes with predicates as with the numbers 0 and 1."""
        algebra, operator = self.algebra, node.template.operator
        conditions = [algebra.condition(operand) for operand in operands]
        if operator is Operator.NOT:
            result = algebra.subtract(algebra.number(1), conditions[0])
        else:
            result = both = algebra.multiply(*conditions)
            if operator is not Operator.AND:
                result = algebra.fma(
                    both, algebra.number(-1 if operator is Operator.OR else -2), algebra.add(*conditions)
                )
        is_undefined = in_any([each.unreal for each in conditions])
        value = algebra.pieces(result._replace(unreal=is_undefined), Kind.CONDITION, 1)
        settles = {Operator.AND: 0, Operator.OR: 1}.get(operator, -1)
        is_known = in_all([each.known for each in conditions])
        is_known = is_known | in_any([in_all([each.known, each.residues == settles]) for each in conditions])
        return where(is_known, Pieces.known(result.residues.view(np.uint64), 1), value)

    def _bitwise(self, node: FormulaNode, a: Pieces, b: Pieces) -> Pieces:
        """Masks whole pieces in or out."""
        operator, grain = node.template.operator, gcd(a.grain, b.grain, 16)
        ours, theirs = np.broadcast_arrays(*(each.cut(grain, self.algebra.fields) for each in (a, b)))
        neutral = mask(grain) if operator is Operator.AND else 0
        absorbing = -1 if operator is Operator.XOR else neutral ^ mask(grain)

        def holds(data: Residues, bits: int) -> Flags:
            return (data[:, TAG] == 0) & (data[:, RESIDUE] == bits)  # type: ignore[no-any-return]

        keeps_ours = holds(theirs, neutral) | holds(ours, absorbing)
        is_settled = np.asarray((keeps_ours | holds(ours, neutral) | holds(theirs, absorbing)).all(axis=0))
        masked = Pieces(np.where(keeps_ours[:, None], ours, theirs), node.width)
        return masked if is_settled.all() else where(is_settled, masked, self.masked(node, a, b))

    def masked(self, node: FormulaNode, a: Pieces, b: Pieces) -> Pieces:
        """Returns the result of bit logic that cuts through pieces."""
        return self.uninterpreted(node, (a, b))


def _is_exact(node: FormulaNode) -> bool:
    return node.template.operator is not Operator.APPLY or node.template.attribute.exact


def on_known(node: FormulaNode, wholes: Sequence[Residues]) -> Pieces:
    """Returns the node's bits, which mean something in the lanes where all operands are known."""
    operands: list[Lanes] = [(whole[RESIDUE] * (whole[TAG] == 0)).view(np.uint64) for whole in wholes]
    return Pieces.known(node.on_bits(operands), node.width)
