"""Makes graphs, and HTML-like labels in which a user's text is escaped."""

import html
from collections.abc import Iterable

import graphviz

from ptxrw.isa.program import PtxOperation
from ptxrw.syntax.printer import format_instruction

_FONT = {"fontname": "monospace", "fontsize": "10"}
_LONGEST_TEXT = 64


def new_graph(title: str) -> graphviz.Digraph:
    return graphviz.Digraph(
        graph_attr={**_FONT, "label": f"<{text(title)}>", "labelloc": "t", "ranksep": "0.3"},
        node_attr={**_FONT, "shape": "plain"},
        edge_attr={**_FONT, "arrowsize": "0.7"},
    )


def text(plain: str) -> str:
    clipped = plain if len(plain) <= _LONGEST_TEXT else f"{plain[: _LONGEST_TEXT - 3]}..."
    return html.escape(clipped).replace("\\", "&#92;")


def statement(operation: PtxOperation) -> str:
    return f'<font color="gray40">{operation.line}</font>  {text(format_instruction(operation.instruction))}'


def cell(content: str, **attributes: object) -> str:
    settings = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<td{settings}>{content}</td>"


def table(rows: Iterable[str], *, marked: bool = False) -> str:
    frame = 'border="2" color="red3"' if marked else 'border="1" color="gray50"'
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<<table {frame} cellborder="0" cellspacing="0" cellpadding="3">{body}</table>>'
