"""The rule `member-mask-mismatch`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("member-mask-mismatch")
def member_mask_mismatch(subject: Subject) -> Iterator[Diagnosis]:
    """The member mask of a warp operation disagrees with the lanes that run it.

        @%upper bra JOIN;
        shfl.sync.idx.b32 %r2, %r1, 0, 31, 0xffffffff;   // lanes 16 to 31 never come

    `shfl`, `vote`, `match`, `redux` and `bar.warp.sync` wait for every lane in the mask that has not exited, and are
    undefined in a lane outside it. A shuffle from a lane that takes no part gives undefined bits, which is a finding
    where those change what the kernel stores.

    Name the lanes that really arrive, for instance with a `vote.sync.ballot` before the branch.
    """
    return diagnoses(subject, DefectKind.MEMBER_MASK)
