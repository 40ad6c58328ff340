"""The equalities that together make the induction: both sides meet the same events, with the same operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from ptxrw.analysis.control_flow import Block
from ptxrw.analysis.values import LoopPhi
from ptxrw.budget import Budget
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register, registers_of
from ptxrw.proof.edit.pairing import Pairing
from ptxrw.proof.edit.sides import EditEvent, RoutineVersion
from ptxrw.proof.edit.unification import Link
from ptxrw.records import record
from ptxrw.terms.term import FALSE, TRUE, Term, any_of, constant, select
from ptxrw.terms.walk import subterms
from ptxrw.undecided import UndecidedError


@record
class EqualityGoal:
    """`old` must equal `new` wherever `when` holds. A lone event is held against false."""

    subject: str
    old: Term
    new: Term
    when: Term = TRUE
    link: Link | None = None  # the hypothesis that it upholds
    is_lone_event: bool = False


def _terms_of(duties: Iterable[EqualityGoal]) -> list[Term]:
    return [term for duty in duties for term in (duty.old, duty.new, duty.when)]


def _place(block: Block) -> str:
    return f"line {block.operations[0].line}" if block.operations else "the end"


def _named(side: RoutineVersion, event: EditEvent) -> str:
    if event.operation is None:
        return f"the loop at {_place(event.block)}"
    return f"`{' '.join(side.text_of(event.operation).split())}` at line {event.operation.line}"


def paired_headers(old: RoutineVersion, new: RoutineVersion, pairing: Pairing) -> dict[Block, Block]:
    """From the new side to the old: the blocks at whose start the induction makes its hypotheses."""
    if not old.blockwise:
        return {after.block: before.block for after, before in pairing.events.items() if after.operation is None}
    headers = dict(zip(new.blocks, old.blocks, strict=False))
    edges = {(headers.get(source), headers.get(target)) for source, target in new.flow.graph.edges}
    if edges != set(old.flow.graph.edges):
        raise UndecidedError("the edit changes the branches of a routine that has a loop with more than one way in")
    return headers


class EditGoals:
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

    def resting_on(self, link_of: Callable[[Term], Link | None]) -> list[EqualityGoal]:
        """The duties of all that can be observed, and those of each hypothesis that a duty makes use of."""
        duties, news = list(self._observable), _terms_of(self._observable)
        seen: set[Term] = set()
        while news:
            terms = subterms(news, known=seen)
            seen.update(terms)
            links = dict.fromkeys(filter(None, map(link_of, terms)))
            upholding = [replace(duty, link=link) for link in links for duty in self._of_link(link)]
            linked = [term for link in links for term in (self._old.content(link.old), self._new.content(link.new))]
            duties += upholding
            news = [*_terms_of(upholding), *linked]
        return duties

    def _of_events(self) -> Iterator[EqualityGoal]:
        old, new = self._old, self._new
        partners = {before: after for after, before in self._pairing.events.items()}
        for before in old.events:
            self._budget.check()
            if (after := partners.get(before)) is not None:
                yield from self._of_pair(before, after)
            elif not before.dispensable:
                subject = f"{_named(old, before)} can run, and the new code has nothing like it at that point"
                yield EqualityGoal(subject, old.condition(before), FALSE, is_lone_event=True)
        for after in new.events:
            if after not in self._pairing.events:
                subject = f"{_named(new, after)} of the new code can run, and the old has nothing like it at that point"
                yield EqualityGoal(subject, FALSE, new.condition(after), is_lone_event=True)

    def _of_pair(self, before: EditEvent, after: EditEvent) -> Iterator[EqualityGoal]:
        name, runs = _named(self._old, before), self._old.condition(before)
        yield EqualityGoal(f"whether {name} runs", runs, self._new.condition(after))
        if before.operation is not None and after.operation is not None:
            self._refuse_new_company(before.operation, after.operation)
            if "uni" in after.operation.spelling and not self._old.blockwise:
                reached = self._old.values.reaches(before.block), self._new.values.reaches(after.block)
                yield EqualityGoal(f"whether {name} is reached", *reached)
            operands = zip(self._old.operands(before.operation), self._new.operands(after.operation), strict=True)
            for (word, old_term), (_, new_term) in dict.fromkeys(operands):
                yield EqualityGoal(f"the {word} of {name}", old_term, new_term, runs)

    def _refuse_new_company(self, before: Operation, after: Operation) -> None:
        """Lanes leave a loop at different times, so in it they do not come to an instruction together."""
        is_moved = self._old.loops_around(before) != self._new.loops_around(after, self._headers)
        if is_moved and before.effects & (Effect.SYNCHRONISES | Effect.EXCHANGES):
            raise UndecidedError(f"the edit moves `{before.spelling}`, where threads meet, into a loop or out of one")

    def _of_branches(self) -> Iterator[EqualityGoal]:
        old, new = self._old, self._new
        if old.blockwise:
            for source, target in new.flow.graph.edges:
                edge = self._headers[source], self._headers[target]
                subject = f"whether the block at {_place(edge[0])} goes on to {_place(edge[1])}"
                yield EqualityGoal(subject, old.passes(*edge), new.passes(source, target))
            return
        for after, before in self._headers.items():
            subject = f"whether the loop at {_place(before)} goes round again"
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

    def _of_link(self, link: Link) -> Iterator[EqualityGoal]:
        register, place = link.old.register, _place(link.old.header)
        if self._old.blockwise:
            yield from self._on_arrival(f"{register} on the way to {place}", link.old, link.new, _predecessors)
        else:
            yield from self._on_arrival(f"{register} on entry to the loop at {place}", link.old, link.new, _entries)
            subject = f"{register} for the next iteration of the loop at {place}"
            yield from self._on_arrival(subject, link.old, link.new, _latches)

    def _on_arrival(
        self, subject: str, before: LoopPhi, after: LoopPhi, sources_of: Callable[[RoutineVersion, Block], list[Block]]
    ) -> Iterator[EqualityGoal]:
        """That two registers agree when their blocks are entered from some of their predecessors."""
        old, new = self._old, self._new
        old_sources, new_sources = sources_of(old, before.header), sources_of(new, after.header)
        if old.blockwise:
            for source in new_sources:
                contents = (
                    old.values.at_end(self._headers[source], before.register),
                    new.values.at_end(source, after.register),
                )
                yield EqualityGoal(subject, *contents, new.passes(source, after.header))
        elif old_sources:
            contents = _content_from(old, old_sources, before), _content_from(new, new_sources, after)
            yield EqualityGoal(subject, *contents, _arrives(old, old_sources, before.header))


def _predecessors(side: RoutineVersion, block: Block) -> list[Block]:
    return list(side.flow.graph.predecessors(block)) if block in side.flow.graph else []


def _entries(side: RoutineVersion, header: Block) -> list[Block]:
    return side.flow.forward_predecessors(header)


def _latches(side: RoutineVersion, header: Block) -> list[Block]:
    return list(side.flow.loops[header].latches)


def _arrives(side: RoutineVersion, sources: Iterable[Block], target: Block) -> Term:
    return any_of(side.passes(source, target) for source in sources)


def _content_from(side: RoutineVersion, sources: list[Block], carried: LoopPhi) -> Term:
    contents = [side.values.at_end(source, carried.register) for source in sources]
    content = contents[-1] if contents else constant(0, carried.register.type.width)
    for source, other in zip(sources[:-1], contents, strict=False):
        content = select(side.passes(source, carried.header), other, content)
    return content
