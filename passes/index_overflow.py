"""The rule `index-overflow`."""

from collections.abc import Iterator

from ptxrw.findings import Category
from ptxrw.machine.hazards.sightings import Hazard
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

from ._executed import diagnoses


@rule("index-overflow", Category.HAZARD, deep=True)
def index_overflow(subject: Subject) -> Iterator[Diagnosis]:
    """A 32-bit index wraps before it is widened into an address.

        mul.lo.s32 %r3, %row, %stride;
        cvt.s64.s32 %rd4, %r3;          // too late: use `mul.wide.s32 %rd4, %row, %stride`

    The kernel works until a tensor passes 2^31 elements, and then accesses the wrong place. Only a wrapped value that
    reaches an access which really happens is reported. Of a large grid, the corners, the second block and the middle
    one are watched.

    The kernel is run on the CPU. Under a given launch this is an error, unless it rests on contents that the
    launch leaves open. With none, it is a warning if it holds whatever the launch, and otherwise a note.
    """
    return diagnoses(subject, Hazard.INDEX_OVERFLOW)
