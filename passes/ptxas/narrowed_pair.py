"""The rule `ptxas-narrowed-pair`."""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind, lane_type
from ptxrw.isa.operands import Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.known_faults import KnownFault
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import Uses, operations_named, uses
from ptxrw.rewrite.splicing import GUARDED, Template

CONSTANT_ADDED = KnownFault(
    first_seen="12.0.76",
    last_seen="13.0.88",
    sound_after="13.1.115",
    report="https://github.com/triton-lang/triton/issues/11581",
)
OTHER_OPERANDS = replace(CONSTANT_ADDED, last_seen="12.2.140", sound_after="12.3.107")

_HALVES = ("low", "high")


@rule("ptxas-narrowed-pair", Category.PTXAS)
def narrowed_pair(subject: Subject) -> Iterator[Diagnosis]:
    """ptxas narrows a packed 16-bit `add`, `min` or `max` of which one half is used, and loses an operand.

        mov.b32 %r1, 0x00030003;
        add.s16x2 %r3, %r2, %r1;    // computed as %r2 + 0
        cvt.u16.u32 %rs1, %r3;      // nothing reads the high half

    It takes a result of which one half alone is read, as a 16-bit value: by `cvt`, by a 16-bit store, or by unpacking
    with `mov`, perhaps after more packed instructions. A mask or a shift of the whole word is safe. An `add` loses a
    constant from 12.0 to 13.0. Up to 12.2, so do `min` and `max`, and the high half can be wrong with any operands.

    The fix computes the two halves with scalar instructions.
    """
    if not CONSTANT_ADDED.concerns(subject):
        return
    pairs = [each for each in operations_named(subject, "add", "min", "max") if _is_on_pair(each)]
    halves_used: dict[PtxOperation, set[str]] = {}
    for operation in sorted(pairs, key=lambda each: each.position, reverse=True):
        known = subject.shared(uses)
        readers = [reader for reader, _ in known.past_copies(operation, operation.writes[0])]
        used = (halves_used[reader] if reader in halves_used else _halves_read(known, reader) for reader in readers)
        halves_used[operation] = {half for halves in used for half in halves}
        if len(halves_used[operation]) == 1:
            (half,) = halves_used[operation]
            yield from _diagnoses(subject, operation, half, readers[0])


def _is_on_pair(operation: PtxOperation) -> bool:
    return operation.spelling.type.name in ("s16x2", "u16x2") and bool(operation.writes)


def _diagnoses(subject: Subject, operation: PtxOperation, half: str, reader: PtxOperation) -> Iterator[Diagnosis]:
    has_constant = any(
        not isinstance(source, Register)
        or subject.values.before(operation, source).split(16)[_HALVES.index(half)].value is not None
        for source in operation.operands[1:]
    )
    if has_constant or half == "high":
        fault = CONSTANT_ADDED if has_constant and operation.opcode == "add" else OTHER_OPERANDS
        lost = "lose its constant" if has_constant else "take the wrong half"
        message = f"only the {half} half of this `{operation.opcode}` is used, and ptxas can then {lost}."
        related = ((reader, f"this needs only the {half} half"),)
        edit = _by_halves(operation).edit_with_operands(subject.source, operation)
        remedy = Remedy("compute each half apart", (edit,))
        yield from fault.diagnoses(subject, Diagnosis(Severity.WARNING, operation, message, related, (remedy,)))


def _halves_read(known: Uses, reader: PtxOperation) -> set[str]:
    match reader.opcode, reader.operands, reader.spelling.types:
        case "mov", (Vector((_, _) as parts), _), _:
            named = zip(_HALVES, parts, strict=True)
            return {half for half, part in named if isinstance(part, Register) and known.is_read(reader, part)}
        case (("cvt" | "st"), _, (*_, source) as types) if source.kind is not TypeKind.FLOAT:
            return (
                {"low"} if any(kind.width <= 16 and kind.kind is not TypeKind.FLOAT for kind in types) else set(_HALVES)
            )
    return set(_HALVES)


def _by_halves(operation: PtxOperation) -> Template:
    kind = lane_type(operation.spelling.type).name
    lines = ["mov.b32 {%a_low, %a_high}, %1;", "mov.b32 {%b_low, %b_high}, %2;"]
    for half in _HALVES:
        lines.append(f"{operation.opcode}.{kind} %a_{half}, %a_{half}, %b_{half};")
        if "relu" in operation.spelling:
            lines.append(f"max.s16 %a_{half}, %a_{half}, 0;")
    temporaries = dict.fromkeys(("%a_low", "%a_high", "%b_low", "%b_high"), 16)
    return Template((*lines, f"{GUARDED}mov.b32 %0, {{%a_low, %a_high}};"), temporaries)
