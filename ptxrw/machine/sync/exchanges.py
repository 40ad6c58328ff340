"""Warp-level exchanges, such as shuffles and votes, in which lanes wait for each other and read each other's values.

As on sm_70 and later, the lanes need not be at one operation. Another of the same kind with the same mask will do,
unless the exchange is aligned.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.steps import Exchange
from ptxrw.machine.context import Frame, InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Flags, Indices, broadcast, first
from ptxrw.machine.threads import WARPGROUP_WARPS, Threads
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term

_FULL_MASK = mask(WARP_SIZE)
OTHER_WARPS = 1 << WARP_SIZE  # stands for them in a mask of missing lanes


@record
class _Arrival:
    context: InstructionContext
    step: Exchange
    members: Indices  # each lane's mask

    def where(self, holds: Flags) -> list[_Arrival]:
        part = self.context.where(holds)
        return [] if part is None else [_Arrival(part, self.step, self.members[holds])]


class Exchanges:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._waiting: dict[Hashable, list[_Arrival]] = {}

    def arrive(self, context: InstructionContext, step: Exchange) -> list[InstructionContext]:
        """Returns the lanes that may go on. That is `[context]` itself if it need not wait."""
        threads = self._threads
        if step.members is None:
            is_alone = context.state.settings.lanes_apart and not step.reads and not context.program.is_machine_code
            lanes = context.lanes
            active = threads.bit[lanes] if is_alone else threads.masks_of(lanes)[threads.warp[lanes]]
            self._exchange([_Arrival(context, step, active)])
            return [context]
        if self._are_whole_warps(context, step.members, WARPGROUP_WARPS if step.spans_warpgroup else 1):
            self._exchange_in_whole_warps(context, step)
            return [context]
        members = context.integers(step.members, Purpose.LANE)
        if (outside := members & threads.bit[context.lanes] == 0).any():
            row = first(outside)
            message = f"lane {threads.in_warp[context.lanes[row]]} is not in its own member mask {members[row]:#010x}"
            raise context.fault(FaultKind.MEMBER_MASK, row, message)
        arrival = _Arrival(context, step, members)
        if not self._missing([arrival])[0].any():
            self._exchange([arrival])
            return [context]
        kind = context.operation if step.aligned else (context.operation.kind, len(step.reads))
        self._waiting.setdefault(kind, []).append(arrival)
        return self._release(kind)

    def _are_whole_warps(self, context: InstructionContext, members: Term, warps: int) -> bool:
        """Says whether the lanes make up groups of so many full warps, and each names all of its own warp."""
        lanes, size = context.lanes, warps * WARP_SIZE
        if len(lanes) % size or np.count_nonzero(context.numbers(members, Purpose.LANE) != _FULL_MASK):
            return False
        # Lanes ascend, so a run of them is a group if it ends one and has no gap.
        firsts, lasts = lanes[::size], lanes[size - 1 :: size]
        is_whole = (lasts - firsts == size - 1) & (self._threads.in_block[lasts] & size - 1 == size - 1)
        return bool(is_whole.all())

    def _exchange_in_whole_warps(self, context: InstructionContext, step: Exchange) -> None:
        context.give(step.present, np.array([_FULL_MASK]))
        if step.reads:
            warp_starts = np.arange(len(context.lanes)) & -WARP_SIZE
            offered = {term: context.value(term) for term in dict.fromkeys(read.value for read in step.reads)}
            for read in step.reads:
                sources = context.numbers(read.lane, Purpose.LANE).view(np.int64)
                values = broadcast(offered[read.value], len(context.lanes))
                context.results[read.result] = values[warp_starts + sources]
        for observer in context.state.observers:
            observer.exchanged([context], step)

    def release(self) -> list[InstructionContext]:
        """Completes the exchanges whose missing members have exited, and returns the lanes that may go on."""
        return [context for kind in list(self._waiting) for context in self._release(kind)]

    def _release(self, kind: Hashable) -> list[InstructionContext]:
        arrivals = self._waiting.pop(kind)
        missing = list(zip(arrivals, self._missing(arrivals), strict=True))
        if waiting := [part for arrival, absent in missing for part in arrival.where(absent != 0)]:
            self._waiting[kind] = waiting
        if ready := [part for arrival, absent in missing for part in arrival.where(absent == 0)]:
            self._exchange(ready)
        contexts = [arrival.context for arrival in ready]
        return _reconverged(contexts) if len(ready) > 1 and ready[0].step.aligned else contexts

    def _missing(self, arrivals: Sequence[_Arrival]) -> list[Indices]:
        """Returns, for each lane of each arrival, the live members that have not arrived with the same mask."""
        threads = self._threads
        lanes = np.concatenate([arrival.context.lanes for arrival in arrivals])
        members = np.concatenate([arrival.members for arrival in arrivals])
        warps = groups = threads.warp[lanes]
        if (members != members[0]).any():
            groups = np.unique(warps << WARP_SIZE | members, return_inverse=True)[1]
        arrived = np.bincount(groups, threads.bit[lanes]).astype(np.int64)[groups]
        missing = members & threads.live_masks[warps] & ~arrived
        if arrivals[0].step.spans_warpgroup:
            warpgroups = threads.warpgroup[lanes]
            is_short = np.bincount(warpgroups)[warpgroups] < np.bincount(threads.warpgroup, threads.is_live)[warpgroups]
            missing[is_short & (missing == 0)] = OTHER_WARPS
        return np.split(missing, np.cumsum([len(arrival.members) for arrival in arrivals[:-1]], dtype=np.int64))

    def _exchange(self, arrivals: Sequence[_Arrival]) -> None:
        threads, state = self._threads, arrivals[0].context.state
        lanes = np.concatenate([arrival.context.lanes for arrival in arrivals])
        row_of = np.zeros(threads.count + WARP_SIZE, np.int64)
        row_of[lanes] = np.arange(len(lanes))
        lane_values = _lane_values(arrivals)
        for arrival in arrivals:
            context = arrival.context
            present = arrival.members & threads.live_masks[threads.warp[context.lanes]]
            context.give(arrival.step.present, present)
            warp_starts = context.lanes - threads.in_warp[context.lanes]
            is_full = bool((present == _FULL_MASK).all())
            for read, offered in zip(arrival.step.reads, lane_values, strict=True):
                sources = context.numbers(read.lane, Purpose.LANE).view(np.int64)
                values = offered[row_of[warp_starts + sources]]
                if not is_full and (absent := present >> sources & 1 == 0).any():
                    values[absent] = state.domain.absent(read.result.width, int(absent.sum()))
                context.results[read.result] = values
        for observer in state.observers:
            observer.exchanged([arrival.context for arrival in arrivals], arrivals[0].step)

    def waiting_lanes(self) -> Iterator[tuple[InstructionContext, Lanes]]:
        """Yields the lanes that wait, each with the mask of the lanes that it waits for."""
        for arrivals in self._waiting.values():
            yield from zip((arrival.context for arrival in arrivals), self._missing(arrivals), strict=True)


def _lane_values(arrivals: Sequence[_Arrival]) -> list[Lanes]:
    """Returns, for each read, its value in every lane of every arrival."""
    wanted = list(zip(*([read.value for read in arrival.step.reads] for arrival in arrivals), strict=True))
    lane_values: dict[tuple[Term, ...], Lanes] = {}
    for terms in dict.fromkeys(wanted):
        parts = [
            broadcast(arrival.context.value(term), len(arrival.members))
            for arrival, term in zip(arrivals, terms, strict=True)
        ]
        lane_values[terms] = np.concatenate(parts)
    return [lane_values[terms] for terms in wanted]


def _reconverged(contexts: Sequence[InstructionContext]) -> list[InstructionContext]:
    """Joins the lanes that have come to one operation apart, since its next steps may need whole warps."""
    by_frame: dict[Frame, list[InstructionContext]] = {}
    for context in contexts:
        by_frame.setdefault(context.frame, []).append(context)
    joined = []
    for parts in by_frame.values():
        lanes, some = np.concatenate([part.lanes for part in parts]), parts[0]
        whole = InstructionContext(some.state, some.frame, some.decoded, lanes)
        whole.done = some.done
        for term in dict.fromkeys(term for part in parts for term in part.results):
            whole.results[term] = np.concatenate([broadcast(part.value(term), len(part.lanes)) for part in parts])
        joined.append(whole.narrowed(np.argsort(lanes)))
    return joined
