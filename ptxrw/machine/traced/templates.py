"""Anti-unification: turns the traced values of many elements into terms of which each element is an instance.

A *parameter* of such a template is a symbol that stands for another number or unknown in each element. Two places
share a parameter only if they hold the same in every element. So what is proved for all values of the parameters holds
of all the elements. For a single element nothing is generalised.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ptxrw.budget import Budget
from ptxrw.machine.lanes import Indices, grouped, hashed, picked
from ptxrw.machine.traced.values import NUMBER, Column, Trace, TracedTerm, Unknowns
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import Term, constant, symbol
from ptxrw.terms.walk import is_input, rebuilt, replaced, subterms
from ptxrw.undecided import UndecidedError

_USE_WORK, _ROW_WORK = 30, 0.004
_BITWISE = (Operator.AND, Operator.OR, Operator.XOR)


class _Part(NamedTuple):
    whole: int  # the width of the value
    low: int
    width: int


class NodeUse(NamedTuple):
    """Some bits of a node's rows, or else numbers: one for each element, or one for all. Bytes can be a key."""

    node: int
    rows: bytes
    part: _Part

    @property
    def numbers(self) -> Indices:
        return np.frombuffer(self.rows, np.int64)


@record
class _Parameter:
    number: int


class _MixedError(Exception):
    """The elements have no common template. Those with equal labels may."""

    def __init__(self, labels: Lanes) -> None:
        self.labels = labels


class ElementTemplate:
    """The `terms` are those of each column, in the rows that are `elements`."""

    def __init__(self, trace: Trace, columns: Sequence[Column], width: int, elements: Indices, budget: Budget) -> None:
        self.elements = elements
        self.parameters: dict[Term, NodeUse] = {}
        self._trace, self._budget = trace, budget
        self._terms: dict[NodeUse, Term] = {}
        rows = elements.tobytes()
        self.terms = [self._term_of(self._use(column, rows, _Part(width, 0, width))) for column in columns]

    def finer_parts(self) -> list[Indices]:
        """Cuts several elements into parts that have a more specific template.

        Those in which the same parameters coincide stay together, and failing that those that agree in one number.
        """
        labels = np.zeros(len(self.elements), np.uint64)
        for one, other in combinations(self.parameters.values(), 2):
            if one.node == other.node:
                self._budget.check(work=_USE_WORK + _ROW_WORK * len(labels))
                labels = hashed(labels + (one.numbers == other.numbers))
        numbers = (use.numbers for use in self.parameters.values() if use.node == NUMBER)
        parts = grouped(labels)
        if len(parts) == 1:
            parts = min(map(grouped, numbers), key=len, default=grouped(self.elements))
        return [self.elements[rows] for _, rows in parts]

    def _use(self, column: Column, rows: bytes, part: _Part) -> NodeUse:
        indices = np.frombuffer(rows, np.int64)
        nodes = picked(column.nodes, indices)
        self._budget.check(work=_USE_WORK + (0 if column.bits is None else _ROW_WORK * len(indices)))
        if (nodes != nodes[0]).any():
            raise _MixedError(nodes)
        if column.bits is None and nodes[0] != NUMBER:
            return NodeUse(int(nodes[0]), rows, part)
        bits = indices.view(np.uint64) if column.bits is None else picked(column.bits, indices)
        if nodes[0] == NUMBER:
            bits, part = bits >> part.low & mask(part.width), _Part(part.width, 0, part.width)
        is_uniform = (bits == bits[0]).all()
        if nodes[0] == NUMBER and part.width == 1 and not is_uniform:  # a condition decides too much to be generalised
            raise _MixedError(bits)
        return NodeUse(int(nodes[0]), (bits[:1] if is_uniform else bits).tobytes(), part)

    def _term_of(self, root: NodeUse) -> Term:
        operands: dict[NodeUse, dict[Term, NodeUse]] = {}
        pending = [root]
        while pending:
            use = pending.pop()
            if use in self._terms:
                continue
            if not isinstance(node := self._trace.nodes.get(use.node), TracedTerm):
                self._terms[use] = self._leaf(use, node)
                continue
            term, parts = _demanded(node.term, use.part)
            if use in operands:
                self._terms[use] = replaced(term, {place: self._terms[each] for place, each in operands[use].items()})
            else:
                operands[use] = {place: self._use(node.columns[leaf], use.rows, part) for place, leaf, part in parts}
                pending += use, *operands[use].values()
        return self._terms[root]

    def _leaf(self, use: NodeUse, node: Unknowns | Term | None) -> Term:
        if use.node < NUMBER:
            raise UndecidedError("a result depends on an address")
        whole, low, width = use.part
        if isinstance(node, Term):
            return node.bits(low, width)
        if use.node == NUMBER and len(use.numbers) == 1:
            return constant(int(use.numbers.view(np.uint64)[0]), width)
        if width < whole:
            return self._term_of(use._replace(part=_Part(whole, 0, whole))).bits(low, width)
        parameter = symbol(_Parameter(len(self.parameters)), width)
        self.parameters[parameter] = use
        return parameter


@lru_cache(1 << 14)
def _demanded(root: Term, part: _Part) -> tuple[Term, list[tuple[Term, Term, _Part]]]:
    """Returns those bits of a term, and each place in them that takes bits of an input, with the input and the bits.

    So an element that travels in a packed word does not drag its neighbours into its template.
    """
    root = _bits_of(root, part.low, part.width)
    terms = subterms([root])
    slices = [each for each in terms if each.operator is Operator.EXTRACT and is_input(each.operands[0])]
    whole = [each for each in subterms([root], known=slices) if is_input(each)]
    parts = [(leaf, leaf, _Part(leaf.width, 0, leaf.width)) for leaf in whole]
    for each in slices:
        if (leaf := each.operands[0]) not in whole:
            parts.append((each, leaf, _Part(leaf.width, each.attribute, each.width)))
    return root, parts


def _bits_of(term: Term, low: int, width: int) -> Term:
    if width == term.width or term.operator not in _BITWISE:
        return term.bits(low, width)
    return rebuilt(term, [_bits_of(each, low, width) for each in term.operands])


def templates_of(
    trace: Trace, columns: Sequence[Column], width: int, parts: Sequence[Indices], budget: Budget
) -> Iterator[ElementTemplate]:
    """Yields templates that have, between them, each element of those parts once."""
    pending = list(parts[::-1])
    while pending:
        elements = pending.pop()
        try:
            yield ElementTemplate(trace, columns, width, elements, budget)
        except _MixedError as mixed:
            pending += (elements[rows] for _, rows in grouped(mixed.labels)[::-1])
