"""A module as every later layer sees it: flat lists of operations on resolved operands."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from ptxrw.isa.forms import Effect, Form, Role, Spelling
from ptxrw.isa.operands import Operand, Register, Variable, Vector
from ptxrw.syntax import tree
from ptxrw.syntax.source import Source


# Not frozen only because a large module makes a million of them, and freezing triples that cost.
@dataclass(slots=True, eq=False)
class Operation:
    """One instruction. If it fits no form, it has every effect, and reads and writes all that it names."""

    instruction: tree.Instruction
    position: int  # in its routine
    source: Source
    spelling: Spelling
    form: Form | None
    guard: Operand | None  # a predicate register, perhaps negated
    operands: tuple[Operand, ...]
    reads: tuple[Register, ...]  # the guard and the carry too
    writes: tuple[Register, ...]
    location: tree.Directive | None  # the `.loc` in force
    effects: Effect  # those of its form; reading a clock is one too
    signature: Hashable  # equal for operations that are spelled alike and have operands of the same kinds

    @property
    def line(self) -> int:
        return self.source.line_of(self.instruction.start)

    @property
    def opcode(self) -> str:
        return self.spelling.opcode

    @property
    def roles(self) -> tuple[Role, ...]:
        """One for each operand, if it has a form."""
        return () if self.form is None else self.form.roles_for(self.spelling, len(self.operands))

    def __repr__(self) -> str:
        return f"<{self.instruction.spelling} at line {self.line}>"


class Clash(NamedTuple):
    """A name that one scope declares twice."""

    name: str
    first: tree.Node
    second: tree.Node


@dataclass(frozen=True, eq=False)
class Routine:
    """A kernel or a function that has a body."""

    function: tree.Function
    parameters: tuple[Variable | Register | Vector, ...]
    results: tuple[Variable | Register | Vector, ...]
    variables: tuple[Variable, ...]  # declared in the body, at any depth
    registers: tuple[Register, ...]  # those in use, by index
    operations: tuple[Operation, ...]
    clashes: tuple[Clash, ...] = ()

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def is_kernel(self) -> bool:
        return self.function.kind == "entry"

    def directive(self, name: str) -> tree.Directive | None:
        """Of several with one name, ptxas heeds the last."""
        return next((directive for directive in reversed(self.function.directives) if directive.name == name), None)

    def signatures_where(self, test: Callable[[Operation], object]) -> set[Hashable]:
        """`test` is asked of one operation for each, so it may look only at spellings and at kinds of operand."""
        return {signature for signature, alike in self._by_signature.items() if test(alike[0])}

    def operations_where(self, test: Callable[[Operation], object]) -> list[Operation]:
        """Those with such a signature, in the order of the text."""
        passing = map(self._by_signature.__getitem__, self.signatures_where(test))
        return sorted(chain.from_iterable(passing), key=attrgetter("position"))

    @cached_property
    def signatures_reading_memory(self) -> set[Hashable]:
        return self.signatures_where(lambda operation: Effect.READS_MEMORY in operation.effects)

    @cached_property
    def _by_signature(self) -> Mapping[Hashable, list[Operation]]:
        index = defaultdict(list)
        for operation in self.operations:
            index[operation.signature].append(operation)
        return index


class Routines(Mapping[str, Routine]):
    """Each is bound when it is first asked for."""

    @abstractmethod
    def forget(self, name: str) -> None:
        """Frees a routine. If it is asked for again, its operations and registers are other objects."""


@dataclass(frozen=True, eq=False)
class Program:
    module: tree.Module
    version: tuple[int, int]
    target: str  # such as "sm_90a"
    address_size: int
    variables: Mapping[str, Variable]  # declared at module scope
    functions: Mapping[str, tree.Function]  # every one declared, with or without a body
    routines: Routines = field(repr=False)

    @property
    def source(self) -> Source:
        return self.module.source

    @property
    def has_legacy_floats(self) -> bool:
        """Whether it computes with floats for an `sm_1x` target, where ptxas flushes subnormals unasked."""
        if not re.fullmatch(r"(sm|compute)_1\d", self.target):
            return False
        return any(each.spelling.is_float for routine in self.routines.values() for each in routine.operations)

    @property
    def kernels(self) -> list[Routine]:
        return [self.routines[name] for name in self.routines if self.functions[name].kind == "entry"]
