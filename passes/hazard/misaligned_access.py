"""The rule `misaligned-access`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import beyond, diagnoses, executed_rule
from ._fixed_accesses import misaligned_on_every_launch


@executed_rule("misaligned-access", deep=False)
def misaligned_access(subject: Subject) -> Iterator[Diagnosis]:
    """An address is no multiple of the size of the access.

        st.global.v4.f32 [%row], {%f0, %f1, %f2, %f3};   // rows of 37 floats

    The GPU aborts the kernel with a "misaligned address" error. A vector access must be aligned to the whole vector.
    Buffers are taken to start aligned.

    `lint` reports a shared or local access that the thread's id alone shows to be at fault.
    """
    return beyond(subject, misaligned_on_every_launch(subject), diagnoses(subject, DefectKind.MISALIGNED))
