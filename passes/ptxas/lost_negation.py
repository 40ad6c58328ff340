"""The rule `ptxas-lost-negation`."""

from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.known_faults import KnownFault
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import literal_of, operations_named, producer, uses

from ._negations import complement_and_add, negated_operand

FAULT = KnownFault(
    sound_before="12.5.82",
    first_seen="12.6.85",
    last_seen="13.3.73",
    sound_after="13.4.92",
    targets=(90, 100, 101, 103, 110),
    report="https://github.com/pytorch/pytorch/issues/190973",
)
_COMPARISONS = ("lt", "le", "gt", "ge")


@rule("ptxas-lost-negation", Category.PTXAS)
def lost_negation(subject: Subject) -> Iterator[Diagnosis]:
    """ptxas fuses two signed `max` or two `min`, and drops the negation of an operand.

        neg.s32 %r2, %r1;
        max.s32 %r3, %r1, %r2;      // the absolute value, as LLVM writes it
        max.s32 %r5, %r3, %r4;      // computed as max(%r1, %r1, %r4)

    It takes a negation as the second source of the first instruction, whose result goes to the second instruction
    alone, and no constant among the three values. `sub` from zero and `mul` by -1 count as negations, and `setp` with
    `selp` as the second instruction. Releases 12.6 to 13.3 do it for the targets that have a three-way maximum.

    The fix negates with `not` and `add`.
    """
    if not FAULT.concerns(subject):
        return
    for inner in operations_named(subject, "min", "max"):
        if inner.spelling.type.name not in ("s16", "s32"):
            continue
        negation = producer(subject.definitions, inner, inner.operands[2])
        if negation and (operand := negated_operand(subject, negation)) and (outer := _fused_with(subject, inner)):
            edit = complement_and_add(inner.spelling.type.width, operand).edit_with_operands(subject.source, negation)
            message = f"ptxas can drop the negation from this `{inner.opcode}`, when it fuses it with the next."
            related = ((negation, "this negation is lost"), (outer, "the two become one three-way instruction"))
            remedy = Remedy("negate with not and add", (edit,))
            yield from FAULT.diagnoses(subject, Diagnosis(Severity.WARNING, inner, message, related, (remedy,)))


def _fused_with(subject: Subject, inner: PtxOperation) -> PtxOperation | None:
    if not inner.writes or _has_constant(subject, inner):
        return None
    readers = [reader for reader, _ in subject.shared(uses).past_copies(inner, inner.writes[0])]
    match sorted(readers, key=lambda reader: reader.opcode):
        case [outer] if outer.opcode == inner.opcode:
            pass
        case [choice, outer] if (choice.opcode, outer.opcode) == ("selp", "setp"):
            if not any(comparison in outer.spelling for comparison in _COMPARISONS):
                return None
        case _:
            return None
    return outer if outer.spelling.types == inner.spelling.types and not _has_constant(subject, outer) else None


def _has_constant(subject: Subject, operation: PtxOperation) -> bool:
    return any(literal_of(subject.definitions, operation, operand) for operand in operation.operands[1:])
