"""The rule `out-of-bounds-access`."""

from collections.abc import Iterator

from ptxrw.findings import Category
from ptxrw.machine.hazards.sightings import Hazard
from ptxrw.rewrite.passes import Diagnosis, Subject, rule

from ._executed import diagnoses


@rule("out-of-bounds-access", Category.HAZARD, deep=True)
def out_of_bounds_access(subject: Subject) -> Iterator[Diagnosis]:
    """An access leaves the buffer or variable that its address was made from.

        .shared .b8 tile[256];
        st.shared.u16 [%tile_plus_4_times_tid], %h1;   // in a block of 128

    Each buffer, parameter and `.shared`, `.local`, `.const` or `.global` variable is checked by itself, so running from
    one into its neighbour counts. Dynamic shared memory has the size that the launch gives it.

    The kernel is run on the CPU. Under a given launch this is an error, unless it rests on contents that the
    launch leaves open. With none, it is a warning if it holds whatever the launch, and otherwise a note.
    """
    return diagnoses(subject, Hazard.OUT_OF_BOUNDS)
