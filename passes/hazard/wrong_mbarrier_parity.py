"""The rule `wrong-mbarrier-parity`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("wrong-mbarrier-parity")
def wrong_mbarrier_parity(subject: Subject) -> Iterator[Diagnosis]:
    """A wait on an mbarrier names another phase than the one that it needs.

        LOOP: mbarrier.try_wait.parity.shared.b64 %p, [%full], 0;   // must be 1 in every second iteration
        @!%p bra LOOP;

    A wait passes while the open phase has the other parity than the one that it names. So the wait for the first phase
    takes 0, and the parity flips each time that the same mbarrier is used again: in a ring of stages, once for each
    trip round the ring. A producer starts with 1, since its first stages are empty without any release.

    With the wrong parity a wait passes before its data has come or its stage is free, or else it never ends. This rule
    reports the wait, in place of the race or the hang that the run shows.
    """
    return diagnoses(subject, DefectKind.MBARRIER_PARITY)
