"""Proves that B leaves what A leaves, under the given launches, for all that those leave open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

from ptxrw.inputs.sampling import thread_count
from ptxrw.ir.program import Operation
from ptxrw.machine.faults import FaultError, FaultKind
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.symbolic.grid import SymbolicGrid
from ptxrw.machine.symbolic.inputs import BUFFER_ALIGNMENT, OpaqueAddress
from ptxrw.machine.symbolic.ledger import RaceError
from ptxrw.machine.symbolic.storage import TermBytes
from ptxrw.machine.symbolic.symmetry import representatives
from ptxrw.machine.symbolic.values import as_term
from ptxrw.proof.assumptions import check_buffers
from ptxrw.proof.counterexample.candidates import outputs_of
from ptxrw.proof.outcomes import Proved, Refuted
from ptxrw.proof.per_launch.conditions import assumptions_of, unmet_demands
from ptxrw.proof.per_launch.conflicts import as_doubt, as_race
from ptxrw.proof.per_launch.facts import Facts
from ptxrw.proof.per_launch.models import candidate_of
from ptxrw.proof.problem import Answer, Equivalent, Problem, Side, with_bits_of_first
from ptxrw.sanitizer.execution import Cell, Output, region_of
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term, all_of
from ptxrw.terms.walk import subterms
from ptxrw.undecided import Undecided, UndecidedError

MOST_THREADS = 1 << 14
_GROWTH = 8
_UNFIXED = Undecided("that may rest on the address of a variable or on a stack mark, which are not fixed")

Subject = TypeVar("Subject")


class _StopError(Exception):
    """Ends the proof with an answer."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self.answer = answer


def prove_launched(problem: Problem) -> Iterator[Answer]:
    threads = max(thread_count(side.launch) for side in problem.sides if side.launch)
    if problem.may_alias:
        yield Undecided("a launch gives each argument a buffer of its own, so it does not cover --may-alias")
    elif threads > MOST_THREADS:
        yield Undecided(f"the launch has {threads:,} threads, and no more than {MOST_THREADS:,} are run over terms")
    else:
        try:
            yield _Proof(problem).answer()
        except _StopError as stop:
            yield stop.answer


class _Proof:
    def __init__(self, problem: Problem) -> None:
        assert problem.first.launch is not None
        self._problem = problem
        self._facts = Facts(problem, problem.first.launch)
        self._outputs = outputs_of(problem, problem.first.launch)
        self._premises: list[Term] = []  # that A does not fault
        self._looked_at: set[Operation] = set()

    def answer(self) -> Answer:
        problem = self._problem
        check_buffers(problem, self._facts.prover, dict.fromkeys(self._facts.inputs.starts, BUFFER_ALIGNMENT))
        first = self._run(problem.first)
        self._assume_no_fault(first)
        second = self._run(problem.second)
        problem.progress("comparing what the kernels leave")
        for side, grid in zip(problem.sides, (first, second), strict=True):
            self._check_run_stands(side, grid)
        if failure := self._failure({~condition: place for condition, place in second.ledger.faults.items()}):
            operation, outcome = failure
            return self._answer_to(outcome, "B does not fault", operation.line)
        if mismatch := self._failure(self._equations(first, second)):
            return self._answer_to(mismatch[1], f"both leave the same in {mismatch[0]}")
        return next(unmet_demands(problem, first, second), Equivalent(tuple(assumptions_of(first, second))))

    def _run(self, side: Side) -> SymbolicGrid:
        assert side.launch is not None
        launch = with_bits_of_first(side.launch, self._problem.first, side)
        self._problem.progress(f"running {side.label} over terms")
        try:
            grid = SymbolicGrid(side.program, side.kernel, launch, self._facts, self._problem.budget)
            if side is self._problem.second:
                grid.ledger.on_fault = self._stop_if_it_happens
            grid.run()
        except UndecidedError as error:
            raise error.at(path=side.program.path) from None
        except RaceError as error:
            conflict = error.conflict
            is_plain = conflict.earlier.is_plain or conflict.later.is_plain
            is_race = is_plain and isinstance(
                self._facts.prover.find_example(conflict.values_differ, effort=2), Refuted
            )
            raise _StopError(
                as_race(side, conflict) if is_race else as_doubt(side, conflict, is_certain=True)
            ) from None
        except FaultError as error:
            if side is self._problem.second and error.fault.kind is not FaultKind.STEP_LIMIT:
                raise _StopError(self._answer_to(self._example(), "B does not fault")) from None
            reason = f"{side.label} does not end well under this launch: {error.fault.message}"
            raise _StopError(side.undecided(reason, error.fault.line)) from None
        return grid

    def _stop_if_it_happens(self, fault: Term, operation: Operation) -> None:
        """A quick look at each operation's first fault. A wild address is costly to follow, and there is no need."""
        if operation not in self._looked_at:
            self._looked_at.add(operation)
            outcome = self._facts.prover.find_example(fault, given=self._premises, effort=1)
            if isinstance(outcome, Refuted):
                raise _StopError(candidate_of(outcome.model, self._problem))

    def _example(self) -> Refuted | Undecided:
        """Of an input on which A does not fault."""
        outcome = self._facts.prover.find_example(all_of(self._premises))
        return Undecided("A faults on every input") if isinstance(outcome, Proved) else outcome

    def _assume_no_fault(self, first: SymbolicGrid) -> None:
        premises = {self._facts.normaliser(~condition): place for condition, place in first.ledger.faults.items()}
        premises.pop(TRUE, None)
        self._premises = list(premises)
        if premises and isinstance(outcome := self._example(), Undecided):
            reason = f"no input was found on which A ends without a fault: {outcome.reason}"
            raise _StopError(self._problem.first.undecided(reason, next(iter(premises.values())).line, outcome.kind))

    def _check_run_stands(self, side: Side, grid: SymbolicGrid) -> None:
        if stray := self._failure({~condition: place for condition, place in grid.ledger.strays.items()}):
            raise _StopError(side.undecided("for some data this access may leave its variable", stray[0].line))
        if clash := self._failure({~condition: each for condition, each in grid.ledger.conflicts.items()}):
            raise _StopError(as_doubt(side, clash[0], is_certain=False))
        compared = {region_of(grid, output) for output in self._outputs}
        for region in grid.histories.keys() - compared:
            if _storage(grid, region).written:
                raise _StopError(Undecided(f"{side.label} writes {region}, which the other module does not have"))

    def _equations(self, first: SymbolicGrid, second: SymbolicGrid) -> dict[Term, Cell]:
        pairs = {cell: pair for output in self._outputs for cell, pair in _final_values(output, first, second)}
        open_to_choice = self._lone_undefined([own for own, _ in pairs.values()])
        return {own.equals(other): cell for cell, (own, other) in pairs.items() if own not in open_to_choice}

    def _lone_undefined(self, values: list[Term]) -> set[Term]:
        """Where A leaves undefined bits that bear on nothing else, B may leave anything."""
        counts = Counter(value for value in values if value.operator is Operator.UNDEFINED)
        if not counts:
            return set()
        used = subterms([*(value for value in values if value not in counts), *self._premises])
        return {value for value, count in counts.items() if count == 1}.difference(used)

    def _failure(self, claims: Mapping[Term, Subject]) -> tuple[Subject, Refuted | Undecided] | None:
        """None if all are proved. Otherwise the subject of one that is not, and why.

        They go to the prover in growing portions: a false one is mostly among the first, and true ones share work.
        """
        pending = representatives((claim for claim in claims if claim is not TRUE), self._premises)
        size = 1
        while portion := pending[:size]:
            outcome = self._facts.prover.prove(all_of(portion), given=self._premises)
            if not isinstance(outcome, Proved):
                failing = (
                    claim for claim in portion if isinstance(outcome, Undecided) or not outcome.model.value(claim)
                )
                claim = next(failing)
                return claims[claim], _UNFIXED if self._rests_on_a_spot(claim) else outcome
            pending, size = pending[size:], size * _GROWTH
        return None

    def _rests_on_a_spot(self, claim: Term) -> bool:
        """If so, no run can be made to follow a model of it."""
        starts = self._facts.inputs.starts_in(self._facts.normaliser(claim))
        return any(isinstance(start.attribute, OpaqueAddress) for start in starts)

    def _answer_to(self, outcome: Refuted | Undecided, claim: str, line_of_second: int | None = None) -> Answer:
        if isinstance(outcome, Refuted):
            return candidate_of(outcome.model, self._problem)
        path = None if line_of_second is None else self._problem.second.program.path
        return Undecided(f"it is not proved that {claim}: {outcome.reason}", outcome.kind, line_of_second, path)


def _storage(grid: SymbolicGrid, region: Region) -> TermBytes:
    storage = grid.memory.storage(region)
    assert isinstance(storage, TermBytes)
    return storage


def _final_values(output: Output, *grids: SymbolicGrid) -> Iterator[tuple[Cell, tuple[Term, Term]]]:
    """Of the elements that either side may have written. A variable's initial value is no result."""
    first, second = (_storage(grid, region_of(grid, output)) for grid in grids)
    size, width = output.type.size, output.type.width
    for index in sorted({offset // size for offset in first.written | second.written}):
        own, other = (as_term(storage.get(index * size, size), width) for storage in (first, second))
        yield Cell(output, index), (own, other)
