"""The rule `uninitialised-read`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("uninitialised-read")
def uninitialised_read(subject: Subject) -> Iterator[Diagnosis]:
    """Shared, local or tensor memory is read before anything wrote it, and the bits matter.

        @%p1 st.shared.u32 [%r1], %r2;  // only half the tile is filled
        bar.sync 0;
        ld.shared.u32 %r4, [%r3];       // all of it is read
        st.global.u32 [%rd1], %r4;

    The memory holds what an earlier block left there, so the fault comes and goes. It is a finding only if junk in
    those bytes changes what the kernel leaves in global memory or prints, or makes it fault or hang. Padding and masked
    lanes whose values are dropped are none. A product with zero drops no float, since the junk may be a NaN.
    """
    return diagnoses(subject, DefectKind.UNINITIALISED_READ)
