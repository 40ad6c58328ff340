"""The rule `endless-loop`."""

from collections.abc import Iterator

from ptxrw.findings import Category
from ptxrw.machine.hazards.sightings import Hazard
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

from ._executed import diagnoses


@rule("endless-loop", Category.HAZARD, deep=True)
def endless_loop(subject: Subject) -> Iterator[Diagnosis]:
    """Threads spin in a loop that nothing can ever end.

        POLL: ld.acquire.cta.shared.u32 %r1, [%flag];   // no thread that still runs will set it
        setp.eq.u32 %p1, %r1, 0;
        @%p1 bra POLL;

    This is reported only when the whole state of the block repeats, with every other thread exited or waiting. A loop
    that is merely long goes under "not checked".

    The kernel is run on the CPU. Under a given launch this is an error, unless it rests on contents that the
    launch leaves open. With none, it is a warning if it holds whatever the launch, and otherwise a note.
    """
    return diagnoses(subject, Hazard.DEADLOCK)
