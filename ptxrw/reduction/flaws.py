"""What is illegal in a module, or would let the reader of a report blame it. A reduction adds none of these."""

from collections.abc import Iterable, Iterator

from ptxrw.analysis.definedness import early_reads
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.errors import InputError
from ptxrw.ir.symbols import Register, Variable
from ptxrw.isa.legality.checks import module_problems, routine_problems
from ptxrw.isa.operands import Address, Group, Immediate, atoms
from ptxrw.isa.program import PtxOperation, PtxProgram, PtxRoutine
from ptxrw.launch import Launch
from ptxrw.machine.kernels import check_shape, kernel_named


def flaws_of(program: PtxProgram, routines: Iterable[Definitions], launch: Launch | None) -> Iterator[str]:
    """Each is worded without its place, so that it reads the same after other lines have gone."""
    yield from (problem.message for problem in module_problems(program))
    for definitions in routines:
        routine = definitions.flow.routine
        yield from (problem.message for problem in routine_problems(program, routine))
        yield from (f"{routine.name} may read {each} unwritten" for each in early_reads(definitions))
        yield from (f"{routine.name} has a constant address in {each}" for each in _constant_addresses(definitions))
        for variable, users in call_parameter_users(routine).items():
            if not any(user.opcode == "call" for user in users):
                yield f"{routine.name} passes {variable} to no call"
    if launch is not None:
        try:
            check_shape(kernel_named(program, launch.kernel), launch)
        except InputError as error:
            yield error.cause


def variables_in(operation: PtxOperation) -> list[Variable]:
    return [atom for atom in atoms(Group(operation.operands)) if isinstance(atom, Variable)]


def call_parameter_users(routine: PtxRoutine) -> dict[Variable, list[PtxOperation]]:
    """For each `.param` variable that a body declares and uses, its call and its loads and stores."""
    users: dict[Variable, list[PtxOperation]] = {each: [] for each in routine.variables if each.space == "param"}
    for operation in routine.operations if users else ():
        for variable in filter(users.__contains__, variables_in(operation)):
            users[variable].append(operation)
    return {variable: found for variable, found in users.items() if found}


def _constant_addresses(definitions: Definitions) -> Iterator[Register]:
    for operation in definitions.flow.operations:
        bases = (operand.base for operand in operation.operands if isinstance(operand, Address))
        for base in bases:
            if isinstance(base, Register) and any(map(_is_constant, definitions.reaching(operation, base))):
                yield base


def _is_constant(writer: Definition) -> bool:
    return isinstance(writer, PtxOperation) and writer.opcode == "mov" and isinstance(writer.operands[-1], Immediate)
