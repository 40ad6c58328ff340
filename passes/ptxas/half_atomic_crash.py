"""The rule `ptxas-half-atomic-crash`."""

from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.isa.operands import Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.known_faults import KnownFault
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import is_copy, operations_named, uses
from ptxrw.rewrite.splicing import GUARDED, Template

FAULT = KnownFault(
    first_seen="11.7.99",
    last_seen="12.0.140",
    sound_after="12.1.105",
    targets=(80, 87, 90),
    report="https://github.com/triton-lang/triton/issues/891",
)


@rule("ptxas-half-atomic-crash", Category.PTXAS)
def half_atomic_crash(subject: Subject) -> Iterator[Diagnosis]:
    """ptxas crashes on an f16 atomic addition of a half that was taken out of a wider register.

        mov.b32 {%rs1, %rs2}, %r1;
        atom.global.add.noftz.f16 %rs3, [%rd1], %rs2;       // %rs3 is never read

    It takes a `red`, or an `atom` whose result is unused, and a value from an unpacking `mov` or a vector load,
    perhaps copied or negated on the way. Releases 11.7 to 12.0 then die of a segmentation fault in about half of all
    runs, when they optimise for sm_80, sm_87 or sm_90.

    The fix passes the value through a 32-bit register.
    """
    if not FAULT.concerns(subject):
        return
    for atomic in operations_named(subject, "atom", "red"):
        spelling, value = atomic.spelling, atomic.operands[1 + (atomic.opcode == "atom") :]
        if not ("f16" in spelling and "add" in spelling and isinstance(value[0], Register)):
            continue
        if any(subject.shared(uses).is_read(atomic, result) for result in atomic.writes):
            continue
        if unpacking := _unpacking(subject, atomic, value[0]):
            message = "ptxas can crash on this atomic, whose operand is part of a wider register."
            related = ((unpacking, "the operand is unpacked here"),)
            edit = _widened(atomic, len(atomic.operands) - len(value)).edit_with_operands(subject.source, atomic)
            remedy = Remedy("pass the operand through a 32-bit register", (edit,))
            yield from FAULT.diagnoses(subject, Diagnosis(Severity.WARNING, atomic, message, related, (remedy,)))


def _unpacking(subject: Subject, reader: PtxOperation, register: Register) -> PtxOperation | None:
    pending, seen = [(reader, register)], set()
    while pending:
        for writer in subject.definitions.reaching(*pending.pop()):
            if isinstance(writer, PtxOperation) and writer.form is not None and writer not in seen:
                seen.add(writer)
                match writer.opcode, writer.operands:
                    case (("mov" | "ld" | "ldu"), (Vector((_, _, *_)), *_)):
                        return writer
                    case _, (_, Register() as source) if is_copy(writer) or writer.opcode in ("neg", "abs"):
                        pending.append((writer, source))
    return None


def _widened(atomic: PtxOperation, value: int) -> Template:
    operands = ", ".join("%half" if index == value else f"%{index}" for index in range(len(atomic.operands)))
    # `cvt.u32.u16` refuses a register that is declared `.f16`.
    lines = f"mov.b16 %half, %{value};", "cvt.u32.u16 %word, %half;", "cvt.u16.u32 %half, %word;"
    return Template((*lines, f"{GUARDED}{atomic.instruction.spelling} {operands};"), {"%half": 16, "%word": 32})
