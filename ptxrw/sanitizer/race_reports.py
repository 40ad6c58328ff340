"""Words the reports of races."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Copy, Queue
from ptxrw.ir.tensor_memory import TmemFree
from ptxrw.machine.happens_before.clocks import ThreadNumbering
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.tensor_memory.cells import cell_name
from ptxrw.machine.threads import ThreadId, Threads, index_text
from ptxrw.records import record
from ptxrw.sanitizer.defects import Defect, DefectKind, RacingPair, Span
from ptxrw.sanitizer.idioms import Accessor, are_volatile

_MOST_RELATED = 8
_NOUNS = {"read": "read", "write": "write", "update": "atomic"}
_AGENTS: dict[Queue | None, str] = {
    Queue.REMOTE: "store",
    Queue.MATRIX: "wgmma",
    Queue.TENSOR_CORE: "tcgen05 operation",
    Queue.TMEM_LOAD: "load",
    Queue.TMEM_STORE: "store",
}
_COPIES = (Queue.COPY, Queue.BULK)
_SCOPES = {Span.CLUSTER: ".cluster", Span.GRID: ".gpu"}  # the narrowest that holds two threads, if not .cta


@record
class RacingAccess:
    accessor: Accessor
    thread: int
    stamp: int

    @property
    def ticket(self) -> int:
        """The ticket of asynchronous work, and 0 for any other access."""
        return max(-self.stamp, 0)

    @property
    def operation(self) -> Operation:
        return self.accessor.operation

    @property
    def agent_name(self) -> str:
        """What messages call the asynchronous work that makes the access."""
        return _AGENTS.get(self.accessor.queue, "copy")


@record
class Race:
    threads: ThreadNumbering
    region: Region
    offset: int  # in the region's storage
    earlier: RacingAccess
    later: RacingAccess

    @property
    def place(self) -> str:
        if self.region.space == "tensor":
            return cell_name(self.offset)
        return self.region.place(self.offset % self.region.stride)

    @property
    def conflict(self) -> RacingPair:
        span = _span(self.threads, self.earlier.thread, self.later.thread)
        return RacingPair(self.earlier.operation, self.later.operation, span)

    def describe(self, access: RacingAccess) -> str:
        agent = f"a {access.agent_name} of " if access.ticket else ""
        if isinstance(access.accessor.step, TmemFree):
            return f"{self.threads.identify(access.thread)} frees"
        return f"{agent}{self.threads.identify(access.thread)} {access.accessor.kind}s"

    def __str__(self) -> str:
        later, earlier = self.describe(self.later), self.describe(self.earlier)
        return f"Here {later} {self.place}, which {earlier} at line {self.earlier.operation.line}"


def _span(threads: ThreadNumbering, first: int, second: int) -> Span:
    if first // threads.per_block != second // threads.per_block:
        return Span.CLUSTER if first // threads.per_cluster == second // threads.per_cluster else Span.GRID
    if first % threads.per_block // WARP_SIZE != second % threads.per_block // WARP_SIZE:
        return Span.BLOCK
    return Span.THREAD if first == second else Span.WARP


def data_race(race: Race, synchronisation: Synchronisation, *, is_signalled: bool) -> Defect:
    """`is_signalled` says that a flag or an mbarrier would order the two, but for an acquire or a scope."""
    earlier, later = race.earlier, race.later
    is_one_operation = earlier.operation is later.operation
    related = [] if is_one_operation else [(earlier.operation, f"{race.describe(earlier)} it here")]
    if earlier.ticket and not is_signalled and not synchronisation.work.was_waited_for(earlier.ticket):
        cause, wait = _why_in_flight(earlier, synchronisation)
        subject = f"this {_NOUNS[later.accessor.kind]} races with an asynchronous {earlier.agent_name}"
        message = f"{_refill(race) or f'{subject} that may still be in flight'}. {race}, and {cause}."
        return Defect(_in_flight_kind(earlier.accessor), later.operation, message, (*related, *wait), (race.conflict,))
    order, span = f"{_NOUNS[later.accessor.kind]} after {_NOUNS[earlier.accessor.kind]}", race.conflict.span
    headline = _refill(race) or f"data race in {race.region.space} memory: {order}"
    message = f"{headline}. {race}, and nothing orders the two."
    scope, is_volatile = _SCOPES.get(span, ".cta"), are_volatile(earlier.accessor, later.accessor)
    if earlier.accessor.is_strong and later.accessor.is_strong and not is_volatile:
        message += f" They would be atomic for each other if both had at least the scope {scope}."
    elif is_signalled:
        message += f" {_incomplete_pattern(race, synchronisation, scope)}"
        if (read := synchronisation.grid.seen.last_read) and read is not later.operation:
            related.append((read, "the last read that has found a release"))
    elif earlier.ticket and earlier.accessor.queue in synchronisation.last_waits:
        agent = earlier.agent_name
        message += f" The {agent} is waited for, but only after its thread's last barrier or release that counts here."
        related.append((synchronisation.last_waits[earlier.accessor.queue][0], f"the last wait for a {agent}"))
    elif _refill(race) and synchronisation.grid.seen.tests:
        message += " The copy must wait until every reader has released the stage, after the last of its reads."
    elif span is Span.GRID:
        message += f" Only a release and an acquire at {scope} scope can order threads of different blocks."
    else:
        if span is Span.WARP:
            message += " They are in one warp, whose threads need not run in step on sm_70 and later."
        related += _ineffective_barriers(race, synchronisation)
    kind = DefectKind.SHARED_RACE if race.region.space == "shared" else DefectKind.GLOBAL_RACE
    is_certain = not (is_volatile and span in _SCOPES)
    conflict = replace(race.conflict, is_signalled=is_signalled)
    return Defect(kind, later.operation, message, tuple(related), (conflict,), is_certain=is_certain)


def _refill(race: Race) -> str | None:
    """Returns the headline for a copy that overwrites shared memory which is still in use."""
    copy, earlier = race.later.accessor, race.earlier.accessor
    if race.region.space != "shared" or copy.kind != "write" or copy.queue not in _COPIES:
        return None
    if earlier.kind != "read":
        return "this copy refills shared memory that another may still be filling" if earlier.queue else None
    if race.conflict.span is Span.CLUSTER:
        return "this copy may reach another block before that is ready for it"
    return "this copy refills shared memory that may still be in use"


def _why_in_flight(work: RacingAccess, synchronisation: Synchronisation) -> tuple[str, list[tuple[Operation, str]]]:
    """Says what the wait for the work lacks, and names that wait if there is one."""
    agent, in_flight, queue = work.agent_name, synchronisation.work, work.accessor.queue
    later_groups, missing = in_flight.later_groups(work.ticket), f"no wait for that {agent} comes between them"
    if in_flight.has_signal(work.ticket):
        return f"{missing}. It is complete only for threads that have seen its mbarrier's phase end", []
    if later_groups is None or queue not in synchronisation.last_waits:
        return missing, []
    operation, wait = synchronisation.last_waits[queue]
    if later_groups < 0:
        note = f"the last wait, which does not cover that {agent}: it has not been committed"
    elif wait.reads_only and work.accessor.kind != "read":
        note = f"the last wait, which is .read: it does not wait for what that {agent} writes"
    elif later_groups < wait.pending:
        newest = "the newest group" if wait.pending == 1 else f"the newest {wait.pending} groups"
        note = f"the last wait, which leaves {newest} in flight; that {agent} needs a count of {later_groups}"
    else:
        note = f"the last wait, which does not cover that {agent}"
    return missing, [(operation, note)]


def lost_update(race: Race, check: Operation) -> Defect:
    """The race is that of two stores, each made on the strength of an earlier load."""
    message = (
        f"this check and set is not atomic. {race}, although both loaded it before either stored. "
        "Only an atomic, such as `atom.cas` or `atom.max`, keeps another thread from coming in between."
    )
    kind = DefectKind.SHARED_RACE if race.region.space == "shared" else DefectKind.GLOBAL_RACE
    related = ((check, "the value is checked here"),)
    return Defect(kind, race.later.operation, message, related, (race.conflict,), is_certain=False)


def _in_flight_kind(work: Accessor) -> DefectKind:
    if work.queue is Queue.REMOTE:
        return DefectKind.SHARED_RACE
    reads_tile = work.kind == "read" and not isinstance(work.step, Copy)
    return DefectKind.TILE_IN_USE if reads_tile else DefectKind.COPY_RACE


def _incomplete_pattern(race: Race, synchronisation: Synchronisation, scope: str) -> str:
    ordering = synchronisation.ordering
    lane, earlier = race.later.thread - ordering.first, race.earlier
    if not earlier.ticket and ordering.observes(*np.array([[lane], [earlier.thread], [earlier.stamp]]))[0]:
        return f"The earlier one is released, but no acquire of at least {scope} scope follows the wait for it."
    return f"The threads do signal each other, but not by both a release and an acquire of at least {scope} scope."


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
    """An overwrite is only a warning, and so is a read of what a copy has brought: compilers long omitted the fence."""
    agent, is_read = race.later.agent_name, race.later.accessor.kind != "write"
    is_copied = race.earlier.accessor.queue is not None
    writes = "the asynchronous writes" if is_copied else "ordinary stores"
    headline = f"this {agent} may {'not see' if is_read else 'be overtaken by'} {writes} before it"
    message = (
        f"{headline}. It {race.later.accessor.kind}s {race.place} through the async proxy; "
        f"{race.describe(race.earlier)} that at line {race.earlier.operation.line}, and no `fence.proxy.async` "
        f"for {race.region.space} memory lies between {'the wait for it and this' if is_copied else 'them'}."
    )
    related = ((race.earlier.operation, "stored here, through the generic proxy"),)
    kind, conflicts = DefectKind.MISSING_PROXY_FENCE, (race.conflict,)
    return Defect(
        kind,
        race.later.operation,
        message,
        related,
        conflicts,
        is_certain=is_read and not is_copied,
        is_customary=is_copied,
    )


def stale_read(race: Race) -> Defect:
    message = (
        f"this non-coherent load reads what the kernel itself stores. {race}; no barrier refreshes the cache of `.nc`."
    )
    related = ((race.earlier.operation, "stored here"),)
    return Defect(DefectKind.GLOBAL_RACE, race.later.operation, message, related, is_certain=False)


def early_use(view: InstructionView, mbarrier: Mbarrier, lane: int, synchronisation: Synchronisation) -> Defect:
    threads = view.threads
    message = (
        f"data race in shared memory: {mbarrier} may be used before it is initialised. Here {threads.identify(lane)} "
        f"uses it, and no barrier separates that from `mbarrier.init` in {threads.identify(mbarrier.initialised_in)}."
    )
    span = _span(synchronisation.grid.numbering, lane, mbarrier.initialised_in)
    conflict = RacingPair(mbarrier.initialised_by, view.operation, span)
    related = ((mbarrier.initialised_by, "initialised here"),)
    return Defect(DefectKind.SHARED_RACE, view.operation, message, related, (conflict,))


def early_retirement(view: InstructionView, mbarrier: Mbarrier, lane: int, waiter: int) -> Defect:
    message = (
        f"this ends the life of an mbarrier that may still be in use. Here {view.threads.identify(lane)} overwrites "
        f"{mbarrier}, and no barrier separates that from the wait of {view.threads.identify(waiter)}, which may hang."
    )
    return Defect(DefectKind.MBARRIER, view.operation, message)


def exited_owner(operation: Operation, threads: Threads, lane: int, block: int) -> Defect:
    owner = index_text(threads.identify(block * threads.per_block).block)
    message = (
        f"data race in shared memory: its block may have exited. Here {threads.identify(lane)} accesses the memory of "
        f"block {owner}, and nothing keeps that block alive until then. A cluster barrier before the exit would."
    )
    return Defect(DefectKind.SHARED_RACE, operation, message)


def unstarted_owner(operation: Operation, threads: Threads, lane: int, block: int) -> Defect:
    owner = index_text(threads.identify(block * threads.per_block).block)
    message = (
        f"data race in shared memory: its block may not have started. Here {threads.identify(lane)} accesses the "
        f"memory of block {owner}, and nothing shows that block to be running. A cluster barrier before this would."
    )
    return Defect(DefectKind.SHARED_RACE, operation, message, is_certain=False)


def unfinished_store(operation: Operation, issuer: ThreadId) -> Defect:
    message = (
        f"this copy may still be reading shared memory when its block exits. For one, {issuer} exits without a wait "
        "for it, and the memory may then go to another block. `cp.async.bulk.wait_group.read` would hold it."
    )
    conflict = RacingPair(operation, operation, Span.THREAD)
    return Defect(DefectKind.COPY_RACE, operation, message, conflicts=(conflict,), is_certain=False)
