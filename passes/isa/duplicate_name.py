"""The rule `duplicate-name`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("duplicate-name")
def duplicate_name(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """A name is declared twice in one scope.

        .reg .pred done;
        .reg .pred done;

    The usual cause is inline assembly that declares a register or a label, and is inlined twice. Braces around it
    give each copy a scope of its own.
    """
    return diagnoses(subject, ViolationKind.DUPLICATE)
