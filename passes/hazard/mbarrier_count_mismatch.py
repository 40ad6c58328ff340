"""The rule `mbarrier-count-mismatch`."""

from collections.abc import Iterator

from ptxrw.findings import Severity
from ptxrw.isa.families.copies import COUNTS_BYTES
from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import beyond, diagnoses, executed_rule


@executed_rule("mbarrier-count-mismatch")
def mbarrier_count_mismatch(subject: Subject) -> Iterator[Diagnosis]:
    """The arrivals or bytes that an mbarrier expects are not those that it gets.

        mbarrier.arrive.expect_tx.shared.b64 _, [%full], 256;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%tile], [%source], 128, [%full];

    A phase completes when its count of arrivals is reached and every byte announced by `expect_tx` has landed. With
    too high a count the waiting threads hang; with too low a one they go on before the data is there. The use of an
    mbarrier that was never initialised is reported here too.
    """
    return beyond(subject, _unannounced_tensor_loads(subject), diagnoses(subject, DefectKind.MBARRIER))


def _unannounced_tensor_loads(subject: Subject) -> Iterator[Diagnosis]:
    """Reports tensor loads with no `expect_tx`. A run can only with a launch, whose maps give their sizes."""
    copies = (operation for operation in subject.routine.operations if operation.opcode == "cp")
    loads = [copy for copy in copies if "tensor" in copy.spelling and COUNTS_BYTES in copy.spelling]
    if loads and subject.routine.is_kernel and "expect_tx" not in subject.source.text:
        message = "no `expect_tx` announces the bytes of this copy, so a wait on its mbarrier does not wait for them."
        yield Diagnosis(Severity.WARNING, loads[0], message)
