"""The rule `tensor-memory-race`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("tensor-memory-race")
def tensor_memory_race(subject: Subject) -> Iterator[Diagnosis]:
    """Tensor memory is accessed or freed while other work on the same cells may still be in flight.

        @%leader tcgen05.mma.cta_group::1.kind::f16 [%r1], %rd1, %rd2, %r2, %p1;
        bar.sync 0;    // needs `tcgen05.commit`, and a wait for its mbarrier
        tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r3}, [%r4];

    `tcgen05.mma`, `cp` and `shift` are complete for the threads that have waited for a `tcgen05.commit` after them.
    Among themselves, they run in the order of their issue. A load is complete after `tcgen05.wait::ld`, and a store
    after `tcgen05.wait::st`. Other warps then need a barrier or an mbarrier, of any scope.

    The registers of a load can be used without the wait. If only that wait is missing, it is a warning: ptxas waits
    where the registers are first used, which some libraries count on.
    """
    return diagnoses(subject, DefectKind.TENSOR_MEMORY_RACE)
