"""The rule `ptxas-wrong-half`."""

from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.isa.operands import Operand, Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.known_faults import KnownFault
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import operations_named, producer, uses
from ptxrw.rewrite.splicing import GUARDED, Template

FAULT = KnownFault(first_seen="11.8.89", last_seen="13.5.37")

_NARROW = ("u8", "b8", "u16", "b16")
_ZEROING = Template((f"{GUARDED}mov.b16 %high, 0;",))


@rule("ptxas-wrong-half", Category.PTXAS)
def wrong_half(subject: Subject) -> Iterator[Diagnosis]:
    """ptxas takes the loaded value for the high half of a narrow load that was widened with zeros.

        ld.global.b16 %rs1, [%rd1];
        cvt.u32.u16 %r1, %rs1;
        mov.b32 {_, %rs2}, %r1;     // zero, but computed as %rs1

    It takes an unpacking `mov` whose low half is unused. The load may also widen by itself, as `ld.u16` into a 32-bit
    register does. Every release from 11.8 to 13.5 does it.

    The fix sets the half to zero.
    """
    if not FAULT.concerns(subject):
        return
    for move in operations_named(subject, "mov"):
        match move.operands:
            case (Vector((low, Register() as high)), Register() as word) if word.type.width == 32:
                load = _narrow_load(subject, move, word)
                if load and _is_read(subject, move, high) and not _is_read(subject, move, low):
                    message = f"{high} is zero, but ptxas can give it the value of the low half."
                    related = ((load, "this load leaves the high half zero"),)
                    remedy = Remedy(f"set {high} to zero", (_ZEROING.edit(subject.source, move, {"%high": high.name}),))
                    yield from FAULT.diagnoses(subject, Diagnosis(Severity.WARNING, move, message, related, (remedy,)))


def _is_read(subject: Subject, move: PtxOperation, half: Operand) -> bool:
    return isinstance(half, Register) and subject.shared(uses).is_read(move, half)


def _narrow_load(subject: Subject, move: PtxOperation, word: Register) -> PtxOperation | None:
    source = producer(subject.definitions, move, word)
    if source and source.instruction.spelling in ("cvt.u32.u16", "cvt.u32.u8"):
        source = producer(subject.definitions, source, source.operands[1])
    is_narrow_load = source and source.opcode == "ld" and any(kind.name in _NARROW for kind in source.spelling.types)
    return source if is_narrow_load else None
