"""The rule `out-of-bounds-access`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import beyond, diagnoses, executed_rule
from ._fixed_accesses import out_of_bounds_on_every_launch


@executed_rule("out-of-bounds-access", deep=False)
def out_of_bounds_access(subject: Subject) -> Iterator[Diagnosis]:
    """An access leaves the buffer or variable that its address was made from.

        .shared .b8 tile[256];
        st.shared.u16 [%tile_plus_4_times_tid], %h1;   // in a block of 128

    Each buffer, parameter and `.shared`, `.local`, `.const` or `.global` variable is checked by itself, so running from
    one into its neighbour counts. Dynamic shared memory has the size that the launch gives it.

    `lint` reports a shared or local access that the thread's id alone shows to be at fault.
    """
    return beyond(subject, out_of_bounds_on_every_launch(subject), diagnoses(subject, DefectKind.OUT_OF_BOUNDS))
