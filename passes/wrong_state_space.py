"""The rule `wrong-state-space`."""

from collections.abc import Iterator

from ptxrw.findings import Category
from ptxrw.machine.hazards.sightings import Hazard
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

from ._executed import diagnoses


@rule("wrong-state-space", Category.HAZARD, deep=True)
def wrong_state_space(subject: Subject) -> Iterator[Diagnosis]:
    """An address of one state space is used in another.

        mov.u64 %rd1, tile;             // an offset in shared memory
        ld.u32 %r1, [%rd1];             // needs `cvta.shared` first, or `ld.shared`

    The access goes somewhere else, or aborts the kernel. A store to a kernel's parameters or to `.const` memory is
    reported here too.

    The kernel is run on the CPU. Under a given launch this is an error, unless it rests on contents that the
    launch leaves open. With none, it is a warning if it holds whatever the launch, and otherwise a note.
    """
    return diagnoses(subject, Hazard.WRONG_SPACE)
