"""The rule `missing-tcgen05-fence`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("missing-tcgen05-fence")
def missing_tcgen05_fence(subject: Subject) -> Iterator[Diagnosis]:
    """Threads hand tensor memory over without the fence that ties `tcgen05` to their synchronisation.

        WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [done], 0;
        @!%p1 bra WAIT;    // needs `tcgen05.fence::after_thread_sync;` next
        tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r2];

    The ISA asks for `tcgen05.fence::before_thread_sync` between a thread's work and its signal, unless that is a
    `tcgen05.commit`, and for `tcgen05.fence::after_thread_sync` between the other thread's wait and its work.

    The fences only keep the assembler from moving code, so this is a warning at most. Triton leaves all of them out,
    and a kernel that has none is not reported.
    """
    return diagnoses(subject, DefectKind.MISSING_TMEM_FENCE)
