"""The rule `lost-cluster-work`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("lost-cluster-work")
def lost_cluster_work(subject: Subject) -> Iterator[Diagnosis]:
    """A cluster cancels another, and does not do all of its work.

        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p1, %response;
        ret;    // where %p1 holds, this block must do the work of the one that it has cancelled

    A run in which the first cluster cancels the others leaves bytes unwritten that a run of all clusters writes. It is
    a warning, since that is harmless for a block's own workspace.
    """
    return diagnoses(subject, DefectKind.LOST_WORK)
