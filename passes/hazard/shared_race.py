"""The rule `shared-race`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule
from ._race_fixes import barrier_remedies


@executed_rule("shared-race")
def shared_race(subject: Subject) -> Iterator[Diagnosis]:
    """Two threads access the same shared memory, one writes, and nothing orders them.

        st.shared.u32 [%mine], %r1;
        ld.shared.u32 %r2, [%neighbours];   // needs `bar.sync 0;` first

    The result then depends on timing. The usual causes are a missing barrier before a read, a missing one before
    the next iteration overwrites a tile, code that counts on a warp running in step (`volatile` does not help on
    sm_70 and later), and `barrier.cluster.arrive.relaxed` where the data needs a release. A block that may
    exit while another still uses its shared memory or its mbarriers is reported here too, and so is a copy that
    refills a stage before its readers have released it.

    Order comes from barriers and `bar.warp.sync`, and from an mbarrier or a flag that one thread releases and another
    waits for and acquires. A fence can do either for a relaxed or `volatile` access, but `red` never acquires. Between
    the blocks of a cluster, both need the scope `.cluster`. Shuffles and votes give no order. Stores of the same
    value do not race, nor do two atomics whose scopes hold both threads.

    The unsafe fix inserts a barrier at a place where a second run shows it to end the race.
    """
    return diagnoses(subject, DefectKind.SHARED_RACE, barrier_remedies)
