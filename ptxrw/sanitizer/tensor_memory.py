"""What the sanitizer checks of tensor memory, beyond its races and the faults that end a run."""

from collections.abc import Iterator

import numpy as np

from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Queue, Step
from ptxrw.ir.tensor_memory import (
    LANE_STRIDE,
    QUARTER_LANES,
    QUARTERS,
    TmemAllocate,
    TmemCopy,
    TmemFree,
    TmemLoad,
    TmemMatMul,
    TmemShift,
    TmemStore,
)
from ptxrw.machine.domain import Purpose
from ptxrw.machine.happens_before.clocks import ClockLayer
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Indices, first
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.threads import Threads
from ptxrw.sanitizer.access_history import CellAccesses, UnorderedPairs
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.race_reports import Race
from ptxrw.sanitizer.shadow_memory import STAMP, THREAD

_NOUNS: dict[type, str] = {
    TmemLoad: "load",
    TmemStore: "store",
    TmemCopy: "copy",
    TmemShift: "shift",
    TmemMatMul: "product",
    TmemFree: "deallocation",
}
_WAITS: dict[Queue | None, str] = {Queue.TMEM_LOAD: "`tcgen05.wait::ld`", Queue.TMEM_STORE: "`tcgen05.wait::st`"}


class TensorMemoryChecker(Observer):
    """Finds warps that name the lanes of others, and allocations that grow."""

    def __init__(self) -> None:
        self._found: dict[str, Defect] = {}  # one for each cause
        self._last_counts: dict[Threads, Indices] = {}  # of each block's columns

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def started(self, threads: Threads) -> None:
        self._last_counts[threads] = np.full(threads.block_count, LANE_STRIDE)

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, TmemLoad | TmemStore):
            self._check_lanes(view, view.integers(step.address, Purpose.ADDRESS) // LANE_STRIDE)
        elif isinstance(step, TmemAllocate):
            self._check_count(view, view.integers(step.columns, Purpose.COUNT))

    def _check_lanes(self, view: InstructionView, named: Indices) -> None:
        own = view.threads.warp_in_block[view.lanes] % QUARTERS
        if not (is_foreign := named // QUARTER_LANES != own).any():
            return
        is_certain = (is_foreign & (named >= QUARTER_LANES)).any()
        row = first(is_foreign & (named >= QUARTER_LANES) if is_certain else is_foreign)
        culprit, start = view.threads.identify(int(view.lanes[row])), own[row] * QUARTER_LANES
        message = (
            f"this names lanes of tensor memory that its warp cannot reach. Here {culprit} names lane {named[row]}, "
            f"and its warp has the lanes {start} to {start + QUARTER_LANES - 1}."
        )
        if not is_certain:
            message += (
                " Some libraries count on the GPU to take the warp's own instead, which the ISA does not promise."
            )
        self._report("foreign" if is_certain else "first", view.operation, message, is_certain=bool(is_certain))

    def _check_count(self, view: InstructionView, counts: Indices) -> None:
        last, blocks = self._last_counts[view.threads], view.threads.block[view.lanes]
        if (grows := counts > last[blocks]).any():
            message = (
                f"this allocates more tensor memory than the last allocation: {counts[first(grows)]} columns after "
                f"{last[blocks[first(grows)]]}. The ISA says that the number should not increase."
            )
            self._report("growth", view.operation, message, is_certain=False)
        last[blocks] = counts

    def _report(self, cause: str, operation: Operation, message: str, *, is_certain: bool) -> None:
        self._found.setdefault(cause, Defect(DefectKind.TENSOR_MEMORY, operation, message, is_certain=is_certain))


def tensor_memory_race(race: Race, synchronisation: Synchronisation) -> Defect:
    """Names what is missing: the order of the two issues, or else the completion of the earlier work."""
    earlier, later, copies, ordering = race.earlier, race.later, synchronisation.work, synchronisation.ordering
    lane, thread, ticket = np.array([[later.thread - ordering.first], [earlier.thread], [earlier.ticket]])
    queue = earlier.accessor.queue
    follows_issue = queue and ordering.knows(lane, thread, copies.issued_at(ticket), layer=ClockLayer.UNSCOPED)[0]
    if queue in _WAITS and follows_issue:
        cause = f"no {_WAITS[queue]} of that warp comes between them"
    elif queue is not Queue.TENSOR_CORE:
        cause = "no barrier or mbarrier orders the two"
    elif follows_issue and not copies.has_signal(earlier.ticket):
        cause = "no `tcgen05.commit` of that thread comes between them"
    else:
        cause = "this does not wait for the mbarrier of a `tcgen05.commit` after it"
    message = (
        f"this {_noun(later.accessor.step)} races on tensor memory with an earlier {_noun(earlier.accessor.step)}. "
    )
    message += f"{race}, and {cause}."
    if is_lenient := queue is Queue.TMEM_LOAD and follows_issue:
        message += " It works only if the assembler happens to wait there for the registers of the load."
    related = (
        () if earlier.operation is later.operation else ((earlier.operation, f"{race.describe(earlier)} it here"),)
    )
    kind = DefectKind.TENSOR_MEMORY_RACE
    return Defect(kind, later.operation, message, related, (race.conflict,), is_certain=not is_lenient)


def _noun(step: Step) -> str:
    return _NOUNS[type(step)]


def has_tmem_fences(routine: Routine) -> bool:
    return bool(routine.signatures_where(lambda operation: Trait.FENCES_TMEM in operation.traits))


def unfenced_pairs(
    accesses: CellAccesses, queue: Queue, threads: Threads, synchronisation: Synchronisation
) -> Iterator[tuple[UnorderedPairs, str]]:
    """Yields conflicting work that is ordered, but by synchronisation that lacks a fence, each with that fence's side.

    A commit is its own fence, and a warp's waits need none. Each pair of a thread and some earlier work comes once.
    """
    copies, fences = synchronisation.work, synchronisation.tmem_fences
    for kind in accesses.shadow.records.keys() - ({"read"} if accesses.kind == "read" else set()):
        records = accesses.shadow.records[kind].get(accesses.cells)
        _, rows = np.unique(records[:, STAMP].astype(np.int64) * threads.count + accesses.lanes, return_index=True)
        if not len(rows := rows[records[rows, STAMP] < 0]):
            continue
        pairs = UnorderedPairs(records, accesses).where(rows)
        lanes, issuers, tickets = pairs.later.lanes, pairs.earlier[:, THREAD], -pairs.earlier[:, STAMP]
        issuing_lanes = issuers - synchronisation.ordering.first
        is_committed = copies.are_of(Queue.TENSOR_CORE, tickets) & (queue is not Queue.TENSOR_CORE)
        is_handed_over = threads.warp[issuing_lanes] != threads.warp[lanes]
        is_ordered = copies.completed_for(lanes, issuers, tickets, layer=ClockLayer.UNSCOPED)
        acquires = copies.completed_for(lanes, issuers, tickets, layer=ClockLayer.UNSCOPED, snapshots=fences.acquired)
        releases = fences.follow_release(lanes, issuing_lanes, copies.issued_at(tickets))
        releases |= copies.were_signalled_for(lanes, issuers, tickets, layer=ClockLayer.UNSCOPED)
        for side, lacks in (
            ("after", (is_handed_over | is_committed) & ~acquires),
            ("before", is_handed_over & ~releases),
        ):
            if (is_ordered & lacks).any():
                yield pairs.where(is_ordered & lacks), side


def missing_fence(race: Race, side: str) -> Defect:
    earlier, later = race.earlier, race.later
    if side == "after":
        place = f"after the wait that orders it behind that {_noun(earlier.accessor.step)}"
    else:
        place = f"between that {_noun(earlier.accessor.step)} and its thread's signal"
    message = (
        f"this {_noun(later.accessor.step)} lacks a `tcgen05.fence::{side}_thread_sync`. {race}, and none lies "
        f"{place}. So the assembler may move one of them across the synchronisation."
    )
    related = (
        () if earlier.operation is later.operation else ((earlier.operation, f"{race.describe(earlier)} it here"),)
    )
    return Defect(DefectKind.MISSING_TMEM_FENCE, later.operation, message, related, is_certain=False)
