"""Loads, stores and atomics over terms. One whose address is not known is made at every place, under a condition."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from ptxrw.ir.program import Routine
from ptxrw.ir.steps import Access, Atomic, MemoryLoad, MemoryStore
from ptxrw.ir.symbols import Register, registers_of
from ptxrw.ir.types import TypeKind
from ptxrw.isa.accesses import bypasses_writes
from ptxrw.launch.contents import Contents
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.lanes import broadcast
from ptxrw.machine.symbolic.history import READ, AccessRecord, Kind, Stored
from ptxrw.machine.symbolic.inputs import ADDRESS_WIDTH, element_at
from ptxrw.machine.symbolic.places import AccessTarget, Locator
from ptxrw.machine.symbolic.values import Value, as_term, as_value, choose, lanes_from
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term, concat, select
from ptxrw.terms.walk import Substitution
from ptxrw.undecided import UndecidedError

if TYPE_CHECKING:
    from ptxrw.machine.symbolic.batch import ForkingBatch

_MOST_PLACES = 1 << 12  # that one access may go to
_TERMS_PER_PLACE = 8
_COMMUTING = frozenset({"add", "and", "or", "xor", "min", "max"})


class Transfer:
    """One step that accesses memory, in all its lanes."""

    def __init__(self, batch: ForkingBatch, context: InstructionContext, access: Access, *, writes: bool) -> None:
        self._batch = batch
        self._site = context
        self._access = access
        self._lanes: list[int] = context.lanes.tolist()
        literals = batch.conditions(context, access.when)
        self._conditions = [batch.paths.of(lane) & literal for lane, literal in zip(self._lanes, literals, strict=True)]
        locator = Locator(context, access, writes, self._conditions, batch.terms, batch.ledger, batch.questions)
        self._places = locator.places(self._values(access.address))
        self._is_partial = any(literal is not TRUE for literal in literals)
        self._literals = literals
        for region in dict.fromkeys(place.region for place in self._places):
            batch.demands.note(context, access, region)
        batch.demands.note_turns(context, access, self._places)

    def load(self, step: MemoryLoad) -> None:
        size = self._access.size // len(step.results)
        loaded: list[list[Value | None]] = [[None] * len(self._lanes) for _ in step.results]
        for place in self._places:
            for values, value in zip(loaded, self._read(place, size), strict=True):
                _offer(values, place, self._batch.paths.narrowed(self._lanes[place.row], value), 8 * size)
        for result, values in zip(step.results, loaded, strict=True):
            self._give(result, values)

    def store(self, step: MemoryStore) -> None:
        size = self._access.size // len(step.values)
        for number, values in enumerate(map(self._values, step.values)):
            for place in self._places:
                for condition, start in self._targets(place):
                    offset, value = start + number * size, values[place.row]
                    self._note(place, Stored(value, offset, size), condition, offset, size)
                    place.storage.put_if(condition, offset, size, value)
        self._site.note_change()

    def update(self, step: Atomic) -> None:
        size, kind = self._access.size, self._kind_of(step)
        operands = {term: self._values(term) for term in self._site.state.inputs_of(step.new) if term is not step.old}
        read: list[Value | None] = [None] * len(self._lanes)
        for place in self._places:
            given = {term: as_term(values[place.row], term.width) for term, values in operands.items()}
            for condition, offset in self._targets(place):
                self._note(place, object() if kind is None else (kind, self._scope_of(place)), condition, offset, size)
                old = as_term(place.storage.get(offset, size), 8 * size)
                new = Substitution((given | {step.old: old}).__getitem__)
                place.storage.put(offset, size, as_value(_updated(step, old, new, condition)))
                if kind is None:
                    _offer(read, place._replace(choice=condition), as_value(old), 8 * size)
        self._give(step.old, read)
        self._site.note_change()

    def _kind_of(self, step: Atomic) -> Kind | None:
        """None unless atomics of this kind leave the same in any order, and nothing uses what they return."""
        operation = self._site.operation
        is_used = not _registers_read(self._site.frame.code.routine).isdisjoint(operation.writes)
        is_exact = operation.types[0].kind is not TypeKind.FLOAT and step.operation in _COMMUTING
        is_one_function = self._site.state.inputs_of(step.new) == [step.old]
        if is_used or not (is_exact or is_one_function):
            return None
        ordering = operation.types[0].signed if step.operation in ("min", "max") else None
        return (step.operation, step.access.size, ordering) if is_exact else step.new

    def _scope_of(self, place: AccessTarget) -> Hashable:
        """The threads for which an atomic is one step. A batch is a cluster."""
        if self._access.scope == "cta":
            return self._batch, self._site.threads.block[self._lanes[place.row]]
        return self._batch if self._access.scope == "cluster" else None

    def _values(self, term: Term) -> list[Value]:
        values: list[Value] = broadcast(self._site.value(term), len(self._lanes)).tolist()
        return values

    def _give(self, result: Term, values: list[Value | None]) -> None:
        """A lane that takes no part, or faults, gets undefined bits."""
        if self._is_partial or None in values:
            values = [
                junk if value is None else choose(literal, value, junk, result.width)
                for value, junk, literal in zip(values, self._values(result), self._literals, strict=True)
            ]
        self._site.results[result] = lanes_from(value for value in values if value is not None)

    def _read(self, place: AccessTarget, size: int) -> list[Value]:
        parts, whole = range(0, self._access.size, size), self._access.size
        condition = self._conditions[place.row] & place.choice
        if place.storage.written and bypasses_writes(self._site.operation.spelling):
            self._check_unwritten(place)
        if not isinstance(place.offset, Term):
            self._note(place, READ, condition, place.offset, whole)
            return [place.storage.get(place.offset + part, size) for part in parts]
        span = place.span
        if not span:
            return list(self._batch.terms.undefined(8 * size, len(parts)))
        self._note(place, READ, condition, place.origin + span[0], span[-1] + whole - span[0])
        return [self._gathered(place, place.offset, part, size) for part in parts]

    def _check_unwritten(self, place: AccessTarget) -> None:
        offset = place.offset
        if isinstance(offset, Term) or not place.storage.written.isdisjoint(range(offset, offset + self._access.size)):
            raise UndecidedError("this load is not coherent, so it may miss what the kernel has stored there")

    def _gathered(self, place: AccessTarget, offset: Term, part: int, size: int) -> Value:
        contents, normaliser = place.region.initial, self._batch.terms.normaliser
        is_input = isinstance(contents, Contents) and not contents.buffer.given_ranges and not place.storage.written
        if is_input and isinstance(contents, Contents) and size >= (element := contents.buffer.type).size:
            first = (offset + part) >> element.size.bit_length() - 1
            indices = (normaliser(first + step) for step in range(size // element.size))
            return concat(element_at(contents.name, index, element.width) for index in indices)
        index = self._index_in_span(place)
        table = tuple(place.storage.get(place.origin + start + part, size) for start in place.span)
        return self._batch.terms.entry(table, index, 8 * size)

    def _index_in_span(self, place: AccessTarget) -> Term:
        """No wider than the span needs, so that it is the same term however the address was formed."""
        span = place.span
        if len(span) > _MOST_PLACES:
            raise UndecidedError(f"this address depends on the data, and has over {_MOST_PLACES:,} possible values")
        self._site.state.settings.deadline.check()
        distance = as_term(place.offset, ADDRESS_WIDTH) - span.start
        return self._batch.terms.normaliser(
            distance.bits(span.step.bit_length() - 1, max(len(span) - 1, 1).bit_length())
        )

    def _targets(self, place: AccessTarget) -> Iterator[tuple[Term, int]]:
        condition, terms = self._conditions[place.row] & place.choice, self._batch.terms
        if not isinstance(place.offset, Term):
            yield condition, place.offset
            return
        index = self._index_in_span(place)
        terms.spend(_TERMS_PER_PLACE * len(place.span))
        for number, offset in enumerate(place.span):
            yield condition & index.equals(number), place.origin + offset

    def _note(self, place: AccessTarget, kind: Kind, condition: Term, offset: int, size: int) -> None:
        if place.region.space == "shared" and self._site.threads.block_count > 1:
            self._batch.visits.note(self._site, self._access, self._lanes[place.row], offset // place.region.stride)
        if (history := self._batch.history_of(place.region)) is not None:
            clock, is_plain = self._batch.clock, self._access.order == "weak"
            now = self._site.time
            history.note(
                AccessRecord(clock, self._lanes[place.row], now, kind, condition, self._site.operation, is_plain),
                offset,
                size,
            )


def _offer(values: list[Value | None], place: AccessTarget, value: Value, width: int) -> None:
    """The first of a lane's places needs no condition, as it is what remains when no other is chosen."""
    other = values[place.row]
    values[place.row] = value if other is None else choose(place.choice, value, other, width)


def _updated(step: Atomic, old: Term, new: Substitution, condition: Term) -> Term:
    """A sum takes the condition into its addend, so that every order of the additions has one normal form."""
    if condition is TRUE:
        return new(step.new)
    if step.new.operator is Operator.ADD and step.old in step.new.operands:
        addends = [operand for operand in step.new.operands if operand is not step.old]
        return old + select(condition, new(addends[0]), 0)
    return select(condition, new(step.new), old)


@lru_cache(maxsize=8)
def _registers_read(routine: Routine) -> frozenset[Register]:
    return frozenset(
        [*(register for each in routine.operations for register in each.reads), *registers_of(routine.results)]
    )
