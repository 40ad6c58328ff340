"""The rule `undeclared-name`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("undeclared-name")
def undeclared_name(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """A register, variable, function or label is used where no declaration of it is in force.

        .reg .b32 %r<4>;
        mov.b32 %r4, 0;                 // `%r<4>` ends at %r3

    A name is in force from its declaration to the end of the braces around it. Only a label may be used before it
    stands.
    """
    return diagnoses(subject, ViolationKind.UNDECLARED)
