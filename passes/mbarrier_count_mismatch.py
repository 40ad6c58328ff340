"""The rule `mbarrier-count-mismatch`."""

from collections.abc import Iterator

from ptxrw.findings import Category
from ptxrw.machine.hazards.sightings import Hazard
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

from ._executed import diagnoses


@rule("mbarrier-count-mismatch", Category.HAZARD, deep=True)
def mbarrier_count_mismatch(subject: Subject) -> Iterator[Diagnosis]:
    """The arrivals or bytes that an mbarrier expects are not those that it gets.

        mbarrier.arrive.expect_tx.shared.b64 _, [%full], 256;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%tile], [%source], 128, [%full];

    A phase completes when its count of arrivals is reached and every byte announced by `expect_tx` has landed. With
    too high a count the waiting threads hang; with too low a one they go on before the data is there. The use of an
    mbarrier that was never initialised is reported here too.

    The kernel is run on the CPU. Under a given launch this is an error, unless it rests on contents that the
    launch leaves open. With none, it is a warning if it holds whatever the launch, and otherwise a note.
    """
    return diagnoses(subject, Hazard.MBARRIER)
