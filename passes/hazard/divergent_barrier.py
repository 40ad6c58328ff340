"""The rule `divergent-barrier`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("divergent-barrier")
def divergent_barrier(subject: Subject) -> Iterator[Diagnosis]:
    """Not all the threads that a barrier counts on reach it.

        @%odd bra JOIN;
        bar.sync 0;                     // only the even lanes come here
        JOIN:

    The block hangs, or goes on before its data is ready. `bar` and `barrier.aligned` also need all the lanes of a
    warp at the very same instruction. Threads that have exited are excused, so an early return is no finding;
    threads that skip the barrier and carry on with the code after it are a warning. A `wgmma.mma_async` needs all
    four warps of its warpgroup in the same way.

    Move the barrier out of the branch, or make the condition the same in the whole block.
    """
    return diagnoses(subject, DefectKind.DIVERGENT_BARRIER)
