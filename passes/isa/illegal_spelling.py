"""The rule `illegal-spelling`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("illegal-spelling")
def illegal_spelling(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """An instruction has an unknown opcode, or modifiers that are unknown, missing or in conflict.

        mul.s32 %r1, %r2, %r3;          // needs .lo, .hi or .wide
        cvt.rn.f64.f32 %fd1, %f1;       // widening is exact, so it takes no rounding

    The message names the cause and the nearest legal spelling. That spelling is legal, but whether it is the one
    that was meant is for the author to say. Where the ISA allows what ptxas refuses, the message says so.
    """
    return diagnoses(subject, ViolationKind.SPELLING)
