"""The goals of the induction, and the explanation of one that fails."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from ptxrw.analysis.control_flow import Block
from ptxrw.analysis.values import LoopPhi, OperationResult
from ptxrw.budget import Budget
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register, Variable, registers_of
from ptxrw.proof.edit.pairing import Pairing
from ptxrw.proof.edit.unification import LoopInvariant
from ptxrw.proof.edit.versions import EditEvent, RoutineVersion, needs_uniform_guard
from ptxrw.proof.model import Model
from ptxrw.records import record
from ptxrw.terms.floats.open_nans import comparable
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, any_of, constant, select
from ptxrw.terms.walk import inputs, subterms
from ptxrw.undecided import UndecidedError

_MOST_INPUTS_NAMED = 6


@record
class EqualityGoal:
    """`old` must equal `new` wherever `when` holds. The condition of an unpaired event must equal false."""

    subject: str
    old: Term
    new: Term
    when: Term = TRUE
    invariant: LoopInvariant | None = None  # of which it is the base case or the step
    is_unpaired_event: bool = False

    @property
    def claim(self) -> Term:
        return ~self.when | Term.equals(*comparable(self.old, self.new))


def _terms_of(goals: Iterable[EqualityGoal]) -> list[Term]:
    return [term for goal in goals for term in (goal.old, goal.new, goal.when)]


def _place(block: Block) -> str:
    return f"line {block.operations[0].line}" if block.operations else "the end"


def _described(event: EditEvent) -> str:
    if event.operation is None:
        return f"the loop at {_place(event.block)}"
    return f"`{' '.join(event.operation.text.split())}` at line {event.operation.line}"


def paired_headers(old: RoutineVersion, new: RoutineVersion, pairing: Pairing) -> dict[Block, Block]:
    """Maps the new version's cut points, at which the invariants are assumed, to the old version's."""
    if not old.blockwise:
        return {after.block: before.block for after, before in pairing.events.items() if after.operation is None}
    headers = dict(zip(new.blocks, old.blocks, strict=False))
    edges = {(headers.get(source), headers.get(target)) for source, target in new.flow.graph.edges}
    if edges != set(old.flow.graph.edges):
        raise UndecidedError("the edit changes the branches of a routine that has an irreducible loop")
    return headers


class EditGoals:
    """States that both versions perform the same events, take the same back edges and return the same values."""

    def __init__(
        self,
        old: RoutineVersion,
        new: RoutineVersion,
        pairing: Pairing,
        headers: Mapping[Block, Block],
        budget: Budget,
    ) -> None:
        self._budget = budget
        self._old, self._new = old, new
        self._pairing = pairing
        self._headers = headers
        self._observable = [*self._of_events(), *self._of_branches(), *self._of_results()]

    def with_invariants(self, invariant_of: Callable[[Term], LoopInvariant | None]) -> list[EqualityGoal]:
        """Returns the goals for all that is observable, and for each invariant that a goal uses, transitively."""
        goals, pending = list(self._observable), _terms_of(self._observable)
        seen: set[Term] = set()
        while pending:
            terms = subterms(pending, known=seen)
            seen.update(terms)
            invariants = dict.fromkeys(filter(None, map(invariant_of, terms)))
            inductive = [
                replace(goal, invariant=invariant) for invariant in invariants for goal in self._of_invariant(invariant)
            ]
            contents = [
                term
                for invariant in invariants
                for term in (self._old.content(invariant.old), self._new.content(invariant.new))
            ]
            goals += inductive
            pending = [*_terms_of(inductive), *contents]
        return goals

    def _of_events(self) -> Iterator[EqualityGoal]:
        old, new = self._old, self._new
        partners = {before: after for after, before in self._pairing.events.items()}
        for before in old.events:
            self._budget.check()
            if (after := partners.get(before)) is not None:
                yield from self._of_pair(before, after)
            elif not before.is_removable:
                subject = f"{_described(before)} can run, and the new code has nothing like it at that point"
                yield EqualityGoal(subject, old.condition(before), FALSE, is_unpaired_event=True)
        for after in new.events:
            if after not in self._pairing.events:
                subject = f"{_described(after)} of the new code can run, and the old has nothing like it at that point"
                yield EqualityGoal(subject, FALSE, new.condition(after), is_unpaired_event=True)

    def _of_pair(self, before: EditEvent, after: EditEvent) -> Iterator[EqualityGoal]:
        name, runs = _described(before), self._old.condition(before)
        yield EqualityGoal(f"whether {name} runs", runs, self._new.condition(after))
        if before.operation is not None and after.operation is not None:
            self._refuse_moved_synchronisation(before.operation, after.operation)
            if not self._old.blockwise and any(map(needs_uniform_guard, (before.operation, after.operation))):
                reached = self._old.values.reaches(before.block), self._new.values.reaches(after.block)
                yield EqualityGoal(f"whether {name} is reached", *reached)
            operands = zip(self._old.operands(before.operation), self._new.operands(after.operation), strict=True)
            for (word, old_term), (_, new_term) in dict.fromkeys(operands):
                yield EqualityGoal(f"the {word} of {name}", old_term, new_term, runs)
            # Paired events are of one kind, so with equal operands they require the same of the warp.
            given = self._old.values.precondition(before.operation)
            if (needed := self._new.values.precondition(after.operation)) is not TRUE:
                yield EqualityGoal(f"the precondition of {name}", given, needed, runs & given)

    def _refuse_moved_synchronisation(self, before: Operation, after: Operation) -> None:
        """Lanes leave a loop in different iterations, so moving an operation in or out changes which lanes meet."""
        is_moved = self._old.loops_around(before) != self._new.loops_around(after, self._headers)
        if is_moved and before.effects & (Effect.SYNCHRONISES | Effect.EXCHANGES):
            raise UndecidedError(f"the edit moves `{before.kind}`, which synchronises threads, into or out of a loop")

    def _of_branches(self) -> Iterator[EqualityGoal]:
        old, new = self._old, self._new
        if old.blockwise:
            for source, target in new.flow.graph.edges:
                edge = self._headers[source], self._headers[target]
                subject = f"whether the block at {_place(edge[0])} goes on to {_place(edge[1])}"
                yield EqualityGoal(subject, old.takes_edge(*edge), new.takes_edge(source, target))
            return
        for after, before in self._headers.items():
            subject = f"whether the loop at {_place(before)} runs another iteration"
            yield EqualityGoal(
                subject, _arrives(old, _latches(old, before), before), _arrives(new, _latches(new, after), after)
            )

    def _of_results(self) -> Iterator[EqualityGoal]:
        old, new = self._old, self._new
        for before, after in zip(registers_of(old.routine.results), registers_of(new.routine.results), strict=True):
            if isinstance(before, Register) and isinstance(after, Register):
                yield from self._on_arrival(
                    f"the returned {before}",
                    LoopPhi(old.flow.exit, before),
                    LoopPhi(new.flow.exit, after),
                    _predecessors,
                )

    def _of_invariant(self, invariant: LoopInvariant) -> Iterator[EqualityGoal]:
        register, place = invariant.old.register, _place(invariant.old.header)
        if self._old.blockwise:
            yield from self._on_arrival(
                f"{register} on the way to {place}", invariant.old, invariant.new, _predecessors
            )
        else:
            yield from self._on_arrival(
                f"{register} on entry to the loop at {place}", invariant.old, invariant.new, _entries
            )
            subject = f"{register} for the next iteration of the loop at {place}"
            yield from self._on_arrival(subject, invariant.old, invariant.new, _latches)

    def _on_arrival(
        self, subject: str, before: LoopPhi, after: LoopPhi, sources_of: Callable[[RoutineVersion, Block], list[Block]]
    ) -> Iterator[EqualityGoal]:
        """States that two registers are equal when their blocks are entered from the chosen predecessors."""
        old, new = self._old, self._new
        old_sources, new_sources = sources_of(old, before.header), sources_of(new, after.header)
        if old.blockwise:
            for source in new_sources:
                contents = (
                    old.values.at_end(self._headers[source], before.register),
                    new.values.at_end(source, after.register),
                )
                yield EqualityGoal(subject, *contents, new.takes_edge(source, after.header))
        elif old_sources:
            contents = _content_from(old, old_sources, before), _content_from(new, new_sources, after)
            yield EqualityGoal(subject, *contents, _arrives(old, old_sources, before.header))


def _predecessors(version: RoutineVersion, block: Block) -> list[Block]:
    return list(version.flow.graph.predecessors(block)) if block in version.flow.graph else []


def _entries(version: RoutineVersion, header: Block) -> list[Block]:
    return version.flow.forward_predecessors(header)


def _latches(version: RoutineVersion, header: Block) -> list[Block]:
    return list(version.flow.loops[header].latches)


def _arrives(version: RoutineVersion, sources: Iterable[Block], target: Block) -> Term:
    return any_of(version.takes_edge(source, target) for source in sources)


def _content_from(version: RoutineVersion, sources: list[Block], phi: LoopPhi) -> Term:
    contents = [version.values.at_end(source, phi.register) for source in sources]
    content = contents[-1] if contents else constant(0, phi.register.type.width)
    for source, other in zip(sources[:-1], contents, strict=False):
        content = select(version.takes_edge(source, phi.header), other, content)
    return content


def _shown_value(term: Term, model: Model) -> str:
    value = model.value(term)
    return str(bool(value)).lower() if term.width == 1 else hex(value)


def _input_name(leaf: Term) -> str:
    is_undefined = leaf.operator is Operator.UNDEFINED
    match leaf.attribute:
        case OperationResult(operation, _):
            return f"the {'undefined bits' if is_undefined else 'result'} of line {operation.line}"
        case LoopPhi(header, register):
            return f"{register} at {_place(header)}"
        case Register() as register if is_undefined:
            return f"the undefined {register}"
        case Variable() as variable:
            return f"the address of {variable}"
    return str(leaf.attribute)


def explain_failure(goal: EqualityGoal, model: Model) -> str:
    """Names the goal, with both of its values and the inputs of the counterexample."""
    leaves = inputs([goal.old, goal.new, goal.when])[-_MOST_INPUTS_NAMED:]
    example = ", ".join(f"{_input_name(leaf)} = {_shown_value(leaf, model)}" for leaf in leaves)
    values = (
        ""
        if goal.is_unpaired_event
        else f" was {_shown_value(goal.old, model)} and is now {_shown_value(goal.new, model)}"
    )
    return f"{goal.subject}{values}{f', with {example}' if example else ''}"
