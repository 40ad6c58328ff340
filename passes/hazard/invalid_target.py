"""The rule `invalid-target`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("invalid-target")
def invalid_target(subject: Subject) -> Iterator[Diagnosis]:
    """An indirect call or branch goes where it must not.

        ld.global.u64 %rd2, [%rd1];     // null, or the address of data
        call (%r2), %rd2, (%r1), prototype;

    The pointer is that of no function, or of one whose parameters and results differ in number or size from the
    call's prototype. An index beyond the labels of a `brx.idx` is reported here too.
    """
    return diagnoses(subject, DefectKind.BAD_TARGET)
