"""The rule `global-race`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule
from ._race_fixes import barrier_remedies


@executed_rule("global-race")
def global_race(subject: Subject) -> Iterator[Diagnosis]:
    """Two threads of a block access the same global memory, one writes, and nothing orders them.

        st.global.u32 [%mine], %r1;
        ld.global.u32 %r2, [%last];   // written by another warp; needs `bar.sync 0;` first

    Global memory needs a barrier between threads just as shared memory does; `shared-race` says what counts as one.
    Races between blocks are looked for only within a cluster. A load is no finding in a thread that stores nothing of
    it. An `ld.global.nc` of what the kernel itself has stored is a warning, even after a barrier.

    The unsafe fix inserts a barrier at a place where a second run shows it to end the race.
    """
    return diagnoses(subject, DefectKind.GLOBAL_RACE, barrier_remedies)
