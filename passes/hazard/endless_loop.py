"""The rule `endless-loop`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("endless-loop")
def endless_loop(subject: Subject) -> Iterator[Diagnosis]:
    """Threads spin in a loop that nothing can ever end.

        POLL: ld.acquire.cta.shared.u32 %r1, [%flag];   // no thread that still runs will set it
        setp.eq.u32 %p1, %r1, 0;
        @%p1 bra POLL;

    This is reported only when the whole state of the block repeats, with every other thread exited or waiting. A loop
    that is merely long goes under "not checked".

    The host may set a flag in global memory that is polled with `volatile` or at `.sys` scope. That is no finding,
    unless the kernel's own threads signal each other there. The run gives the flag a value and goes on.
    """
    return diagnoses(subject, DefectKind.DEADLOCK)
