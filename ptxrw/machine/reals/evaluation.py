"""Evaluates float operations on real numbers, lane by lane.

A lane whose operands are all known gets known bits, unless those would be rounded. One with an operand that is not
finite gets what all finite data would give, if that is one thing, and else an opaque result.
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from ptxrw.machine.lanes import Flags
from ptxrw.machine.reals.algebra import Algebra, Reals, are_equal, words_of
from ptxrw.machine.reals.bit_logic import BitEvaluator, on_known
from ptxrw.machine.reals.constants import constants_of
from ptxrw.machine.reals.expansions import Expansions
from ptxrw.machine.reals.field import PrimeField, Residues
from ptxrw.machine.reals.flags import EVERYWHERE, NOWHERE, in_all, in_any
from ptxrw.machine.reals.formulas import FormulaNode, selection, sign_change
from ptxrw.machine.reals.functions import Law, RealFunction, interpolate
from ptxrw.machine.reals.values import (
    FORMAT_OF,
    KIND_MASK,
    KIND_OF,
    RESIDUE,
    TAG,
    Kind,
    Pieces,
    known,
    side_by_side,
    uniform,
    where,
)
from ptxrw.terms.evaluation import WORD, lanes_of
from ptxrw.terms.floats import BF16, F16, F32, F64, TF32, Format, Integers
from ptxrw.terms.floats.cores import Conversion
from ptxrw.terms.operators import Operator, mask

_ROUNDING_LAWS = (Law.ROUNDED, Law.PRODUCT, Law.SQUARE_ROOT)
_FORMATS_OF_WIDTH = {16: (F16, BF16), 32: (F32,), 64: (F64,)}


class Restriction(Enum):
    """What a function needs of its last operand."""

    NOT_ZERO = auto()
    NOT_NEGATIVE = auto()


_RESTRICTIONS = {
    **dict.fromkeys(("div", "div.full", "rcp"), Restriction.NOT_ZERO),
    **dict.fromkeys(("sqrt", "rsqrt", "lg2"), Restriction.NOT_NEGATIVE),
}


class RealEvaluator(BitEvaluator):
    """Takes floats for real numbers."""

    def __init__(self, algebra: Algebra) -> None:
        super().__init__(algebra)
        self.expansions = Expansions(BitEvaluator(algebra))
        self.line = 0  # of the instruction that runs
        self.rounded: dict[Format, int] = {}  # the formats that hold intermediate results, each with a first line
        self.functions: set[str] = set()  # the names of those that were applied to data
        self.restricted: dict[Restriction, list[Residues]] = {}  # the operands that are not known to be positive

    def __call__(self, node: FormulaNode, operands: Sequence[Pieces]) -> Pieces:
        if (step := self.expansions.step(node, operands)) is not None:
            return step
        if node.function is not None:
            return self._apply(node, node.function, operands)
        core = node.template.attribute
        if isinstance(core, Conversion) and isinstance(core.source, Integers) and operands[0].numbers() is None:
            return self.uninterpreted(node, operands, KIND_OF[core.target])  # type: ignore[index]
        return super().__call__(node, operands)

    def dot(self, fma: FormulaNode, *values: Pieces) -> Pieces | None:
        """Returns the results of chains of `fma`, unless some step of them needs more than arithmetic."""
        assert fma.function is not None
        if any(value.numbers() is not None for value in values[:2]) or _is_magic(fma.function.source, values[2]):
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
        is_known = in_all([each.known for each in operands])
        is_constant = is_known is not NOWHERE and is_known.all()
        if is_constant and law not in _ROUNDING_LAWS:
            return Pieces.known(node.on_bits([value.known_bits() for value in values]), node.width)
        self.functions.add(function.name)
        if function.name == TF32.name:
            self.rounded.setdefault(TF32, self.line)
        if function.name in ("div", "div.full", "rcp") and (divisors := values[-1].numbers()) is not None:
            bounds = constants_of(function.source, divisors).inverse_bounds(algebra.complexity.divisors)
            operands[-1] = operands[-1]._replace(bounds=bounds.inverse())
        reals = function.compute(algebra, *operands)
        self._note_restrictions(function, operands[-1])
        if not is_constant and _rounds_to_integer(function, values, operands):
            reals = algebra.atom(("magic sum", node.template.attribute.rounding), reals)
        result = algebra.pieces(reals, function.kind, node.width)
        is_unreal = in_any([each.unreal for each in operands])
        # A zero is made known where a known factor gives it, or where that spares the constants a check.
        has_known_factor = law is Law.PRODUCT and any(each.known is not None for each in operands)
        if has_known_factor or (is_known is not NOWHERE and function.name in ("add", "cvt")):
            is_zero = (reals.residues == 0) & ~in_any([reals.unreal, is_unreal]) & (is_known | has_known_factor)
            if is_zero.any():
                result, is_known = where(is_zero, known(0, node.width), result), is_known & ~is_zero
        if law is Law.COMPARISON or law is Law.CLASS:
            result = self._decided(node, function, values, operands, result)
        if is_unreal is not NOWHERE:
            result = where(is_unreal, self._beyond_reals(node, function, values, operands), result)
        if is_known is not NOWHERE and is_known.any():
            bits = on_known(node, [algebra.whole(value) for value in values])
            result = where(is_known & (is_unreal | self._are_right(function, bits, operands, reals)), bits, result)
        return result

    def _note_restrictions(self, function: RealFunction, operand: Reals) -> None:
        if (restriction := _RESTRICTIONS.get(function.name)) is None or operand.bounds.is_positive:
            return
        needs = {restriction: operand}
        if function.name == "rsqrt":
            needs[Restriction.NOT_ZERO] = self.algebra.atom("sqrt", operand)
        is_data = np.broadcast_to(~in_any([operand.known, operand.unreal]), operand.residues.shape)
        for kind, reals in needs.items() if is_data.any() else ():
            self.restricted.setdefault(kind, []).append(np.unique(reals.residues[is_data]))

    def _are_right(self, function: RealFunction, bits: Pieces, operands: Sequence[Reals], exact: Reals) -> Flags:
        """Says in which lanes the bits that the function gives for constants are the exact result."""
        if function.law not in _ROUNDING_LAWS:
            return EVERYWHERE
        algebra = self.algebra
        rounded = algebra.read(FORMAT_OF[function.kind], bits)
        if function.law is Law.SQUARE_ROOT:
            root = rounded if function.name == "sqrt" else algebra.inverse(rounded)
            return in_any([algebra.multiply(root, root).residues == operands[0].residues, rounded.unreal])
        if function.name == "lg2":
            return in_any([rounded.unreal, operands[0].residues == 1])
        return (rounded.residues == exact.residues) & ~in_any([rounded.unreal, exact.unreal])  # type: ignore[no-any-return]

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
        is_opaque = in_any([in_all([each.unreal, ~in_all([each.known])]) for each in operands])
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
                prevails = gives_way & ~in_any([reals.known, reals.unreal])
                result = where(prevails, algebra.pieces(Reals(*reals[:2], bounds), function.kind, node.width), result)
            is_settled = ~is_opaque
        if (is_settled | ~in_any([each.unreal for each in operands])).all():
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
        if (is_unreal := in_any([holds.unreal, *(arm.unreal for arm in arms)])) is NOWHERE:
            return result
        if (is_unreal & ~in_all([holds.known])).any():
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
        bits, operator = uniform(other), node.template.operator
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


def _rounds_to_integer(function: RealFunction, values: Sequence[Pieces], operands: Sequence[Reals]) -> bool:
    """Says whether this is a sum with a magic number, whose rounding is its purpose. That of `expf` has its own law."""
    if function.name not in ("add", "fma") or any(each.bounds.is_reduced for each in operands):
        return False
    addends = zip(values, operands, strict=True) if function.name == "add" else [(values[-1], operands[-1])]
    return any(reals.known is not None and _is_magic(function.source, value) for value, reals in addends)


def _is_magic(form: Format, value: Pieces) -> bool:
    """Says whether the value is a constant f32 or f64 whose last place is 1."""
    if form not in (F32, F64) or (bits := uniform(value)) is None:
        return False
    return form.power_of_two(form.fraction_bits) <= bits & ~form.sign_bit < form.power_of_two(form.fraction_bits + 1)
