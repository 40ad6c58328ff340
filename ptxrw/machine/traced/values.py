"""Values that are numbers, addresses, or rows of the nodes of a dataflow graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ptxrw.machine.lanes import Indices
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import Term

# With a positive `node`, the `bits` are a row of it. Below `NUMBER`, they are an address in the region of that tag.
VALUE = np.dtype([("node", np.int64), ("bits", np.uint64)])
NUMBER, NO_VALUE = -1, 0


def values_with(node: int | Indices, bits: Lanes) -> Lanes:
    values = np.empty(max(np.size(node), len(bits)), VALUE)
    values["node"], values["bits"] = node, bits
    return values


def are_numbers(values: Lanes) -> bool:
    return bool((values["node"] == NUMBER).all())


def are_known(values: Lanes) -> bool:
    """Says whether all are numbers or addresses."""
    return bool((values["node"] <= NUMBER).all())


class Column(NamedTuple):
    """The values of an operand in all rows of a node. An array with one entry stands for all rows."""

    nodes: Indices
    bits: Lanes | None  # None if each row has its own number, as it mostly does

    @classmethod
    def of(cls, values: Lanes) -> Column:
        nodes, bits = _compact(values["node"]), _compact(values["bits"])
        counts_up = (
            len(bits) > 1 and bits[-1] == len(bits) - 1 and (bits == np.arange(len(bits), dtype=np.uint64)).all()
        )
        return cls(nodes, None if counts_up else bits)


def _compact(entries: Lanes) -> Lanes:
    return (entries[:1] if (entries == entries[0]).all() else entries).copy()


@dataclass(frozen=True, eq=False)
class TracedTerm:
    """Each row is the term, with that row of each input's column."""

    term: Term
    columns: Mapping[Term, Column]


@dataclass(frozen=True, eq=False)
class Unknowns:
    """Each row is an unknown of its own: that element of a buffer, or else undefined bits."""

    buffer: str | None = None


class Trace:
    """The nodes of the runs that are to be compared, by their numbers."""

    def __init__(self) -> None:
        self.nodes: dict[int, TracedTerm | Unknowns | Term] = {}  # a term is a free scalar
        self._inputs: dict[str | Term, int] = {}

    def add(self, node: TracedTerm | Unknowns | Term) -> int:
        self.nodes[len(self.nodes) + 1] = node
        return len(self.nodes)

    def input(self, source: str | Term) -> int:
        """Returns the one node of a buffer's initial elements, or of a free scalar."""
        if source not in self._inputs:
            self._inputs[source] = self.add(Unknowns(source) if isinstance(source, str) else source)
        return self._inputs[source]
