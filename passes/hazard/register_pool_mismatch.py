"""The rule `register-pool-mismatch`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("register-pool-mismatch")
def register_pool_mismatch(subject: Subject) -> Iterator[Diagnosis]:
    """A `setmaxnreg` waits for registers that no warp gives back, or goes in the wrong direction.

        // .maxntid 384 .minnctapersm 1, so each thread starts with 168
        setmaxnreg.dec.sync.aligned.u32 40;     // one warpgroup gives 128 back
        setmaxnreg.inc.sync.aligned.u32 240;    // two take 72 each, so the second waits for ever

    A block has only the registers that it starts with. `.inc` waits until other warps have given enough back, and is
    undefined if it lowers the number, as `.dec` is if it raises it. The registers of a warp that has exited count as
    given back.

    The number at the start comes from `.maxnreg`, or from `.minnctapersm` and the largest block. Without those, ptxas
    drops the instruction, and nothing is reported.
    """
    return diagnoses(subject, DefectKind.REGISTER_POOL)
