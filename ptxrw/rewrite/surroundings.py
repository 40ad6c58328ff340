"""Analyses that rewriting rules ask for with `subject.shared`."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from ptxrw.isa.forms import Spelling
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Subject
from ptxrw.rewrite.splicing import Visibility
from ptxrw.rewrite.uses import Uses


def uses(subject: Subject) -> Uses:
    return Uses(subject.definitions)


def visibility(subject: Subject) -> Visibility:
    return Visibility(subject.routine)


def operations_named(subject: Subject, *opcodes: str) -> list[PtxOperation]:
    """The reachable operations with one of these opcodes, as far as they have a form."""
    return subject.flow.operations_where(lambda operation: operation.opcode in opcodes)


def operations_spelled(subject: Subject, spelling: Spelling) -> Sequence[PtxOperation]:
    """The reachable ones."""
    return subject.shared(_by_spelling).get(spelling_key(spelling), ())


def spelling_key(spelling: Spelling) -> Hashable:
    """Modifiers may come in any order, but for types."""
    return spelling.opcode, frozenset(spelling.modifiers), spelling.types


def _by_spelling(subject: Subject) -> Mapping[Hashable, Sequence[PtxOperation]]:
    index = defaultdict(list)
    for operation in subject.flow.operations:
        index[spelling_key(operation.spelling)].append(operation)
    return index
