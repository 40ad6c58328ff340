"""Which registers may be read before they are written, and under what condition."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import networkx as nx

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, any_of, select
from ptxrw.terms.walk import subterms


def early_reads(definitions: Definitions) -> dict[Register, list[Operation]]:
    """The reads that some path reaches with no unguarded write of the register. Predicates may yet rule that out."""
    found = {}
    for register, readers in _undominated_reads(definitions.flow).items():
        if register not in definitions.given:
            seen = {reader: definitions.before(reader, register) for reader in readers}
            exposed = _showing_the_entry(definitions, register, seen.values())
            if early := [reader for reader, definition in seen.items() if definition in exposed]:
                found[register] = early
    return found


def _undominated_reads(flow: ControlFlow) -> dict[Register, list[Operation]]:
    """Nearly every read lies below a write in the dominator tree, which one quick walk shows."""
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


def _showing_the_entry(definitions: Definitions, register: Register, wanted: Iterable[Definition]) -> set[Definition]:
    entry = definitions.flow.entry
    shows_through: nx.DiGraph[Definition] = nx.DiGraph()
    pending = list(set(wanted))
    shows_through.add_nodes_from([entry, *pending])
    while pending:
        later = pending.pop()
        for earlier in definitions.overwritten(later, register):
            if earlier not in shows_through:
                pending.append(earlier)
            shows_through.add_edge(earlier, later)
    return {entry, *nx.descendants(shows_through, entry)}


class Taint(NamedTuple):
    """Cheap supersets of the operations that read undefined bits, and of the registers that hold them."""

    operations: set[Operation]
    registers: set[Register]


def taint_of(definitions: Definitions) -> Taint:
    early = early_reads(definitions)
    operations = {reader for readers in early.values() for reader in readers}
    operations |= definitions.downstream(filter(_passes_bits_on, operations))
    written = {register for operation in filter(_passes_bits_on, operations) for register in operation.writes}
    return Taint(operations, written.union(early))


def _passes_bits_on(operation: Operation) -> bool:
    return Effect.READS_MEMORY not in operation.effects


def undefined_when(root: Term) -> Term:
    """The condition under which a value of `analysis.values` is computed from undefined bits."""
    conditions: dict[Term, Term] = {}
    for term in subterms([root]):
        operands = [conditions[operand] for operand in term.operands]
        if term.operator is Operator.SELECT:
            conditions[term] = operands[0] | select(term.operands[0], operands[1], operands[2])
        else:
            conditions[term] = (TRUE if term.operator is Operator.UNDEFINED else FALSE) | any_of(operands)
    return conditions[root]
