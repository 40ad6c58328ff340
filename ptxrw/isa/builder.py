"""The interface that meanings are written against. It records what they do as steps."""

from collections.abc import Sequence

from ptxrw.ir.recorder import NoMeaningError as NoMeaningError
from ptxrw.ir.recorder import StepRecorder
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.specials import is_steady
from ptxrw.ir.steps import Assign, Precondition, Require, Sample
from ptxrw.ir.symbols import CARRY, Callee, Register, Special, Variable, content
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.forms import Role, Spelling
from ptxrw.isa.initialisers import float_bits
from ptxrw.isa.operands import Address, Displaced, Indexed, Negated, Operand, Pair, Sink, Vector
from ptxrw.syntax.tree import Float, Integer
from ptxrw.terms.term import Term, constant, symbol


def value_of(operand: Operand, wanted: Type, *, relaxed: bool = False) -> Term:
    """Reads an operand as a value of a type."""
    match operand:
        case Register() if operand.type.width == wanted.width or (relaxed and operand.type.width > wanted.width):
            return content(operand).resized(wanted.width)
        case Special() if is_steady(operand):
            return content(operand).resized(wanted.width)
        case Integer(value) if wanted.kind is not TypeKind.FLOAT:
            return constant(value != 0 if wanted.kind is TypeKind.PREDICATE else value, wanted.width)
        case Float(_, width) if width == wanted.width or wanted.name in ("f32", "f64"):
            return constant(float_bits(operand, as_single=wanted.name == "f32"), wanted.width)
        case Variable() | Callee():
            return symbol(operand, ADDRESS_WIDTH).resized(wanted.width)
        case Displaced(base, offset):
            return value_of(base, wanted) + offset
        case Indexed(table, Integer(index)):
            return value_of(table, wanted) + index * table.type.size  # ptxas counts scalars, even in vectors
        case Negated(inner, "!") if wanted.kind is TypeKind.PREDICATE:
            return ~value_of(inner, wanted)
        case Vector((only,)):
            return value_of(only, wanted, relaxed=relaxed)
    raise NoMeaningError


class StepBuilder(StepRecorder):
    """Records the steps of one operation. Operands are named by their index in the instruction."""

    def __init__(
        self,
        spelling: Spelling,
        guard: Operand | None,
        operands: tuple[Operand, ...],
        roles: tuple[Role, ...],
        used_bytes: int | None = None,
    ) -> None:
        super().__init__()
        self.spelling = spelling
        self.guard = guard
        self.operands = operands
        self.roles = roles
        self.used_bytes = used_bytes  # the mask that a pragma gives a load

    def type_of(self, index: int) -> Type:
        wanted = self.roles[index].type_in(self.spelling)
        if wanted is None:
            raise NoMeaningError
        return wanted

    def elements(self, index: int) -> tuple[Operand, ...]:
        operand = self.operands[index]
        return operand.items if isinstance(operand, Vector) else (operand,)

    def read(self, index: int) -> Term:
        return self._read_element(index, self.operands[index])

    def read_vector(self, index: int) -> list[Term]:
        return [self._read_element(index, element) for element in self.elements(index)]

    def _read_element(self, index: int, element: Operand) -> Term:
        if isinstance(element, Special) and not is_steady(element):
            sampled = self.result(element.type.width)
            self.do(Sample(element, sampled))
            return sampled.resized(self.type_of(index).width)
        return value_of(element, self.type_of(index), relaxed=self.roles[index].relaxed)

    def constant(self, index: int) -> int:
        operand = self.operands[index]
        if not isinstance(operand, Integer):
            raise NoMeaningError
        return operand.value

    def sources(self) -> list[Term]:
        return [self.read(index) for index, role in enumerate(self.roles) if not role.written]

    def address(self, index: int) -> Term:
        """A 32-bit base wraps at 32 bits before it is widened."""
        match self.operands[index]:
            case Address(None, offset):
                return constant(offset, ADDRESS_WIDTH)
            case Address(Register() as base, offset):
                return (content(base) + offset).resized(ADDRESS_WIDTH)
            case Address(Variable() as base, offset):
                return value_of(base, TYPES["u64"]) + offset
            case Indexed() as element:
                return value_of(element, TYPES["u64"])
        raise NoMeaningError

    def write(self, index: int, value: Term, second: Term | None = None) -> None:
        """`second` goes to the destination after `|`, if there is one."""
        operand = self.operands[index]
        if isinstance(operand, Pair) and second is not None:
            self._write_element(index, operand.items[0], value)
            self.assign(operand.items[1], second)
        else:
            self.write_vector(index, [value])

    def write_vector(self, index: int, values: Sequence[Term]) -> None:
        if len(values) != len(self.elements(index)):
            raise NoMeaningError
        for element, value in zip(self.elements(index), values, strict=True):
            self._write_element(index, element, value)

    def _write_element(self, index: int, element: Operand, value: Term) -> None:
        if self.roles[index].relaxed and isinstance(element, Register) and element.type.width > value.width:
            value = value.resized(element.type.width, signed=self.type_of(index).signed)
        self.assign(element, value)

    def assign(self, operand: Operand, value: Term) -> None:
        if isinstance(operand, Register) and operand.type.width == value.width:
            self.do(Assign(operand, value))
        elif not isinstance(operand, Sink):
            raise NoMeaningError

    @property
    def carry(self) -> Term:
        return content(CARRY)

    def set_carry(self, value: Term) -> None:
        self.assign(CARRY, value)

    def require_uniform_guard(self) -> None:
        if self.guard is not None:
            guard, demand = value_of(self.guard, TYPES["pred"]), "the lanes of a warp agree on its guard"
            self.requirements.append(Require(Precondition.UNIFORM_GUARD, guard, demand))


def guard_value(guard: Operand) -> Term | None:
    """Returns the guard as a term, or None if it is not a predicate."""
    try:
        return value_of(guard, TYPES["pred"])
    except NoMeaningError:
        return None
