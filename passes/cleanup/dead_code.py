"""The rule `dead-code`."""

from collections.abc import Iterator

from ptxrw.analysis.definitions import Definition
from ptxrw.findings import Category, Severity
from ptxrw.ir.effects import CARRY_EFFECTS
from ptxrw.ir.symbols import Register
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import uses
from ptxrw.syntax.edits import delete


@rule("dead-code", Category.CLEANUP)
def dead_code(subject: Subject) -> Iterator[Diagnosis]:
    """An instruction cannot be reached, or nothing that the kernel does depends on its result.

    A whole chain goes at once, and so does a cycle of instructions that feed only each other. Loads stay, except those
    of parameters.
    """
    needed = _needed(subject)
    for operation in subject.routine.operations:
        if subject.flow.is_reachable(operation):
            message = "" if operation in needed else "nothing depends on the result of this instruction."
        else:
            message = "" if operation.opcode == "ret" else "this instruction cannot be reached."
        if message:
            removal = Remedy("remove it", (delete(subject.source, operation.instruction),))
            yield Diagnosis(Severity.NOTE, operation, message, remedies=(removal,))


def _needed(subject: Subject) -> set[PtxOperation]:
    definitions, pinned = subject.definitions, subject.shared(uses).pinned
    needed = {each for each in subject.flow.operations if not _only_computes(each) or pinned & set(each.writes)}
    pending = [content for operation in needed for content in _contents_read(subject, operation)]
    seen = set()
    while pending:
        if (content := pending.pop()) not in seen:
            seen.add(content)
            definition, register = content
            pending += ((earlier, register) for earlier in definitions.overwritten(definition, register))
            if isinstance(definition, PtxOperation) and definition not in needed:
                needed.add(definition)
                pending += _contents_read(subject, definition)
    return needed


def _contents_read(subject: Subject, operation: PtxOperation) -> list[tuple[Definition[PtxOperation], Register]]:
    return [(subject.definitions.before(operation, register), register) for register in operation.reads]


def _only_computes(operation: PtxOperation) -> bool:
    if operation.form is None or not operation.writes:
        return False
    return not operation.effects & ~CARRY_EFFECTS or (operation.opcode == "ld" and "param" in operation.spelling)
