"""A problem's inputs as terms, and what is known of them: the hardware's limits, the launch and the assumptions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.ir.program import parameters_of
from ptxrw.ir.specials import axes, special
from ptxrw.launch import ELEMENT_TYPES, Launch
from ptxrw.launch.assumptions import COMPARISONS, Assumption, Parameter, Quantity
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import argument_name
from ptxrw.launch.parameters import Filled, Free, Known, ParameterSlot, fill_parameters
from ptxrw.machine.kernels import slots_of
from ptxrw.proof.equivalence.problem import Problem, Side
from ptxrw.records import record
from ptxrw.terms import floats
from ptxrw.terms.floats import bits as float_bits
from ptxrw.terms.term import Term, any_of, concat, constant, select, symbol
from ptxrw.terms.walk import inputs

_WORD_SIZE = 8


@record
class Word:
    """Some bytes of a parameter. With no launch to say otherwise, any eight of them may be an address."""

    position: int
    offset: int
    may_be_address: bool

    def __repr__(self) -> str:
        return argument_name(self.position) + (f"+{self.offset}" if self.offset else "")


@record
class BufferStart:
    """The address of a buffer of the launch."""

    name: str

    def __repr__(self) -> str:
        return self.name


class Premises:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.slots = slots_of(parameters_of(problem.first.kernel))
        launch = problem.first.launch
        if launch is None:
            self.arguments = [_any_value(position, slot) for position, slot in enumerate(self.slots)]
        else:
            filled = fill_parameters(launch, self.slots)
            self.arguments = [_given_value(position, each) for position, each in enumerate(filled)]

    def of_shape(self, side: Side) -> list[Term]:
        """What holds of the indices and dimensions wherever that side can be launched."""
        return [*launch_facts(side.kernel), *(_of_launch(side.launch) if side.launch else ())]

    @property
    def of_shape_in_use(self) -> list[Term]:
        """For both sides, less what concerns axes and lanes that neither names: those products slow every query."""
        texts = [side.program.source.text for side in self._problem.sides]
        facts = dict.fromkeys(fact for side in self._problem.sides for fact in self.of_shape(side))
        if self._problem.is_launched or any("%laneid" in text for text in texts):
            return list(facts)
        kinds = [
            (f"{kind}.{axis}", (f"%{kind}.{axis}", f"%n{kind}.{axis}")) for kind in ("tid", "ctaid") for axis in "yz"
        ]
        idle = {special(name) for word, names in kinds if not any(word in text for text in texts) for name in names}
        return [fact for fact in facts if idle.union([special("%laneid")]).isdisjoint(inputs([fact]))]

    @property
    def assumed(self) -> list[Term]:
        return [assumption_term(each, self._value_of, self.slots) for each in self._problem.assumptions]

    def _value_of(self, quantity: Quantity) -> Term:
        return self.arguments[int(quantity.key)] if isinstance(quantity, Parameter) else special(quantity.name)


def _any_value(position: int, slot: ParameterSlot) -> Term:
    sizes = {offset: min(_WORD_SIZE, slot.size - offset) for offset in range(0, slot.size, _WORD_SIZE)}
    words = (symbol(Word(position, offset, size == _WORD_SIZE), 8 * size) for offset, size in sizes.items())
    return concat([constant(0, 0), *words]) if slot.size else constant(0, 0)


def _given_value(position: int, filled: Filled) -> Term:
    parts, end = [], 0
    for piece in filled.pieces:
        match piece.content:
            case Known(bits):
                value = constant(bits, 8 * piece.size)
            case Free():
                value = symbol(Word(position, piece.offset, may_be_address=False), 8 * piece.size)
            case pointer:
                value = symbol(BufferStart(pointer.buffer), 8 * piece.size) + pointer.byte_offset
        parts += [constant(0, 8 * (piece.offset - end)), value]
        end = piece.offset + piece.size
    return concat([*parts, constant(0, 8 * (filled.slot.size - end))]) if filled.slot.size else constant(0, 0)


def _of_launch(launch: Launch) -> Iterator[Term]:
    for name, shape in (("%ntid", launch.block), ("%nctaid", launch.grid)):
        yield from (size.equals(count) for size, count in zip(axes(name), shape, strict=True))


def assumption_term(
    assumption: Assumption, value_of: Callable[[Quantity], Term], slots: Sequence[ParameterSlot]
) -> Term:
    """The condition that a resolved assumption states."""
    left, right = value_of(assumption.left), assumption.right
    other = value_of(right) if isinstance(right, Quantity) else right
    element = slots[int(assumption.left.key)].element if isinstance(assumption.left, Parameter) else None
    if isinstance(element, FloatType):
        below, equal, above = _order_of_floats(left, other, element)
        if assumption.comparison == "!=":
            return ~equal
    else:
        below, equal, above = _order_of_integers(assumption, left, other if isinstance(other, Term) else int(other))
        if assumption.comparison in (opposites := {"<=": above, ">=": below, "!=": equal}):
            return ~opposites[assumption.comparison]
    holds = COMPARISONS[assumption.comparison]
    return any_of(case for case, order in ((below, -1), (equal, 0), (above, 1)) if holds(order, 0))


def _order_of_integers(assumption: Assumption, left: Term, right: Term | int) -> tuple[Term, Term, Term]:
    """Whether the left side is below, equal to or above the right."""
    signed, modulus = assumption.signed, assumption.modulus
    numbers = [number for number in (modulus, right) if isinstance(number, int)]
    needed = [number.bit_length() + signed for number in numbers]
    width = max(left.width, *needed, right.width if isinstance(right, Term) else 0)
    left = left.resized(width, signed=signed)
    if modulus is not None and modulus.bit_count() == 1:
        left &= modulus - 1
    elif modulus is not None:
        remainder = left.remainder(modulus, signed=signed)
        left = select(remainder.sign, remainder + modulus, remainder) if signed else remainder
    right = right.resized(width, signed=signed) if isinstance(right, Term) else constant(right, width)
    return left.less(right, signed=signed), left.equals(right), right.less(left, signed=signed)


def _order_of_floats(left: Term, right: Term | float, element: FloatType) -> tuple[Term, Term, Term]:
    """Both sides are widened to doubles, so that a constant need not be rounded."""

    def widened(value: Term) -> Term:
        name = element.name if value.width == element.width else f"f{value.width}"
        return value if name == "f64" else floats.convert(floats.FORMATS[name], floats.F64, value)

    wide = widened(left)
    bound = widened(right) if isinstance(right, Term) else constant(ELEMENT_TYPES["f64"].encode(right), 64)
    less = float_bits.less
    return less(floats.F64, wide, bound), float_bits.equal(floats.F64, wide, bound), less(floats.F64, bound, wide)
