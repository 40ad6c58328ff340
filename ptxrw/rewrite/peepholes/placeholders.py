"""Gives the placeholders of some instructions their widths, and binds the instructions as a function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ptxrw.errors import InputError
from ptxrw.ir.effects import Effect
from ptxrw.ir.steps import Assign
from ptxrw.ir.types import TYPES, Type
from ptxrw.isa.binding import bind
from ptxrw.isa.forms import Role, Spelling
from ptxrw.isa.legality.checks import routine_problems
from ptxrw.isa.legality.minimum_versions import NEWEST_VERSION, version_text
from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.isa.matching import forms_spelled
from ptxrw.isa.program import PtxOperation
from ptxrw.isa.specials import special_named
from ptxrw.records import record
from ptxrw.rewrite.peepholes.expressions import names_in
from ptxrw.rewrite.splicing import PLACEHOLDER, register_type
from ptxrw.syntax import tree
from ptxrw.syntax.parser import parse_text
from ptxrw.syntax.printer import format_statement


@record
class Line:
    number: int  # in the rules file
    instruction: tree.Instruction


def is_placeholder(name: str) -> bool:
    return PLACEHOLDER.fullmatch(name) is not None and special_named(name) is None


def operand_types(instruction: tree.Instruction) -> list[Type]:
    """A guess where no form fits; the legality check then says what is wrong."""
    spelling, operands = Spelling.of(instruction.spelling), instruction.operands
    lengths = [len(operand.items) if isinstance(operand, tree.Braces) else 1 for operand in operands]
    for form in forms_spelled(spelling):
        roles: Sequence[Role] = form.roles_for(spelling, len(operands))
        if [role.length_in(spelling) for role in roles] == lengths:
            return [role.type_in(spelling) or TYPES["b64"] for role in roles]
    return [TYPES["b32"]] * len(operands)


def _uses(instruction: tree.Instruction) -> Iterator[tuple[str, int]]:
    for operand, kind in zip(instruction.operands, operand_types(instruction), strict=True):
        match operand:
            case tree.Binary("|", first, tree.Name(second)):
                yield from ((name, kind.width) for name in names_in(first))
                yield second, 1
            case _:
                yield from ((name, kind.width) for name in names_in(operand))


def bound(path: str, lines: Sequence[Line], declared: Mapping[str, int]) -> tuple[PtxOperation, ...]:
    """Each placeholder, of a constant too, becomes a register: as wide as declared, or else as its widest use."""
    widths: dict[str, int] = {}
    for line in lines:
        for name, width in _uses(line.instruction):
            if is_placeholder(name):
                widths[name] = declared.get(name) or max(width, widths.get(name, 0))
    registers = " ".join(f".reg .{register_type(width)} {name};" for name, width in widths.items())
    body = "\n".join(format_statement(line.instruction) for line in lines)
    header = f".version {version_text(NEWEST_VERSION)} .target sm_90 .address_size 64"
    program = bind(parse_text(f"{header} .func rule() {{ {registers}\n{body}\n}}", path))
    routine = program.routines["rule"]
    numbers = {
        operation.instruction.start: line.number for operation, line in zip(routine.operations, lines, strict=True)
    }
    for operation in routine.operations:
        if operation.form is not None and operation.effects is not Effect.NONE:
            cause = "a rule holds only computations on registers: no memory, branches, carry or other lanes"
            raise InputError(path, cause, numbers[operation.instruction.start])
    for problem in routine_problems(program, routine):
        if problem.fault is not ViolationKind.MINIMUM_VERSION:
            raise InputError(path, problem.message, numbers.get(problem.node.start, lines[0].number))
    for operation in routine.operations:
        steps = operation.steps()
        if not steps or not all(isinstance(step, Assign) for step in steps):
            cause = f"nothing can be proved of `{operation.spelling}` with these operands"
            raise InputError(path, cause, numbers[operation.instruction.start])
    return routine.operations
