"""Shows by value numbering that the lanes which store to one address store one value, whatever the data are.

Compilers let several threads store the result of a reduction, and that is no race. A *value number* is a 64-bit hash of
the way in which a lane has computed a register. Lanes with equal numbers hold equal values in every cluster of a group.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import cache, cached_property

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.slicing import AccessSlice
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.specials import Varies, entry_of
from ptxrw.ir.steps import Assign, Barrier, Exchange, MemoryLoad, MemoryStore, Result
from ptxrw.ir.symbols import Register, Special, content
from ptxrw.machine.lanes import broadcast, collisions, hashed, picked
from ptxrw.machine.symmetry.interpreter import GroupStep
from ptxrw.machine.symmetry.values import GridValue
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import COMMUTATIVE, Operator, mask
from ptxrw.terms.term import TRUE, Term, select
from ptxrw.terms.walk import inputs, is_input, subterms


class ReplicatedStores:
    """Follows the interpreter. It finds the stores that are `colliding`, and examines those that it is given."""

    def __init__(self, flow: ControlFlow, access_slice: AccessSlice, stores: Collection[Operation]) -> None:
        self.colliding: set[Operation] = set()
        self.proved = frozenset(stores)  # so far
        self._flow, self._slice, writers = flow, access_slice, Definitions(flow).writers
        branches = (each for each in (flow.operations if stores else ()) if each.targets)
        self._skipped = {each: access_slice.arms(each) for each in branches if each not in access_slice.operations}
        deciding: dict[Operation, list[Operation]] = defaultdict(list)
        for branch, arms in self._skipped.items():
            for operation in arms:
                deciding[operation] += (branch, *arms)

        def sources(operation: Operation) -> list[Operation]:
            """The result of a product is taken as new, so its operands need no numbers."""
            read = () if Trait.MATRIX_PRODUCT in operation.traits else set(operation.reads) - access_slice.registers
            return [*(writer for register in read for writer in writers[register]), *deciding[operation]]

        self.operations = set(reachable((each for store in stores for each in sources(store)), sources))
        self._writers = writers
        self._serials = itertools.count(1)
        self._operators: dict[Hashable, Lanes] = {}
        self._plan, self._guarded = cache(_plan), cache(_guarded)

    def follow(self, step: GroupStep) -> None:
        """Takes a step that is prepared and not yet committed."""
        operation = step.sliced.operation
        for effect in step.sliced.effects:
            if isinstance(effect, MemoryStore) and effect.access.space != "local":
                self._examine(step, effect)
        if operation in self.operations and step.active.any():
            numbers = self._after_arms(step) if operation in self._skipped else self._assigned(step)
            for register in () if step.active.all() else numbers:
                numbers[register] = np.where(step.active, numbers[register], self._leaf(step, content(register)))
            step.group.value_numbers.update(numbers)

    def _assigned(self, step: GroupStep) -> dict[Register, Lanes]:
        decoded = step.kernel.code.decoded_at(step.sliced.operation.position)
        guard = decoded.guard if step.sliced.guard is TRUE else TRUE  # the interpreter has applied any other
        assignments = () if Trait.MATRIX_PRODUCT in decoded.operation.traits else decoded.assignments
        values = {each.register: self._guarded(guard, each) for each in assignments}
        return {
            register: self._number(step, values[register]) if register in values else self._distinct(step)
            for register in decoded.operation.writes
        }

    def _after_arms(self, step: GroupStep) -> dict[Register, Lanes]:
        """Takes what the arms of a branch write as functions of all the registers that they name."""
        arms = [step.sliced.operation, *self._skipped[step.sliced.operation]]
        decoded = [step.kernel.code.decoded_at(each.position) for each in arms]
        written = [register for each in arms for register in each.writes]
        terms = (term for each in decoded for term in (each.guard, *each.assigned_values))
        number = self._distinct(step) if any(each.effects is None for each in decoded) else self._new()
        for leaf in inputs([*terms, *map(content, written)]):
            key = leaf.attribute
            is_temporary = key in written and all(each in arms for each in self._writers[key])
            if not is_temporary or key in step.group.value_numbers:
                number = hashed(number + self._leaf(step, leaf))
        return {register: hashed(number + self._new()) for register in written}

    def _examine(self, step: GroupStep, store: MemoryStore) -> None:
        """The lanes must be among those of the store's last run, so that all have run it equally often."""
        operation, active = step.sliced.operation, step.where(store.access.when, step.active)
        if not len(lanes := np.flatnonzero(active)):
            return
        addresses = broadcast(picked(step.value(store.access.address).of_first_cluster, lanes), len(lanes))
        order, starts = collisions(addresses.view(np.int64))
        if len(starts) < len(lanes):
            self.colliding.add(operation)
        if operation in self.proved:
            firsts = order[starts].repeat(np.diff(starts, append=len(lanes)))
            numbers = (broadcast(self._number(step, value), len(active))[lanes] for value in store.values)
            are_equal = all((each[order] == each[firsts]).all() for each in numbers)
            if not are_equal or (active & ~step.group.last_storers.get(operation, active)).any():
                self.proved -= {operation}
            step.group.last_storers[operation] = active

    def _number(self, step: GroupStep, root: Term) -> Lanes:
        numbers: dict[Term, Lanes] = {}
        for term, is_fixed in self._plan(root):
            if is_fixed:
                numbers[term] = self._of_value(step, step.value(term))
            elif is_input(term):
                numbers[term] = self._leaf(step, term)
            else:
                numbers[term] = self._applied(term, [numbers[each] for each in term.operands])
        step.group.arithmetic.nodes += 2 * len(numbers)
        return numbers[root]

    def _applied(self, term: Term, operands: list[Lanes]) -> Lanes:
        if term.operator in COMMUTATIVE or (term.operator is Operator.APPLY and term.attribute.commutative):
            operands[:2] = np.minimum(operands[0], operands[1]), np.maximum(operands[0], operands[1])
        if (key := (term.operator, term.attribute, term.width)) not in self._operators:
            self._operators[key] = self._new()
        number = self._operators[key]
        for operand in operands:
            number = hashed(number + operand)
        return number

    def _leaf(self, step: GroupStep, leaf: Term) -> Lanes:
        key = leaf.attribute
        if isinstance(key, Result):
            return self._result(step, leaf)
        if leaf.operator is Operator.SYMBOL and (not isinstance(key, Register) or key in self._slice.registers):
            return self._of_value(step, step.value(leaf))
        known = step.group.value_numbers.get(key)
        return self._distinct(step) if known is None else known

    def _result(self, step: GroupStep, result: Term) -> Lanes:
        for effect in step.sliced.effects:
            if isinstance(effect, MemoryLoad) and result in effect.results and self._reads_alike(effect):
                return hashed(self._of_value(step, step.value(effect.access.address)) + self._new())
            if isinstance(effect, Exchange) and [result] == [read.result for read in effect.reads]:
                present = step.present(effect)
                if present is not None and (sources := step.sources(effect.reads[0], present)) is not None:
                    return picked(self._number(step, effect.reads[0].value), sources)
        return self._distinct(step)

    def _reads_alike(self, load: MemoryLoad) -> bool:
        """Says whether the lanes that load from one address get one value, unless the load races."""
        space = load.access.space
        is_shared = space in ("shared", "global") and self._keeps_blocks_together
        return load.access.when is TRUE and (space in ("param", "const") or is_shared)

    @cached_property
    def _keeps_blocks_together(self) -> bool:
        """Whether threads wait only where their whole block or warp does. If not, a store may lie amid one load."""
        effectful = [each for each in self._flow.operations if each.effects is not Effect.NONE]
        steps = [step for each in effectful for step in each.steps() or ()]
        return (
            not any(Trait.MAY_POLL in each.traits for each in effectful)
            and all(each.aligned and each.waits and each.count is None for each in steps if isinstance(each, Barrier))
            and all(_is_whole_warp(each) for each in steps if isinstance(each, Exchange) and each.orders_memory)
        )

    def _of_value(self, step: GroupStep, value: GridValue) -> Lanes:
        """A shift is common to the lanes of this moment, and not to those of another."""
        if value.is_table or value.lanes.dtype == object:
            return self._distinct(step)
        return hashed(value.lanes + self._new() if value.shifts else value.lanes)

    def _distinct(self, step: GroupStep) -> Lanes:
        return hashed(self._new() + step.kernel.threads.all.view(np.uint64))

    def _new(self) -> Lanes:
        return hashed(np.array([-next(self._serials)]).view(np.uint64))


def _guarded(guard: Term, assignment: Assign) -> Term:
    return select(guard, assignment.value, content(assignment.register))


def _is_whole_warp(exchange: Exchange) -> bool:
    return exchange.members is not None and exchange.members.value == mask(WARP_SIZE)


def _plan(root: Term) -> list[tuple[Term, bool]]:
    """Lists the subterms, operands first. One that depends only on the thread's index is marked, and is not entered."""
    fixed = {term for term in subterms([root]) if all(map(_is_thread_index, inputs([term])))}
    others = subterms([root], known=fixed)
    used = dict.fromkeys(each for each in (root, *(part for term in others for part in term.operands)) if each in fixed)
    return [*((term, True) for term in used), *((term, False) for term in others)]


def _is_thread_index(leaf: Term) -> bool:
    return isinstance(leaf.attribute, Special) and entry_of(leaf.attribute).varies is Varies.BY_THREAD
