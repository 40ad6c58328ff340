"""The rule `ptxas-dropped-copy`."""

from collections.abc import Iterator

from ptxrw.analysis.dataflow import reachable
from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.isa.matching import registers_in
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.known_faults import KnownFault
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.rewrite.queries import literal_of, operations_named
from ptxrw.rewrite.splicing import Template
from ptxrw.syntax.edits import Edit
from ptxrw.syntax.tree import Integer

from ..hazard._async_work import MULTIPLICATIONS, multiplies, pending_work

FAULT = KnownFault(
    first_seen="12.0.76",
    last_seen="13.2.86",
    sound_after="13.3.73",
    report="https://github.com/triton-lang/triton/pull/11781",
)

_NEUTRAL_OPERANDS = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "and": 0xFFFFFFFF}
_WORDS = ("b32", "u32", "s32")


@rule("ptxas-dropped-copy", Category.PTXAS)
def dropped_copy(subject: Subject) -> Iterator[Diagnosis]:
    """ptxas removes the copy that keeps a running `wgmma`'s register operand from being overwritten.

        loop:
        ld.shared.b32 %next, [%r1];     // loaded straight into %a0, which the last wgmma still reads
        wgmma.wait_group.sync.aligned 0;
        mov.b32 %a0, %next;             // this copy is dropped
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {...}, {%a0, %a1, %a2, %a3}, %rd1, 1, 1, 1, 0;
        wgmma.commit_group.sync.aligned;
        @%p1 bra loop;

    It takes a fragment of A that is a copy, and a loop that computes the copy's next source while the `wgmma` may still
    be running. Adding zero and the like count as copies. Releases 12.0 to 13.2 give the source and the copy one
    register. In some loops they notice, and serialise every `wgmma` of the kernel instead. The wrong results depend on
    timing, so that a small grid can hide them.

    The fix copies with `prmt`, which ptxas keeps.
    """
    if not FAULT.concerns(subject):
        return
    copies = {work: _copies_into(subject, work) for work in operations_named(subject, "wgmma") if multiplies(work)}
    if not any(copies.values()):
        return
    running = dict(pending_work(subject.flow, MULTIPLICATIONS, on_any_path=True))
    for work, candidates in copies.items():
        # A copy that itself runs too early is a fault of the PTX, which keeping it would not cure.
        overwriters = {
            copy: origin
            for copy in candidates
            for origin in _origins(subject, copy)
            if work in running.get(origin, ()) and work not in running.get(copy, ())
        }
        if overwriters:
            first = min(overwriters, key=lambda copy: copy.position)
            message = "ptxas can drop this copy, and then overwrites an operand of a wgmma that is still running."
            related = ((overwriters[first], "this then writes the operand itself"), (work, "this may still read it"))
            remedy = Remedy("copy with prmt", tuple(_kept(subject, copy) for copy in overwriters))
            yield from FAULT.diagnoses(subject, Diagnosis(Severity.WARNING, first, message, related, (remedy,)))


def _writers(subject: Subject, reader: PtxOperation, register: Register) -> list[PtxOperation]:
    return [each for each in subject.definitions.reaching(reader, register) if isinstance(each, PtxOperation)]


def _copies_into(subject: Subject, work: PtxOperation) -> list[PtxOperation]:
    """Returns the copies that write the fragment of A."""
    fragment = [register for register in registers_in(work.operands[1:2]) if register in work.held_registers]
    return [each for register in fragment for each in _writers(subject, work, register) if _copied(subject, each)]


def _origins(subject: Subject, copy: PtxOperation) -> Iterator[PtxOperation]:
    """Yields the operations that compute what a copy passes on. A constant is the same in every iteration."""

    def earlier(operation: PtxOperation) -> list[PtxOperation]:
        source = _copied(subject, operation)
        return _writers(subject, operation, source) if source else []

    for operation in reachable([copy], earlier):
        if not _copied(subject, operation) and (operation.opcode != "mov" or operation.reads):
            yield operation


def _copied(subject: Subject, operation: PtxOperation) -> Register | None:
    """Returns the source of an operation that ptxas takes for a copy."""
    if operation.form is None or operation.guard is not None:
        return None
    is_on_words = all(kind.name in _WORDS for kind in operation.spelling.types) and "cc" not in operation.spelling
    match operation.opcode, operation.operands:
        case "mov", (Register(), Register() as source):
            return source
        case "cvt", (_, Register() as source) if is_on_words and "sat" not in operation.spelling:
            return source
        case opcode, (_, Register() as source, other) if is_on_words and opcode in _NEUTRAL_OPERANDS:
            constant = literal_of(subject.definitions, operation, other)
            if isinstance(constant, Integer) and constant.value & 0xFFFFFFFF == _NEUTRAL_OPERANDS[opcode]:
                return source
    return None


def _kept(subject: Subject, copy: PtxOperation) -> Edit:
    return Template(("prmt.b32 %0, %1, 0, 0x3210;",)).edit_with_operands(subject.source, copy)
