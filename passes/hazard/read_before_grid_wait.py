"""The rule `read-before-grid-wait`."""

from collections.abc import Iterator

from ptxrw.isa.program import as_ptx
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.syntax.edits import insert_before

from ._executed import diagnoses, executed_rule


@executed_rule("read-before-grid-wait")
def read_before_grid_wait(subject: Subject) -> Iterator[Diagnosis]:
    """A load that may depend on the previous grid comes before `griddepcontrol.wait`.

        ld.global.u32 %begin, [%bounds];    // the kernel before this one computes the bounds
        griddepcontrol.wait;

    Under a programmatic dependent launch, the previous grid may still be running until the wait. Weights may be loaded
    early, and the kernel alone does not say which buffers those are. So this is at most a warning, and needs evidence:
    the kernel writes that buffer too, or no load follows the wait, or the value is an index or a bound and its load is
    not `.nc`. One thread's wait counts for all that synchronise with it afterwards.

    The unsafe fix waits before the load.
    """
    return diagnoses(subject, DefectKind.EARLY_READ, _wait_first)


def _wait_first(subject: Subject, defect: Defect) -> Iterator[Remedy]:
    edit = insert_before(subject.source, as_ptx(defect.operation).instruction, "griddepcontrol.wait;")
    yield Remedy("wait for the previous grid before the load", (edit,), safe=False)
