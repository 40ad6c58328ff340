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
    """
    return diagnoses(subject, DefectKind.DEADLOCK)
