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
    reported here too. So is a generic address that an instruction cannot take, such as one of shared memory for a
    vector atomic, and an access through a `cvta` that was given an address of another space.
    """
    return diagnoses(subject, DefectKind.WRONG_SPACE)
