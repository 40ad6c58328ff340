"""The rule `ptxas-narrowed-pair`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.ir.types import Type, TypeKind, lane_type
from ptxrw.isa.matching import registers_in
from ptxrw.isa.operands import Vector
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.known_faults import KnownFault
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import Uses, is_copy, operations_named, uses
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
    """ptxas narrows a packed 16-bit `add`, `min` or `max` to the half that a reader needs, and loses an operand.

        mov.b32 %r1, 0x00030003;
        add.s16x2 %r3, %r2, %r1;    // computed as %r2 + 0
        cvt.u16.u32 %rs1, %r3;      // this needs only the low half

    It takes a half that is read as a 16-bit value: by `cvt`, by a narrow store, or by unpacking with `mov`, perhaps
    after more packed instructions. That the other half or the whole word is read too is no protection: when registers
    are scarce, ptxas computes the result again for one reader, and narrows that copy. A mask or a shift of the whole
    word is safe, and so is a loop's result of which both halves are read after the loop.

    An `add` loses a constant from 12.0 to 13.0. Up to 12.2, so do `min` and `max`, and the high half can be wrong with
    any operands.

    The fix computes the two halves with scalar instructions.
    """
    if not CONSTANT_ADDED.concerns(subject):
        return
    pairs = [each for each in operations_named(subject, "add", "min", "max") if _is_on_pair(each)]
    if not pairs:
        return
    sources = {half: _sources_of(subject, half, across_loops=True) for half in _HALVES}
    recomputable = {half: _sources_of(subject, half, across_loops=False) for half in _HALVES}
    for operation in pairs:
        needed = [half for half in _HALVES if operation in sources[half]]
        readers = sources if len(needed) == 1 else recomputable
        found = [
            diagnosis
            for half in needed
            if operation in readers[half]
            for diagnosis in _diagnoses(subject, operation, half, readers[half][operation])
        ]
        if found:
            yield min(found, key=lambda diagnosis: diagnosis.severity is Severity.NOTE)


def _sources_of(subject: Subject, half: str, *, across_loops: bool) -> dict[PtxOperation, PtxOperation]:
    """Maps each operation whose result reaches a 16-bit read of this half, lane by lane, to one such reader."""
    readers = operations_named(subject, "mov", "cvt", "st")
    pending = [(reader, reader) for reader in readers if half in _halves_read(subject.shared(uses), reader)]
    sources: dict[PtxOperation, PtxOperation] = {}
    while pending:
        operation, reader = pending.pop()
        words = registers_in(operation.operands[1:])
        for writer in (each for word in words for each in subject.definitions.reaching(operation, word)):
            if not isinstance(writer, PtxOperation) or writer in sources:
                continue
            if across_loops or _is_in_same_iteration(subject, writer, operation):
                sources[writer] = reader
                if is_copy(writer) or _is_lane_wise(writer):
                    pending.append((writer, reader))
    return sources


def _is_in_same_iteration(subject: Subject, writer: PtxOperation, reader: PtxOperation) -> bool:
    flow = subject.flow
    start, end = flow.block_of(writer), flow.block_of(reader)
    comes_first = (flow.rank[start], writer.position) < (flow.rank[end], reader.position)
    return comes_first and all(end in loop.blocks for loop in flow.loops_around(start))


def _is_lane_wise(operation: PtxOperation) -> bool:
    kinds = operation.spelling.types
    return operation.form is not None and len(kinds) == 1 and (kinds[0].width, kinds[0].lanes) == (32, 2)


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
        message = f"ptxas can narrow this `{operation.opcode}` to its {half} half, and then {lost}."
        related = ((reader, f"this needs only the {half} half"),)
        edit = _by_halves(operation).edit_with_operands(subject.source, operation)
        remedy = Remedy("compute each half apart", (edit,))
        yield from fault.diagnoses(subject, Diagnosis(Severity.WARNING, operation, message, related, (remedy,)))


def _halves_read(known: Uses, reader: PtxOperation) -> set[str]:
    """Returns the halves of a word that the operation takes out as narrow values."""
    match reader.opcode, reader.operands, reader.spelling.types:
        case "mov", (Vector(parts), Register() as word), _ if word.type.width == 32 and len(parts) > 1:
            return {
                _HALVES[2 * index // len(parts)]
                for index, part in enumerate(parts)
                if isinstance(part, Register) and known.is_read(reader, part)
            }
        case (("cvt" | "st"), _, (*_, source) as types) if source.width <= 16 or _truncates(reader, types):
            return {"low"}
    return set()


def _truncates(conversion: PtxOperation, types: Sequence[Type]) -> bool:
    is_on_integers = all(kind.kind is not TypeKind.FLOAT for kind in types)
    return is_on_integers and types[0].width <= 16 and "sat" not in conversion.spelling


def _by_halves(operation: PtxOperation) -> Template:
    kind = lane_type(operation.spelling.type).name
    lines = ["mov.b32 {%a_low, %a_high}, %1;", "mov.b32 {%b_low, %b_high}, %2;"]
    for half in _HALVES:
        lines.append(f"{operation.opcode}.{kind} %a_{half}, %a_{half}, %b_{half};")
        if "relu" in operation.spelling:
            lines.append(f"max.s16 %a_{half}, %a_{half}, 0;")
    temporaries = dict.fromkeys(("%a_low", "%a_high", "%b_low", "%b_high"), 16)
    return Template((*lines, f"{GUARDED}mov.b32 %0, {{%a_low, %a_high}};"), temporaries)
