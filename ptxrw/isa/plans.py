"""Which registers an instruction reads and writes, worked out once for all instructions that look alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TypeAlias, cast

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.symbols import CARRY, Register, Special
from ptxrw.ir.types import TypeKind
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.matching import choose_form
from ptxrw.isa.operands import Address, Negated, Operand, atoms
from ptxrw.isa.specials import is_sampled
from ptxrw.isa.table import traits_of

Picker: TypeAlias = Callable[[tuple[Operand, ...]], tuple[Register, ...]]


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
