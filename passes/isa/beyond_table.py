"""The rule `beyond-table`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("beyond-table")
def beyond_table(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """The instruction table cannot tell whether this is legal.

    In a module whose `.version` or `.target` is newer than the table, an unknown instruction, modifier, type or
    special register is this note, never an error. So is an unknown spelling of an instruction whose forms the table
    has only in outline, such as the texture instructions and `tcgen05`, and a statement that the ISA does not
    have but that ptxas is known to assemble.

    An instruction that fits no form is taken to read and write all that it names, and to have every effect. Nothing
    is proved through it.
    """
    return diagnoses(subject, ViolationKind.BEYOND_TABLE)
