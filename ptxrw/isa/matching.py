"""Chooses an instruction's form and finds its reads and writes, once for each spelling and kinds of operand."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import TypeAlias, cast

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.symbols import CARRY, Register, Special, Target, Variable
from ptxrw.ir.types import TypeKind
from ptxrw.isa.forms import Form, OperandShape, Role, Spelling
from ptxrw.isa.operands import (
    Address,
    Displaced,
    Group,
    Indexed,
    Negated,
    Operand,
    Pair,
    Selected,
    Sink,
    Unresolved,
    Vector,
    atoms,
)
from ptxrw.isa.specials import is_sampled
from ptxrw.isa.table import forms_by_opcode, traits_of
from ptxrw.syntax.tree import Float, Integer

Picker: TypeAlias = Callable[[tuple[Operand, ...]], tuple[Register, ...]]


def kind_of(operand: Operand | None) -> object:
    """All that choosing a form, or checking its roles, may look at: no names, and no values of constants.

    It is hashable. The commonest operands come first.
    """
    if type(operand) is Integer:
        return Integer
    if type(operand) is Register:
        return operand.type
    if type(operand) is Address:
        return (Address, kind_of(operand.base), *map(kind_of, operand.rest))
    match operand:
        case Vector(items) | Pair(items) | Group(items):
            return (type(operand), *map(kind_of, items))
        case Variable():
            return (Variable, operand.space, operand.type)
        case Float():
            return (Float, operand.width)
        case Special():
            return operand
        case Negated(inner, detail) | Selected(inner, detail):
            return (type(operand), kind_of(inner), detail)
        case Displaced(inner):
            return (Displaced, kind_of(inner))
        case Indexed(array, index):
            return (Indexed, kind_of(array), kind_of(index))
    return type(operand)


@lru_cache(maxsize=8192)
def forms_spelled(spelling: Spelling) -> tuple[Form, ...]:
    return tuple(form for form in forms_by_opcode().get(spelling.opcode, ()) if form.spells(spelling))


def fitting_forms(spelling: Spelling, operands: Sequence[Operand]) -> list[Form]:
    """The forms with this spelling whose operands have these shapes."""
    return [form for form in forms_spelled(spelling) if fits(form, spelling, operands)]


def choose_form(spelling: Spelling, operands: Sequence[Operand]) -> Form | None:
    """Of the forms that fit, the first with the fewest registers of a wrong width."""
    fitting = fitting_forms(spelling, operands)
    if len(fitting) > 1:
        return min(fitting, key=lambda form: _misfits(form, spelling, operands))
    return fitting[0] if fitting else None


def fits(form: Form, spelling: Spelling, operands: Sequence[Operand]) -> bool:
    roles = form.roles_for(spelling, len(operands))
    return len(roles) == len(operands) and all(
        has_shape(operand, role, spelling) for operand, role in zip(operands, roles, strict=True)
    )


def has_shape(operand: Operand, role: Role, spelling: Spelling) -> bool:
    if (
        role.shape is OperandShape.ANY
        or isinstance(operand, Unresolved)
        or (role.written and isinstance(operand, Sink))
    ):
        return True
    if isinstance(operand, Pair):
        return role.second_type_name is not None and has_shape(operand.items[0], role, spelling)
    length = len(operand.items) if isinstance(operand, Vector) else 1
    match role.shape:
        case OperandShape.ADDRESS:
            return isinstance(operand, Address | Indexed)
        case OperandShape.LABEL:
            return isinstance(operand, Target)
        case OperandShape.GROUP:
            return isinstance(operand, Group)
        case OperandShape.CONSTANT:
            return isinstance(operand, Integer)
        case OperandShape.VECTOR if role.length == 0:
            return isinstance(operand, Vector)
    return not isinstance(operand, Address | Group | Target) and length == role.length_in(spelling)


def _misfits(form: Form, spelling: Spelling, operands: Sequence[Operand]) -> int:
    count = 0
    for operand, role in zip(operands, form.roles_for(spelling, len(operands)), strict=True):
        wanted = role.type_in(spelling)
        first = next(atoms(operand), None)
        if wanted is not None and isinstance(first, Register):
            count += first.type.width < wanted.width or (first.type.width > wanted.width and not role.relaxed)
    return count


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """What all instructions with one spelling and the same kinds of operand have in common."""

    spelling: Spelling
    form: Form | None
    effects: Effect
    traits: Trait
    reads: Picker
    writes: Picker


def plan_for(spelling: Spelling, guard: Operand | None, operands: Sequence[Operand]) -> Plan:
    form = choose_form(spelling, operands) if guard is None or is_predicate(guard) else None
    if form is None:
        everything = _registers_at(range(len(operands)), operands, with_carry=True)
        return Plan(spelling, None, ~Effect.NONE, traits_of(spelling), everything, everything)
    read, written = [], []
    for index, role in enumerate(form.roles_for(spelling, len(operands))):
        is_address = isinstance(operands[index], Address)
        if role.read or is_address:
            read.append(index)
        if role.written and not is_address:
            written.append(index)
    return Plan(
        spelling,
        form,
        form.effects | Effect.OTHER if any(map(is_sampled, operands)) else form.effects,
        traits_of(spelling),
        _registers_at(read, operands, with_carry=Effect.READS_CARRY in form.effects),
        _registers_at(written, operands, with_carry=Effect.WRITES_CARRY in form.effects),
    )


def is_predicate(guard: Operand) -> bool:
    register = guard.operand if isinstance(guard, Negated) else guard
    return isinstance(register, Register | Special) and register.type.kind is TypeKind.PREDICATE


def _registers_at(indices: Iterable[int], sample: Sequence[Operand], *, with_carry: bool) -> Picker:
    """A function that lists the registers in those operands, for any operands of the sample's kinds."""
    holders = [index for index in indices if registers_in([sample[index]])]
    carry = (CARRY,) if with_carry else ()
    if with_carry or not all(isinstance(sample[index], Register) for index in holders):
        return lambda operands: registers_in([operands[index] for index in holders]) + carry
    first = holders[0] if holders else 0
    if holders == list(range(first, first + len(holders))):
        return cast(Picker, itemgetter(slice(first, first + len(holders))))
    return cast(Picker, itemgetter(*holders))


def registers_in(operands: Iterable[Operand | None]) -> tuple[Register, ...]:
    registers = []
    for operand in operands:
        simple = operand.base if type(operand) is Address and not operand.rest else operand
        if type(simple) is Register:
            registers.append(simple)
        else:
            registers.extend(atom for atom in atoms(simple) if isinstance(atom, Register))
    return tuple(registers)
