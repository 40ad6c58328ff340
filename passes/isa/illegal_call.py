"""The rule `illegal-call`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("illegal-call")
def illegal_call(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """A call does not agree with the declaration of the function that it calls.

        .func (.param .b32 sum) add(.param .b32 a, .param .b32 b);
        call (%r1), add, (%r2);         // one argument too few

    Results and arguments must match in number and type, and arrays in size and alignment. A call through a register
    needs a `.callprototype` or a list of `.calltargets`. A kernel cannot be called.
    """
    return diagnoses(subject, ViolationKind.CALL)
