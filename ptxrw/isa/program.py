"""A module as every later layer sees it: flat lists of operations on resolved operands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ptxrw.isa.forms import Effect, Form, Spelling
from ptxrw.isa.operands import Operand, Register, Variable, Vector
from ptxrw.syntax import tree
from ptxrw.syntax.source import Source


# Not frozen only because a large module makes a million of them, and freezing triples that cost.
@dataclass(slots=True, eq=False)
class Operation:
    """One instruction. If it fits no form, it has every effect, and reads and writes all that it names."""

    instruction: tree.Instruction
    position: int  # in its routine
    line: int
    spelling: Spelling
    form: Form | None
    guard: Operand | None  # a predicate register, perhaps negated
    operands: tuple[Operand, ...]
    reads: tuple[Register, ...]  # the guard and the carry too
    writes: tuple[Register, ...]
    location: tree.Directive | None  # the `.loc` in force

    @property
    def opcode(self) -> str:
        return self.spelling.opcode

    @property
    def effects(self) -> Effect:
        return ~Effect.NONE if self.form is None else self.form.effects

    def __repr__(self) -> str:
        return f"<{self.instruction.spelling} at line {self.line}>"


@dataclass(frozen=True, eq=False)
class Routine:
    """A kernel or a function that has a body."""

    function: tree.Function
    parameters: tuple[Variable | Register | Vector, ...]
    results: tuple[Variable | Register | Vector, ...]
    variables: tuple[Variable, ...]  # declared in the body, at any depth
    registers: tuple[Register, ...]  # those in use, by index
    operations: tuple[Operation, ...]

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def is_kernel(self) -> bool:
        return self.function.kind == "entry"

    def directive(self, name: str) -> tree.Directive | None:
        return next((directive for directive in self.function.directives if directive.name == name), None)


@dataclass(frozen=True, eq=False)
class Program:
    module: tree.Module
    version: tuple[int, int]
    target: str  # such as "sm_90a"
    address_size: int
    variables: Mapping[str, Variable]  # declared at module scope
    functions: Mapping[str, tree.Function]  # every one declared, with or without a body
    routines: Mapping[str, Routine] = field(repr=False)

    @property
    def source(self) -> Source:
        return self.module.source

    @property
    def kernels(self) -> list[Routine]:
        return [routine for routine in self.routines.values() if routine.is_kernel]
