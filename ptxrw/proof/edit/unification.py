"""Puts the terms of both sides over one set of inputs, so that what the edit leaves alone is one term."""

from __future__ import annotations

from collections.abc import Container, Mapping

from ptxrw.analysis.control_flow import Block
from ptxrw.analysis.values import LoopPhi, OperationResult
from ptxrw.budget import Budget
from ptxrw.ir.symbols import Register, Variable
from ptxrw.proof.edit.pairing import Pairing
from ptxrw.proof.edit.sides import RoutineVersion
from ptxrw.records import record
from ptxrw.terms.operators import WIRING, Operator
from ptxrw.terms.term import Term, symbol, undefined
from ptxrw.terms.walk import is_input, rebuilt, subterms


@record
class Link:
    """The hypothesis that two registers are equal at the start of a block, each time that the two sides get there."""

    old: LoopPhi
    new: LoopPhi


def _rank_for_keeping(form: Term) -> tuple[bool, bool, int]:
    """Constructors fold slices of wiring, so its users no longer contain it and could not have it replaced."""
    return form.value is None, form.operator not in WIRING and not is_input(form), form.serial


class Unification:
    """An input that has no counterpart stays as it is, which means that the proof must hold for every value of it.

    The old side's undefined bits are the exception: any value of them will do, so they take the new side's.
    """

    def __init__(
        self,
        sides: tuple[RoutineVersion, RoutineVersion],
        pairing: Pairing,
        headers: Mapping[Block, Block],
        given_up: Container[Link],
        budget: Budget,
    ) -> None:
        self._old, self._new = sides
        self._pairing = pairing
        self._given_up = given_up
        self._budget = budget
        self._old_headers = headers
        self._new_headers = {before: after for after, before in headers.items()}
        self._old_storage = dict(zip(self._new.storage, self._old.storage, strict=True))
        self._old_events = {after.operation: before.operation for after, before in pairing.events.items()}
        self._new_operations = {before: after for after, before in pairing.operations.items()}
        self._new_registers = {before: after for after, before in reversed(pairing.registers.items())}
        self._unified: dict[Term, Term] = {}
        self._merged: dict[Term, Term] = {}

    def __call__(self, root: Term) -> Term:
        unified = self._unified
        if root not in unified:
            self._budget.check()
            for term in subterms([root], known=unified):
                operands = [unified[operand] for operand in term.operands]
                form = self._input(term) if is_input(term) else rebuilt(term, operands)
                unified[term] = self._merged.get(form, form)
        return unified[root]

    def merge(self, old: Term, new: Term) -> None:
        """Makes one of two terms whose unified forms have been proved equal."""
        kept, dropped = sorted((self(old), self(new)), key=_rank_for_keeping)
        self._merged[dropped] = self._unified[old] = self._unified[new] = kept

    def link_of(self, leaf: Term) -> Link | None:
        """The hypothesis by which an input is replaced, if it is."""
        carried = leaf.attribute
        if not isinstance(carried, LoopPhi):
            return None
        link = None
        if carried.header in self._old_headers and carried.register in self._pairing.registers:
            old = LoopPhi(self._old_headers[carried.header], self._pairing.registers[carried.register])
            link = Link(old, carried)
        elif carried.header in self._new_headers and carried.register in self._new_registers:
            new = LoopPhi(self._new_headers[carried.header], self._new_registers[carried.register])
            # The edit may have removed the loop's only write of the register.
            link = None if self._new.content(new).attribute == new else Link(carried, new)
        return None if link in self._given_up else link

    def _input(self, leaf: Term) -> Term:
        key = leaf.attribute
        if (link := self.link_of(leaf)) is not None:
            return self(self._old.content(link.old) if key == link.new else self._new.content(link.new))
        if leaf.operator is Operator.UNDEFINED:
            chosen = self._choice_for(leaf)
            return leaf if chosen is None else chosen
        if isinstance(key, Register | Variable):
            return symbol(self._old_storage.get(key, key), leaf.width)
        if isinstance(key, OperationResult) and (before := self._old_events.get(key.operation)) is not None:
            if not isinstance(key.part, Register):
                return symbol(OperationResult(before, key.part), leaf.width)
            return symbol(OperationResult(before, before.writes[key.operation.writes.index(key.part)]), leaf.width)
        return leaf

    def _choice_for(self, leaf: Term) -> Term | None:
        key = leaf.attribute
        if isinstance(key, Register) and key in self._new_registers:
            return self._initial_value(self._new_registers[key])
        if isinstance(key, OperationResult) and (after := self._new_operations.get(key.operation)) is not None:
            # In the same loops, each run of one has its own run of the other, whose undefined bits it may take.
            in_step = self._old.loops_around(key.operation) == self._new.loops_around(after, self._old_headers)
            return undefined(OperationResult(after, key.part), leaf.width) if in_step else None
        return None

    def _initial_value(self, register: Register) -> Term:
        """The constant that the edit puts in a register ahead of all other uses, if it does."""
        values, flow = self._new.values, self._new.flow
        writers = values.definitions.writers[register]
        if writers and writers[0] not in self._pairing.unchanged:
            first, *later = writers
            uses = (*later, *values.definitions.readers[register])
            content = values.after(first, register)
            if content.value is not None and all(flow.always_precedes(first, use) for use in uses):
                return content
        return undefined(register, register.type.width)
