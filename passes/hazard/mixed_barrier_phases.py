"""The rule `mixed-barrier-phases`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("mixed-barrier-phases")
def mixed_barrier_phases(subject: Subject) -> Iterator[Diagnosis]:
    """An arrival at a named barrier may be counted in the wrong phase.

        TILE: bar.arrive 2, 128;        // does not wait, so a fast warp comes round again
        @%more bra TILE;

    A barrier counts warps and does not ask which. If a warp can arrive again before the phase has completed, or two
    groups of warps share a barrier's number with nothing between them, the barrier opens early for some and never for
    others.

    Make the warp wait, with `bar.sync` or at a second barrier, or give each group its own number.
    """
    return diagnoses(subject, DefectKind.MIXED_PHASES)
