"""The rule `missing-wgmma-fence`."""

from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.isa.program import PtxOperation, as_ptx
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.syntax.edits import insert_before

from ._async_work import (
    COMPLETE,
    Progress,
    async_readers,
    is_register_copy,
    is_wgmma,
    multiplies,
    pending_work,
    until,
)
from ._executed import beyond, diagnoses

_FENCE = "wgmma.fence.sync.aligned;"
_INLINE_ASSEMBLY = "// begin inline asm"


@rule("missing-wgmma-fence", Category.HAZARD)
def missing_wgmma_fence(subject: Subject) -> Iterator[Diagnosis]:
    """A `wgmma` uses registers that other instructions wrote, with no `wgmma.fence` before it.

        mov.f32 %f0, 0f00000000;    // needs `wgmma.fence.sync.aligned;` next
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %rd1, %rd2, 1, 1, 1, 0, 0;

    The tensor core reads accumulators and register operands asynchronously. The ISA asks for a fence before a
    kernel's first `wgmma`, and after every other access to its registers.

    It is a warning when no fence lies on any path from the kernel's start, or from a wait after which the registers
    were changed, and when the fence comes before the change. But compilers move arithmetic down past a fence in inline
    assembly, and ptxas copes, so there only a load counts. The unsafe fix inserts the fence.

    A deep check also runs the kernel, which shows a path with no fence, and products of different shapes that share an
    accumulator.
    """
    return beyond(subject, _on_every_path(subject), diagnoses(subject, DefectKind.MISSING_REGISTER_FENCE, _insertion))


def _on_every_path(subject: Subject) -> Iterator[Diagnosis]:
    multiplications = [operation for operation in subject.shared(async_readers) if multiplies(operation)]
    if not multiplications or not subject.routine.is_kernel:
        return
    first, operands = subject.flow.operations[0], {each for work in multiplications for each in work.held_registers}
    after_start_or_wait = until(lambda each: each is first or _waits(each), _fences)
    unfenced = {operation for operation, _ in pending_work(subject.flow, after_start_or_wait)}

    body = subject.routine.function
    is_compiled = subject.source.text.find(_INLINE_ASSEMBLY, body.start, body.end) >= 0

    def may_have_been_moved(operation: PtxOperation) -> bool:
        return is_compiled and not operation.effects and operation not in unfenced

    def transfer(operation: PtxOperation, progress: Progress) -> Progress:
        if _fences(operation) or multiplies(operation):
            return dict.fromkeys(progress, COMPLETE)
        changes = (
            not is_register_copy(operation)
            and not operands.isdisjoint(operation.writes)
            and not may_have_been_moved(operation)
        )
        return {**progress, operation: 0} if changes or operation is first else progress

    for operation, writes in pending_work(subject.flow, transfer):
        if multiplies(operation):
            causes = [write for write in writes if not set(operation.held_registers).isdisjoint(write.writes)]
            if causes or first in writes:
                yield _diagnosis(subject, operation, causes)


def _fences(operation: PtxOperation) -> bool:
    return operation.opcode == "call" or (is_wgmma(operation) and "fence" in operation.spelling)


def _waits(operation: PtxOperation) -> bool:
    return is_wgmma(operation) and "wait_group" in operation.spelling


def _diagnosis(subject: Subject, work: PtxOperation, causes: list[PtxOperation]) -> Diagnosis:
    message = "no wgmma.fence comes between this wgmma and the writes of its registers, so it may read them too early."
    related = tuple((cause, "one of its registers is written here") for cause in causes[-1:])
    return Diagnosis(Severity.WARNING, work, message, related, (_fence_before(subject, work),))


def _insertion(subject: Subject, defect: Defect) -> Iterator[Remedy]:
    yield _fence_before(subject, as_ptx(defect.operation))


def _fence_before(subject: Subject, work: PtxOperation) -> Remedy:
    return Remedy(f"insert `{_FENCE}`", (insert_before(subject.source, work.instruction, _FENCE),), safe=False)
