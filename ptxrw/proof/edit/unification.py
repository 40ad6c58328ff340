"""Rewrites the terms of both versions over one set of inputs, so that what the edit leaves alone is one term."""

from collections.abc import Container, Mapping

from ptxrw.analysis.control_flow import Block
from ptxrw.analysis.values import LoopPhi, OperationResult
from ptxrw.budget import Budget
from ptxrw.ir.symbols import Register, Variable
from ptxrw.proof.edit.pairing import Pairing
from ptxrw.proof.edit.versions import RoutineVersion
from ptxrw.records import record
from ptxrw.terms.operators import WIRING, Operator
from ptxrw.terms.term import Term, symbol, undefined
from ptxrw.terms.walk import is_input, rebuilt, subterms


@record
class LoopInvariant:
    """The hypothesis that an old and a new register are equal each time that the two versions enter a block."""

    old: LoopPhi
    new: LoopPhi


def _rank_for_keeping(form: Term) -> tuple[bool, bool, int]:
    """Prefers constants, then wiring: constructors fold wiring into its users, where it cannot be replaced."""
    return form.value is None, form.operator not in WIRING and not is_input(form), form.serial


class Unification:
    """Replaces each input by its counterpart. One that has none stays, so the proof must hold for all its values.

    The old version's undefined bits are the exception: refinement may choose them, so they take the new version's.
    """

    def __init__(
        self,
        versions: tuple[RoutineVersion, RoutineVersion],
        pairing: Pairing,
        headers: Mapping[Block, Block],
        dropped: Container[LoopInvariant],
        budget: Budget,
    ) -> None:
        self._old, self._new = versions
        self._pairing = pairing
        self._dropped = dropped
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
        """Merges two terms whose unified forms have been proved equal."""
        kept, replaced = sorted((self(old), self(new)), key=_rank_for_keeping)
        self._merged[replaced] = self._unified[old] = self._unified[new] = kept

    def invariant_of(self, leaf: Term) -> LoopInvariant | None:
        """Returns the invariant that equates an input with its counterpart, if one does."""
        phi = leaf.attribute
        if not isinstance(phi, LoopPhi):
            return None
        invariant = None
        if phi.header in self._old_headers and phi.register in self._pairing.registers:
            old = LoopPhi(self._old_headers[phi.header], self._pairing.registers[phi.register])
            invariant = LoopInvariant(old, phi)
        elif phi.header in self._new_headers and phi.register in self._new_registers:
            new = LoopPhi(self._new_headers[phi.header], self._new_registers[phi.register])
            # The edit may have removed the loop's only write of the register.
            invariant = None if self._new.content(new).attribute == new else LoopInvariant(phi, new)
        return None if invariant in self._dropped else invariant

    def _input(self, leaf: Term) -> Term:
        key = leaf.attribute
        if (invariant := self.invariant_of(leaf)) is not None:
            return self(self._old.content(invariant.old) if key == invariant.new else self._new.content(invariant.new))
        if leaf.operator is Operator.UNDEFINED:
            chosen = self._value_for_undefined(leaf)
            return leaf if chosen is None else chosen
        if isinstance(key, Register | Variable):
            return symbol(self._old_storage.get(key, key), leaf.width)
        if isinstance(key, OperationResult) and (before := self._old_events.get(key.operation)) is not None:
            if not isinstance(key.part, Register):
                return symbol(OperationResult(before, key.part), leaf.width)
            return symbol(OperationResult(before, before.writes[key.operation.writes.index(key.part)]), leaf.width)
        return leaf

    def _value_for_undefined(self, leaf: Term) -> Term | None:
        key = leaf.attribute
        if isinstance(key, Register) and key in self._new_registers:
            return self._initial_value(self._new_registers[key])
        if isinstance(key, OperationResult) and (after := self._new_operations.get(key.operation)) is not None:
            # In the same loops, each run of one has its own run of the other, whose undefined bits it may take.
            in_same_loops = self._old.loops_around(key.operation) == self._new.loops_around(after, self._old_headers)
            return undefined(OperationResult(after, key.part), leaf.width) if in_same_loops else None
        return None

    def _initial_value(self, register: Register) -> Term:
        """Returns the constant that the edit puts in a register before all its uses, or else undefined bits."""
        values, flow = self._new.values, self._new.flow
        writers = values.definitions.writers[register]
        if writers and writers[0] not in self._pairing.unchanged:
            first, *later = writers
            uses = (*later, *values.definitions.readers[register])
            content = values.after(first, register)
            if content.value is not None and all(flow.always_precedes(first, use) for use in uses):
                return content
        return undefined(register, register.type.width)
