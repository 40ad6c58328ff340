"""Evaluates a query on every input, where its inputs have few bits."""

import math

import numpy as np

from ptxrw.budget import Budget
from ptxrw.proof.model import Model, model_with
from ptxrw.proof.solver.queries import Query, abstracted
from ptxrw.records import record
from ptxrw.terms.bounds import Bounds, unbounded
from ptxrw.terms.evaluation import WORD, Evaluation, Lanes, lanes_of
from ptxrw.terms.free import is_unknown
from ptxrw.terms.operators import Operator, mask

_CELLS_AT_ONCE = 1 << 22
_MOST_LANES = 1 << 15
_COST_OF_A_FUNCTION = 20  # in plain operations
_WORK_PER_OPERATION = 1 / 400  # on one lane


@record
class _Domain:
    """The values of one input: those within its bounds, or all settings of the bits that are read."""

    bounds: Bounds
    read_bits: int

    @property
    def size(self) -> int:
        return min(self.bounds.span + 1, 1 << self.read_bits.bit_count())

    def values(self, indices: Lanes) -> Lanes:
        width = self.bounds.width
        indices = indices if width <= WORD else indices.astype(object)
        if self.size == self.bounds.span + 1:
            in_bounds: Lanes = (indices + self.bounds.low) & mask(width)
            return in_bounds
        places = [place for place in range(width) if self.read_bits >> place & 1]
        return sum(((indices >> rank & 1) << place for rank, place in enumerate(places)), lanes_of([0], width))


class Exhaustion:
    """Enumerates the inputs. Results of free and inexact functions count as inputs, so a model may be spurious."""

    def __init__(self, query: Query) -> None:
        cuts = {term for term in query.terms if is_unknown(term)}
        cuts.update(term for term in query.computed_applications if not term.attribute.exact)
        self._original = query
        self._abstraction = abstracted(
            [query.condition], cuts, lambda term: query.bounds.get(term, unbounded(term.width))
        )
        self._query = self._abstraction.query
        read_bits = dict.fromkeys(self._query.unknowns, 0)
        read_bits[self._query.condition] = 1
        for term in self._query.terms:
            for operand in filter(is_unknown, term.operands):
                is_slice = term.operator is Operator.EXTRACT
                read_bits[operand] |= mask(term.width) << term.attribute if is_slice else mask(operand.width)
        self._domains = {
            term: _Domain(self._query.bounds.get(term, unbounded(term.width)), read_bits[term])
            for term in self._query.unknowns
        }
        self._count = math.prod(domain.size for domain in self._domains.values())

    @property
    def cost(self) -> int:
        """The number of operations on single lanes that the whole search takes."""
        return self._count * (len(self._query.terms) + _COST_OF_A_FUNCTION * len(self._query.computed_applications))

    def search(self, budget: Budget) -> Model | None:
        """Returns the first input on which the condition holds."""
        step = min(max(_CELLS_AT_ONCE // len(self._query.terms), 1), _MOST_LANES)
        for start in range(0, self._count, step):
            budget.check(work=_WORK_PER_OPERATION * (self.cost // self._count) * min(step, self._count - start))
            evaluation = self._evaluation(np.arange(start, min(start + step, self._count), dtype=np.uint64), budget)
            hits = np.flatnonzero(evaluation(self._query.condition))
            if hits.size:
                return self._model(self._evaluation(lanes_of([start + int(hits[0])], WORD), budget))
        return None

    def _evaluation(self, indices: Lanes, budget: Budget) -> Evaluation:
        values = {}
        for term, domain in self._domains.items():
            indices, digits = np.divmod(indices, domain.size)
            values[term] = domain.values(digits)
        return Evaluation(values.__getitem__, budget=budget)

    def _model(self, evaluation: Evaluation) -> Model:
        found = Model({term: int(evaluation(term)[0]) for term in self._domains})
        return model_with(self._abstraction.original_values(found), self._original.unknowns)
