"""Evaluates the nodes of a formula on pieces, lane by lane.

A lane whose operands are all known gets known bits, unless those would be rounded. A float operation on real numbers
gets the exact result. Whatever only moves bytes moves pieces. All else is a random function of its operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import gcd

import numpy as np

from ptxrw.machine.lanes import Flags, distinct
from ptxrw.machine.reals.algebra import Algebra, Reals, are_equal, words_of
from ptxrw.machine.reals.constants import constants_of
from ptxrw.machine.reals.field import PrimeField, Residues
from ptxrw.machine.reals.formulas import EXPONENT_SHIFT, FormulaNode, selection, sign_change
from ptxrw.machine.reals.functions import Law, RealFunction, interpolate
from ptxrw.machine.reals.values import FORMAT_OF, KIND_MASK, KIND_OF, RESIDUE, TAG, Kind, Pieces, side_by_side, where
from ptxrw.terms.evaluation import WORD, Lanes, lanes_of
from ptxrw.terms.floats import BF16, F16, F32, F64, TF32, Format, Integers, Rounding
from ptxrw.terms.floats.cores import Conversion
from ptxrw.terms.operators import Operator, mask

_BITWISE = (Operator.AND, Operator.OR, Operator.XOR)
_FORMATS_OF_WIDTH = {16: (F16, BF16), 32: (F32,), 64: (F64,)}
_USED_BY_LOGF = (Operator.SUBTRACT, Operator.LESS)
_LOG2E_BESIDE: dict[int | None, int] = {0x32A57060: 0x3FB8AA3B, 0xB2A57060: 0xBFB8AA3B}  # by what each f32 lacks
_EXPF_STEPS, _EXPF_OFFSET = F32.nearest(252), F32.nearest(12582913)
_EXPF_BIAS = 12583039  # the f32 whose last nine bits are the exponent of 1
_YES, _NO = np.ones(1, np.bool_), np.zeros(1, np.bool_)


def known(number: int, width: int) -> Pieces:
    return Pieces.known(lanes_of([number], width), width)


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
        result, is_known = Pieces(data[None], node.width), _all([whole[TAG] == 0 for whole in wholes])
        return where(is_known, _on_known(node, wholes), result) if _is_exact(node) and is_known.any() else result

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
        is_undefined = _any([each.unreal for each in conditions])
        value = algebra.pieces(result._replace(unreal=is_undefined), Kind.CONDITION, 1)
        settles = {Operator.AND: 0, Operator.OR: 1}.get(operator, -1)
        is_known = _all([each.known for each in conditions])
        is_known = is_known | _any([_all([each.known, each.residues == settles]) for each in conditions])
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


class RealEvaluator(BitEvaluator):
    """Takes floats for real numbers."""

    def __init__(self, algebra: Algebra) -> None:
        super().__init__(algebra)
        self.line = 0  # of the instruction that runs
        self.rounded: dict[Format, int] = {}  # the formats that hold intermediate results, each with a first line
        self.functions: set[str] = set()  # the names of those that were applied to data

    def __call__(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces:
        core = node.template.attribute
        if node.function is not None:
            if node.function.name == "fma" and (step := self._step_of_expf(node, operands)) is not None:
                return step
            return self._apply(node, node.function, operands)
        if node is EXPONENT_SHIFT and self._kinds(operands[0]) - {Kind.KNOWN} == {Kind.SCALE}:
            return self._power_of_two(node, operands[0])
        if node.is_operator and node.template.operator in _USED_BY_LOGF and operands[0].width == F32.width:
            return self._on_encodings(node, operands)
        if isinstance(core, Conversion) and isinstance(core.source, Integers) and operands[0].numbers() is None:
            return self.uninterpreted(node, operands, KIND_OF[core.target])  # type: ignore[index]
        return super().__call__(node, operands)

    def _kinds(self, value: Pieces) -> set[int]:
        if value.numbers() is not None:
            return {Kind.KNOWN}
        return set(distinct((self.algebra.whole(value)[TAG] & KIND_MASK).ravel()).tolist())

    def _unless_known(self, node: FormulaNode, operands: Sequence[Pieces], result: Pieces) -> Pieces:
        wholes = [self.algebra.whole(operand) for operand in operands]
        is_known = _all([whole[TAG] == 0 for whole in wholes])
        return where(is_known, _on_known(node, wholes), result) if is_known.any() else result

    def _step_of_expf(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces | None:
        """`expf(x)` is ex2(x log2(e) - n) 2^n, where an `fma` that rounds down picks the integer n within a range.

        That n becomes an atom, which cancels. A second `fma`, for the part of log2(e) that an f32 lacks, is dropped.
        """
        algebra, core = self.algebra, node.template.attribute
        if core.format is not F32:
            return None
        constants = [_uniform(each) for each in operands]
        if len({*constants[:2]} & _LOG2E_BESIDE.keys()) == 1:
            factor = algebra.read(F32, operands[constants[0] in _LOG2E_BESIDE])
            addend = algebra.read(F32, operands[2])
            if addend.bounds.is_reduced and not (_any([factor.unreal]) & ~_any([addend.unreal])).any():
                log2e = _LOG2E_BESIDE[constants[constants[0] not in _LOG2E_BESIDE]]
                algebra.recent_exponents.append(algebra.multiply(factor, algebra.read(F32, known(log2e, F32.width))))
                return operands[2]
        if _EXPF_STEPS in constants[:2] and constants[2] == _EXPF_OFFSET and core.rounding is Rounding.DOWN:
            unit = operands[constants[0] == _EXPF_STEPS]
            if self._kinds(unit) - {Kind.KNOWN} == {Kind.UNIT}:
                reals = algebra.read(F32, unit)
                bounds = reals.bounds._replace(is_reduced=True, is_positive=False)
                floor = algebra.variables("floor", words_of([reals]), bounds)
                return self._unless_known(node, operands, algebra.pieces(floor, Kind.SCALE, F32.width))
        return None

    def _power_of_two(self, node: FormulaNode, scale: Pieces) -> Pieces:
        algebra = self.algebra
        power = algebra.exp2(algebra.subtract(algebra.read(F32, scale), algebra.number(_EXPF_BIAS)))
        return self._unless_known(node, [scale], algebra.pieces(power, KIND_OF[F32], F32.width))

    def _on_encodings(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces:
        """Knows how `logf` takes a float apart: it tests for an infinity, and adjusts the exponent as an integer."""
        if self._kinds(operands[0]) - {Kind.KNOWN} == {KIND_OF[F32]}:
            if node.template.operator is Operator.SUBTRACT:
                return self.uninterpreted(node, operands, Kind.FINITE)
            if self.algebra.read(F32, operands[0]).bounds.is_positive and _uniform(operands[1]) == F32.infinity:
                return self._unless_known(node, operands, known(1, 1))
        return super().__call__(node, operands)

    def dot(self, fma: FormulaNode, *values: Pieces) -> Pieces | None:
        """Returns the results of chains of `fma`, unless some step of them needs more than arithmetic."""
        assert fma.function is not None
        if any(value.numbers() is not None for value in values[:2]):
            return None
        left, right, addend = operands = [self.read(fma.function.source, value) for value in values]
        if addend.bounds.is_reduced or any(each.unreal is not None for each in operands):
            return None
        self.rounded.setdefault(fma.function.source, self.line)
        total = self.algebra.sum_of_products(PrimeField.dot, values[0].shape[1], left, right, addend)
        result = self.algebra.pieces(total, fma.function.kind, fma.width)
        return result if addend.known is None else where(total.residues == 0, known(0, fma.width), result)

    def read(self, form: Format, value: Pieces) -> Reals:
        reals = self.algebra.read(form, value)
        if not reals.bounds.is_input:
            self.rounded.setdefault(form, self.line)
        if self.algebra.has_widened_bf16:
            self.rounded.setdefault(BF16, self.line)
        return reals

    def _apply(self, node: FormulaNode, function: RealFunction, values: Sequence[Pieces]) -> Pieces:
        algebra, law = self.algebra, function.law
        operands = [self.read(function.source, value) for value in values]
        is_known = _all([each.known for each in operands])
        is_constant = is_known is not _NO and is_known.all()
        if is_constant and law not in (Law.ROUNDED, Law.PRODUCT, Law.SQUARE_ROOT):
            return Pieces.known(node.on_bits([value.known_bits() for value in values]), node.width)
        self.functions.add(function.name)
        if function.name == TF32.name:
            self.rounded.setdefault(TF32, self.line)
        if function.name in ("div", "div.full", "rcp") and (divisors := values[-1].numbers()) is not None:
            bounds = constants_of(function.source, divisors).inverse_bounds(algebra.complexity.divisors)
            operands[-1] = operands[-1]._replace(bounds=bounds.inverse())
        reals = function.compute(algebra, *operands)
        result = algebra.pieces(reals, function.kind, node.width)
        is_unreal = _any([each.unreal for each in operands])
        if (law is Law.PRODUCT and any(each.known is not None for each in operands)) or (
            is_known is not _NO and function.name in ("add", "cvt")
        ):
            is_zero = (reals.residues == 0) & ~_any([reals.unreal, is_unreal])
            if (is_zero := is_zero if law is Law.PRODUCT else is_zero & is_known).any():
                result, is_known = where(is_zero, known(0, node.width), result), is_known & ~is_zero
        if law is Law.COMPARISON or law is Law.CLASS:
            result = self._decided(node, function, values, operands, result)
        if is_unreal is not _NO:
            result = where(is_unreal, self._beyond_reals(node, function, values, operands), result)
        if is_known is not _NO and is_known.any():
            bits = _on_known(node, [algebra.whole(value) for value in values])
            result = where(is_known & (is_unreal | self._are_right(function, bits, operands, reals)), bits, result)
        return result

    def _are_right(self, function: RealFunction, bits: Pieces, operands: Sequence[Reals], exact: Reals) -> Flags:
        """Says in which lanes the bits that the function gives for constants are the exact result."""
        if function.law not in (Law.ROUNDED, Law.PRODUCT, Law.SQUARE_ROOT):
            return _YES
        algebra = self.algebra
        rounded = algebra.read(FORMAT_OF[function.kind], bits)
        if function.law is Law.SQUARE_ROOT:
            root = rounded if function.name == "sqrt" else algebra.inverse(rounded)
            return _any([algebra.multiply(root, root).residues == operands[0].residues, rounded.unreal])
        if function.name == "lg2":
            return _any([rounded.unreal, operands[0].residues == 1])
        return (rounded.residues == exact.residues) & ~_any([rounded.unreal, exact.unreal])  # type: ignore[no-any-return]

    def _probed(
        self, node: FormulaNode, function: RealFunction, values: Sequence[Pieces], probes: Sequence[int]
    ) -> Pieces:
        """Returns the bits that the function gives if each operand is its probe wherever it is not known."""
        wholes = [self.algebra.whole(value) for value in values]
        operands = [
            np.where(whole[TAG] == 0, whole[RESIDUE], probe) for whole, probe in zip(wholes, probes, strict=True)
        ]
        return Pieces.known(node.on_bits([each.view(np.uint64) for each in operands]), node.width)

    def _decided(
        self,
        node: FormulaNode,
        function: RealFunction,
        values: Sequence[Pieces],
        operands: Sequence[Reals],
        result: Pieces,
    ) -> Pieces:
        """Gives known bits to the tests whose outcome is the same for all data."""
        one = function.source.one
        if function.law is Law.CLASS:
            return self._probed(node, function, values, [one])
        a, b = operands
        result = where(are_equal(a, b), Pieces.known(node.on_bits([lanes_of([one], WORD)] * 2), 1), result)
        for data, other in ((a, b), (b, a)):
            if data.bounds.is_positive and other.known is not None:
                probed = self._probed(node, function, values, [one, one])
                result = where(other.known & (other.residues == 0), probed, result)
        return result

    def _beyond_reals(
        self, node: FormulaNode, function: RealFunction, values: Sequence[Pieces], operands: Sequence[Reals]
    ) -> Pieces:
        """Returns the result for the lanes in which some operand is an infinity, a NaN or opaque.

        Beside an infinity or a NaN, no function that gives the same for 1 and for -2 depends on its data at all.
        """
        algebra, form = self.algebra, function.source
        is_opaque = _any([_all([each.unreal, ~_all([each.known])]) for each in operands])
        two = form.power_of_two(1)
        minus_two = np.uint64(two | form.sign_bit).view(np.int64).item()
        result = self._probed(node, function, values, [form.one] * len(values))
        opposite = [two if each.bounds.is_positive else minus_two for each in operands]
        differences = result.known_bits() ^ self._probed(node, function, values, opposite).known_bits()
        if function.name.startswith("div"):  # the two zeros are one number
            differences = np.where(result.known_bits() & form.sign_bit - 1 == 0, 0, differences)
        is_settled = (differences == 0) & ~is_opaque
        if function.law is Law.EXTREME:
            gives_way = result.known_bits() == form.one
            for reals in operands:
                is_hashed_once = len(words_of([reals])) == 1
                bounds = algebra.as_extreme(function.name, reals.bounds, 0, is_hashed_once=is_hashed_once)
                prevails = gives_way & ~_any([reals.known, reals.unreal])
                result = where(prevails, algebra.pieces(Reals(*reals[:2], bounds), function.kind, node.width), result)
            is_settled = ~is_opaque
        if (is_settled | ~_any([each.unreal for each in operands])).all():
            return result
        return where(is_settled, result, self.uninterpreted(node, values))

    def mixture(self, node: FormulaNode, condition: Pieces, if_true: Pieces, otherwise: Pieces) -> Pieces:
        algebra, width = self.algebra, node.width
        if width == 1:
            kind, arms = int(Kind.CONDITION), [algebra.condition(arm) for arm in (if_true, otherwise)]
        elif form := self._format_of(if_true) or self._format_of(otherwise):
            kind, arms = KIND_OF[form], [algebra.read(form, arm) for arm in (if_true, otherwise)]
        elif width == F32.width and self._format_of(if_true.bits(0, 16)):
            arms_of = ((if_true.bits(low, 16), otherwise.bits(low, 16)) for low in (0, 16))
            return side_by_side([self.mixture(selection(16), condition, *pair) for pair in arms_of])
        else:
            return self._mixture_of_bits(node, condition, if_true, otherwise)
        holds = algebra.condition(condition)
        result = algebra.pieces(interpolate(algebra, holds, *arms), kind, width)
        if (is_unreal := _any([holds.unreal, *(arm.unreal for arm in arms)])) is _NO:
            return result
        if (is_unreal & ~_all([holds.known])).any():
            return where(is_unreal, super().mixture(node, condition, if_true, otherwise), result)
        return result

    def _mixture_of_bits(self, node: FormulaNode, condition: Pieces, *arms: Pieces) -> Pieces:
        """A choice between constants is a real number if they are finite, in whichever format they are read."""
        forms = _FORMATS_OF_WIDTH.get(node.width, ())
        are_finite = bool(forms) and all(
            arm.numbers() is not None and self.algebra.read(form, arm).unreal is None for arm in arms for form in forms
        )
        return self.uninterpreted(node, (condition, *arms), Kind.FINITE if are_finite else Kind.OPAQUE)

    def _format_of(self, value: Pieces) -> Format | None:
        """Returns the format of the real numbers that fill some lanes of the value."""
        kinds = value.cut(value.grain, self.algebra.fields)[-1, TAG] & KIND_MASK
        last_byte = (value.width - value.grain) // 8
        forms = _FORMATS_OF_WIDTH.get(value.width, ())
        if value.width == F32.width and value.grain == BF16.width and (kinds == KIND_OF[BF16]).any():
            return F32 if value.bits(0, BF16.width).numbers() is not None else None
        if value.width == F32.width and (kinds == Kind.UNIT + last_byte).any():
            return F32
        return next((form for form in forms if (kinds == KIND_OF[form] + last_byte).any()), None)

    def masked(self, node: FormulaNode, a: Pieces, b: Pieces) -> Pieces:
        """Knows the masks by which compilers flip or clear the sign of a float, or of each in a pair."""
        value, other = (b, a) if b.numbers() is None else (a, b)
        bits, operator = _uniform(other), node.template.operator
        if operator is Operator.OR:
            return super().masked(node, a, b)
        for width in (node.width, min(node.width, 16)):
            parts = [value.bits(low, width) for low in range(0, node.width, width)]
            form = self._format_of(parts[0])
            signs = sum(1 << low + width - 1 for low in range(0, node.width, width))
            if form and bits == (signs if operator is Operator.XOR else signs ^ mask(node.width)):
                sign_node = sign_change(form, clears=operator is Operator.AND)
                return side_by_side([self(sign_node, [part]) for part in parts])
        return super().masked(node, a, b)


def _uniform(value: Pieces) -> int | None:
    """Returns the bits, if they are known and the same in all lanes."""
    numbers = value.numbers()
    return None if numbers is None or np.count_nonzero(numbers != numbers.flat[0]) else int(numbers.flat[0])


def _is_exact(node: FormulaNode) -> bool:
    return node.template.operator is not Operator.APPLY or node.template.attribute.exact


def _on_known(node: FormulaNode, wholes: Sequence[Residues]) -> Pieces:
    """Returns the node's bits, which mean something in the lanes where all operands are known."""
    operands: list[Lanes] = [(whole[RESIDUE] * (whole[TAG] == 0)).view(np.uint64) for whole in wholes]
    return Pieces.known(node.on_bits(operands), node.width)


def _all(flags: Sequence[Flags | None]) -> Flags:
    """None stands for flags that are set in no lane."""
    return _NO if any(each is None for each in flags) else reduce(np.logical_and, flags)  # type: ignore[arg-type]


def _any(flags: Sequence[Flags | None]) -> Flags:
    present = [each for each in flags if each is not None]
    return reduce(np.logical_or, present) if present else _NO
