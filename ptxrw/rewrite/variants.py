"""Respells a module so that an assembler has less freedom, or so that an older one accepts it."""

from ptxrw.ir.effects import FUSIBLE
from ptxrw.isa.binding import bind
from ptxrw.isa.legality.checks import lowest_version
from ptxrw.isa.program import PtxProgram
from ptxrw.syntax.edits import Edit, apply_edits
from ptxrw.syntax.parser import parse
from ptxrw.syntax.tree import Directive


def without_fusion(program: PtxProgram) -> PtxProgram | None:
    """Puts `.rn` on every float `mul`, `add` and `sub` that names no rounding. Returns None if there is none."""
    text, edits = program.source.text, []
    operations = (operation for routine in program.routines.values() for operation in routine.operations)
    for operation in (each for each in operations if each.traits & FUSIBLE):
        instruction = operation.instruction
        end = text.index(instruction.spelling, instruction.start) + len(operation.opcode)
        edits.append(Edit(end, end, ".rn"))
    return bind(parse(apply_edits(program.source, edits))) if edits else None


def with_version_at_most(program: PtxProgram, version: tuple[int, int]) -> PtxProgram:
    """Lowers `.version` if the module stays legal, and else returns it unchanged."""
    if program.version <= version or lowest_version(program) > version:
        return program
    directives = (each for each in program.module.statements if isinstance(each, Directive))
    header = next(directive for directive in directives if directive.name == "version")
    edit = Edit(header.start, header.end, f".version {version[0]}.{version[1]}")
    return bind(parse(apply_edits(program.source, [edit])))
