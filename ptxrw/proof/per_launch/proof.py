"""Proves that B leaves the memory that A leaves, for every value of the launches' free inputs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

from ptxrw.budget import SECOND
from ptxrw.ir.program import Operation, parameters_of
from ptxrw.launch import Launch
from ptxrw.launch.assumptions import Parameter, Quantity, SpecialQuantity
from ptxrw.launch.model import argument_name
from ptxrw.launch.parameters import fill_parameters
from ptxrw.machine.faults import FaultError
from ptxrw.machine.kernels import slots_of
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.symbolic.execution import SymbolicGrid
from ptxrw.machine.symbolic.inputs import (
    BUFFER_ALIGNMENT,
    OpaqueAddress,
    SymbolicInputs,
    scalar_of,
    with_model_elements,
    with_model_scalars,
)
from ptxrw.machine.symbolic.paths import representatives
from ptxrw.machine.symbolic.races import RaceError, SymbolicConflict
from ptxrw.machine.symbolic.values import TermBytes, as_term
from ptxrw.proof.assumptions import assumption_term, check_buffers
from ptxrw.proof.counterexample.candidates import on_both_sides, outputs_of
from ptxrw.proof.definedness import racing
from ptxrw.proof.ladder import Prover
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Proved, Refuted
from ptxrw.proof.per_launch.requirements import answer_to_equal_results
from ptxrw.proof.problem import Answer, Candidate, Problem, RaceFound, Side, with_bits_of_first
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.execution import Cell, Output, region_of
from ptxrw.terms.floats.open_nans import comparable
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term, all_of, any_of
from ptxrw.terms.walk import subterms
from ptxrw.undecided import Undecided, UndecidedError

_WORK_OF_A_RUN = 15 * SECOND
_PORTION_GROWTH = 8
_DEPENDS_ON_LAYOUT = Undecided("that may depend on the address of a variable or on a stack mark, which are not fixed")

Subject = TypeVar("Subject")


def prove_launched(problem: Problem) -> Iterator[Answer]:
    if problem.may_alias:
        yield Undecided("a launch gives each argument a buffer of its own, so it does not cover --may-alias")
    else:
        try:
            yield _Proof(problem).answer()
        except _StopError as stop:
            yield stop.answer


class _StopError(Exception):
    """Ends the proof with an answer."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self.answer = answer


class LaunchOracle:
    """Answers the queries of symbolic execution, under the facts about the inputs and the user's assumptions."""

    def __init__(self, problem: Problem, launch: Launch) -> None:
        self.inputs = SymbolicInputs(launch, problem.second.launch or launch)
        self.prover = Prover([*self.inputs.facts, *_assumed(problem, launch)], problem.budget)
        self.normaliser = self.prover.normaliser()

    def is_possible(self, condition: Term) -> bool:
        return not isinstance(self.prover.find_example(condition, effort=2), Proved)


def _assumed(problem: Problem, launch: Launch) -> Iterator[Term]:
    """Yields the assumptions about parameters. The others are not needed, as the launch fixes every index and size."""
    slots = slots_of(parameters_of(problem.first.kernel))
    filled = fill_parameters(launch, slots)

    def value_of(quantity: Quantity) -> Term:
        assert isinstance(quantity, Parameter)
        return scalar_of(argument_name(int(quantity.key)), filled[int(quantity.key)])

    for assumption in problem.assumptions:
        if not any(isinstance(side, SpecialQuantity) for side in (assumption.left, assumption.right)):
            yield assumption_term(assumption, value_of, slots)


class _Proof:
    def __init__(self, problem: Problem) -> None:
        assert problem.first.launch is not None
        self._problem = problem
        self._launch = problem.first.launch
        self._oracle = LaunchOracle(problem, self._launch)
        self._prover = self._oracle.prover
        self._outputs = outputs_of(problem, self._launch)
        self._premises: list[Term] = []  # that A does not fault, and later that it does not abort
        self._probed: set[Operation] = set()

    def answer(self) -> Answer:
        problem = self._problem
        check_buffers(problem, self._prover, dict.fromkeys(self._oracle.inputs.buffer_addresses, BUFFER_ALIGNMENT))
        first = self._run(problem.first)
        self._assume_none_of(first.side_conditions.faults)
        second = self._run(problem.second)
        problem.progress("comparing what the kernels leave")
        if fault := self._first_possible(second.side_conditions.faults):
            operation, outcome = fault
            return self._answer_to(outcome, "B does not fault", operation.line)
        self._check_aborts(first, second)
        for side, grid in zip(problem.sides, (first, second), strict=True):
            self._check_side_conditions(side, grid)
        if mismatch := self._first_unproved(self._equations(first, second)):
            cell, outcome = mismatch
            return self._answer_to(outcome, f"both leave the same in {cell}")
        return answer_to_equal_results(problem, first, second)

    def _run(self, side: Side) -> SymbolicGrid:
        assert side.launch is not None
        launch = with_bits_of_first(side.launch, self._problem.first, side)
        self._problem.progress(f"running {side.label} symbolically")
        budget = self._problem.budget.unless_timed(_WORK_OF_A_RUN)
        try:
            grid = SymbolicGrid(side.program, side.kernel, launch, self._oracle, budget)
            if side is self._problem.second:
                grid.side_conditions.on_fault = self._probe_fault
            grid.run()
        except UndecidedError as error:
            raise error.at(path=side.program.path) from None
        except RaceError as error:
            raise _StopError(self._answer_to_conflict(side, error.conflict)) from None
        except FaultError as error:
            if side is self._problem.second:
                raise _StopError(self._answer_to(self._valid_input(), "B does not fault")) from None
            reason = f"{side.label} does not end well under this launch: {error.fault.message}"
            raise _StopError(side.undecided(reason, error.fault.line)) from None
        return grid

    def _probe_fault(self, fault: Term, operation: Operation) -> None:
        """Makes a brief attempt to trigger each operation's first fault, since a wild address is costly to follow."""
        if operation not in self._probed:
            self._probed.add(operation)
            outcome = self._prover.find_example(fault, given=self._premises, effort=1)
            if isinstance(outcome, Refuted):
                raise _StopError(candidate_of(self._problem, outcome.model))

    def _valid_input(self) -> Refuted | Undecided:
        """Looks for an input on which A does not fault."""
        outcome = self._prover.find_example(all_of(self._premises))
        return Undecided("A faults on every input") if isinstance(outcome, Proved) else outcome

    def _check_aborts(self, first: SymbolicGrid, second: SymbolicGrid) -> None:
        """Proves that both sides abort on the same inputs and in the same way, and then leaves those inputs out."""
        ours, theirs = first.side_conditions.aborts, second.side_conditions.aborts
        for own, other, claim in (
            (ours, theirs, "B aborts where A does"),
            (theirs, ours, "B aborts only where A does"),
        ):
            for kind, conditions in own.items():
                alike = any_of(other.get(kind, ()))
                unmatched = (condition for condition in conditions if condition not in other.get(kind, ()))
                outcome = self._prover.prove(~any_of(unmatched) | alike, given=self._premises)
                if not isinstance(outcome, Proved):
                    raise _StopError(self._answer_to(outcome, claim))
        for conditions in ours.values():
            self._assume_none_of(conditions)

    def _assume_none_of(self, conditions: Mapping[Term, Operation]) -> None:
        premises = {self._oracle.normaliser(~condition): operation for condition, operation in conditions.items()}
        premises.pop(TRUE, None)
        self._premises += premises
        if premises and isinstance(outcome := self._valid_input(), Undecided):
            reason = f"no input was found on which A ends without a fault: {outcome.reason}"
            raise _StopError(self._problem.first.undecided(reason, next(iter(premises.values())).line, outcome.kind))

    def _check_side_conditions(self, side: Side, grid: SymbolicGrid) -> None:
        if overrun := self._first_possible(grid.side_conditions.overruns):
            raise _StopError(side.undecided("for some data this access may leave its variable", overrun[0].line))
        if conflict := self._first_possible(grid.side_conditions.conflicts):
            raise _StopError(_depends_on_schedule(side, conflict[0], on_every_input=False))
        compared = {region_of(grid, output) for output in self._outputs}
        for region in grid.global_histories.keys() - compared:
            if self._problem.outputs is None and _storage(grid, region).written:
                raise _StopError(Undecided(f"{side.label} writes {region}, which the other module does not have"))

    def _equations(self, first: SymbolicGrid, second: SymbolicGrid) -> dict[Term, Cell]:
        pairs = {cell: pair for output in self._outputs for cell, pair in _final_values(output, first, second)}
        unconstrained = self._unconstrained([own for own, _ in pairs.values()])
        return {Term.equals(*comparable(*pair)): cell for cell, pair in pairs.items() if pair[0] not in unconstrained}

    def _unconstrained(self, values: list[Term]) -> set[Term]:
        """Returns A's results that are undefined bits which occur nowhere else. There B may leave anything."""
        counts = Counter(value for value in values if value.operator is Operator.UNDEFINED)
        if not counts:
            return set()
        used = subterms([*(value for value in values if value not in counts), *self._premises])
        return {value for value, count in counts.items() if count == 1}.difference(used)

    def _first_possible(self, conditions: Mapping[Term, Subject]) -> tuple[Subject, Refuted | Undecided] | None:
        return self._first_unproved({~condition: subject for condition, subject in conditions.items()})

    def _first_unproved(self, claims: Mapping[Term, Subject]) -> tuple[Subject, Refuted | Undecided] | None:
        """Returns the subject of a claim that is not proved, with the prover's outcome, or None if all are proved.

        Claims go to the prover in growing portions: a false one is mostly among the first, and true ones share work.
        """
        pending = representatives((claim for claim in claims if claim is not TRUE), self._premises)
        size = 1
        while portion := pending[:size]:
            outcome = self._prover.prove(all_of(portion), given=self._premises)
            if not isinstance(outcome, Proved):
                claim = next(
                    each for each in portion if isinstance(outcome, Undecided) or not outcome.model.value(each)
                )
                return claims[claim], _DEPENDS_ON_LAYOUT if self._has_opaque_address(claim) else outcome
            pending, size = pending[size:], size * _PORTION_GROWTH
        return None

    def _has_opaque_address(self, claim: Term) -> bool:
        """Says whether the claim has bits that no launch can set, so that a model of it cannot be replayed."""
        addresses = self._oracle.inputs.addresses_in(self._oracle.normaliser(claim))
        return any(isinstance(address.attribute, OpaqueAddress) for address in addresses)

    def _answer_to(self, outcome: Refuted | Undecided, claim: str, line_of_second: int | None = None) -> Answer:
        if isinstance(outcome, Refuted):
            return candidate_of(self._problem, outcome.model)
        path = None if line_of_second is None else self._problem.second.program.path
        return Undecided(f"it is not proved that {claim}: {outcome.reason}", outcome.kind, line_of_second, path)

    def _answer_to_conflict(self, side: Side, conflict: SymbolicConflict) -> Answer:
        """Answers a conflict that happens on every input. It is a race if an access is plain and values can differ."""
        is_plain = conflict.is_unordered and (conflict.earlier.is_plain or conflict.later.is_plain)
        if is_plain and isinstance(self._prover.find_example(conflict.values_differ, effort=2), Refuted):
            return _race(side, conflict)
        return _depends_on_schedule(side, conflict, on_every_input=True)


def candidate_of(problem: Problem, model: Model) -> Candidate:
    side = problem.first
    assert side.launch is not None
    launch = with_model_scalars(side.launch, side.program, side.kernel, model.value)
    entries = ((entry.function.key, entry.address, entry.value) for entry in model.entries)
    return on_both_sides(problem, with_model_elements(launch, entries))


def _storage(grid: SymbolicGrid, region: Region) -> TermBytes:
    storage = grid.memory.storage(region)
    assert isinstance(storage, TermBytes)
    return storage


def _final_values(output: Output, *grids: SymbolicGrid) -> Iterator[tuple[Cell, tuple[Term, Term]]]:
    """Yields both values of each element that either side may have written. An initial value is no result."""
    first, second = (_storage(grid, region_of(grid, output)) for grid in grids)
    size, width = output.type.size, output.type.width
    for index in sorted({offset // size for offset in first.written | second.written}):
        own, other = (as_term(storage.get(index * size, size), width) for storage in (first, second))
        yield Cell(output, index), (own, other)


def _race(side: Side, conflict: SymbolicConflict) -> RaceFound:
    earlier = conflict.earlier
    message = f"data race in {conflict.space} memory. Here {_described(conflict)}, and nothing orders the two."
    related = ((earlier.operation, f"{earlier.thread} {earlier.verb} it here"),)
    kind = DefectKind.SHARED_RACE if conflict.space == "shared" else DefectKind.GLOBAL_RACE
    return racing(side, [Defect(kind, conflict.later.operation, message, related)])


def _depends_on_schedule(side: Side, conflict: SymbolicConflict, *, on_every_input: bool) -> Undecided:
    when = "" if on_every_input else "for some data "
    reason = f"the result of {side.label} may depend on the order of its threads: {when}{_described(conflict)}"
    return side.undecided(reason, conflict.later.operation.line)


def _described(conflict: SymbolicConflict) -> str:
    earlier, later = conflict.earlier, conflict.later
    return (
        f"{later.thread} {later.verb} {conflict.location}, "
        f"which {earlier.thread} {earlier.verb} at line {earlier.operation.line}"
    )
