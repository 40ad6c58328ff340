"""A module with its launch: the thing that is reduced."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definedness import early_reads
from ptxrw.analysis.definitions import Definitions
from ptxrw.errors import InputError
from ptxrw.isa.binding import bind
from ptxrw.isa.legality.checks import module_problems, routine_problems
from ptxrw.isa.operands import Address, Group, Immediate, Register, atoms
from ptxrw.isa.program import Operation, Program
from ptxrw.launch import Launch, format_launch
from ptxrw.machine.kernels import check_shape, kernel_named
from ptxrw.reduction.dead_code import dead_operations
from ptxrw.syntax.parser import parse_text
from ptxrw.syntax.printer import format_statement
from ptxrw.syntax.tree import Statement


class Size(NamedTuple):
    """Compared field by field. Every step makes it less, so a reduction ends."""

    instructions: int
    names: int  # that the instructions mention
    characters: int
    threads: int = 0
    buffer_bytes: int = 0
    launch_characters: int = 0


@dataclass(frozen=True)
class Specimen:
    """A launch names its kernel, and has one argument for each parameter."""

    text: str
    launch: Launch | None = None

    @classmethod
    def of(cls, statements: Iterable[Statement], launch: Launch | None) -> Specimen:
        return cls("".join(f"{format_statement(statement)}\n" for statement in statements), launch)

    @cached_property
    def program(self) -> Program:
        return bind(parse_text(self.text))

    @cached_property
    def definitions(self) -> Mapping[str, Definitions]:
        """Of each routine, by its name."""
        return {name: Definitions(ControlFlow(routine)) for name, routine in self.program.routines.items()}

    @cached_property
    def dead(self) -> Mapping[str, Sequence[Operation]]:
        return {name: dead_operations(definitions) for name, definitions in self.definitions.items()}

    @cached_property
    def operations(self) -> list[Operation]:
        return [operation for routine in self.program.routines.values() for operation in routine.operations]

    @cached_property
    def size(self) -> Size:
        mentioned = (atom for operation in self.operations for atom in atoms(Group(operation.operands)))
        guards = sum(operation.guard is not None for operation in self.operations)
        code = len(self.operations), guards + sum(not isinstance(atom, Immediate) for atom in mentioned), len(self.text)
        if (launch := self.launch) is None:
            return Size(*code)
        buffer_bytes = launch.shared + sum(buffer.size for buffer in launch.buffers.values())
        return Size(*code, launch.grid.volume * launch.block.volume, buffer_bytes, len(format_launch(launch)))

    @cached_property
    def flaws(self) -> frozenset[str]:
        """What is illegal, and what would let a reader of the report blame the module."""
        program = self.program
        flaws = {problem.message for problem in module_problems(program)}
        for name, routine in program.routines.items():
            flaws.update(problem.message for problem in routine_problems(program, routine))
            definitions = self.definitions[name]
            flaws.update(f"{name} may read {register} unwritten" for register in early_reads(definitions))
            flaws.update(f"{name} has a constant address in {each}" for each in _constant_addresses(definitions))
        if self.launch is not None:
            try:
                check_shape(kernel_named(program, self.launch.kernel), self.launch)
            except InputError as error:
                flaws.add(error.cause)
        return frozenset(flaws)

    def improves_on(self, other: Specimen) -> bool:
        """Whether it is smaller, and has no flaw of its own."""
        return self.size < other.size and self.flaws <= other.flaws


def _constant_addresses(definitions: Definitions) -> Iterator[Register]:
    for operation in definitions.flow.operations:
        for operand in operation.operands:
            if isinstance(operand, Address) and isinstance(operand.base, Register):
                writer = definitions.sole_writer(operation, operand.base)
                if writer is not None and writer.opcode == "mov" and isinstance(writer.operands[-1], Immediate):
                    yield operand.base
