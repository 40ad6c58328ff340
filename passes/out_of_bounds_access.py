"""The rule `out-of-bounds-access`."""

from collections.abc import Iterator

from ptxrw.findings import Category
from ptxrw.machine.hazards.sightings import Hazard
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

from ._certain import out_of_bounds_on_every_launch
from ._executed import beyond, diagnoses


@rule("out-of-bounds-access", Category.HAZARD)
def out_of_bounds_access(subject: Subject) -> Iterator[Diagnosis]:
    """An access leaves the buffer or variable that its address was made from.

        .shared .b8 tile[256];
        st.shared.u16 [%tile_plus_4_times_tid], %h1;   // in a block of 128

    Each buffer, parameter and `.shared`, `.local`, `.const` or `.global` variable is checked by itself, so running from
    one into its neighbour counts. Dynamic shared memory has the size that the launch gives it.

    `lint` reports a shared or local access that the thread's id alone shows to be at fault. A deep check also runs
    the kernel on the CPU. Under a given launch this is an error, unless it rests on contents that the launch leaves
    open. With none, it is a warning if it holds whatever the launch, and otherwise a note.
    """
    return beyond(subject, out_of_bounds_on_every_launch(subject), diagnoses(subject, Hazard.OUT_OF_BOUNDS))
