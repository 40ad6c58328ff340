"""Shows that barriers and mbarriers pair the same arrivals with the same waits under every schedule.

Happens-before is computed from one run, so it holds for the others only if they synchronise alike. That follows by
induction over the phases, if happens-before itself confines each arrival and each wait to the phase that it met in this
run. (For named barriers, this is the *well-synchronised* property of Sharma, Bauer and Aiken's Weft.) It also shows
that no schedule deadlocks, since this one has not. Where a condition fails, `UndecidedError` is raised.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import chain
from typing import NoReturn

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Async, Barrier, Commit, MbarrierUpdate
from ptxrw.machine.domain import Purpose
from ptxrw.machine.happens_before.synchronisation import Synchronisation, barrier_numbers, lanes_among
from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.terms.term import Term, constant
from ptxrw.undecided import UndecidedError

_PRODUCTS_KEPT = 16


class _Events:
    """The time of one event, or 0, for each lane of a batch."""

    def __init__(self, threads: Threads) -> None:
        self.times: Indices = np.zeros(threads.count, np.int64)

    def __bool__(self) -> bool:
        return bool(self.times.any())

    @property
    def lanes(self) -> Indices:
        return np.flatnonzero(self.times)

    def known_to(self, lanes: Indices, synchronisation: Synchronisation) -> Flags:
        """Returns a row for each of those lanes, which says for each event whether it happens before that lane."""
        own = self.lanes
        return synchronisation.ordering.knows(lanes[:, None], own[None], self.times[own][None])

    def drop_known_to(self, lanes: Indices, synchronisation: Synchronisation) -> None:
        """Forgets the events that happen before any of the lanes."""
        if self:
            self.times[self.lanes[self.known_to(lanes, synchronisation).any(axis=0)]] = 0


def _reject(reason: str, operation: Operation) -> NoReturn:
    raise UndecidedError(f"the schedule may decide {reason}", operation.line)


class BarrierPhases:
    """Checks that each arrival at a block's barrier happens after all that completed its previous phase."""

    def __init__(self, threads: Threads, synchronisation: Synchronisation) -> None:
        self._threads, self._synchronisation = threads, synchronisation
        self._whole_block = threads.warps_per_block * WARP_SIZE
        self._exits = _Events(threads)
        # These go by block and number.
        self._open: dict[tuple[int, int], tuple[_Events, int]] = {}  # the arrivals, and the threads that they expect
        self._previous: dict[tuple[int, int], tuple[_Events, Flags]] = {}  # the arrivals, and the lanes that waited

    def arrive(self, view: InstructionView, step: Barrier) -> None:
        counts = view.integers(constant(0, 32) if step.count is None else step.count, Purpose.COUNT)
        counts = np.where(counts, counts, self._whole_block)
        for number, rows in grouped(view.integers(step.number, Purpose.COUNT)):
            for block, some in grouped(self._threads.block[view.lanes[rows]]):
                lanes, own_counts = view.lanes[rows[some]], counts[rows[some]]
                arrivals, count = self._open.setdefault((block, number), (_Events(self._threads), own_counts[0]))
                is_new = not arrivals.times[lanes].any() and (own_counts == count).all()
                if not (is_new and self._follow_previous_phase(lanes, block, number)):
                    _reject(f"in which phase of barrier {number} this arrives", view.operation)
                arrivals.times[lanes] = view.time

    def exit(self, view: InstructionView) -> None:
        self._exits.times[view.lanes] = view.time

    def _follow_previous_phase(self, lanes: Indices, block: int, number: int) -> bool:
        if (block, number) not in self._previous:
            return True
        arrivals, has_waited = self._previous[block, number]
        return bool(arrivals.known_to(lanes[~has_waited[lanes]], self._synchronisation).all())

    def complete(self, views: Sequence[InstructionView]) -> None:
        is_counted, has_waited = lanes_among(views), np.zeros(self._threads.count, np.bool_)
        for view in views:
            has_waited[view.lanes] |= isinstance(step := view.current_step, Barrier) and step.waits
        for block, number in barrier_numbers(views).items():
            arrivals, count = self._open.pop((block, number))
            if not is_counted[arrivals.lanes].all():
                _reject(f"which warps complete barrier {number}", views[-1].operation)
            if count == self._whole_block:
                has_exited = (self._threads.block == block) & ~is_counted
                arrivals.times[has_exited] = self._exits.times[has_exited]
            self._previous[block, number] = arrivals, has_waited


class _Phase:
    """One phase of an mbarrier."""

    def __init__(self, threads: Threads) -> None:
        self.last_update: Operation | None = None
        self.updates = _Events(threads)  # the last of each lane, of those that are not asynchronous
        self.signals = _Events(threads)  # when each lane has last issued an asynchronous one
        self.announcements = _Events(threads)  # of more bytes or arrivals, that no arrival has happened after yet
        self.waits = _Events(threads)  # the first of each lane that has found the phase complete


class _Protocol:
    """All that has happened to one mbarrier and can still matter."""

    def __init__(self, threads: Threads) -> None:
        self.phases = [_Phase(threads)]  # the last three
        self.number = 0  # of the last of them
        self.uses = _Events(threads)  # the last of each lane
        self.unseen_waits = _Events(threads)  # for the previous phase, which no update of the current one follows yet
        self.converged = _Events(threads)  # when the warp of such a wait has next met, for each of its lanes
        self.last_wait: Operation | None = None
        self.in_flight: tuple[int, Operation] | None = None  # the phase of a signal that nobody has waited for


class MbarrierPhases:
    """Checks the conditions under which an mbarrier has the same phases under every schedule.

    1. Every use happens after the initialisation, and before the mbarrier is invalidated or its block exits.
    2. Every update happens after the previous phase is complete, so it cannot count towards that one.
    3. Every announcement of bytes happens before an arrival of its phase, which therefore cannot complete without them.
    4. A wait for a phase happens after the one before it is complete, and before an update of the one after it. So its
       parity can mean no other phase.
    """

    def __init__(self, threads: Threads, synchronisation: Synchronisation) -> None:
        self._threads, self._synchronisation = threads, synchronisation
        self._protocols: dict[Mbarrier, _Protocol] = {}
        self._committers = np.zeros(threads.warp_count, np.int64)  # the lanes that have signalled their earlier work
        self._products: deque[_Phase] = deque(maxlen=_PRODUCTS_KEPT)
        self._publications: dict[int, list[tuple[int, int]]] = defaultdict(list)  # a time and a phase, by lane

    def publish(self, view: InstructionView) -> None:
        """Notes a fence that lets the next arrival at the cluster barrier release the lanes' initialisations."""
        for lane, phase in zip(view.lanes.tolist(), self._synchronisation.arrived_in[view.lanes].tolist(), strict=True):
            self._publications[lane].append((view.time, phase + 1))

    def update(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        protocol, step = self._use(view, mbarrier, lanes), view.current_step
        phase = protocol.phases[-1]
        if mbarrier.phase and not self._is_known_complete(protocol.phases[-2], lanes):
            _reject(f"towards which phase of {mbarrier} this counts", view.operation)
        self._see_waits(protocol, lanes)
        phase.last_update = view.operation
        counts = step.signal if isinstance(step, Async | Commit) else step
        assert isinstance(counts, MbarrierUpdate)
        expected_bytes, arrivals = (_signs(view, lanes, term) for term in (counts.expected_bytes, counts.arrivals))
        if not (expected_bytes | arrivals).all():
            _reject(f"towards which phase of {mbarrier} this counts, as it changes no count", view.operation)
        if isinstance(step, Commit):
            self._check_committers(lanes)
        if counts is not step:
            phase.signals.times[lanes], protocol.in_flight = view.time, (mbarrier.phase, view.operation)
            return
        phase.updates.times[lanes] = phase.announcements.times[lanes[(expected_bytes > 0) | (arrivals < 0)]] = view.time
        phase.announcements.drop_known_to(lanes[arrivals > 0], self._synchronisation)

    def wait(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Notes a test that has succeeded. The lanes have not acquired the phase yet."""
        protocol = self._use(view, mbarrier, lanes)
        if mbarrier.phase > 1 and not self._is_known_complete(protocol.phases[-3], lanes):
            _reject(f"for which phase of {mbarrier} this waits", view.operation)
        protocol.unseen_waits.times[lanes], protocol.last_wait = view.time, view.operation
        protocol.converged.times[np.isin(self._threads.warp, self._threads.warp[lanes])] = 0
        if mbarrier.phase:
            waits = protocol.phases[-2].waits
            waits.times[lanes[waits.times[lanes] == 0]] = view.time
        if protocol.in_flight and protocol.in_flight[0] < mbarrier.phase:
            protocol.in_flight = None

    def converge(self, lanes: Indices, time: int) -> None:
        """Notes that whole warps have met. Whoever follows one of their lanes then follows the waits of all."""
        for protocol in self._protocols.values():
            if protocol.unseen_waits:
                protocol.converged.times[lanes[protocol.converged.times[lanes] == 0]] = time

    def relay(self, is_issuer: Flags, issued_at: int, waiters: Indices, time: int) -> None:
        """Notes that lanes have seen the end of a product, which is a signal from all the lanes that began it."""
        self._products.append(product := _Phase(self._threads))
        product.signals.times[is_issuer], product.waits.times[waiters] = issued_at, time

    def retire(self, view: InstructionView, mbarrier: Mbarrier, lane: int) -> None:
        lanes = np.array([lane])
        protocol = self._use(view, mbarrier, lanes)
        if not protocol.uses.known_to(lanes, self._synchronisation).all():
            _reject(f"whether {mbarrier} is still in use here", view.operation)
        self._finish(mbarrier)

    def finish(self) -> None:
        for mbarrier in list(self._protocols):
            self._finish(mbarrier)

    def _finish(self, mbarrier: Mbarrier) -> None:
        protocol = self._current(mbarrier)
        del self._protocols[mbarrier]
        if protocol.in_flight:
            _reject(f"whether {mbarrier} still exists when this signals it", protocol.in_flight[1])
        if mbarrier.pending_bytes and (last := protocol.phases[-1].last_update):
            _reject(f"whether the last phase of {mbarrier} completes, as its bytes do not add up", last)

    def _check_committers(self, lanes: Indices) -> None:
        """Happens-before lets such a signal cover the earlier ones of its warp, so it needs all their lanes."""
        masks = self._threads.masks_of(lanes)
        if ((masks != 0) & (self._committers & ~masks != 0)).any():
            raise UndecidedError("the lanes of a warp signal the end of their copies separately")
        self._committers |= masks

    def _use(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> _Protocol:
        protocol = self._current(mbarrier)
        if not self._follow_initialisation(mbarrier, lanes[protocol.uses.times[lanes] == 0]):
            _reject(f"whether {mbarrier} is initialised here", view.operation)
        protocol.uses.times[lanes] = view.time
        return protocol

    def _follow_initialisation(self, mbarrier: Mbarrier, lanes: Indices) -> bool:
        owner, time = mbarrier.initialised_in, mbarrier.initialised_at
        is_known = self._synchronisation.ordering.knows(lanes, np.array([owner]), np.array([time]))
        if phases := [phase for fenced_at, phase in self._publications[owner] if fenced_at > time]:
            is_known |= self._synchronisation.waited_for[lanes] >= phases[0]
        return bool(is_known.all())

    def _current(self, mbarrier: Mbarrier) -> _Protocol:
        """Returns the mbarrier's protocol, once the phase that its last update may have completed is checked."""
        threads = self._threads
        if mbarrier not in self._protocols:
            self._protocols[mbarrier] = _Protocol(threads)
        protocol = self._protocols[mbarrier]
        if protocol.number < mbarrier.phase:
            phase = protocol.phases[-1]
            if phase.announcements and phase.last_update:
                _reject(f"whether a phase of {mbarrier} completes before its bytes are announced", phase.last_update)
            if protocol.unseen_waits and protocol.last_wait:
                _reject(f"whether {mbarrier} has moved on by two phases before this tests it", protocol.last_wait)
            protocol.number, protocol.phases = mbarrier.phase, [*protocol.phases[-2:], _Phase(threads)]
        return protocol

    def _is_known_complete(self, phase: _Phase, lanes: Indices) -> bool:
        """Says whether each of the lanes follows a wait for the phase, or else all its updates."""
        is_known = phase.waits.known_to(lanes, self._synchronisation).any(axis=1)
        if not phase.signals:
            is_known |= phase.updates.known_to(lanes, self._synchronisation).all(axis=1)
        return bool(is_known.all() or self._relayed(phase.waits, lanes[~is_known]).any(axis=1).all())

    def _see_waits(self, protocol: _Protocol, lanes: Indices) -> None:
        """Forgets the waits that the lanes follow: directly, through their warp, or through a later signal."""
        waits, converged, warps = protocol.unseen_waits, protocol.converged, self._threads.warp
        waits.drop_known_to(lanes, self._synchronisation)
        if waits and converged:
            followed = converged.lanes[converged.known_to(lanes, self._synchronisation).any(axis=0)]
            waits.times[np.isin(warps, warps[followed])] = 0
        if waits:
            waits.times[waits.lanes[self._relayed(waits, lanes).any(axis=0)]] = 0

    def _relayed(self, waits: _Events, lanes: Indices) -> Flags:
        """Says for each lane and wait whether the waiter then started work whose signal the lane has seen.

        Such a signal releases none of the waiter's accesses, so happens-before lacks this edge.
        """
        is_relayed = np.zeros((len(lanes), len(waits.lanes)), np.bool_)
        for phase in chain(self._products, *(protocol.phases for protocol in self._protocols.values())):
            if (is_later := (phase.signals.times > waits.times)[waits.lanes]).any():
                is_relayed |= phase.waits.known_to(lanes, self._synchronisation).any(axis=1, keepdims=True) & is_later
        return is_relayed


def _signs(view: InstructionView, lanes: Indices, term: Term) -> Indices:
    """Returns the sign of a signed count in some of the view's lanes."""
    counts = view.integers(term, Purpose.COUNT)[np.searchsorted(view.lanes, lanes)]
    return np.where(counts >> term.width - 1, -1, np.sign(counts))
