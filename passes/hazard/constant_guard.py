"""The rules `constant-guard` and `redundant-guard`, which report one fact as a hazard and as a cleanup."""

import re
from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.ir.effects import Effect
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import literal_of, normaliser
from ptxrw.syntax.edits import Edit, delete
from ptxrw.terms.term import FALSE, TRUE

_MOST_INSTRUCTIONS = 24
_GUARD = re.compile(r"@[\s!]*[%\w$]+\s*")


@rule("constant-guard", Category.HAZARD, deep=True)
def constant_guard(subject: Subject) -> Iterator[Diagnosis]:
    """A guard that is computed comes out the same for every thread of every launch.

        mov.u32 %r1, %tid.x;
        or.b32 %r2, %r1, 1;
        setp.lt.s32 %p1, %r2, 1;
        @%p1 st.global.u32 [%rd1], %r3;     // never runs

    It may be a mask that was built wrongly, or only one that the compiler did not simplify, so it is a note. The
    kernel's `.maxntid` and `.reqntid` count. Guards are looked at when up to 24 instructions compute them, the same on
    every path; a predicate that is simply set to a constant is left alone. `redundant-guard` removes these guards.
    """
    for operation, holds in subject.shared(_constant_guards):
        if literal_of(subject.definitions, operation, operation.reads[-1]) is None:
            yield Diagnosis(Severity.NOTE, operation, _message(holds=holds))


@rule("redundant-guard", Category.CLEANUP)
def redundant_guard(subject: Subject) -> Iterator[Diagnosis]:
    """A guard is true for every thread of every launch, or false for all of them.

    The fix removes the guard, or the instruction. The kernel's `.maxntid` and `.reqntid` count.
    """
    for operation, holds in subject.shared(_constant_guards):
        if holds:
            remedy = Remedy("remove the guard", (_without_guard(subject, operation),))
        else:
            remedy = Remedy("remove the instruction", (delete(subject.source, operation.instruction),))
        yield Diagnosis(Severity.NOTE, operation, _message(holds=holds), remedies=(remedy,))


def _constant_guards(subject: Subject) -> list[tuple[PtxOperation, bool]]:
    guarded = (
        each for each in subject.flow.operations if each.guard is not None and each.form is not None and each.reads
    )
    simple = (operation for operation in guarded if _has_simple_guard(subject, operation))
    guards = ((operation, subject.shared(normaliser)(subject.values.guard(operation))) for operation in simple)
    return [(operation, guard is TRUE) for operation, guard in guards if guard is TRUE or guard is FALSE]


def _has_simple_guard(subject: Subject, operation: PtxOperation) -> bool:
    """Whether a few instructions compute the guard on every path. Other guards are costly and seldom constant."""
    pending, count = [(operation, operation.reads[-1])], 0
    while pending and count < _MOST_INSTRUCTIONS:
        if (writer := subject.definitions.sole_writer(*pending.pop())) is None:
            return False
        count += 1
        if Effect.READS_MEMORY not in writer.effects:
            pending += ((writer, register) for register in writer.reads)
    return not pending


def _message(*, holds: bool) -> str:
    return "this guard is true for every thread." if holds else "this never runs: its guard is false for every thread."


def _without_guard(subject: Subject, operation: PtxOperation) -> Edit:
    start, end = operation.instruction.start, operation.instruction.end
    guard = _GUARD.match(subject.source.text, start, end)
    return Edit(start, guard.end() if guard else start, "")
