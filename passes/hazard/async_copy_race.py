"""The rule `async-copy-race`."""

from collections.abc import Iterator

from ptxrw.isa.program import as_ptx
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.syntax.edits import insert_after

from ._executed import diagnoses, executed_rule
from ._race_fixes import insertions, widest_barrier


@executed_rule("async-copy-race")
def async_copy_race(subject: Subject) -> Iterator[Diagnosis]:
    """Memory is used while an asynchronous copy to or from it may still be in flight.

        cp.async.ca.shared.global [%tile], [%source], 16;
        bar.sync 0;                     // does not wait for copies
        ld.shared.u32 %r1, [%tile];

    A copy is over only once its own thread has committed it and waited for its group, or once the phase of its
    mbarrier has been seen to complete. `cp.async.wait_group N` leaves the newest N groups in flight, and never waits
    for a copy that was not committed. Other threads need a barrier after the wait, and so does a `wgmma` that
    reads the tile. A `try_wait` counts only if the thread goes no further when it fails. `wait_group.read` frees a bulk
    store's source, but not its target.

    Before a block exits, one of its threads must know that every bulk copy to or from its shared memory is over. No
    barrier waits for those. That is an error for what another block sends, and otherwise a warning. A write
    to the tensor map of a copy that may be in flight is a warning too.

    The unsafe fix inserts a wait for all copies.
    """
    return diagnoses(subject, DefectKind.COPY_RACE, _waits)


def _waits(subject: Subject, defect: Defect) -> Iterator[Remedy]:
    if not defect.conflicts:
        return
    copy = as_ptx(defect.conflicts[0].earlier)
    if any(modifier.startswith("mbarrier") for modifier in copy.spelling.modifiers):
        return
    is_bulk = "bulk" in copy.spelling
    wait = ("cp.async.bulk.commit_group;", "cp.async.bulk.wait_group 0;") if is_bulk else ("cp.async.wait_all;",)
    edit = insert_after(subject.source, copy.instruction, *wait)
    yield Remedy(f"wait for the copy at line {copy.line}", (edit,), safe=False)
    yield from insertions(subject, defect.conflicts, (*wait, *widest_barrier(defect.conflicts)))
