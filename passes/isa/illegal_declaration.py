"""The rule `illegal-declaration`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("illegal-declaration")
def illegal_declaration(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """A declaration or a directive is malformed, or stands where it cannot.

        .reg .bf16 %h<4>;               // a type of instructions only: declare .b16
        .shared .b32 count = 0;         // only .global and .const have initialisers
        .global .align 3 .b8 bytes[6];  // not a power of two

    This covers the module's header, the types, spaces and initialisers of variables, and the directives of
    functions. Limits that depend on what is left after optimisation, such as the size of shared memory, are not
    checked.
    """
    return diagnoses(subject, ViolationKind.DECLARATION)
