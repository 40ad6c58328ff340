"""Tells races from the unordered accesses that are meant: morally strong pairs, and a few idioms of libraries."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Atomic, Exchange, MemoryLoad, MemoryStore, Queue, Step
from ptxrw.ir.symbols import Register
from ptxrw.machine.happens_before.clocks import ScopeLevel
from ptxrw.machine.lanes import Flags, Indices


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
    def _polls(self) -> bool:
        """Whether the value that it reads decides a branch of its innermost loop."""
        loops = self.flow.loops_around(self.flow.block_of(self.operation))
        body = [operation for block in (loops[-1].blocks if loops else ()) for operation in block.operations]
        derived: set[Register] = set(self.operation.writes)
        while more := {
            written for each in body if derived.intersection(each.reads) for written in each.writes
        }.difference(derived):
            derived |= more
        return any(each.targets and derived.intersection(each.reads) for each in body)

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
        calls = (each for each in self.flow.operations if Trait.CALLS in each.traits)
        return any(self.flow.always_precedes(self.operation, call) for call in calls)

    def _only_spans(self, narrower: Accessor, offsets: Indices) -> Flags:
        """Says where this is part of an atomic on other bytes of the same word, made of a compare-and-swap loop."""
        if self.size > narrower.size and self.swapped is not None:
            starts = offsets % self.size // narrower.size * narrower.size
            return np.asarray(self.swapped >> starts & (1 << narrower.size) - 1 == 0)
        return np.full(len(offsets), self.size > narrower.size and self._feeds_a_swap)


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
    blocks, so is whatever decides a branch, and two stores.
    """
    reads = [each for each in (earlier, later) if each.kind == "read"]
    is_polled, decides = any(each._polls for each in reads), all(each._decides for each in reads)
    return np.where(scopes == ScopeLevel.BLOCK, is_polled, decides)


def needs_no_scope(earlier: Accessor, later: Accessor, scopes: Indices, space: str) -> Flags:
    """Says for which pairs a release that is heeded is order enough, whatever its scope, and though none acquires it.

    Pipelines hand an empty stage of shared memory back to another block at the default scope, where the copy or store
    that refills it has nothing to see. Tensor memory has no caches, and needs only an order of execution.
    """
    if space == "tensor":
        return np.ones(len(scopes), np.bool_)
    is_refill = space == "shared" and later.kind == "write" and (earlier.kind == "read" or earlier.queue is not None)
    return np.asarray(is_refill & ((later.queue is not None) | (scopes == ScopeLevel.CLUSTER)))
