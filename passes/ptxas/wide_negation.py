"""The rule `ptxas-wide-negation`."""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.known_faults import KnownFault
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import normaliser, operations_named, uses
from ptxrw.rewrite.splicing import GUARDED, Template

from ._negations import complement_and_add, negated_operand

READ_AS_SIGNED = KnownFault(
    first_seen="11.8.89",
    last_seen="13.2.86",
    sound_after="13.3.73",
    report="https://github.com/llvm/llvm-project/issues/160482",
)
IN_MIN_OR_MAX = replace(READ_AS_SIGNED, last_seen="12.6.85", sound_after="12.8.93")
IN_A_CONVERSION = replace(READ_AS_SIGNED, last_seen="13.5.37", sound_after=None)
ABSOLUTE_READ_AS_UNSIGNED = KnownFault(
    sound_before="13.2.86",
    first_seen="13.3.73",
    last_seen="13.3.73",
    sound_after="13.4.92",
    report="a similar case is https://github.com/NVIDIA/cccl/issues/10958",
)

_LEAST = 0x8000
_ABSOLUTE_BY_SIGN = Template(
    ("shr.s16 %sign, %1, 15;", "xor.b16 %flipped, %1, %sign;", f"{GUARDED}sub.s16 %0, %flipped, %sign;"),
    {"%sign": 16, "%flipped": 16},
)


@rule("ptxas-wide-negation", Category.PTXAS)
def wide_negation(subject: Subject) -> Iterator[Diagnosis]:
    """ptxas computes `neg.s16` or `abs.s16` in 32 bits, so that -32768 does not wrap.

        neg.s16 %rs2, %rs1;         // -32768 stays -32768
        cvt.s32.s16 %r1, %rs2;      // but this gives +32768

    What reads the result decides which releases go wrong:

    - a signed widening, comparison, shift, division, `mul.hi`, `mul.wide` or `abs`: up to 13.2;
    - a signed `min` or `max`: up to 12.6;
    - `cvt.sat`, or after `abs` a conversion from `.u16` to a float: every release up to 13.5;
    - after `abs`, an unsigned widening, comparison or shift: 13.3.

    An operand whose range excludes -32768 is no finding. The fix negates with `not` and `add`, and takes the absolute
    value with a shift, `xor` and `sub`.
    """
    if not IN_A_CONVERSION.concerns(subject):
        return
    for operation in operations_named(subject, "neg", "sub", "abs"):
        if operation.spelling.type.name == "s16" and operation.guard is None and operation.writes:
            operand = 1 if operation.opcode == "abs" else negated_operand(subject, operation)
            if operand is not None:
                yield from _diagnoses(subject, operation, operand)


def _diagnoses(subject: Subject, operation: PtxOperation, operand: int) -> Iterator[Diagnosis]:
    source, is_absolute = operation.operands[operand], operation.opcode == "abs"
    template = _ABSOLUTE_BY_SIGN if is_absolute else complement_and_add(16, operand)
    remedy = Remedy("compute it with logic and addition", (template.edit_with_operands(subject.source, operation),))
    message = f"ptxas can compute this `{operation.opcode}` in 32 bits, and is then wrong where {source} is -32768."
    found: list[Diagnosis] = []
    for reader, _ in subject.shared(uses).past_copies(operation, operation.writes[0]):
        if fault := _fault_of(reader, is_absolute=is_absolute):
            related = ((reader, "this sees the result without its 16-bit wrap"),)
            found += fault.diagnoses(subject, Diagnosis(Severity.WARNING, operation, message, related, (remedy,)))
    if found and isinstance(source, Register):
        bounds = subject.shared(normaliser).bounds(subject.values.before(operation, source))
        if bounds.admits(_LEAST):
            yield min(found, key=lambda diagnosis: diagnosis.severity is Severity.NOTE)


def _fault_of(reader: PtxOperation, *, is_absolute: bool) -> KnownFault | None:
    spelling = reader.spelling
    if reader.form is None or not spelling.types or spelling.types[-1].name not in ("s16", "u16", "b16"):
        return None
    is_signed, is_conversion = spelling.types[-1].signed, reader.opcode == "cvt"
    if is_conversion and spelling.type.kind is TypeKind.FLOAT:
        return IN_A_CONVERSION if is_absolute and not is_signed else None
    if is_conversion and "sat" in spelling:
        return IN_A_CONVERSION if is_signed else None
    sees_upper_bits = reader.opcode in ("setp", "set", "shr", "div", "rem", "abs") or spelling.choice("hi|wide")
    if sees_upper_bits or (is_conversion and spelling.type.width > 16):
        return READ_AS_SIGNED if is_signed else ABSOLUTE_READ_AS_UNSIGNED if is_absolute else None
    return IN_MIN_OR_MAX if is_signed and reader.opcode in ("min", "max") else None
