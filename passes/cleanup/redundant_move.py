"""The rule `redundant-move`."""

import re
from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import operations_named, uses
from ptxrw.rewrite.splicing import visibility
from ptxrw.syntax.edits import Edit, delete

_WORD = re.compile(r"[.%]?[\w$]+")


@rule("redundant-move", Category.CLEANUP)
def redundant_move(subject: Subject) -> Iterator[Diagnosis]:
    """A register is copied, and every reader of the copy could read the original.

    The original must keep its value, and its name, up to each of them. A move of a register to itself goes too.
    """
    for move in operations_named(subject, "mov"):
        copy, original = move.operands
        if not (isinstance(copy, Register) and isinstance(original, Register)):
            continue
        if copy is original:
            remedy = Remedy("remove the move", (delete(subject.source, move.instruction),))
            yield Diagnosis(Severity.NOTE, move, f"this moves {copy} to itself.", remedies=(remedy,))
        elif move.guard is None and _can_be_bypassed(subject, move, copy, original):
            readers = subject.shared(uses).readers(move, copy)
            edits = [edit for reader in readers for edit in _renamings(subject, reader, copy, original)]
            remedy = Remedy(f"read {original} in place of {copy}", (delete(subject.source, move.instruction), *edits))
            yield Diagnosis(Severity.NOTE, move, f"{copy} is only a copy of {original}.", remedies=(remedy,))


def _can_be_bypassed(subject: Subject, move: PtxOperation, copy: Register, original: Register) -> bool:
    known, before = subject.shared(uses), subject.definitions.before
    readers = known.readers(move, copy)
    suits = original.type is copy.type or (
        original.type.kind is TypeKind.BITS and original.type.width == copy.type.width
    )
    is_in_vector = "." in copy.name + original.name
    if not readers or not suits or is_in_vector or known.escapes(move, copy) or original in known.asynchronous:
        return False
    return all(
        reader.form is not None
        and copy not in reader.writes
        and before(reader, original) is before(move, original)
        and subject.shared(visibility).can_name(reader, original)
        for reader in readers
    )


def _renamings(subject: Subject, reader: PtxOperation, copy: Register, original: Register) -> Iterator[Edit]:
    """Yields edits of the name alone, so that several remedies can rename operands of one instruction at once."""
    start, end = reader.instruction.start, reader.instruction.end
    for word in _WORD.finditer(subject.source.text, start, end):
        if word[0] == copy.name:
            yield Edit(word.start(), word.end(), original.name)
