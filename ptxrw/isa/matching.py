"""Chooses the form of an instruction, by its spelling and the kinds of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from ptxrw.ir.symbols import Register, Special, Target, Variable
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
from ptxrw.isa.table import forms_by_opcode
from ptxrw.syntax.tree import Float, Integer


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
