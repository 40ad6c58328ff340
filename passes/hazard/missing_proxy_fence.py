"""The rule `missing-proxy-fence`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.syntax.edits import insert_after, insert_before

from ._certain import unfenced_tensor_operands
from ._executed import beyond, diagnoses, executed_rule


@executed_rule("missing-proxy-fence", deep=False)
def missing_proxy_fence(subject: Subject) -> Iterator[Diagnosis]:
    """A bulk copy reads what ordinary stores wrote, with no proxy fence between them.

        st.shared.u32 [%mine], %r1;
        bar.sync 0;                     // needs `fence.proxy.async.shared::cta;` first
        cp.async.bulk.global.shared::cta.bulk_group [%out], [%tile], 512;

    Bulk copies go through the async proxy, which a barrier alone does not order with the generic one, so the copy
    may read stale bytes. A `fence.proxy.async` must lie on the way from each store to the copy.

    The unsafe fix inserts the fence.

    `lint` warns of a `wgmma` or a tensor store whose tile is stored to, with no fence on any way between them.
    """
    return beyond(
        subject, unfenced_tensor_operands(subject), diagnoses(subject, DefectKind.MISSING_PROXY_FENCE, _fences)
    )


def _fences(subject: Subject, defect: Defect) -> Iterator[Remedy]:
    store, copy = defect.conflicts[0].earlier, defect.conflicts[0].later
    fence = "fence.proxy.async;"
    for edit, where in (
        (insert_after(subject.source, store.instruction, fence), "after the store"),
        (insert_before(subject.source, copy.instruction, fence), "before the copy"),
    ):
        yield Remedy(f"insert `{fence}` {where}", (edit,), safe=False)
