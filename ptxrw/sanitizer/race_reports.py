"""Puts races into words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.program import Operation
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
    """An operation as one side of a conflict."""

    operation: Operation
    flow: ControlFlow
    kind: str  # read, write or update
    order: str

    @property
    def verb(self) -> str:
        return f"{self.kind}s"

    @cached_property
    def _polls(self) -> bool:
        """Whether what it reads decides a branch of the loop that it is in."""
        loops = self.flow.loops_around(self.flow.block_of(self.operation))
        body = [operation for block in (loops[-1].blocks if loops else ()) for operation in block.operations]
        derived: set[Register] = set(self.operation.writes)
        while more := {
            written for each in body if derived.intersection(each.reads) for written in each.writes
        }.difference(derived):
            derived |= more
        return any(each.targets and derived.intersection(each.reads) for each in body)

    @cached_property
    def guarded_outlets(self) -> frozenset[Operation]:
        """The stores through which alone what it loads can show, if they all have guards. Otherwise none."""
        if self.operation.opcode != "ld":
            return frozenset()
        outlets = {each for each in Definitions(self.flow).downstream([self.operation]) if each.effects}
        are_guarded = all(each.opcode in ("st", "red") and each.guard is not None for each in outlets)
        return frozenset(outlets if are_guarded and self.flow.routine.is_kernel else ())

    def _peeks_before(self, update: Accessor) -> bool:
        """Whether it only saves or prepares that atomic, as the first read of a compare-and-swap loop does."""
        if update.operation.spelling.choice("add|inc|dec"):
            return False
        if self.flow is update.flow:
            return self.flow.always_precedes(self.operation, update.operation)
        calls = (each for each in self.flow.operations if each.opcode == "call")
        return any(self.flow.always_precedes(self.operation, call) for call in calls)

    def tolerates(self, writer: Accessor) -> bool:
        if self.kind == "read" and writer.kind == "update" and self._peeks_before(writer):
            return True
        if "weak" in (self.order, writer.order):
            return False
        # `volatile` on both sides is how code that counts on a warp's lock step is written, unless a flag is polled.
        return not (self.order == writer.order == "volatile") or (self.kind == "read" and self._polls)


def may_overlap(first: Accessor, second: Accessor) -> bool:
    return first.tolerates(second) or second.tolerates(first)


_MOST_RELATED = 8
_NAMES = {"read": "read", "write": "write", "update": "atomic"}


@record
class Party:
    accessor: Accessor
    lane: int
    ticket: int  # of a copy; else 0

    @property
    def operation(self) -> Operation:
        return self.accessor.operation

    @property
    def work(self) -> str:
        """What it is, if it is asynchronous."""
        return "wgmma" if self.operation.opcode == "wgmma" else "copy"


@record
class Race:
    threads: Threads
    region: Region
    offset: int  # in its storage
    earlier: Party
    later: Party

    @property
    def place(self) -> str:
        return f"offset {self.offset % self.region.stride} of {self.region}"

    @property
    def conflict(self) -> RacingPair:
        span = _span(self.threads, self.earlier.lane, self.later.lane)
        return RacingPair(self.earlier.operation, self.later.operation, span)

    def deed(self, party: Party) -> str:
        agent = f"a {party.work} of " if party.ticket else ""
        return f"{agent}{self.threads.identify(party.lane)} {party.accessor.verb}"


def _span(threads: Threads, first: int, second: int) -> Span:
    units = {Span.THREAD: threads.all, Span.WARP: threads.warp, Span.BLOCK: threads.block}
    return next((span for span, unit in units.items() if unit[first] == unit[second]), Span.CLUSTER)


def defect_of(race: Race, synchronisation: Synchronisation) -> Defect:
    earlier, later = race.earlier, race.later
    story = f"Here {race.deed(later)} {race.place}, which {race.deed(earlier)} at line {earlier.operation.line}"
    related = [(earlier.operation, f"{race.deed(earlier)} it here")] if earlier.operation is not later.operation else []
    if earlier.ticket and not synchronisation.copies.was_waited_for(earlier.ticket):
        work = earlier.work
        if synchronisation.last_wait and work == "copy":
            related.append((synchronisation.last_wait, "the last wait, which does not cover that copy"))
        headline = f"this {_NAMES[later.accessor.kind]} races with an asynchronous {work} that may still be in flight"
        message = f"{headline}. {story}, and no wait for that {work} comes between them."
        reads_tile = work == "wgmma" or ("tensor" in earlier.operation.spelling and earlier.accessor.kind == "read")
        return Defect(
            DefectKind.TILE_IN_USE if reads_tile else DefectKind.COPY_RACE,
            later.operation,
            message,
            tuple(related),
            (race.conflict,),
        )
    order = f"{_NAMES[later.accessor.kind]} after {_NAMES[earlier.accessor.kind]}"
    message = f"data race in {race.region.space} memory: {order}. {story}, and nothing orders the two."
    if race.conflict.span is Span.WARP:
        message += " They are in one warp, whose threads need not run in step on sm_70 and later."
    related += _idle_barriers(race, synchronisation)
    hazard = DefectKind.SHARED_RACE if race.region.space == "shared" else DefectKind.GLOBAL_RACE
    return Defect(hazard, later.operation, message, tuple(related), (race.conflict,))


def _idle_barriers(race: Race, synchronisation: Synchronisation) -> Iterator[tuple[Operation, str]]:
    if synchronisation.relaxed_arrival:
        yield synchronisation.relaxed_arrival, "this arrival is .relaxed, so it orders no access"
    elif synchronisation.last_meeting:
        yield synchronisation.last_meeting, "the last barrier, which does not separate them"


def with_conflict(defect: Defect, race: Race) -> Defect:
    """The sighting, with one more pair of accesses that race for what seems the same reason."""
    related = list(defect.related)
    for one, other in ((race.later, race.earlier), (race.earlier, race.later)):
        if len(related) < _MOST_RELATED and one.operation not in [defect.operation, *dict(related)]:
            related.append((one.operation, f"this races too, with line {other.operation.line}"))
    return replace(defect, related=tuple(related), conflicts=(*defect.conflicts, race.conflict))


def unfenced_copy(race: Race) -> Defect:
    message = (
        f"this {race.later.work} may not see ordinary stores before it. It reads {race.place} through the async "
        f"proxy; {race.deed(race.earlier)} that at line {race.earlier.operation.line}, and no `fence.proxy.async` "
        f"for {race.region.space} memory lies between them."
    )
    related = ((race.earlier.operation, "stored here, through the generic proxy"),)
    return Defect(DefectKind.MISSING_PROXY_FENCE, race.later.operation, message, related, (race.conflict,))


def stale_read(race: Race) -> Defect:
    message = (
        f"this non-coherent load reads what the kernel itself stores. Here {race.deed(race.later)} {race.place}, which "
        f"{race.deed(race.earlier)} at line {race.earlier.operation.line}; no barrier refreshes the cache of `.nc`."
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


def departed_host(operation: Operation, threads: Threads, lane: int, block: int) -> Defect:
    host = index_text(threads.identify(block * threads.per_block).block)
    message = (
        f"data race in shared memory: its block may have exited. Here {threads.identify(lane)} accesses the memory of "
        f"block {host}, and nothing keeps that block alive until then. A cluster barrier before the exit would."
    )
    return Defect(DefectKind.SHARED_RACE, operation, message)
