"""Tells races from the unordered accesses that are meant: morally strong pairs, and a few idioms of libraries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.steps import Access, Atomic, Exchange, MemoryLoad, MemoryStore, Queue, Step
from ptxrw.ir.symbols import Callee, Register
from ptxrw.machine.happens_before.clocks import ScopeLevel
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.terms.walk import inputs


@dataclass(frozen=True)
class Accessor:
    """An operation, with one kind of access that it makes."""

    operation: Operation
    flow: ControlFlow
    kind: str  # read, write or update
    access: Access
    step: Step
    size: int
    queue: Queue | None  # of the asynchronous work that makes the access
    swapped: int | None = None  # for a compare-and-swap, the mask of the bytes that it changes
    follows: frozenset[Operation] = frozenset()  # see `SignalOrder`
    calls_atomics: bool = False  # its routine goes on to call one that has an atomic other than a sum

    @property
    def is_strong(self) -> bool:
        return self.access.order != "weak"

    @property
    def scope(self) -> ScopeLevel:
        return ScopeLevel.of(self.access.scope)

    @cached_property
    def _users(self) -> set[Operation]:
        return Definitions(self.flow).downstream([self.operation])

    @cached_property
    def _decides(self) -> bool:
        """Whether the value that it reads may decide a branch."""
        return any(user.targets or Trait.LEAVES in user.traits for user in self._users)

    @cached_property
    def _feeds_a_swap(self) -> bool:
        steps = (step for user in self._users if user.effects for step in user.steps() or ())
        return self.kind == "read" and any(isinstance(step, Atomic) and step.operation == "cas" for step in steps)

    @cached_property
    def _branches_in_loop(self) -> list[Block[Operation]]:
        """The blocks of the loops around it whose branches its value may decide, by data or by control."""
        loops = self.flow.loops_around(self.flow.block_of(self.operation))
        blocks, dependences = loops[0].blocks if loops else (), self.flow.control_dependences
        derived: set[Register] = set(self.operation.writes)
        while True:
            ends = ((block, last) for block in blocks for last in block.operations[-1:])
            decided = [
                block for block, last in ends if Effect.CONTROL in last.effects and derived.intersection(last.reads)
            ]
            more = {
                written
                for block in blocks
                for each in block.operations
                if derived.intersection(each.reads) or any(other in decided for other in dependences[block])
                for written in each.writes
            }
            if more <= derived:
                return decided
            derived |= more

    @cached_property
    def _polls(self) -> bool:
        """Whether the value that it reads may decide when a loop around it ends."""
        loops = self.flow.loops_around(self.flow.block_of(self.operation))
        return any(
            block in loop.blocks and not loop.blocks.issuperset(self.flow.graph[block])
            for block in self._branches_in_loop
            for loop in loops
        )

    @cached_property
    def guarded_uses(self) -> frozenset[Operation]:
        """The stores that use the loaded value, if it has no other effect and all are guarded. Otherwise none."""
        if not isinstance(self.step, MemoryLoad):
            return frozenset()
        uses = {each for each in self._users if each.effects}
        are_guarded = all(each.guard is not None and not each.writes and is_plain_write(each) for each in uses)
        return frozenset(uses if are_guarded and self.flow.routine.is_kernel else ())

    @cached_property
    def _steers_an_atomic(self) -> bool:
        atomics = filter(_is_update_but_no_sum, self.flow.operations)
        return any(self.flow.always_precedes(self.operation, each) and self._steers(each) for each in atomics)

    def _steers(self, other: Operation) -> bool:
        """Says whether the value that it reads may reach the other's operands, or decide whether that runs."""
        dependences = self.flow.control_dependences
        deciding = reachable(dependences[self.flow.block_of(other)], dependences.__getitem__)
        return other in self._users or any(block.operations[-1] in self._users for block in deciding)

    def _is_pre_check_of(self, update: Accessor) -> bool:
        """Says whether this read only avoids or prepares an atomic, as before a compare-and-swap loop.

        That need not be this very atomic, since an unrolled loop has several copies of both.
        """
        if self.kind != "read" or not _is_update_but_no_sum(update.operation):
            return False
        if self.flow is update.flow:
            return self._steers_an_atomic
        return self.calls_atomics

    def decides_on(self, store: Accessor) -> bool:
        """Says whether this read comes before the store, and may decide whether or what that stores."""
        flow, operations = self.flow, (self.operation, store.operation)
        if flow is not store.flow:
            return False
        own, other = ((flow.rank[flow.block_of(each)], each.position) for each in operations)
        return own < other and (self._steers(store.operation) or (self._polls and flow.always_precedes(*operations)))

    def claims_by(self, store: Accessor) -> bool:
        """Says whether it matters that only one thread stores, even if all store the same value.

        It does if that value is computed from the one that is read, or if further writes wait for the same check.
        """
        if not self._polls and store.operation in self._users and not store._stores_a_constant:
            return True
        writes = self.flow.operations_where(lambda each: Effect.WRITES_MEMORY in each.effects)
        later = (each for each in writes if each is not store.operation)
        following = (each for each in later if self.flow.always_precedes(store.operation, each))
        return any(self._polls or self._steers(each) for each in following)

    @cached_property
    def _stores_a_constant(self) -> bool:
        writers = Definitions(self.flow).writers
        values = self.step.values if isinstance(self.step, MemoryStore) else ()

        def sources(symbol: object) -> list[object]:
            own = writers[symbol] if isinstance(symbol, Register) else ()
            return [source for each in own for source in (each.symbols() if each.effects is Effect.NONE else [each])]

        origins = reachable((leaf.attribute for leaf in inputs(values)), sources)
        return all(isinstance(each, Register) for each in origins)

    def _only_spans(self, narrower: Accessor, offsets: Indices) -> Flags:
        """Says where this is part of an atomic on other bytes of the same word, made of a compare-and-swap loop."""
        if self.size > narrower.size and self.swapped is not None:
            starts = offsets % self.size // narrower.size * narrower.size
            return np.asarray(self.swapped >> starts & (1 << narrower.size) - 1 == 0)
        return np.full(len(offsets), self.size > narrower.size and self._feeds_a_swap)


class SignalOrder:
    """Tells volatile data from flags: data is first stored before some signal is read, and first loaded after that.

    A signal is a counter, or a flag in another region that is polled or updated.
    """

    def __init__(self) -> None:
        self._stores: dict[Operation, str] = {}  # each with its region
        self.signalled: frozenset[Operation] = frozenset()  # the stores after which a signal has been read

    def note(self, accessor: Accessor, region: str) -> None:
        """Takes in a strong access to global memory."""
        if accessor.kind == "write":
            self._stores[accessor.operation] = region
        elif accessor.operation.writes and (accessor.kind == "update" or accessor._polls):
            is_counter = accessor.kind == "update" and not _is_update_but_no_sum(accessor.operation)
            self.signalled |= {store for store, own in self._stores.items() if is_counter or own != region}


def calls_atomics(program: Program, flow: ControlFlow, read: Operation) -> bool:
    """Says whether a call that follows the read may lead to an atomic other than a sum."""

    def callees(call: Operation) -> list[Routine | None]:
        names = [symbol.name for symbol in call.symbols() if isinstance(symbol, Callee)] or program.callees
        return [program.routine_called(name) for name in names]

    def within(operation: Operation) -> Iterator[Operation]:
        routines = callees(operation) if _calls(operation) else ()
        return (each for routine in routines if routine for each in routine.operations)

    calls = (each for each in flow.operations_where(_calls) if flow.always_precedes(read, each))
    return any(map(_is_update_but_no_sum, reachable(calls, within)))


def _calls(operation: Operation) -> bool:
    return Trait.CALLS in operation.traits


def _is_update_but_no_sum(operation: Operation) -> bool:
    steps = operation.steps() if Effect.WRITES_MEMORY in operation.effects else None
    return any(isinstance(step, Atomic) and step.operation not in ("add", "inc", "dec") for step in steps or ())


def is_plain_write(operation: Operation) -> bool:
    """Says whether the operation is a store or an atomic that involves no other lane."""
    kinds = {type(step) for step in operation.steps() or ()}
    return Exchange not in kinds and not kinds.isdisjoint((MemoryStore, Atomic))


def are_volatile(earlier: Accessor, later: Accessor) -> bool:
    return earlier.access.order == later.access.order == "volatile"


def intended_pairs(earlier: Accessor, later: Accessor, scopes: Indices, offsets: Indices) -> Flags:
    """Says which pairs of these accessors need no order. `scopes` is the `ScopeLevel` that holds both threads."""
    if earlier._is_pre_check_of(later) or later._is_pre_check_of(earlier):
        return np.ones(len(scopes), np.bool_)
    is_intended = earlier._only_spans(later, offsets) | later._only_spans(earlier, offsets)
    if are_volatile(earlier, later):
        return is_intended | _volatile_flags(earlier, later, scopes)
    if earlier.is_strong and later.is_strong:
        return is_intended | (scopes <= min(earlier.scope, later.scope))
    return is_intended


def _volatile_flags(earlier: Accessor, later: Accessor, scopes: Indices) -> Flags:
    """`volatile` on both sides is morally strong, but is often put on data in the belief that it orders them.

    Within a block, that is code which relies on a warp's lock step, so only a flag that is polled is excused. Between
    blocks, so are two stores and whatever decides a branch, unless it is data that is read behind another signal.
    """
    reads = [each for each in (earlier, later) if each.kind == "read"]
    is_flag = any(each._stores_a_constant for each in (earlier, later) if each.kind == "write")
    is_polled = any(each._polls or (is_flag and each._branches_in_loop) for each in reads)
    is_data = earlier.operation in later.follows and not (is_polled or is_flag)
    return np.where(scopes == ScopeLevel.BLOCK, is_polled, all(each._decides for each in reads) and not is_data)


def needs_no_scope(earlier: Accessor, later: Accessor, scopes: Indices, space: str) -> Flags:
    """Says for which pairs a release that is heeded is order enough, whatever its scope, and though none acquires it.

    Pipelines hand an empty stage of shared memory back to another block at the default scope, where the copy or store
    that refills it has nothing to see. Tensor memory has no caches, and needs only an order of execution.
    """
    if space == "tensor":
        return np.ones(len(scopes), np.bool_)
    is_refill = space == "shared" and later.kind == "write" and (earlier.kind == "read" or earlier.queue is not None)
    return np.asarray(is_refill & ((later.queue is not None) | (scopes == ScopeLevel.CLUSTER)))
