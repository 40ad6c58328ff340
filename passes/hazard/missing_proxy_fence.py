"""The rule `missing-proxy-fence`."""

from collections import defaultdict
from collections.abc import Iterator

from ptxrw.findings import Severity
from ptxrw.ir.steps import Async
from ptxrw.isa.program import PtxOperation, as_ptx
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.syntax.edits import insert_after, insert_before

from ._async_work import async_readers, overlaps, pending_work, stores_to_shared, until
from ._executed import beyond, diagnoses, executed_rule


@executed_rule("missing-proxy-fence", deep=False)
def missing_proxy_fence(subject: Subject) -> Iterator[Diagnosis]:
    """A bulk copy reads what ordinary stores wrote, with no proxy fence between them.

        st.shared.u32 [%mine], %r1;
        bar.sync 0;                     // needs `fence.proxy.async.shared::cta;` first
        cp.async.bulk.global.shared::cta.bulk_group [%out], [%tile], 512;

    Bulk copies go through the async proxy, which a barrier alone does not order with the generic one, so the copy
    may read stale bytes. A `fence.proxy.async` must lie on the way from each store to the copy.

    A copy that overwrites such stores without a fence is a warning, as the stores may land after it. So is a
    `wgmma` or a copy that reads what `cp.async` or `st.async` has brought, with no fence after the wait: the ISA
    requires one, though CUTLASS and Triton 3.6 omit it. A copy into memory that ordinary loads have read needs none.

    The unsafe fix inserts the fence.

    `lint` warns of a `wgmma` or a tensor store whose tile is stored to, with no fence on any path between them.
    """
    return beyond(subject, _on_every_path(subject), diagnoses(subject, DefectKind.MISSING_PROXY_FENCE, _fences))


def _fences(subject: Subject, defect: Defect) -> Iterator[Remedy]:
    store, copy = as_ptx(defect.conflicts[0].earlier), as_ptx(defect.conflicts[0].later)
    fence = "fence.proxy.async;"
    if any(isinstance(step, Async) for step in store.steps() or ()):  # a fence at its issue would come too early
        yield Remedy(
            f"insert `{fence}` before the read", (insert_before(subject.source, copy.instruction, fence),), safe=False
        )
        return
    for edit, where in (
        (insert_after(subject.source, store.instruction, fence), "after the store"),
        (insert_before(subject.source, copy.instruction, fence), "before the copy"),
    ):
        yield Remedy(f"insert `{fence}` {where}", (edit,), safe=False)


def _unfenced_stores(subject: Subject) -> dict[PtxOperation, list[PtxOperation]]:
    """Groups the stores that no proxy fence follows on any path by the first operation that reads them."""
    found, seen = defaultdict(list), set()
    if all_readers := set(subject.shared(async_readers)):
        transfer = until(stores_to_shared, lambda each: each.opcode in ("fence", "call") and _may_fence_proxy(each))
        for reader, stores in pending_work(subject.flow, transfer):
            for store in stores if reader in all_readers else ():
                if store not in seen and overlaps(subject, store, reader):
                    seen.add(store)
                    found[reader].append(store)
    return found


def _may_fence_proxy(operation: PtxOperation) -> bool:
    return operation.opcode == "call" or "proxy" in operation.spelling


def _on_every_path(subject: Subject) -> Iterator[Diagnosis]:
    fence = "fence.proxy.async.shared::cta;"
    for reader, stores in _unfenced_stores(subject).items():
        message = (
            "this reads shared memory through the async proxy, with no proxy fence after the stores. "
            "A barrier alone does not order the two proxies, so it may read stale bytes."
        )
        edits = tuple(insert_after(subject.source, store.instruction, fence) for store in stores)
        remedy = Remedy(f"insert `{fence}` after the stores", edits, safe=False)
        yield Diagnosis(Severity.WARNING, reader, message, ((stores[0], "stored here"),), (remedy,))
