"""The test case that is reduced, a module with its launch, and the analyses that judge a candidate."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definedness import early_reads
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.errors import InputError
from ptxrw.ir.effects import Effect
from ptxrw.ir.symbols import Register, Variable, registers_of
from ptxrw.isa.binding import bind
from ptxrw.isa.legality.checks import module_problems, routine_problems
from ptxrw.isa.operands import Address, Group, Immediate, atoms
from ptxrw.isa.program import PtxOperation, PtxProgram, PtxRoutine
from ptxrw.launch import Launch, format_launch
from ptxrw.machine.kernels import check_shape, kernel_named
from ptxrw.syntax.parser import parse_text
from ptxrw.syntax.printer import format_statement
from ptxrw.syntax.tree import Statement


class Size(NamedTuple):
    """Sizes are compared field by field. Every accepted change lowers the size, so a reduction ends."""

    instructions: int
    names: int  # the guards and the operands other than constants
    characters: int
    threads: int = 0
    buffer_bytes: int = 0
    launch_characters: int = 0


@dataclass(frozen=True)
class TestCase:
    """A module's text, and optionally a launch that names its kernel and has one argument for each parameter."""

    text: str
    launch: Launch | None = None

    @classmethod
    def of(cls, statements: Iterable[Statement], launch: Launch | None) -> TestCase:
        return cls("".join(f"{format_statement(statement)}\n" for statement in statements), launch)

    @cached_property
    def program(self) -> PtxProgram:
        return bind(parse_text(self.text))

    @cached_property
    def definitions(self) -> Mapping[str, Definitions[PtxOperation]]:
        return {
            name: Definitions[PtxOperation](ControlFlow(routine)) for name, routine in self.program.routines.items()
        }

    @cached_property
    def dead(self) -> Mapping[str, Sequence[PtxOperation]]:
        return {name: dead_operations(definitions) for name, definitions in self.definitions.items()}

    @cached_property
    def operations(self) -> list[PtxOperation]:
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
    def problems(self) -> frozenset[str]:
        return frozenset(_problems_of(self.program, self.definitions, self.launch))

    def improves_on(self, other: TestCase) -> bool:
        """Returns whether this case is smaller than the other and has no new problem."""
        return self.size < other.size and self.problems <= other.problems


_REMOVABLE_EFFECTS = Effect.READS_CARRY | Effect.WRITES_CARRY | Effect.READS_MEMORY | Effect.EXCHANGES


def has_effect(operation: PtxOperation) -> bool:
    """Returns whether the operation does more than compute its results."""
    return not operation.writes or bool(operation.effects & ~_REMOVABLE_EFFECTS)


def dead_operations(definitions: Definitions[PtxOperation], kept: Container[int] = ()) -> list[PtxOperation]:
    """Returns the operations that are unreachable or feed no effect. Those at the `kept` offsets count as effects."""
    flow = definitions.flow
    results = set(registers_of(flow.routine.results))
    pending = [
        operation
        for operation in flow.operations
        if has_effect(operation) or operation.instruction.start in kept or results.intersection(operation.writes)
    ]
    needed = set(pending)
    while pending:
        new = set(producers_of(pending.pop(), definitions)) - needed
        needed |= new
        pending += new
    return [each for each in flow.routine.operations if each not in needed and each.instruction.start not in kept]


def producers_of(reader: PtxOperation, definitions: Definitions[PtxOperation]) -> list[PtxOperation]:
    """Returns the operations whose results `reader` may read."""
    sources = (source for register in reader.reads for source in definitions.reaching(reader, register))
    return [source for source in sources if isinstance(source, PtxOperation)]


def _problems_of(
    program: PtxProgram, routines: Mapping[str, Definitions[PtxOperation]], launch: Launch | None
) -> Iterator[str]:
    """Yields what is illegal in a module, or would let the reader of a report blame the PTX.

    The messages hold no line numbers, so they stay equal when other lines are removed.
    """
    yield from (problem.message for problem in module_problems(program))
    for name, definitions in routines.items():
        routine = program.routines[name]
        yield from (problem.message for problem in routine_problems(program, routine))
        yield from (f"{name} may read {each} unwritten" for each in early_reads(definitions))
        yield from (f"{name} has a constant address in {each}" for each in _constant_addresses(definitions))
        for variable, users in call_parameter_users(routine).items():
            if not any(user.opcode == "call" for user in users):
                yield f"{name} passes {variable} to no call"
    if launch is not None:
        try:
            check_shape(kernel_named(program, launch.kernel), launch)
        except InputError as error:
            yield error.cause


def variables_in(operation: PtxOperation) -> list[Variable]:
    return [atom for atom in atoms(Group(operation.operands)) if isinstance(atom, Variable)]


def call_parameter_users(routine: PtxRoutine) -> dict[Variable, list[PtxOperation]]:
    """Maps each `.param` variable that a body declares and uses to its call, loads and stores."""
    users: dict[Variable, list[PtxOperation]] = {each: [] for each in routine.variables if each.space == "param"}
    for operation in routine.operations if users else ():
        for variable in filter(users.__contains__, variables_in(operation)):
            users[variable].append(operation)
    return {variable: found for variable, found in users.items() if found}


def _constant_addresses(definitions: Definitions[PtxOperation]) -> Iterator[Register]:
    for operation in definitions.flow.operations:
        bases = (operand.base for operand in operation.operands if isinstance(operand, Address))
        for base in bases:
            if isinstance(base, Register) and any(map(_is_constant, definitions.reaching(operation, base))):
                yield base


def _is_constant(writer: Definition[PtxOperation]) -> bool:
    return isinstance(writer, PtxOperation) and writer.opcode == "mov" and isinstance(writer.operands[-1], Immediate)
