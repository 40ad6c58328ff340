"""Finds the registers that may be read before they are written, and the condition under which they are."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Generic, NamedTuple

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.ir.program import Op, Operation
from ptxrw.ir.symbols import Register
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, any_of, select
from ptxrw.terms.walk import subterms


def early_reads(definitions: Definitions[Op]) -> dict[Register, list[Op]]:
    """Returns the reads that some path reaches with no unguarded write. Predicates may still rule that out."""
    found = {}
    for register, readers in _undominated_reads(definitions.flow).items():
        if register not in definitions.parameters:
            seen = {reader: definitions.before(reader, register) for reader in readers}
            exposed = _passing_on_entry(definitions, register, seen.values())
            if early := [reader for reader, definition in seen.items() if definition in exposed]:
                found[register] = early
    return found


def _undominated_reads(flow: ControlFlow[Op]) -> dict[Register, list[Op]]:
    """Returns the reads that no unguarded write dominates. They are few, and one quick walk finds them."""
    written_over: dict[Register, range] = {}
    reads = defaultdict(list)
    for block in sorted(flow.order, key=lambda block: flow.dominated[block].start):
        below = flow.dominated[block]
        for operation in block.operations:
            for register in operation.reads:
                if below.start not in written_over.get(register, ()):
                    reads[register].append(operation)
            if operation.guard is None:
                for register in operation.writes:
                    if below.start not in written_over.get(register, ()):
                        written_over[register] = below
    return reads


def _passing_on_entry(definitions: Definitions, register: Register, wanted: Iterable[Definition]) -> set[Definition]:
    """Returns the definitions behind the wanted ones that may leave the register as it was on entry."""
    later: dict[Definition, list[Definition]] = defaultdict(list)
    for definition in reachable(wanted, partial(definitions.overwritten, register=register)):
        for earlier in definitions.overwritten(definition, register):
            later[earlier].append(definition)
    entry: Definition = definitions.flow.entry
    return set(reachable([entry], later.__getitem__))


class Taint(NamedTuple, Generic[Op]):
    """Cheap supersets of the operations that read undefined bits, and of the registers that hold them."""

    operations: set[Op]
    registers: set[Register]


def taint_of(definitions: Definitions[Op]) -> Taint[Op]:
    early = early_reads(definitions)
    operations = {reader for readers in early.values() for reader in readers}
    operations |= definitions.downstream(filter(_passes_bits_on, operations))
    written = {register for operation in filter(_passes_bits_on, operations) for register in operation.writes}
    return Taint(operations, written.union(early))


def _passes_bits_on(operation: Operation) -> bool:
    return not operation.loads_its_results


def undefined_when(root: Term) -> Term:
    """Returns the condition under which a term of `Values` is computed from undefined bits."""
    conditions: dict[Term, Term] = {}
    for term in subterms([root]):
        operands = [conditions[operand] for operand in term.operands]
        if term.operator is Operator.SELECT:
            conditions[term] = operands[0] | select(term.operands[0], operands[1], operands[2])
        else:
            conditions[term] = (TRUE if term.operator is Operator.UNDEFINED else FALSE) | any_of(operands)
    return conditions[root]
