"""The rule `wrong-state-space`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("wrong-state-space")
def wrong_state_space(subject: Subject) -> Iterator[Diagnosis]:
    """An address of one state space is used in another.

        mov.u64 %rd1, tile;             // an offset in shared memory
        ld.u32 %r1, [%rd1];             // needs `cvta.shared` first, or `ld.shared`

    The access goes somewhere else, or aborts the kernel. A store to a kernel's parameters or to `.const` memory is
    reported here too.
    """
    return diagnoses(subject, DefectKind.WRONG_SPACE)
