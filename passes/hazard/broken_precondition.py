"""The rule `broken-precondition`."""

from collections.abc import Iterator

from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("broken-precondition")
def broken_precondition(subject: Subject) -> Iterator[Diagnosis]:
    """An instruction runs with lanes or operands for which the ISA leaves it undefined.

        setp.lt.u32 %p1, %laneid, 16;
        @%p1 bra.uni SKIP;              // `.uni` promises that the whole warp goes one way

    The lanes of a warp must agree at `.uni`, `.aligned` and `ldu`, and on the address and stride of a `wmma`. A matrix
    instruction needs all 32 lanes. Strides, counts and sizes must lie in their ranges, only
    `.shared::cluster` may reach another block, and a `.noreturn` function must not return.

    The kernel may fault, hang or compute something else, and that can change with the assembler or the GPU.
    """
    return diagnoses(subject, DefectKind.PRECONDITION)
