"""Models: assignments of values to inputs and to uninterpreted functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ptxrw.terms.free import UninterpretedFunction
from ptxrw.terms.term import Term
from ptxrw.terms.walk import is_input

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Evaluation, Lanes


class Entry(NamedTuple):
    """The result of an uninterpreted function at one point: for a memory, an address and its content."""

    function: UninterpretedFunction
    operands: tuple[int, ...]
    value: int

    @property
    def address(self) -> int:
        return self.operands[0]


class Model(Mapping[Term, int]):
    """Maps inputs to unsigned values. In `value`, an input or an entry that is not listed is zero."""

    def __init__(self, values: Mapping[Term, int], entries: Iterable[Entry] = ()) -> None:
        self._values = dict(values)
        self._results = {(entry.function, entry.operands): entry.value for entry in entries}

    def __getitem__(self, term: Term) -> int:
        return self._values[term]

    def __iter__(self) -> Iterator[Term]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Model({self._values}, {self.entries})"

    @property
    def entries(self) -> list[Entry]:
        return [Entry(function, operands, value) for (function, operands), value in self._results.items()]

    def value(self, term: Term) -> int:
        """Evaluates a term in this model."""
        return int(self._evaluation(term)[0])

    @cached_property
    def _evaluation(self) -> Evaluation:
        from ptxrw.terms.evaluation import Evaluation, lanes_of

        def result_of(application: Term, operands: list[Lanes]) -> Lanes:
            point = tuple(int(operand[0]) for operand in operands)
            return lanes_of([self._results.get((application.attribute, point), 0)], application.width)

        return Evaluation(lambda term: lanes_of([self.get(term, 0)], term.width), result_of)


def model_of(unknowns: Sequence[Term], value: Callable[[Term], int]) -> Model:
    """Returns the model in which the unknowns have those values. Of two entries at one point, the later wins."""
    entries = [
        Entry(term.attribute, tuple(map(value, term.operands)), value(term)) for term in unknowns if not is_input(term)
    ]
    return Model({term: value(term) for term in unknowns if is_input(term)}, entries)


def model_with(values: Mapping[Term, int], unknowns: Sequence[Term]) -> Model:
    """Returns a model with those values, and evaluates the operands of uninterpreted functions to place them."""
    from ptxrw.terms.evaluation import Evaluation, lanes_of

    def value_of(unknown: Term, *_: object) -> Lanes:
        return lanes_of([values.get(unknown, 0)], unknown.width)

    evaluation = Evaluation(value_of, value_of)
    return model_of(sorted(unknowns, key=values.__contains__), lambda term: int(evaluation(term)[0]))
