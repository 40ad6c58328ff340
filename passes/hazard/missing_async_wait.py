"""The rule `missing-async-wait`."""

from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.sanitizer.defects import DefectKind
from ptxrw.syntax.edits import insert_before

from ._async_work import (
    MULTIPLICATIONS,
    TENSOR_STORES,
    async_readers,
    is_register_copy,
    is_wgmma,
    multiplies,
    overlaps,
    pending_work,
    stores_tensor,
    stores_to_shared,
)
from ._executed import beyond, diagnoses


@rule("missing-async-wait", Category.HAZARD)
def missing_async_wait(subject: Subject) -> Iterator[Diagnosis]:
    """A `wgmma` or a tensor store is still running when its registers or its shared memory are touched.

        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %rd1, %rd2, 1, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned;
        st.global.f32 [%rd3], %f0;    // needs `wgmma.wait_group.sync.aligned 0;` first

    Work is over once it has been committed and a `wait_group` has left no more groups in flight than were committed
    after it. Until then the accumulators must be left alone, and the operands must not be overwritten.

    It is a warning when no path from the work to the access has such a wait. A plain copy between registers is no
    access, since ptxas gives both one register. A store counts when the thread ids alone show it to hit the start of
    the tile. A deep check also runs the kernel, which shows a store to any part of a `wgmma`'s tiles, a use of its
    registers on any path that is taken, and an exit with a product in flight.

    The unsafe fix
    inserts the wait.
    """
    return beyond(subject, _on_every_path(subject), _executed(subject))


def _executed(subject: Subject) -> Iterator[Diagnosis]:
    yield from diagnoses(subject, DefectKind.TILE_IN_USE)
    yield from diagnoses(subject, DefectKind.REGISTER_IN_USE)


def _on_every_path(subject: Subject) -> Iterator[Diagnosis]:
    if not subject.shared(async_readers) or any(operation.opcode == "call" for operation in subject.routine.operations):
        return
    for transfer, starts in ((MULTIPLICATIONS, multiplies), (TENSOR_STORES, stores_tensor)):
        results = {work: set(work.writes) for work in subject.shared(async_readers) if starts(work)}  # with copies
        if not results:
            continue
        reported: set[PtxOperation] = set()
        held = {work: frozenset(work.held_registers) for work in results}
        for operation, pending in pending_work(subject.flow, transfer):
            for work in (work for work in pending if work not in reported):
                if is_register_copy(operation):
                    _follow_copy(subject, operation, results[work])
                elif conflict := _conflict(subject, work, results[work], held[work], operation):
                    reported.update(pending)
                    yield _diagnosis(subject, work, operation, conflict, committed=pending[work] > 0)
                    break


def _follow_copy(subject: Subject, copy: PtxOperation, results: set[Register]) -> None:
    if not results.isdisjoint(copy.reads):
        results.update(register for register in copy.writes if len(subject.definitions.writers[register]) == 1)


def _conflict(
    subject: Subject, work: PtxOperation, results: set[Register], held: frozenset[Register], operation: PtxOperation
) -> str | None:
    if is_wgmma(operation):
        return None
    if is_wgmma(work):
        if accessed := [register for register in (*operation.reads, *operation.writes) if register in results]:
            return f"uses the accumulator {accessed[0]}"
        if overwritten := [register for register in operation.writes if register in held]:
            return f"overwrites the operand {overwritten[0]}"
    fills = stores_to_shared(operation) or (operation.opcode == "cp" and "bulk" not in operation.spelling)
    return "overwrites the shared memory" if fills and overlaps(subject, operation, work) else None


def _diagnosis(
    subject: Subject, work: PtxOperation, access: PtxOperation, conflict: str, *, committed: bool
) -> Diagnosis:
    if is_wgmma(work):
        name, commit, wait = "wgmma", "wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"
    else:
        name, commit, wait = "tensor store", "cp.async.bulk.commit_group;", "cp.async.bulk.wait_group.read 0;"
    cause = "No wait on the way here covers it." if committed else "It has not been committed, so no wait covers it."
    statements = [wait] if committed else [commit, wait]
    # A wait covers only its own warp, so a barrier must follow it before any thread overwrites shared memory.
    block = subject.flow.block_of(access).operations
    barriers = [
        each for each in block if each.opcode in ("bar", "barrier") and work.position < each.position < access.position
    ]
    remedies = tuple(
        Remedy(f"insert `{wait}`", (insert_before(subject.source, place.instruction, *statements),), safe=False)
        for place in (barriers[-1:] if "shared" in conflict else [access])
    )
    message = f"this {conflict} of a {name} that may still be running. {cause}"
    return Diagnosis(Severity.WARNING, access, message, ((work, "started here"),), remedies)
