"""The steps of libdevice's `expf` and `logf` that are no arithmetic on real numbers.

Each step is given a meaning that is true of it alone, so code that only resembles an expansion is not mistaken for one.
"""

from collections.abc import Sequence

from ptxrw.machine.lanes import distinct
from ptxrw.machine.reals.algebra import words_of
from ptxrw.machine.reals.bit_logic import BitEvaluator, on_known
from ptxrw.machine.reals.flags import in_all, in_any
from ptxrw.machine.reals.formulas import EXPONENT_SHIFT, WORD_AND, WORD_SUM, FormulaNode
from ptxrw.machine.reals.values import (
    KIND_MASK,
    KIND_OF,
    TAG,
    Kind,
    Pieces,
    known,
    uniform,
    where,
)
from ptxrw.terms.floats import F32, Rounding
from ptxrw.terms.operators import Operator, mask

_USED_BY_LOGF = (Operator.SUBTRACT, Operator.LESS)
_LEAST_SIGNIFICANDS = (0x3F2AAAAB, 0x3F3504F3)  # 2/3 for `logf`, and sqrt(1/2) for `log2f`
_LOG2E_BESIDE: dict[int | None, int] = {0x32A57060: 0x3FB8AA3B, 0xB2A57060: 0xBFB8AA3B}  # by what each f32 lacks
_EXPF_STEPS, _EXPF_OFFSET = F32.nearest(252), F32.nearest(12582913)
_EXPF_BIAS = 12583039  # the f32 whose last nine bits are the exponent of 1


class Expansions:
    def __init__(self, bits: BitEvaluator) -> None:
        self._bits, self._algebra = bits, bits.algebra
        self.has_met_expf = False

    def step(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces | None:
        """Returns the result of the node, if it is such a step."""
        if node.function is not None:
            return self._step_of_expf(node, operands) if node.function.name == "fma" else None
        if node is EXPONENT_SHIFT and self._kinds(operands[0]) == {Kind.SCALE}:
            return self._power_of_two(node, operands[0])
        if node.is_operator and node.template.operator in _USED_BY_LOGF and operands[0].width == F32.width:
            return self._step_of_logf(node, operands)
        return None

    def _kinds(self, value: Pieces) -> set[int]:
        """Returns the kinds of the lanes that are not known."""
        if value.numbers() is not None:
            return set()
        return set(distinct((self._algebra.whole(value)[TAG] & KIND_MASK).ravel()).tolist()) - {Kind.KNOWN}

    def _unless_known(self, node: FormulaNode, operands: Sequence[Pieces], result: Pieces) -> Pieces:
        wholes = [self._algebra.whole(operand) for operand in operands]
        is_known = in_all([whole[TAG] == 0 for whole in wholes])
        return where(is_known, on_known(node, wholes), result) if is_known.any() else result

    def _step_of_expf(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces | None:
        """`expf(x)` is ex2(x log2(e) - n) 2^n, where an `fma` that rounds down picks the integer n within a range.

        That n becomes an atom, which cancels. A second `fma`, for the part of log2(e) that an f32 lacks, is dropped.
        """
        algebra, core = self._algebra, node.template.attribute
        if core.format is not F32:
            return None
        constants = [uniform(each) for each in operands]
        if len({*constants[:2]} & _LOG2E_BESIDE.keys()) == 1:
            factor = algebra.read(F32, operands[constants[0] in _LOG2E_BESIDE])
            addend = algebra.read(F32, operands[2])
            if addend.bounds.is_reduced and not (in_any([factor.unreal]) & ~in_any([addend.unreal])).any():
                log2e = _LOG2E_BESIDE[constants[constants[0] not in _LOG2E_BESIDE]]
                algebra.recent_exponents.append(algebra.multiply(factor, algebra.read(F32, known(log2e, F32.width))))
                self.has_met_expf = True
                return operands[2]
        if _EXPF_STEPS in constants[:2] and constants[2] == _EXPF_OFFSET and core.rounding is Rounding.DOWN:
            unit = operands[constants[0] == _EXPF_STEPS]
            if self._kinds(unit) == {Kind.UNIT}:
                reals = algebra.read(F32, unit)
                bounds = reals.bounds._replace(is_reduced=True, is_positive=False)
                floor = algebra.variables("floor", words_of([reals]), bounds)
                return self._unless_known(node, operands, algebra.pieces(floor, Kind.SCALE, F32.width))
        return None

    def _power_of_two(self, node: FormulaNode, scale: Pieces) -> Pieces:
        algebra = self._algebra
        power = algebra.exp2(algebra.subtract(algebra.read(F32, scale), algebra.number(_EXPF_BIAS)))
        return self._unless_known(node, [scale], algebra.pieces(power, KIND_OF[F32], F32.width))

    def _step_of_logf(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces | None:
        """Knows how `logf` takes a float apart: it tests for an infinity, and adjusts the exponent as an integer."""
        if self._kinds(operands[0]) == {KIND_OF[F32]}:
            if node.template.operator is Operator.SUBTRACT:
                is_finite = self._is_exponent_of(*operands)
                return self._bits.uninterpreted(node, operands, Kind.FINITE) if is_finite else None
            if self._algebra.read(F32, operands[0]).bounds.is_positive and uniform(operands[1]) == F32.infinity:
                return self._unless_known(node, operands, known(1, 1))
        return None

    def _is_exponent_of(self, value: Pieces, subtrahend: Pieces) -> bool:
        """Says whether the subtraction leaves a float between some least significand and twice that."""
        upper_bits = known(mask(F32.width) ^ mask(F32.fraction_bits), F32.width)
        for least in _LEAST_SIGNIFICANDS:
            shifted = self._bits(WORD_SUM, [value, known(-least & mask(F32.width), F32.width)])
            if not (self._bits(WORD_AND, [shifted, upper_bits]) != subtrahend).any():
                return True
        return False
