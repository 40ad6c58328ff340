"""Finds a pattern in a routine, from its last instruction back along the dataflow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import TypeAlias

from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.budget import Budget
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.builder import NoMeaningError, value_of
from ptxrw.isa.operands import Negated, Operand, Pair, Selected, Sink, Vector, atoms
from ptxrw.isa.program import PtxOperation
from ptxrw.records import record
from ptxrw.rewrite.peepholes.compiling import Peephole, is_constant
from ptxrw.rewrite.surroundings import spelling_key
from ptxrw.rewrite.uses import literal_of
from ptxrw.syntax.tree import Float, Integer
from ptxrw.terms.term import Term

_COMMUTATIVE = frozenset({"add", "mul", "mad", "and", "or", "xor", "min", "max"})


@record
class Held:
    """A value: a register, and the write that put it there."""

    register: Register
    definition: Definition


@record
class PatternMatch:
    root: PtxOperation
    operations: Mapping[PtxOperation, PtxOperation] = field(default_factory=dict)  # by the pattern's
    registers: Mapping[Register, Held] = field(default_factory=dict)  # by their placeholders
    constants: Mapping[str, Term] = field(default_factory=dict)


@record
class _Goal:
    """An operand of the pattern, and the operand of `operation` that it has to fit."""

    wanted: Operand
    found: Operand
    operation: PtxOperation
    type: Type
    written: bool


_State: TypeAlias = tuple[PatternMatch, tuple[_Goal, ...]]


class Matcher:
    def __init__(self, peephole: Peephole, definitions: Definitions, budget: Budget) -> None:
        self._budget = budget
        self._peephole = peephole
        self._definitions = definitions

    def matches(self, root: PtxOperation) -> Iterator[PatternMatch]:
        pending = list(self._entered(PatternMatch(root), self._peephole.root, root, ()))
        while pending:
            self._budget.check()
            match, goals = pending.pop()
            if goals:
                pending += self._met(match, goals[0], goals[1:])
            else:
                yield match

    def _entered(
        self, match: PatternMatch, wanted: PtxOperation, found: PtxOperation, rest: tuple[_Goal, ...]
    ) -> Iterator[_State]:
        if found.form is None or len(found.operands) != len(wanted.operands):
            return
        if spelling_key(found.spelling) != spelling_key(wanted.spelling):
            return
        match = replace(match, operations={**match.operations, wanted: found})
        for operands in _orders(found):
            goals = (
                _Goal(mine, theirs, found, role.type_in(wanted.spelling) or TYPES["b64"], role.written)
                for mine, theirs, role in zip(wanted.operands, operands, wanted.roles, strict=True)
            )
            yield match, (*goals, *rest)

    def _met(self, match: PatternMatch, goal: _Goal, rest: tuple[_Goal, ...]) -> Iterator[_State]:
        if (parts := _parts(goal.wanted, goal.found)) is not None:
            yield match, (*(replace(goal, wanted=wanted, found=found) for wanted, found in parts), *rest)
            return
        match goal.wanted, goal.found:
            case Register() as placeholder, _ if is_constant(placeholder):
                value = self._constant(goal)
                if value is not None and match.constants.get(placeholder.name, value) is value:
                    yield replace(match, constants={**match.constants, placeholder.name: value}), rest
            case Register() as placeholder, Register() as register:
                if placeholder.type.width == register.type.width:
                    yield from self._with_register(match, goal, placeholder, register, rest)
            case ((Integer() | Float()), _):
                if self._constant(goal) is value_of(goal.wanted, goal.type):
                    yield match, rest
            case wanted, found:
                if wanted == found or (isinstance(wanted, Sink) and goal.operation is not match.root):
                    yield match, rest

    def _constant(self, goal: _Goal) -> Term | None:
        literal = literal_of(self._definitions, goal.operation, goal.found)
        try:
            return None if literal is None else value_of(literal, goal.type)
        except NoMeaningError:
            return None

    def _with_register(
        self, match: PatternMatch, goal: _Goal, placeholder: Register, register: Register, rest: tuple[_Goal, ...]
    ) -> Iterator[_State]:
        held = Held(register, goal.operation if goal.written else self._definitions.before(goal.operation, register))
        if placeholder in match.registers:
            if match.registers[placeholder] == held:
                yield match, rest
            return
        match = replace(match, registers={**match.registers, placeholder: held})
        maker = self._peephole.makers.get(placeholder)
        if maker is None or goal.written:
            yield match, rest
        elif isinstance(held.definition, PtxOperation) and self._runs_whenever(held.definition, match.root):
            yield from self._entered(match, maker, held.definition, rest)

    def _runs_whenever(self, writer: PtxOperation, root: PtxOperation) -> bool:
        """For a writer that comes before the root on every path."""
        before = self._definitions.before
        guards = (atom for atom in atoms(writer.guard) if isinstance(atom, Register))
        return writer.guard is None or (
            writer.guard == root.guard and all(before(writer, guard) is before(root, guard) for guard in guards)
        )


def _orders(operation: PtxOperation) -> Iterator[Sequence[Operand]]:
    """The order as written comes last, so that it is tried first. Floats keep theirs, which may choose a NaN."""
    if operation.opcode in _COMMUTATIVE and operation.spelling.type.kind is not TypeKind.FLOAT:
        result, a, b, *others = operation.operands
        yield result, b, a, *others
    yield operation.operands


def _parts(wanted: Operand, found: Operand) -> list[tuple[Operand, Operand]] | None:
    """The operands inside two that are built alike."""
    match wanted, found:
        case (Vector(mine), Vector(theirs)) | (Pair(mine), Pair(theirs)) if len(mine) == len(theirs):
            return list(zip(mine, theirs, strict=True))
        case Negated(inner, sign), Negated(other, other_sign) if sign == other_sign:
            return [(inner, other)]
        case Selected(register, selector), Selected(other_register, other_selector) if selector == other_selector:
            return [(register, other_register)]
    return None
