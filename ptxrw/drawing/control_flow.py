"""Draws a routine's blocks and branches."""

import graphviz

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.drawing.labels import cell, new_graph, statement, table, text
from ptxrw.isa.program import PtxOperation
from ptxrw.syntax.printer import format_expression

_ROWS_AT_EACH_END = 6


def draw_control_flow(flow: ControlFlow[PtxOperation]) -> graphviz.Digraph:
    """Draws the graph, with loop headers shaded and back edges dashed."""
    graph = new_graph(flow.routine.name)
    for block in flow.order:
        graph.node(str(flow.rank[block]), table(_rows(flow, block)))
    for source, target in flow.graph.edges:
        style = "dashed" if flow.is_back_edge(source, target) else "solid"
        graph.edge(str(flow.rank[source]), str(flow.rank[target]), _condition(flow, source, target), style=style)
    return graph


def _rows(flow: ControlFlow[PtxOperation], block: Block[PtxOperation]) -> list[str]:
    if not block.operations:
        return [cell("entry" if block is flow.entry else "exit", bgcolor="gray90")]
    lines = [statement(operation) for operation in block.operations]
    if (hidden := len(lines) - 2 * _ROWS_AT_EACH_END) > 1:
        lines[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END] = [f"<i>{hidden} more</i>"]
    return [cell(line, align="left", bgcolor="aliceblue" if block in flow.loops else "white") for line in lines]


def _condition(flow: ControlFlow[PtxOperation], source: Block[PtxOperation], target: Block[PtxOperation]) -> str | None:
    """Returns the label of an edge: the guard under which the branch is taken."""
    if flow.graph.out_degree(source) == 1:
        return None
    last = source.operations[-1]
    if last.instruction.guard is None or flow.block_at(last.position + 1) is target:
        return None
    return f"< {text(format_expression(last.instruction.guard))}>"
