"""Looks for an ordinary launch on which undefined bits change what a thread does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ptxrw.analysis.bit_sources import MAY_BE_ONE, BitSources, union
from ptxrw.analysis.control_flow import Block
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.analysis.sinks import ObservableUse, Use
from ptxrw.analysis.values import Values
from ptxrw.budget import Budget
from ptxrw.isa.program import PtxOperation
from ptxrw.proof.ladder import Prover
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Outcome, Proved, Refuted, Rung
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, Term, undefined
from ptxrw.terms.walk import Substitution, subterms
from ptxrw.undecided import Undecided, UndecidedError

from ._exposure import chosen_where
from ._first_pass import FirstPass, Tampering
from ._witnesses import Launches, Witness, holds_regardless, steering_inputs

# Effort is counted in the terms of fruitless queries, not in seconds, so that every run gives the same findings.
_EFFORT_PER_FUNCTION = 6_000
_SOLVER_SURCHARGE = 10
_LARGE_QUERY = 600
_SECONDS_PER_QUERY = 3  # a backstop, for the rare one whose size belies its cost


class Influence(NamedTuple):
    source: Term  # the undefined bits
    operation: PtxOperation
    use: Use
    shown: bool  # on an input that rests on nothing that the analysis cannot see
    witness: Witness

    @property
    def example(self) -> str:
        """A sentence to end a message with, if the witness has anything to say."""
        values = ", ".join(f"{name} = {value}" for name, value in self.witness)
        return f" That happens with {values}." if values else ""


class Tracer:
    """Follows the undefined inputs that `is_traced` accepts, under each set of `launches` in turn.

    What it cannot decide is listed in `undecided`.
    """

    def __init__(
        self,
        definitions: Definitions,
        is_traced: Callable[[Term], bool],
        launches: Sequence[Launches],
        budget: Budget,
        tampering: Tampering | None = None,
    ) -> None:
        self._definitions = definitions
        self._is_traced = is_traced
        self._budget = budget
        self._facts = launch_facts(definitions.flow.routine)
        self._tampering = tampering
        self._launches = launches
        self._effort_left = _EFFORT_PER_FUNCTION
        self._walks: dict[tuple[frozenset[Block], bool], FirstPass] = {}
        self._traced: list[Term] = []
        self._sources = BitSources(self._numbered)
        self.undecided: list[str] = []

    @cached_property
    def widest_walk(self) -> Values:
        """Every loop in its first iteration, and then left."""
        return self._walk(frozenset(self._definitions.flow.loops), loops_end=True)

    def influences(
        self,
        operation: PtxOperation,
        sinks_of: Callable[[Values], Iterable[ObservableUse]],
        wanted: Callable[[Term], bool],
    ) -> Iterator[Influence]:
        """`wanted` is asked anew after each result, so that the caller can drop a source."""
        asked = set()
        for walk, real in self._walks_to(operation):
            for sink in sinks_of(walk):
                if sink not in asked and sink.when is not FALSE:
                    asked.add(sink)
                    for launches in self._launches:
                        yield from self._influences_on(operation, sink, launches, wanted, real=real)

    def _walks_to(self, operation: PtxOperation) -> Iterator[tuple[Values, bool]]:
        """Each with whether a thread can really take it."""
        flow = self._definitions.flow
        yield self._walk(frozenset(flow.loops), loops_end=False), True
        around = frozenset(loop.header for loop in flow.loops_around(flow.block_of(operation)))
        if len(around) < len(flow.loops):
            yield self._walk(around, loops_end=True), True
            yield self.widest_walk, False

    def _walk(self, peeled: frozenset[Block], *, loops_end: bool) -> FirstPass:
        key = (peeled, loops_end and bool(self._definitions.flow.loops))
        if key not in self._walks:
            self._walks[key] = FirstPass(self._definitions, peeled, loops_end=loops_end, tampering=self._tampering)
        return self._walks[key]

    def _numbered(self, leaf: Term) -> Sequence[int]:
        if leaf.operator is not Operator.UNDEFINED or not self._is_traced(leaf):
            return [MAY_BE_ONE] * leaf.width
        self._traced.append(leaf)
        return [MAY_BE_ONE | 1 << len(self._traced)] * leaf.width

    def _influences_on(
        self,
        operation: PtxOperation,
        sink: ObservableUse,
        launches: Launches,
        wanted: Callable[[Term], bool],
        *,
        real: bool,
    ) -> Iterator[Influence]:
        if union(self._sources(sink.value)) <= MAY_BE_ONE:
            return
        numbers = union(self._sources(chosen_where(sink.value, sink.when)))
        suspects = [leaf for number, leaf in enumerate(self._traced, 1) if numbers >> number & 1]
        while suspects := [leaf for leaf in suspects if wanted(leaf)]:
            self._budget.check(operation.line)
            outcome = self._decide(sink, launches, suspects, operation.line)
            if not isinstance(outcome, Refuted):
                return
            culprits = _culprits(sink.value, suspects, outcome.model)
            for source in culprits:
                shown = real and not outcome.approximate and holds_regardless(sink, source, outcome.model)
                yield Influence(source, operation, sink.use, shown, steering_inputs(sink, outcome.model))
            suspects = [leaf for leaf in suspects if leaf not in culprits]

    def _decide(self, sink: ObservableUse, launches: Launches, suspects: Sequence[Term], line: int) -> Outcome:
        terms = subterms([sink.value, sink.when])
        if self._effort_left <= 0:
            raise UndecidedError("undefined bits take too many ways to follow them all", line)
        facts = [*self._facts, sink.when, *launches(self._definitions.flow.routine, terms)]
        prover = Prover(facts, self._budget.within(_SECONDS_PER_QUERY))
        effort = 2 if len(terms) < _LARGE_QUERY else 1
        outcome = prover.prove(sink.value.equals(_changed(sink.value, suspects)), effort=effort)
        if isinstance(outcome, Undecided):
            self.undecided.append(f"line {line}: whether undefined bits reach it: {outcome.reason}")
        if not isinstance(outcome, Refuted):
            self._effort_left -= len(terms) * (1 if outcome == Proved(Rung.NORMAL_FORM) else _SOLVER_SURCHARGE)
        return outcome


def _changed(value: Term, sources: Iterable[Term]) -> Term:
    others = {leaf: undefined(("other", leaf.attribute), leaf.width) for leaf in sources}
    return Substitution(lambda leaf: others.get(leaf, leaf))(value)


def _culprits(value: Term, suspects: Sequence[Term], model: Model) -> list[Term]:
    """Changes the suspects one after another, and keeps those at which the value moves."""
    values = [model.value(_changed(value, suspects[:count])) for count in range(len(suspects) + 1)]
    return [leaf for leaf, before, after in zip(suspects, values, values[1:], strict=False) if before != after]
