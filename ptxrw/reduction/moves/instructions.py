"""Moves that remove instructions, or their guards. Later ones come first, since they keep the earlier ones alive."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ptxrw.ir.symbols import CARRY, Register
from ptxrw.isa.program import PtxOperation
from ptxrw.reduction.changes import Change
from ptxrw.reduction.dead_code import has_effect
from ptxrw.reduction.flaws import call_parameter_users, variables_in
from ptxrw.reduction.specimen import Specimen
from ptxrw.syntax.tree import Braces, Expression, Instruction, Integer, Name


def effects(specimen: Specimen) -> Iterator[Change]:
    """A store, a call or a barrier goes, with the slice of dataflow that feeds it alone."""
    for routine in reversed(list(specimen.program.routines.values())):
        users = call_parameter_users(routine)
        for operation in filter(has_effect, reversed(routine.operations)):
            passing = (user for variable in variables_in(operation) for user in users.get(variable, ()))
            yield removal([operation, *passing])


def each_instruction(specimen: Specimen) -> Iterator[Change]:
    return (removal([operation]) for operation in reversed(specimen.operations))


def guards(specimen: Specimen) -> Iterator[Change]:
    for operation in reversed(specimen.operations):
        # An unguarded branch may close a loop for good; `branches_always_taken` knows which do not.
        if operation.guard is not None and operation.opcode not in ("bra", "brx"):
            yield unguarded(operation)


def unguarded(operation: PtxOperation) -> Change:
    return Change.revising(replace(operation.instruction, guard=None))


def removal(operations: Iterable[PtxOperation]) -> Change:
    """Results that are still read become zero."""
    return Change.of_all([as_constants(operation, lambda _: 0) for operation in operations])


def as_constants(operation: PtxOperation, bits_of: Callable[[Register], int]) -> Change:
    moves = (assignment(operation, register, literal(bits_of(register))) for register in results_of(operation))
    return Change.replacing(operation.instruction, *moves)


def results_of(operation: PtxOperation) -> list[Register]:
    return [register for register in operation.writes if register is not CARRY]


def literal(bits: int) -> Integer:
    return Integer(bits, written=hex(bits) if bits > 0xFF else "")


def assignment(operation: PtxOperation, register: Register, value: Expression) -> Instruction:
    """An instruction that copies a value to a register, to stand in the place of an operation."""
    width = register.type.width
    if width == 128 and isinstance(value, Integer):
        value = Braces((value, Integer(0)))
    spelling = {1: "mov.pred", 8: "cvt.u8.u8"}.get(width, f"mov.b{width}")
    return replace(operation.instruction, guard=None, spelling=spelling, operands=(Name(register.name), value))
