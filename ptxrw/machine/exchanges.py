"""Lanes of a warp meet and read each other's values.

They need not be at one instruction: as on sm_70 and later, the same spelling with the same mask will do, unless
the instruction is `.aligned`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.steps import Exchange
from ptxrw.machine.domain import Purpose, spread
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.frames import InstructionContext, first
from ptxrw.machine.threads import Flags, Indices, Threads
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term


@record
class _Guest:
    context: InstructionContext
    step: Exchange
    members: Indices  # each lane's mask

    def where(self, holds: Flags) -> list[_Guest]:
        part = self.context.where(holds)
        return [] if part is None else [_Guest(part, self.step, self.members[holds])]


class Exchanges:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._waiting: dict[Hashable, list[_Guest]] = {}

    def arrive(self, context: InstructionContext, step: Exchange) -> bool:
        threads = self._threads
        if step.members is None:
            is_alone = context.batch.grid.settings.lanes_apart and not step.reads
            company = (
                threads.bit[context.lanes] if is_alone else threads.masks_of(context.lanes)[threads.warp[context.lanes]]
            )
            self._meet([_Guest(context, step, company)])
            return True
        members = context.integers(step.members, Purpose.LANE)
        if (outside := members & threads.bit[context.lanes] == 0).any():
            row = first(outside)
            message = f"lane {threads.in_warp[context.lanes[row]]} is not in its own member mask {members[row]:#010x}"
            raise context.fault(FaultKind.MEMBER_MASK, row, message)
        guest = _Guest(context, step, members)
        if not self._missing([guest])[0].any():
            self._meet([guest])
            return True
        spelling = context.operation.spelling
        kind = context.operation if "aligned" in spelling else (spelling, len(step.reads))
        self._waiting.setdefault(kind, []).append(guest)
        self._settle(kind)
        return False

    def settle(self) -> None:
        """Lets those go on whose missing members have exited."""
        for kind in list(self._waiting):
            self._settle(kind)

    def _settle(self, kind: Hashable) -> None:
        guests = self._waiting.pop(kind)
        missing = list(zip(guests, self._missing(guests), strict=True))
        if waiting := [part for guest, absent in missing for part in guest.where(absent != 0)]:
            self._waiting[kind] = waiting
        if ready := [part for guest, absent in missing for part in guest.where(absent == 0)]:
            self._meet(ready)
            for guest in ready:
                guest.context.batch.resume(guest.context)

    def _missing(self, guests: Sequence[_Guest]) -> list[Indices]:
        """For each lane of each guest, the mask of the live members that have not come with the same mask."""
        threads = self._threads
        lanes = np.concatenate([guest.context.lanes for guest in guests])
        members = np.concatenate([guest.members for guest in guests])
        warps = parties = threads.warp[lanes]
        if (members != members[0]).any():
            parties = np.unique(warps << WARP_SIZE | members, return_inverse=True)[1]
        arrived = np.bincount(parties, threads.bit[lanes]).astype(np.int64)[parties]
        missing = members & threads.live_masks[warps] & ~arrived
        return np.split(missing, np.cumsum([len(guest.members) for guest in guests[:-1]], dtype=np.int64))

    def _meet(self, guests: Sequence[_Guest]) -> None:
        threads, batch = self._threads, guests[0].context.batch
        lanes = np.concatenate([guest.context.lanes for guest in guests])
        row_of = np.zeros(threads.count + WARP_SIZE, np.int64)
        row_of[lanes] = np.arange(len(lanes))
        offers = _offers(guests)
        for guest in guests:
            context = guest.context
            present = guest.members & threads.live_masks[threads.warp[context.lanes]]
            context.give(guest.step.present, present)
            warp_starts = context.lanes - threads.in_warp[context.lanes]
            is_full = bool((present == mask(WARP_SIZE)).all())
            for read, offer in zip(guest.step.reads, offers, strict=True):
                sources = context.numbers(read.lane, Purpose.LANE).view(np.int64)
                values = offer[row_of[warp_starts + sources]]
                if not is_full and (absent := present >> sources & 1 == 0).any():
                    values[absent] = batch.domain.absent(read.result.width, int(absent.sum()))
                context.results[read.result] = values
        for observer in batch.observers:
            observer.exchanged([guest.context for guest in guests], guests[0].step)

    def stalled(self) -> Iterator[tuple[InstructionContext, Lanes]]:
        """Those who wait, each with the mask of the lanes that it waits for."""
        for guests in self._waiting.values():
            yield from zip((guest.context for guest in guests), self._missing(guests), strict=True)


def _offers(guests: Sequence[_Guest]) -> list[Lanes]:
    """For each read, its value in every lane of every guest."""
    wanted = list(zip(*([read.value for read in guest.step.reads] for guest in guests), strict=True))
    offers: dict[tuple[Term, ...], Lanes] = {}
    for terms in dict.fromkeys(wanted):
        parts = [
            spread(guest.context.value(term), len(guest.members)) for guest, term in zip(guests, terms, strict=True)
        ]
        offers[terms] = np.concatenate(parts)
    return [offers[terms] for terms in wanted]
