"""Finds data races: conflicting accesses that are neither ordered by happens-before nor morally strong.

Shadow memory keeps a few recent accesses of each cell, and each new access is checked against them. So a race can be
missed, but not invented. The schedule plays a part only where threads signal each other through flags or mbarriers.

Some races by the letter are left out, because compilers and libraries make them on purpose. `idioms` lists those that
two instructions show by themselves. Besides, threads that store one and the same value do not conflict with each other,
nor with readers that come after any of them. Nor does a global load count in a thread that drops its result: Triton
lets spare threads repeat the loads of others, and masks only their stores.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic, Barrier, Exchange, Queue, Step
from ptxrw.machine.happens_before.clocks import PROXY_LAYERS, ClockLayer, ScopeLevel
from ptxrw.machine.happens_before.completions import WorkCompletions
from ptxrw.machine.happens_before.synchronisation import CheckedMemory, GridOrder, Synchronisation
from ptxrw.machine.lanes import Flags, Indices, first, grouped
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.sanitizer.access_history import AccessHistory, CellAccesses, GlobalHistory, UnorderedPairs
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.idioms import Accessor, SignalOrder, are_volatile, calls_atomics, intended_pairs, needs_no_scope
from ptxrw.sanitizer.race_reports import (
    Race,
    RacingAccess,
    data_race,
    early_retirement,
    early_use,
    exited_owner,
    stale_read,
    unfenced_copy,
    unfinished_store,
    unstarted_owner,
    with_conflict,
)
from ptxrw.sanitizer.shadow_memory import ACCESSOR, STAMP, THREAD, Records
from ptxrw.sanitizer.tensor_memory import has_tmem_fences, missing_fence, tensor_memory_race, unfenced_pairs
from ptxrw.terms.evaluation import Lanes
from ptxrw.undecided import Cause, Undecided

_ONE_ACCESSOR = np.zeros(1, np.int64)


@dataclass
class _PendingRace:
    """A race that counts only if one of the readers runs a store that depends on what it read."""

    cause: Hashable
    race: Race
    defect: Defect
    uses: frozenset[Operation]
    readers: set[int] = field(default_factory=set)


class RaceDetector(Observer):
    """Watches one run. `sharing` is that of `GlobalHistory`. Without `follows_flags`, a flag orders nothing.

    A run without data has `store_numbers`, which stand for the stored values. With a `memory`, only races in that
    one are reported.
    """

    def __init__(
        self,
        budget: Budget = UNLIMITED,
        sharing: Mapping[str, bool] | None = None,
        *,
        follows_flags: bool = True,
        store_numbers: Callable[[InstructionView, MemoryAccess], Lanes] | None = None,
        memory: CheckedMemory | None = None,
    ) -> None:
        self.order: GridOrder | None = None
        self.lasting = GlobalHistory(sharing)
        # The stores that may be free of races only because their values are equal: within one run of the instruction,
        # or to what is there already.
        self.colliding_stores: set[Operation] = set()
        self.repeating_stores: set[Operation] = set()
        self._budget = budget
        self._has_tmem_fences = cache(has_tmem_fences)
        self._follows_flags = follows_flags
        self._store_numbers = store_numbers
        self._memory = memory
        self._histories: dict[Threads, AccessHistory] = {}
        self._found: dict[Hashable, Defect] = {}
        self._pending: dict[tuple[int, int], _PendingRace] = {}
        self._accessors: list[Accessor] = []
        self._signals = SignalOrder()
        self._numbers: dict[tuple[Operation, str, int | None], int] = {}
        self._reported: set[tuple[int, int]] = set()  # pairs of accessors
        self._narrowly_updated: set[str] = set()  # the regions with an atomic whose scope leaves out some that use them
        # Shadow memory keeps only a few threads for each cell, and these keep all.
        self._last_loads: dict[Operation, tuple[Indices, Records]] = {}  # from global memory, with their offsets
        self._writers: dict[Operation, dict[int, Flags]] = defaultdict(dict)  # by the first thread of each batch

    @property
    def defects(self) -> list[Defect]:
        found = dict(self._found)
        for pending in self._pending.values():
            if any(self._has_run(use, pending.readers) for use in pending.uses):
                _add(found, pending.cause, pending.race, pending.defect)
        return list(found.values())

    @property
    def gaps(self) -> list[Undecided]:
        names = sorted(str(region) for region in self.lasting.forgotten if region.name in self.lasting.widths)
        reason = "so much of {} is used that races between its earlier and later accesses were not looked for"
        return [Undecided(reason.format(name), Cause.WORK_LIMIT) for name in names]

    def _has_run(self, store: Operation, threads: set[int]) -> bool:
        writers = [start + np.flatnonzero(has_run) for start, has_run in self._writers[store].items()]
        return bool(writers) and bool(np.isin(list(threads), np.concatenate(writers)).any())

    def synchronisation_of(self, threads: Threads) -> Synchronisation:
        """Returns the order in a batch that is running."""
        return self._histories[threads].synchronisation

    def started(self, threads: Threads) -> None:
        self.order = self.order or GridOrder(threads, self._memory)
        if not (self._histories or self.lasting.shadows):
            self.order.completions = WorkCompletions()  # no record is left that names a ticket
        self._histories[threads] = AccessHistory(threads, Synchronisation(threads, self.order), self.lasting)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        history = self._histories.pop(threads)
        # If arrivals are left over, then under another schedule other threads may have completed the phase.
        history.synchronisation.grid.seen.between_warps |= any(
            each.phase and 0 < each.pending < each.expected for each in mbarriers
        )
        for operation, lane, block in history.accesses_to_exited_blocks():
            self._found.setdefault(operation, exited_owner(operation, threads, lane, block))
        for operation, (lane, block) in history.accesses_to_unstarted_blocks.items():
            if not any(operation in defect.operations for defect in self._found.values()):
                self._found[operation] = unstarted_owner(operation, threads, lane, block)
        for operation, lane in history.synchronisation.work.still_reading(Queue.BULK):
            if not any(operation in defect.operations for defect in self._found.values()):
                self._found[operation] = unfinished_store(operation, threads.identify(lane))

    def stepping(self, view: InstructionView, step: Step) -> None:
        synchronisation = self.synchronisation_of(view.threads)
        synchronisation.step(view, step)
        if synchronisation.grid.releases.work:
            self._budget.charge(synchronisation.grid.releases.work)
            synchronisation.grid.releases.work = 0

    def exited(self, view: InstructionView) -> None:
        self.synchronisation_of(view.threads).exit(view.lanes)

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        self.synchronisation_of(views[0].threads).barrier(views, step)

    def exchanged(self, views: Sequence[InstructionView], step: Exchange) -> None:
        self.synchronisation_of(views[0].threads).exchange(views, step)

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(view, mbarrier, lanes)
        self.synchronisation_of(view.threads).signal(view, mbarrier, lanes)

    def awaited(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(view, mbarrier, lanes)
        self.synchronisation_of(view.threads).phase_seen(view, mbarrier, lanes)
        self._histories[view.threads].record_wait(mbarrier, lanes)

    def retired(self, view: InstructionView, mbarrier: Mbarrier, lane: int) -> None:
        if len(waiters := self._histories[view.threads].possible_waiters(mbarrier, lane)):
            self._found.setdefault(view.operation, early_retirement(view, mbarrier, lane, int(waiters[0])))

    def _check_initialised(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Any barrier orders the initialisation, since even a relaxed one does after `fence.mbarrier_init`."""
        threads, synchronisation = view.threads, self.synchronisation_of(view.threads)
        owner, time = np.array([mbarrier.initialised_in]), np.array([mbarrier.initialised_at])
        in_block, in_cluster = (synchronisation.met_at[level][lanes] for level in ("block", "cluster"))
        has_met = np.where(threads.block[lanes] == threads.block[owner], in_block, in_cluster) >= time
        ordering = synchronisation.ordering
        if not has_met.all() and (early := ~has_met & ~ordering.knows(lanes, owner + ordering.first, time)).any():
            defect = early_use(view, mbarrier, int(lanes[early][-1]), synchronisation)
            self._found.setdefault(mbarrier.initialised_by, defect)

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        region, history = event.region, self._histories[view.threads]
        if event.written:
            self._record_writers(view, event)
        if region.space not in ("shared", "tensor") and not (
            region.space == "global" and self.lasting.is_watched(view.operation, event)
        ):
            return
        kind = "write" if not event.read else "update" if event.written else "read"
        accessors = self._accessors_of(view, event, kind)
        if history.is_harmless(event):
            history.defer(event, accessors)
        else:
            numbers = self._store_numbers(view, event) if self._store_numbers and kind == "write" else None
            self._check(view, event, history.accesses(event, kind, accessors, numbers))
        history.record_remote_accesses(view.operation, event)
        if history.work:
            self._budget.charge(history.work)
            history.work = 0
        if self._follows_flags:
            history.synchronisation.access(view, event)

    def _check(self, view: InstructionView, event: MemoryAccess, accesses: CellAccesses) -> None:
        """Checks the accesses against those before them, and records them."""
        region, kind, history = event.region, accesses.kind, self._histories[view.threads]
        is_strong_read = bool(event.read) and event.access.order != "weak"
        is_heeded = is_strong_read and history.synchronisation.grid.reads.heeds(view.flow, view.operation)
        for pairs in history.conflicts(accesses, among_updates=region.name in self._narrowly_updated):
            self._judge(view, event, pairs, is_heeded=is_heeded)
        if event.queue and event.queue.uses_async_proxy and region.space in PROXY_LAYERS:
            self._check_proxies(view, event, accesses)
        if event.queue and region.space == "tensor" and self._has_tmem_fences(view.flow.routine):
            self._check_tmem_fences(view, event, accesses, event.queue)
        if not event.access.is_coherent:
            self._check_non_coherent_load(view, event, accesses)
        if kind == "write" and (repeated := history.repeated_stores(accesses)) is not None:
            earlier = (self._accessors[number].operation for number in np.unique(repeated[:, ACCESSOR]).tolist())
            self.repeating_stores.update([view.operation, *earlier])
        if kind == "read" and region.space == "global":
            self._last_loads[view.operation] = (accesses.shadow.offsets[accesses.cells], accesses.records)
        if history.record(accesses, event, is_heeded=is_heeded):
            self.colliding_stores.add(view.operation)

    def _record_writers(self, view: InstructionView, event: MemoryAccess) -> None:
        if view.operation.guard is not None:
            batches, start = self._writers[view.operation], self.synchronisation_of(view.threads).ordering.first
            if start not in batches:
                batches[start] = np.zeros(view.threads.count, np.bool_)
            batches[start][event.lanes] = True

    def _accessors_of(self, view: InstructionView, event: MemoryAccess, kind: str) -> Indices:
        """Returns a number for each lane, or one for all. A compare-and-swap has one for each set of changed bytes."""
        if not (isinstance(event.step, Atomic) and event.step.operation == "cas" and event.read[0].dtype != object):
            return _ONE_ACCESSOR + self._number_of(view, event, kind, None)
        flipped = (event.read[0] ^ event.written[0]).astype("<u8").view(np.uint8).reshape(-1, 8)
        masks, rows = np.unique(np.packbits(flipped != 0, axis=1, bitorder="little").ravel(), return_inverse=True)
        return np.array([self._number_of(view, event, kind, mask) for mask in masks.tolist()], np.int64)[rows]

    def _number_of(self, view: InstructionView, event: MemoryAccess, kind: str, swapped: int | None) -> int:
        if (key := (view.operation, kind, swapped)) not in self._numbers:
            self._numbers[key] = len(self._accessors)
            accessor = Accessor(
                view.operation,
                view.flow,
                kind,
                event.access,
                event.step,
                event.size,
                event.queue,
                swapped,
                self._signals.signalled,
                kind == "read" and calls_atomics(view.program, view.flow, view.operation),
            )
            self._accessors.append(accessor)
        if event.access.order != "weak" and event.region.space == "global":
            self._signals.note(self._accessors[self._numbers[key]], event.region.name)
        geometry = view.threads.geometry
        users = geometry.launch.grid if event.region.space == "global" else geometry.cluster
        if kind == "update" and ScopeLevel.of(event.access.scope) < ScopeLevel.GRID and users.volume > 1:
            self._narrowly_updated.add(event.region.name)
        return self._numbers[key]

    def _judge(self, view: InstructionView, event: MemoryAccess, unordered: UnorderedPairs, *, is_heeded: bool) -> None:
        """Reports the pairs that are races, one for every two accessors."""
        history, count = self._histories[view.threads], len(self._accessors)
        if self._memory is not None:
            unordered = unordered.where(self._memory.holds(view.threads, event.region, unordered.offsets))
            if not len(unordered.earlier):
                return
        keys = unordered.earlier[:, ACCESSOR].astype(np.int64) * count + unordered.later.records[:, ACCESSOR]
        for key, rows in grouped(keys):
            if (numbers := divmod(key, count)) in self._reported:
                continue
            pairs, earlier, later = unordered.where(rows), self._accessors[numbers[0]], self._accessors[numbers[1]]
            numbering = history.synchronisation.grid.numbering
            scopes = numbering.scope_between(pairs.earlier[:, THREAD], pairs.later.records[:, THREAD])
            is_intended = intended_pairs(earlier, later, scopes, pairs.offsets)
            if is_heeded and earlier.kind != "read" and earlier.access.order != "weak":
                history.forget_observed(pairs.where(is_intended))
                if later.kind == "read":
                    history.synchronisation.grid.seen.unordered.add(event.region.name)
            if (is_lenient := needs_no_scope(earlier, later, scopes, event.region.space) & ~is_intended).any():
                is_intended |= is_lenient & history.is_ordered(pairs.earlier, pairs.later.lanes, ClockLayer.UNSCOPED)
            # A volatile load is served by no cache that an acquire would refresh, so the release is enough.
            if are_volatile(earlier, later) and not is_intended.all():
                is_intended |= history.is_observed(pairs.earlier, pairs.later.lanes)
            if not is_intended.all():
                self._report(view, event, pairs.where(~is_intended), numbers)

    def _race(self, view: InstructionView, event: MemoryAccess, pairs: UnorderedPairs, row: int) -> Race:
        earlier, later = (
            RacingAccess(self._accessors[record[ACCESSOR]], int(record[THREAD]), int(record[STAMP]))
            for record in (pairs.earlier[row], pairs.later.records[row])
        )
        numbering = self.synchronisation_of(view.threads).grid.numbering
        return Race(numbering, event.region, int(pairs.offsets[row]), earlier, later)

    def _report(
        self, view: InstructionView, event: MemoryAccess, pairs: UnorderedPairs, numbers: tuple[int, int]
    ) -> None:
        """Races that follow the same barrier in the same region are taken to have one cause."""
        history, threads = self._histories[view.threads], pairs.later.records[:, THREAD]
        synchronisation, per_block = history.synchronisation, view.threads.per_block
        # The example is two threads far apart, in one block if there are any: those race under the most launches.
        distances = np.abs(pairs.earlier[:, THREAD] - threads)
        row = int(np.where(pairs.earlier[:, THREAD] // per_block == threads // per_block, distances, -1).argmax())
        race = self._race(view, event, pairs, row)
        is_signalled = history.is_ordered(pairs.earlier[[row]], pairs.later.lanes[[row]], ClockLayer.UNSCOPED)[0]
        if event.region.space == "tensor":
            defect = tensor_memory_race(race, synchronisation)
        else:
            defect = data_race(race, synchronisation, is_signalled=bool(is_signalled))
        cause = (defect.kind, defect.is_certain, event.region.name, synchronisation.last_barrier)
        reader = race.later if race.later.accessor.kind == "read" else race.earlier
        if event.region.space == "global" and (uses := reader.accessor.guarded_uses):
            readers = threads if reader is race.later else self._unordered_readers(history, reader.operation, pairs)
            self._pending.setdefault(numbers, _PendingRace(cause, race, defect, uses)).readers.update(readers.tolist())
        else:
            self._reported.update([numbers, numbers[::-1]])
            _add(self._found, cause, race, defect)

    def _unordered_readers(self, history: AccessHistory, load: Operation, pairs: UnorderedPairs) -> Records:
        """Returns the pairs' readers, and the threads whose last run of the load is unordered with a writer too."""
        (read, records), offsets = self._last_loads[load], pairs.offsets
        order = np.argsort(offsets)
        rows = order[np.searchsorted(offsets, read, sorter=order).clip(max=len(offsets) - 1)]
        is_racing = (offsets[rows] == read) & ~history.is_ordered(records, pairs.later.lanes[rows])
        return np.concatenate([records[is_racing, THREAD], pairs.earlier[:, THREAD]])

    def _check_non_coherent_load(self, view: InstructionView, event: MemoryAccess, accesses: CellAccesses) -> None:
        """Only stores that are ordered before the load count here, as the others are plain races."""
        if "write" not in accesses.shadow.records:
            return
        writes = accesses.shadow.records["write"].get(accesses.cells)
        is_stale = (writes[:, STAMP] > 0) & self._histories[view.threads].is_ordered(writes, accesses.lanes)
        if is_stale.any():
            race = self._race(view, event, UnorderedPairs(writes, accesses), first(is_stale))
            self._found.setdefault(view.operation, stale_read(race))

    def _check_tmem_fences(
        self, view: InstructionView, event: MemoryAccess, accesses: CellAccesses, queue: Queue
    ) -> None:
        for pairs, side in unfenced_pairs(accesses, queue, view.threads, self.synchronisation_of(view.threads)):
            if (cause := (DefectKind.MISSING_TMEM_FENCE, side)) not in self._found:
                self._found[cause] = missing_fence(self._race(view, event, pairs, 0), side)

    def _check_proxies(self, view: InstructionView, event: MemoryAccess, accesses: CellAccesses) -> None:
        """Looks for writes through the generic proxy that happen before the accesses, but not by a proxy fence."""
        history, layer = self._histories[view.threads], PROXY_LAYERS[event.region.space]
        for kind in sorted(accesses.shadow.records.keys() - {"read"}):
            writes = accesses.shadow.records[kind].get(accesses.cells)
            stamps, work = writes[:, STAMP], history.synchronisation.work
            for is_copy in (False, True) if accesses.kind == "read" else (False,):
                cause = (DefectKind.MISSING_PROXY_FENCE, event.region.name, accesses.kind == "write", is_copy)
                if cause in self._found:
                    continue
                if not (is_generic := work.use_generic_proxy(np.maximum(-stamps, 0)) if is_copy else stamps > 0).any():
                    continue
                pairs = UnorderedPairs(writes, accesses).where(is_generic)
                if (unfenced := ~history.is_ordered(pairs.earlier, pairs.later.lanes, layer)).any():
                    unfenced &= history.is_ordered(pairs.earlier, pairs.later.lanes)
                    if (unfenced := unfenced & ~accesses.shadow.is_replicated[pairs.later.cells]).any():
                        self._found[cause] = unfenced_copy(self._race(view, event, pairs, first(unfenced)))


def _add(found: dict[Hashable, Defect], cause: Hashable, race: Race, defect: Defect) -> None:
    found[cause] = with_conflict(found[cause], race) if cause in found else defect
