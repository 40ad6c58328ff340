"""Changes results in the ways that the ISA leaves open: float errors, NaN payloads, fusion, leaders and remainders.

Each change rewrites a term, so the run then treats it as any other arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ptxrw.analysis.contraction import Contractions
from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.fusion import ProductFlow
from ptxrw.ir.effects import Trait
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Exchange
from ptxrw.ir.symbols import content
from ptxrw.ir.types import Type, lane_type
from ptxrw.launch.elements import ELEMENT_TYPES, FloatType
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.floats import Format, is_nan
from ptxrw.terms.floats.conversion import top_aligned
from ptxrw.terms.floats.cores import Approximation, Arithmetic
from ptxrw.terms.floats.lanes import decode, encode
from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import FALSE, Primitive, Term, any_of, apply, concat, constant, select, undefined
from ptxrw.terms.walk import rebuilt, replaced, subterms

_WORD_BITS = 32
_SLACK_BITS = 3  # an inexact result moves by this many of its last bits, which is more than the ISA allows
_HALF_SLACK_BITS = 1
_GOOD_BITS = {"tanh": 10, "sin": 19, "cos": 19, "sin.2pi": 19, "cos.2pi": 19, "lg2": 20}  # where fewer are promised
_WITH_ABSOLUTE_ERROR = ("sin", "cos", "sin.2pi", "cos.2pi", "lg2")


class ErrorDirection(Enum):
    """Where `.approx` results, tensor-core sums and float atomics move."""

    UP = auto()
    DOWN = auto()
    EITHER_WAY = auto()  # by their own last bit
    LAST_BIT = auto()  # only that bit flips, which a move of several ulp leaves as it is half of the time


class NanPayload(Enum):
    """The bits of a NaN that arithmetic gives."""

    NEGATIVE_QUIET = auto()
    LEAST = auto()
    OF_ITS_OWN = auto()  # each operation has another, so that no two cancel
    OF_AN_OPERAND = auto()  # as where ptxas drops an operation that changes no number


class Fusion(Enum):
    """Fuses products and sums that name no rounding, or else moves their results as far as fusing could."""

    FIRST_PRODUCT = auto()  # each sum is fused with the first operand that is a product on every path
    LAST_PRODUCT = auto()
    LARGER_PRODUCTS = auto()
    SMALLER_PRODUCTS = auto()
    MIXED_PRODUCTS = auto()  # some larger and some smaller, since like errors cancel in a difference
    OTHER_SUMS = auto()


_PLACES = {Fusion.FIRST_PRODUCT: 0, Fusion.LAST_PRODUCT: -1}


def fused_operations(routine: Routine, choice: Fusion | None) -> Sequence[Operation]:
    """Returns the operations of a routine, with the sums that the choice fuses as fmas."""
    if choice not in _PLACES:
        return routine.operations
    flow, rewrite = ProductFlow(Definitions(ControlFlow(routine)), elsewhere=False), RoutineRewrite(routine)
    contractions = Contractions(flow)
    products = {total: contractions.products_of(total) for total in flow.open_sums}
    contractions.contract(rewrite, {total: own[_PLACES[choice]] for total, own in products.items() if own})
    return rewrite.routine().operations


def with_errors(root: Term, direction: ErrorDirection, *, is_atomic: bool = False) -> Term:
    """Returns the term with every inexact result moved. In an atomic, sums are inexact too: their order is open."""
    changed: dict[Term, Term] = {}
    for term in subterms([root]):
        primitive, operands = term.attribute, [changed[operand] for operand in term.operands]
        if isinstance(primitive, Approximation) or (is_atomic and isinstance(primitive, Arithmetic)):
            changed[term] = apply(_WithError(primitive, direction), term.width, *operands)
        elif isinstance(primitive, Primitive) and not primitive.exact:  # it may be anything
            changed[term] = ~rebuilt(term, operands)
        else:
            changed[term] = rebuilt(term, operands)
    return changed[root]


def with_other_bits(result: Term, operation: Operation, choice: NanPayload | Fusion) -> Term:
    """Returns a result of the operation as that choice leaves it."""
    if choice in _PLACES:
        return result
    if choice is Fusion.MIXED_PRODUCTS:
        choice = Fusion.LARGER_PRODUCTS if operation.position.bit_count() % 2 else Fusion.SMALLER_PRODUCTS
    if isinstance(choice, NanPayload):
        trait = Trait.COMPUTES_FLOAT
    else:
        trait = Trait.FUSIBLE_SUM if choice is Fusion.OTHER_SUMS else Trait.FUSIBLE_PRODUCT
    if trait not in operation.traits or (element := _element_of(result, operation.types[0])) is None:
        return result
    if choice is NanPayload.OF_AN_OPERAND:
        return _with_payloads_of_operands(result, operation, element.format)
    other_bits = _OtherBits(element, choice, operation.position if choice is NanPayload.OF_ITS_OWN else 0)
    return concat(apply(other_bits, element.width, lane) for lane in result.split(element.width))


def with_undefined_nans(result: Term, operation: Operation) -> Term:
    """Returns a result of the operation in which each NaN is any NaN."""
    if Trait.COMPUTES_FLOAT not in operation.traits or (element := _element_of(result, operation.types[0])) is None:
        return result
    pairs = zip(result.split(element.width), undefined(result, result.width).split(element.width), strict=True)
    return concat(select(is_nan(element.format, own) & is_nan(element.format, bits), bits, own) for own, bits in pairs)


def with_other_leader(result: Term, operation: Operation, first_candidate: int) -> Term:
    """Returns a result of the operation as it is if an election passes over the lanes below the first candidate."""
    if Trait.ELECTS not in operation.traits:
        return result
    (present,) = (step.present for step in operation.steps() or () if isinstance(step, Exchange))
    candidates = present & (mask(present.width) ^ mask(first_candidate))
    return replaced(result, replacements={present: select(candidates.equals(0), present, candidates)})


def with_other_division(result: Term) -> Term:
    """Returns the result on a machine whose remainders round down, and whose quotients overflow differently."""
    changed = {}
    for term in subterms([result]):
        if term.operator is Operator.SIGNED_REMAINDER:
            divisor = term.operands[1]
            changed[term] = select(~term.equals(0) & (term.sign ^ divisor.sign), term + divisor, term)
        elif term.operator is Operator.SIGNED_DIVIDE:
            dividend, divisor = term.operands
            changed[term] = select(dividend.equals(1 << term.width - 1) & divisor.equals(mask(term.width)), ~term, term)
    return replaced(result, replacements=changed)


def nans_in(result: Term, operation: Operation) -> Term:
    """Returns the condition that a result of a float operation has a NaN in some lane."""
    element = _element_of(result, operation.types[0])
    return any_of(is_nan(element.format, lane) for lane in result.split(element.width)) if element else FALSE


def _element_of(value: Term, packed: Type) -> FloatType | None:
    element = ELEMENT_TYPES.get(lane_type(packed).name)
    return (
        element if isinstance(element, FloatType) and value.width <= WORD and not value.width % element.width else None
    )


def _with_payloads_of_operands(result: Term, operation: Operation, form: Format) -> Term:
    lanes = result.split(form.width)
    for operand in map(content, reversed(operation.sources)):
        element = _element_of(operand, operation.types[-1])
        if element is None or operand.width != element.width * len(lanes):
            continue
        for index, source in enumerate(operand.split(element.width)):
            fraction = top_aligned(source.bits(0, element.fraction_width), form.fraction_bits)
            moved = concat([fraction, constant(-1, form.exponent_bits), source.sign])
            if moved.width == form.width:
                passes = is_nan(element.format, source) & is_nan(form, moved) & is_nan(form, lanes[index])
                lanes[index] = select(passes, moved, lanes[index])
    return concat(lanes)


@dataclass(frozen=True)
class _OtherBits(Primitive):
    element: FloatType
    choice: NanPayload | Fusion
    position: int

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        element, (bits,) = self.element, operands
        magnitude = bits & np.uint64(element.sign_bit - 1)
        nans = magnitude > element.last_number
        match self.choice:
            case NanPayload.NEGATIVE_QUIET:
                quiet = element.last_number | 1 << element.fraction_width - 1
                return np.where(nans, np.uint64(element.sign_bit | quiet), bits)
            case NanPayload.LEAST | NanPayload.OF_ITS_OWN:
                count = element.sign_bit - 1 - element.last_number
                return np.where(nans, np.uint64(element.last_number + 1 + self.position % max(count, 1)), bits)
            case Fusion.LARGER_PRODUCTS:
                return np.where(magnitude < element.largest, bits + 1, bits)
            case Fusion.SMALLER_PRODUCTS:  # an infinite product becomes finite, as it is inside an fma
                return np.where((magnitude > 0) & ~nans, bits - 1, bits)
            case _:
                return np.where(magnitude <= element.largest, bits ^ 1, bits)


@dataclass(frozen=True)
class _WithError(Primitive):
    inner: Approximation | Arithmetic
    direction: ErrorDirection

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        bits, form = self.inner.on_lanes(operands), self.inner.format
        scale = self._scale(operands, decode(bits, form), form)
        return _moved(bits, form, scale, self._good_bits(form), self.direction)

    def _good_bits(self, form: Format) -> int:
        bits = _good_bits_of_sum(form)
        if not isinstance(self.inner, Approximation):
            return bits
        return min(bits, _GOOD_BITS.get(self.inner.operation, _GOOD_BITS["lg2"]))

    def _scale(self, operands: Sequence[Lanes], value: Lanes, form: Format) -> Lanes:
        """Returns what the error is relative to. For a sum that is the size of its addends, which may cancel."""
        inner = self.inner
        if isinstance(inner, Approximation):
            # The argument of a sine is reduced with a rounded pi, so the error grows with it.
            size = decode(operands[0], form) if inner.operation in ("sin", "cos") else value
            return np.asarray(np.maximum(np.abs(size), float(inner.operation in _WITH_ABSOLUTE_ERROR)))
        return decode(inner.on_lanes([operand & ~np.uint64(form.sign_bit) for operand in operands]), form)


def with_summation_error(bits: Lanes, sizes: Lanes, dot: DotProduct, direction: ErrorDirection) -> Lanes:
    """Moves the results of a matrix product. `sizes` are the results that it gives for its operands' magnitudes."""
    form = dot.result
    return _moved(bits, form, decode(sizes, form), min(_good_bits_of_sum(form), dot.kept_bits - _SLACK_BITS), direction)


def _good_bits_of_sum(form: Format) -> int:
    return form.fraction_bits - (_SLACK_BITS if form.width >= _WORD_BITS else _HALF_SLACK_BITS)


@np.errstate(all="ignore")
def _moved(bits: Lanes, form: Format, scale: Lanes, good_bits: int, direction: ErrorDirection) -> Lanes:
    value = decode(bits, form)
    if direction is ErrorDirection.LAST_BIT:
        return np.where(np.isfinite(value), bits ^ 1, bits)
    error = np.ldexp(np.maximum(scale, form.decode(form.smallest_normal)), -good_bits)
    upwards = bits & 1 == 1 if direction is ErrorDirection.EITHER_WAY else direction is ErrorDirection.UP
    moved = encode(value + np.where(upwards, error, -error), form)
    return np.where(np.isfinite(value) & np.isfinite(error), moved, bits)
