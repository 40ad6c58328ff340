"""The same kernel, written so that an assembler has less choice, or so that an older one takes it."""

import re

from ptxrw.confirmation.freedoms import is_fusible, operations_of
from ptxrw.gpu.outcomes import Failed, GpuFailure
from ptxrw.isa.binding import bind
from ptxrw.isa.legality.checks import lowest_version
from ptxrw.isa.program import PtxProgram
from ptxrw.syntax.edits import Edit, apply_edits
from ptxrw.syntax.parser import parse
from ptxrw.syntax.tree import Directive

_NEWEST_VERSION = re.compile(r"Unsupported \.version .*; current version is '(\d+)\.(\d+)'")


def pinned(program: PtxProgram) -> PtxProgram | None:
    """With `.rn` on every float `mul`, `add` and `sub` that names no rounding, which forbids fusing them."""
    text, edits = program.source.text, []
    for operation in filter(is_fusible, operations_of(program)):
        instruction = operation.instruction
        end = text.index(instruction.spelling, instruction.start) + len(operation.opcode)
        edits.append(Edit(end, end, ".rn"))
    return bind(parse(apply_edits(program.source, edits))) if edits else None


def newest_version_in(refusal: Failed) -> tuple[int, int] | None:
    """The newest `.version` that an assembler reads, if that is why it refused a module."""
    found = _NEWEST_VERSION.search(refusal.cause) if refusal.failure is GpuFailure.REFUSED else None
    return None if found is None else (int(found[1]), int(found[2]))


def lowered(program: PtxProgram, version: tuple[int, int]) -> PtxProgram:
    """With a `.version` no newer than that, if the module is legal so; else as it is."""
    if program.version <= version or lowest_version(program) > version:
        return program
    directives = (each for each in program.module.statements if isinstance(each, Directive))
    header = next(directive for directive in directives if directive.name == "version")
    edit = Edit(header.start, header.end, f".version {version[0]}.{version[1]}")
    return bind(parse(apply_edits(program.source, [edit])))
