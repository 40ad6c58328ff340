"""The rule `global-race`."""

from collections.abc import Iterator

from ptxrw.findings import Category
from ptxrw.machine.hazards.sightings import Hazard
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

from ._barriers import barrier_remedies
from ._executed import diagnoses


@rule("global-race", Category.HAZARD, deep=True)
def global_race(subject: Subject) -> Iterator[Diagnosis]:
    """Two threads of a block access the same global memory, one writes, and nothing orders them.

        st.global.u32 [%mine], %r1;
        ld.global.u32 %r2, [%last];   // written by another warp; needs `bar.sync 0;` first

    Global memory needs a barrier between threads just as shared memory does; `shared-race` says what counts as one.
    Races between blocks are looked for only within a cluster.

    The unsafe fix inserts a barrier at a place where a second run shows it to end the race.

    The kernel is run on the CPU. Under a given launch this is an error, unless it rests on contents that the
    launch leaves open. With none, it is a warning if it holds whatever the launch, and otherwise a note.
    """
    return diagnoses(subject, Hazard.GLOBAL_RACE, barrier_remedies)
