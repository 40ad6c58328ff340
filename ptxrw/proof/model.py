"""One choice of all inputs, free functions among them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from ptxrw.terms.free import FreeFunction
from ptxrw.terms.term import Term

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Evaluation, Lanes


@dataclass(frozen=True, slots=True)
class Entry:
    """The result of a free function at one point: for a memory, an address and what lies there."""

    function: FreeFunction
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
        """What any term comes to."""
        return int(self._evaluation(term)[0])

    @cached_property
    def _evaluation(self) -> Evaluation:
        from ptxrw.terms.evaluation import Evaluation, lanes_of

        def result_of(application: Term, operands: list[Lanes]) -> Lanes:
            point = tuple(int(operand[0]) for operand in operands)
            return lanes_of([self._results.get((application.attribute, point), 0)], application.width)

        return Evaluation(lambda term: lanes_of([self.get(term, 0)], term.width), result_of)
