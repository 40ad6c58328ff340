"""The IR as the PTX front end makes it. Passes read what it adds: spellings, operands and the syntax tree."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple, Self

from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Header, Operation, Program, Routine
from ptxrw.ir.steps import Require, Step
from ptxrw.ir.symbols import Register, Symbol, Variable
from ptxrw.ir.types import TYPES, Type
from ptxrw.isa.builder import NoMeaningError, StepBuilder, guard_value
from ptxrw.isa.forms import Form, Role, Spelling
from ptxrw.isa.headers import header_of_function, header_of_variable, module_directives
from ptxrw.isa.matching import Plan, registers_in
from ptxrw.isa.operands import Group, Operand, PtxVariable, Unresolved, Vector, atoms
from ptxrw.isa.table import build, preconditions_of
from ptxrw.syntax import tree
from ptxrw.syntax.source import Source
from ptxrw.terms.term import TRUE, Term, undefined


@dataclass(slots=True, eq=False, repr=False)
class PtxOperation(Operation):
    guard: Operand | None  # a predicate register, perhaps negated
    operands: tuple[Operand, ...]
    signature: Plan
    instruction: tree.Instruction
    source: Source
    spelling: Spelling
    opcode: str  # that of the spelling, which every rule asks for
    form: Form | None  # None if it fits none
    location: tree.Directive | None  # the `.loc` in force
    used_bytes: int | None = None  # a bit for each byte of a load, if `.pragma "used_bytes_mask"` precedes it

    @property
    def roles(self) -> tuple[Role, ...]:
        """The role of each operand, if the operation has a form."""
        return () if self.form is None else self.form.roles_for(self.spelling, len(self.operands))

    @property
    def kind(self) -> Spelling | str:
        return self.spelling if self.used_bytes is None else f"{self.spelling} of the bytes {self.used_bytes:#x}"

    @property
    def untyped_kind(self) -> tuple[str, frozenset[str]]:
        return self.opcode, frozenset(self.spelling.modifiers).difference(TYPES)

    @property
    def is_known(self) -> bool:
        return self.form is not None

    @property
    def traits(self) -> Trait:
        return self.signature.traits

    @property
    def types(self) -> tuple[Type, ...]:
        return self.spelling.types

    @property
    def line(self) -> int:
        return self.source.line_of(self.instruction.start)

    @property
    def column(self) -> int:
        return self.source.column_of(self.instruction.start)

    @property
    def text(self) -> str:
        return self.source.text[self.instruction.start : self.instruction.end]

    @property
    def sources(self) -> tuple[Register, ...]:
        return self.signature.reads(self.operands)

    @property
    def held_registers(self) -> tuple[Register, ...]:
        if Trait.HOLDS_REGISTERS not in self.traits:
            return ()
        vectors = registers_in(operand for operand in self.operands if isinstance(operand, Vector))
        return tuple(dict.fromkeys((*vectors, *self.writes))) if self.form else vectors

    @property
    def unresolved(self) -> tuple[tree.Expression, ...]:
        return tuple(atom.expression for atom in atoms(Group(self.operands)) if isinstance(atom, Unresolved))

    def symbols(self) -> Iterator[Symbol]:
        return (atom for atom in atoms(Group(self.operands)) if isinstance(atom, Symbol))

    def condition(self) -> Term:
        """Binding gives no form to an operation whose guard is no predicate."""
        value = TRUE if self.guard is None else guard_value(self.guard)
        return undefined(self, 1) if value is None else value

    def steps(self) -> tuple[Step, ...] | None:
        builder = self._builder()
        return tuple(builder.steps) if self.form and build(self.form, builder) else None

    def with_steps(
        self, steps: Callable[[], tuple[Step, ...] | None], reads: tuple[Register, ...], writes: tuple[Register, ...]
    ) -> Operation:
        parts = {part.name: getattr(self, part.name) for part in fields(PtxOperation)}
        parts.update(reads=(*reads, *self.reads), writes=(*self.writes, *writes))
        return _Rewritten(**parts, new_steps=steps)

    def requirements(self) -> tuple[Require, ...]:
        if self.form is None or not (all_preconditions := preconditions_of(self.spelling)):
            return ()
        builder = self._builder()
        for preconditions in all_preconditions:
            with suppress(NoMeaningError):
                preconditions(builder)
        return tuple(builder.requirements)

    def _builder(self) -> StepBuilder:
        return StepBuilder(self.spelling, self.guard, self.operands, self.roles, self.used_bytes)


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class _Rewritten(PtxOperation):
    new_steps: Callable[[], tuple[Step, ...] | None]

    def steps(self) -> tuple[Step, ...] | None:
        return self.new_steps()


def as_ptx(operation: Operation) -> PtxOperation:
    """Gives back its PTX side to an operation that has been through an engine."""
    assert isinstance(operation, PtxOperation)
    return operation


class Clash(NamedTuple):
    """A name that one scope declares twice."""

    name: str
    first: tree.Node
    second: tree.Node


@dataclass(frozen=True, eq=False, repr=False)
class PtxRoutine(Routine[PtxOperation]):
    function: tree.Function
    declarations: tuple[tree.Declaration | None, ...]  # of each register, by its index; the carry has none
    clashes: tuple[Clash, ...]


class PtxRoutines(Mapping[str, PtxRoutine]):
    """The routines of a module. Each is bound when it is first asked for."""

    @abstractmethod
    def forget(self, name: str) -> None:
        """Frees a routine. If it is asked for again, its operations and registers are other objects."""


@dataclass(frozen=True, eq=False)
class PtxProgram(Program[PtxRoutine]):
    variables: Mapping[str, PtxVariable]
    routines: PtxRoutines = field(repr=False)
    module: tree.Module
    version: tuple[int, int]
    functions: Mapping[str, tree.Function]  # every one declared, with or without a body

    @property
    def source(self) -> Source:
        return self.module.source

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def has_legacy_floats(self) -> bool:
        if not re.fullmatch(r"(sm|compute)_1\d", self.target):
            return False
        return any(each.spelling.is_float for routine in self.routines.values() for each in routine.operations)

    @cached_property
    def directives(self) -> frozenset[str]:
        return module_directives(self.module)

    def header_of(self, name: str) -> Header:
        if variable := self.variables.get(name):
            return header_of_variable(variable, self.declaration_line(variable))
        function = self.functions[name]
        return header_of_function(function, self.source.line_of(function.start), self.module)

    def line_text(self, line: int) -> str:
        return self.source.line_text(line)

    def declaration_line(self, variable: Variable) -> int:
        assert isinstance(variable, PtxVariable)
        return self.source.line_of(variable.declaration.start)

    def changed_declarations(self, edited: Self, routine_name: str) -> str | None:
        if routine_name not in edited.routines:
            return f"the edit removes {routine_name}"
        if len(edited.routines[routine_name].clashes) > len(self.routines[routine_name].clashes):
            return "the edit declares a name twice in one scope"
        old, new = (program._declarations(routine_name) for program in (self, edited))
        return next((f"the edit changes {part}" for part in old if old[part] != new[part]), None)

    def _declarations(self, routine_name: str) -> dict[str, object]:
        function = self.routines[routine_name].function
        body = function.body.statements if function.body else ()
        return {
            "the module's version, target or address size": (self.version, self.target, self.address_size),
            "the module's variables": [variable.declaration for variable in self.variables.values()],
            "the signature": _signature(function),
            "the functions that the module declares": list(map(_signature, self.functions.values())),
            "the aliases": {name: callee.name for name, callee in self.callees.items()},
            "the directives": function.directives,
            "the variables or directives in the body": list(_declared_in(body)),
        }


def _declared_in(statements: Sequence[tree.Statement]) -> Iterator[tree.Statement]:
    """Directives, prototypes and variables, at any depth. Registers, labels and source places are free to change."""
    for statement in statements:
        match statement:
            case tree.Scope():
                yield from _declared_in(statement.statements)
            case (
                tree.Instruction()
                | tree.Label()
                | tree.Directive(name="loc" | "loc_intermediate")
                | tree.Declaration(space="reg")
            ):
                pass
            case _:
                yield statement


def _signature(function: tree.Function) -> tuple[object, ...]:
    return function.kind, function.name, function.linkage, function.parameters, function.results
