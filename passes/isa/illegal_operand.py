"""The rule `illegal-operand`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("illegal-operand")
def illegal_operand(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """An instruction has the wrong number of operands, or one of the wrong kind, type or width.

        add.s32 %r1, %r2, %rd3;         // a 64-bit register
        add.f32 %f1, %f2, 1;            // an integer: write 1.0
        add.u32 %r1, %tid.x, 1;         // only mov and cvt read special registers

    A register has exactly the width of its operand's type. A `.b` type goes with any other of that width, and
    signed and unsigned types go with each other. Only `ld`, `st` and `cvt` take wider registers, and ptxas refuses
    some of those that the ISA allows: a wide floating-point source, wide registers beside `.bf16`, and some wide
    destinations under `.ftz`.
    """
    return diagnoses(subject, ViolationKind.OPERAND)
