"""The rule `global-race`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule
from ._race_fixes import barrier_remedies


@executed_rule("global-race")
def global_race(subject: Subject) -> Iterator[Diagnosis]:
    """Two threads access the same global memory, one writes, and nothing orders them.

        st.global.u32 [%partial], %r1;          // needs `fence.acq_rel.gpu;` after it
        atom.global.add.u32 %ticket, [%count], 1;
        @!%is_last ret;
        ld.global.u32 %r2, [%partials];         // and another before this

    Within a block, global memory needs a barrier just as shared memory does; `shared-race` says what counts as one.
    Between blocks it needs a flag with a release and an acquire, both of a scope that holds the two threads: `.gpu`,
    or `.cluster` within a cluster. Atomics of a narrower scope race with each other.

    A load is no finding in a thread that stores nothing of it. An `ld.global.nc` of what the kernel itself has stored
    is a warning, even after a barrier, and so is `volatile` data that passes between blocks with no release,
    and a strong load and store that two threads both get through, as in `if (!*lock) *lock = 1`.

    The unsafe fix inserts a barrier or a fence at a place where a second run shows it to end the race.
    """
    return diagnoses(subject, DefectKind.GLOBAL_RACE, barrier_remedies)
