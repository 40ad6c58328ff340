"""The rule `misaligned-access`."""

from collections.abc import Iterator

from ptxrw.findings import Category
from ptxrw.machine.hazards.sightings import Hazard
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

from ._certain import misaligned_on_every_launch
from ._executed import beyond, diagnoses


@rule("misaligned-access", Category.HAZARD)
def misaligned_access(subject: Subject) -> Iterator[Diagnosis]:
    """An address is no multiple of the size of the access.

        st.global.v4.f32 [%row], {%f0, %f1, %f2, %f3};   // rows of 37 floats

    The GPU aborts the kernel with a "misaligned address" error. A vector access must be aligned to the whole vector.
    Buffers are taken to start aligned.

    `lint` reports a shared or local access that the thread's id alone shows to be at fault. A deep check also runs
    the kernel on the CPU. Under a given launch this is an error, unless it rests on contents that the launch leaves
    open. With none, it is a warning if it holds whatever the launch, and otherwise a note.
    """
    return beyond(subject, misaligned_on_every_launch(subject), diagnoses(subject, Hazard.MISALIGNED))
