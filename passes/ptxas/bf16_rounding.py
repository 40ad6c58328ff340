"""The rule `ptxas-bf16-rounding`."""

from collections.abc import Iterator

from ptxrw.findings import Category, Severity
from ptxrw.rewrite.known_faults import KnownFault
from ptxrw.rewrite.passes import Diagnosis, Subject, rule
from ptxrw.rewrite.queries import operations_named

FAULT = KnownFault(first_seen="12.0.76", last_seen="13.5.37")


@rule("ptxas-bf16-rounding", Category.PTXAS)
def bf16_rounding(subject: Subject) -> Iterator[Diagnosis]:
    """ptxas accepts `fma` on bf16 with a directed rounding, and computes something else.

        fma.rz.bf16 %rs4, %rs1, %rs2, %rs3;     // takes the bits for f16 values

    The ISA has only `.rn` here. With `.rz`, `.rm` or `.rp`, the scalar form is computed on f16, and `.bf16x2` rounds to
    nearest. There is no fix, since no instruction does what the spelling says.
    """
    for operation in operations_named(subject, "fma"):
        spelling = operation.spelling
        if (rounding := spelling.choice("rz|rm|rp")) and {kind.name for kind in spelling.types} <= {"bf16", "bf16x2"}:
            harm = "computes this on f16, not bf16" if spelling.type.lanes == 1 else "rounds this to nearest"
            message = f"ptxas {harm}. The ISA has no .{rounding} here; use .rn, or compute in f32."
            yield from FAULT.diagnoses(subject, Diagnosis(Severity.WARNING, operation, message))
