"""Tells races from the idioms by which threads signal each other through memory, and words their reports."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic, Copy, Exchange, MemoryLoad, MemoryStore, Queue, Step
from ptxrw.ir.symbols import Register
from ptxrw.machine.happens_before import Synchronisation
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads, index_text
from ptxrw.records import record
from ptxrw.sanitizer.defects import Defect, DefectKind, RacingPair, Span


@dataclass(frozen=True)
class Accessor:
    """An operation, with one kind of access that it makes."""

    operation: Operation
    flow: ControlFlow
    kind: str  # read, write or update
    order: str
    step: Step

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
        uses = {each for each in Definitions(self.flow).downstream([self.operation]) if each.effects}
        are_guarded = all(each.guard is not None and not each.writes and is_plain_write(each) for each in uses)
        return frozenset(uses if are_guarded and self.flow.routine.is_kernel else ())

    def _is_pre_check_of(self, update: Accessor) -> bool:
        """Says whether this read only avoids or prepares the atomic, as before a compare-and-swap loop."""
        if isinstance(update.step, Atomic) and update.step.operation in ("add", "inc", "dec"):
            return False
        if self.flow is update.flow:
            return self.flow.always_precedes(self.operation, update.operation)
        calls = (each for each in self.flow.operations if Trait.CALLS in each.traits)
        return any(self.flow.always_precedes(self.operation, call) for call in calls)

    def _tolerates(self, writer: Accessor) -> bool:
        if self.kind == "read" and writer.kind == "update" and self._is_pre_check_of(writer):
            return True
        if "weak" in (self.order, writer.order):
            return False
        # `volatile` on both sides marks code that relies on a warp's lock step, which races, unless it polls a flag.
        return not (self.order == writer.order == "volatile") or (self.kind == "read" and self._polls)


def is_plain_write(operation: Operation) -> bool:
    """Says whether the operation is a store or an atomic that involves no other lane."""
    kinds = {type(step) for step in operation.steps() or ()}
    return Exchange not in kinds and not kinds.isdisjoint((MemoryStore, Atomic))


def is_intended(first: Accessor, second: Accessor) -> bool:
    """Says whether the two accesses are meant to be unordered."""
    return first._tolerates(second) or second._tolerates(first)


_MOST_RELATED = 8
_NOUNS = {"read": "read", "write": "write", "update": "atomic"}


@record
class RacingAccess:
    accessor: Accessor
    lane: int
    ticket: int  # of an asynchronous copy; 0 for any other access

    @property
    def operation(self) -> Operation:
        return self.accessor.operation

    @property
    def agent_name(self) -> str:
        """What messages call the asynchronous work that makes the access."""
        step = self.accessor.step
        return "wgmma" if isinstance(step, Copy) and step.queue is Queue.MATRIX else "copy"


@record
class Race:
    threads: Threads
    region: Region
    offset: int  # in the region's storage
    earlier: RacingAccess
    later: RacingAccess

    @property
    def place(self) -> str:
        return f"offset {self.offset % self.region.stride} of {self.region}"

    @property
    def conflict(self) -> RacingPair:
        span = _span(self.threads, self.earlier.lane, self.later.lane)
        return RacingPair(self.earlier.operation, self.later.operation, span)

    def describe(self, access: RacingAccess) -> str:
        agent = f"a {access.agent_name} of " if access.ticket else ""
        return f"{agent}{self.threads.identify(access.lane)} {access.accessor.kind}s"

    def __str__(self) -> str:
        later, earlier = self.describe(self.later), self.describe(self.earlier)
        return f"Here {later} {self.place}, which {earlier} at line {self.earlier.operation.line}"


def _span(threads: Threads, first: int, second: int) -> Span:
    units = {Span.THREAD: threads.all, Span.WARP: threads.warp, Span.BLOCK: threads.block}
    return next((span for span, unit in units.items() if unit[first] == unit[second]), Span.CLUSTER)


def data_race(race: Race, synchronisation: Synchronisation) -> Defect:
    earlier, later = race.earlier, race.later
    is_one_operation = earlier.operation is later.operation
    related = [] if is_one_operation else [(earlier.operation, f"{race.describe(earlier)} it here")]
    if earlier.ticket and not synchronisation.copies.was_waited_for(earlier.ticket):
        agent, step = earlier.agent_name, earlier.accessor.step
        if synchronisation.last_wait and agent == "copy":
            related.append((synchronisation.last_wait, "the last wait, which does not cover that copy"))
        headline = f"this {_NOUNS[later.accessor.kind]} races with an asynchronous {agent} that may still be in flight"
        message = f"{headline}. {race}, and no wait for that {agent} comes between them."
        kind = DefectKind.TILE_IN_USE if isinstance(step, Copy) and step.reads_tile else DefectKind.COPY_RACE
        return Defect(kind, later.operation, message, tuple(related), (race.conflict,))
    order = f"{_NOUNS[later.accessor.kind]} after {_NOUNS[earlier.accessor.kind]}"
    message = f"data race in {race.region.space} memory: {order}. {race}, and nothing orders the two."
    if race.conflict.span is Span.WARP:
        message += " They are in one warp, whose threads need not run in step on sm_70 and later."
    related += _ineffective_barriers(race, synchronisation)
    kind = DefectKind.SHARED_RACE if race.region.space == "shared" else DefectKind.GLOBAL_RACE
    return Defect(kind, later.operation, message, tuple(related), (race.conflict,))


def _ineffective_barriers(race: Race, synchronisation: Synchronisation) -> Iterator[tuple[Operation, str]]:
    if synchronisation.relaxed_arrival:
        yield synchronisation.relaxed_arrival, "this arrival is .relaxed, so it orders no access"
    elif synchronisation.last_barrier:
        yield synchronisation.last_barrier, "the last barrier, which does not separate them"


def with_conflict(defect: Defect, race: Race) -> Defect:
    """Adds to the defect a pair of accesses that seem to race for the same reason."""
    related = list(defect.related)
    for one, other in ((race.later, race.earlier), (race.earlier, race.later)):
        if len(related) < _MOST_RELATED and one.operation not in [defect.operation, *dict(related)]:
            related.append((one.operation, f"this races too, with line {other.operation.line}"))
    return replace(defect, related=tuple(related), conflicts=(*defect.conflicts, race.conflict))


def unfenced_copy(race: Race) -> Defect:
    message = (
        f"this {race.later.agent_name} may not see ordinary stores before it. It reads {race.place} through the async "
        f"proxy; {race.describe(race.earlier)} that at line {race.earlier.operation.line}, and no `fence.proxy.async` "
        f"for {race.region.space} memory lies between them."
    )
    related = ((race.earlier.operation, "stored here, through the generic proxy"),)
    return Defect(DefectKind.MISSING_PROXY_FENCE, race.later.operation, message, related, (race.conflict,))


def stale_read(race: Race) -> Defect:
    message = (
        f"this non-coherent load reads what the kernel itself stores. {race}; no barrier refreshes the cache of `.nc`."
    )
    related = ((race.earlier.operation, "stored here"),)
    return Defect(DefectKind.GLOBAL_RACE, race.later.operation, message, related, is_certain=False)


def early_use(view: InstructionView, mbarrier: Mbarrier, lane: int) -> Defect:
    threads = view.threads
    message = (
        f"data race in shared memory: {mbarrier} may be used before it is initialised. Here {threads.identify(lane)} "
        f"uses it, and no barrier separates that from `mbarrier.init` in {threads.identify(mbarrier.initialised_in)}."
    )
    conflict = RacingPair(mbarrier.initialised_by, view.operation, _span(threads, lane, mbarrier.initialised_in))
    related = ((mbarrier.initialised_by, "initialised here"),)
    return Defect(DefectKind.SHARED_RACE, view.operation, message, related, (conflict,))


def exited_owner(operation: Operation, threads: Threads, lane: int, block: int) -> Defect:
    owner = index_text(threads.identify(block * threads.per_block).block)
    message = (
        f"data race in shared memory: its block may have exited. Here {threads.identify(lane)} accesses the memory of "
        f"block {owner}, and nothing keeps that block alive until then. A cluster barrier before the exit would."
    )
    return Defect(DefectKind.SHARED_RACE, operation, message)
