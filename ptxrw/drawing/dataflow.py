"""Draws the backward slice of some lines, with each half of a register coloured by the lane it was loaded from."""

from collections import deque
from collections.abc import Iterator, Sequence

import graphviz
import networkx as nx

from ptxrw.analysis.byte_flow import ByteFlow, LoadedByte
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.values import Values
from ptxrw.drawing.labels import cell, new_graph, statement, table, text
from ptxrw.ir.effects import Effect
from ptxrw.ir.symbols import Register
from ptxrw.isa.operands import Address, atoms
from ptxrw.isa.program import PtxOperation, as_ptx
from ptxrw.terms.term import Term

MOST_OPERATIONS = 150

_LANE_COLOURS = ("#9ecae9", "#ffbf79", "#88d27a", "#d6a5c9", "#f2cf5b", "#83bcb6", "#ff9d98", "#d8b5a5")
_MIXED, _NOT_LOADED = "gray75", "white"
_HALF = 16
_REGISTERS_SHOWN = 4


def draw_dataflow(
    definitions: Definitions[PtxOperation], ends: Sequence[PtxOperation], marked: PtxOperation
) -> graphviz.Digraph:
    sliced = _backward_slice(definitions, ends)
    title = f"dataflow behind line {marked.line}"
    graph = new_graph(f"{title}, its nearest {len(sliced)} operations" if len(sliced) >= MOST_OPERATIONS else title)
    colours = _LaneColours(Values(definitions))
    for operation in sorted(sliced, key=lambda operation: operation.position):
        halves = [
            half for register in operation.writes[:_REGISTERS_SHOWN] for half in colours.cells(operation, register)
        ]
        heading = cell(statement(operation), colspan=max(len(halves), 1))
        graph.node(str(operation.position), table(filter(None, [heading, "".join(halves)]), marked=operation is marked))
    graph.edges((str(writer.position), str(reader.position)) for writer, reader in sliced.edges)
    return graph


def _backward_slice(definitions: Definitions[PtxOperation], ends: Sequence[PtxOperation]) -> "nx.DiGraph[PtxOperation]":
    sliced: nx.DiGraph[PtxOperation] = nx.DiGraph()
    sliced.add_nodes_from(ends)
    pending = deque(ends)
    while pending:
        reader = pending.popleft()
        followed = _data_read(reader) or set(reader.reads if list(ends) == [reader] else ())
        for writer, edge in definitions.graph.pred[reader].items():
            if followed.intersection(edge["registers"]) and (writer in sliced or len(sliced) < MOST_OPERATIONS):
                pending += [writer] if writer not in sliced else []
                sliced.add_edge(writer, reader)
    return sliced


def _data_read(operation: PtxOperation) -> set[Register]:
    """Returns the registers read as data. Addresses and guards would bury those, and are followed only if there are
    none.
    """
    addresses = {atom for operand in operation.operands if isinstance(operand, Address) for atom in atoms(operand)}
    return set(operation.reads) - addresses - set(atoms(operation.guard))


class _LaneColours:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._flow = ByteFlow(values)
        self._colours: dict[PtxOperation | int, str] = {}

    def cells(self, operation: PtxOperation, register: Register) -> Iterator[str]:
        """Yields the cells of a register, with its high half first."""
        value = self._values.after(operation, register)
        halves = [self._colour(half) for half in value.split(_HALF)] if value.width == 2 * _HALF else []
        if len(set(halves)) > 1:
            yield cell(text(f"{register} high"), bgcolor=halves[1])
            yield cell(text(f"{register} low"), bgcolor=halves[0])
        else:
            yield cell(text(register.name), bgcolor=self._colour(value))

    def _colour(self, value: Term) -> str:
        lanes = {self._lane(source) for source in self._flow.sources(value)}
        if len(lanes) != 1:
            return _MIXED if lanes else _NOT_LOADED
        return self._colours.setdefault(lanes.pop(), _LANE_COLOURS[len(self._colours) % len(_LANE_COLOURS)])

    @staticmethod
    def _lane(source: LoadedByte) -> PtxOperation | int:
        """Returns the byte's lane in a load of several lanes, so that like lanes get one colour, or else its load."""
        load = as_ptx(source.operation)
        if source.address is None or Effect.READS_MEMORY not in load.effects:
            return load
        loaded = load.spelling.type
        size = loaded.size if loaded.name in ("f32", "f64") else min(loaded.size, _HALF // 8)
        return source.index // size if size < loaded.size * load.spelling.vector_length else load
