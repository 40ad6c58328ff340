"""Tracks when asynchronous work completes. The executor does it at once, but a kernel may not count on that."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Async, Queue, Wait
from ptxrw.machine.happens_before.clocks import ClockLayer, HappensBefore, Integers, Snapshots, Times
from ptxrw.machine.lanes import Flags, Indices

_NEVER = np.iinfo(np.int32).max
_WAITED_AT, _SIGNAL, _SIGNALLED_AT, _ISSUED_AT, _QUEUE = _COLUMNS = range(5)


@dataclass(slots=True)
class _PendingWork:
    """The work of one instruction that its threads have not waited for."""

    operation: Operation
    lanes: Indices
    tickets: Indices
    groups: Indices  # how many groups each lane had committed
    is_signalled: bool = False  # in all lanes


class WorkCompletions:
    """A row for each *ticket*: when its thread waited for it, and which signal it gives when.

    Each lane's work has an even ticket for its reads, and the next for its writes.
    """

    def __init__(self) -> None:
        self.table: Times = np.zeros((2, len(_COLUMNS)), np.int32)
        self._issued = 2

    def issue(self, count: int, queue: Queue, time: int) -> Indices:
        """Returns the tickets of the reads of the new work of so many lanes."""
        first, self._issued = self._issued, self._issued + 2 * count
        if self._issued > len(self.table):
            self.table = np.resize(self.table, (2 * self._issued, len(_COLUMNS)))
        self.table[first : self._issued] = (_NEVER, 0, _NEVER, time, queue.value)
        return np.arange(first, self._issued, 2)


class WorkInFlight:
    """The work that the threads of one batch have started."""

    def __init__(self, ordering: HappensBefore, completions: WorkCompletions, thread_count: int) -> None:
        self._ordering = ordering
        self._completions = completions
        self._pending: dict[Queue, list[_PendingWork]] = {queue: [] for queue in Queue}
        self._commits = {queue: np.zeros(thread_count, np.int64) for queue in Queue}
        self._latest = np.zeros(thread_count, np.int64)
        self.running: Queue | None = None  # that of the work whose accesses are being made

    def start(self, operation: Operation, lanes: Indices, step: Async) -> None:
        tickets = self._latest[lanes] = self._completions.issue(len(lanes), step.queue, self._ordering.now)
        if step.signal is None:
            groups = self._commits[step.queue][lanes]
            self._pending[step.queue].append(_PendingWork(operation, lanes, tickets, groups))

    def tickets(self, lanes: Indices, *, writing: bool) -> Indices:
        """Returns the ticket of each lane's latest work."""
        return np.asarray(self._latest[lanes] + writing)

    def commit(self, lanes: Indices, queue: Queue) -> None:
        self._commits[queue][lanes] += 1

    def wait(self, lanes: Indices, step: Wait) -> None:
        finished = np.zeros(len(self._latest), np.int64)
        finished[lanes] = self._commits[step.queue][lanes] - step.pending
        for pending in self._pending[step.queue]:
            if (is_complete := pending.groups < finished[pending.lanes]).any():
                tickets = pending.tickets[is_complete]
                completed = tickets if step.reads_only else np.concatenate([tickets, tickets + 1])
                self._completions.table[completed, _WAITED_AT] = np.minimum(
                    self._completions.table[completed, _WAITED_AT], self._ordering.now
                )
                if not step.reads_only:
                    pending.lanes, pending.tickets, pending.groups = (
                        each[~is_complete] for each in (pending.lanes, pending.tickets, pending.groups)
                    )
        self._pending[step.queue] = [pending for pending in self._pending[step.queue] if len(pending.lanes)]

    def signal_latest(self, lanes: Indices, signal: int) -> None:
        self._signal(self._latest[lanes], signal)

    def signal_earlier(self, lanes: Indices, queue: Queue, signal: int) -> None:
        """Makes all the lanes' pending work of that queue complete with the signal, unless it has one."""
        for pending in self._pending[queue]:
            if not pending.is_signalled:
                self._signal(pending.tickets[np.isin(pending.lanes, lanes)], signal)
                pending.is_signalled = bool((self._completions.table[pending.tickets, _SIGNALLED_AT] != _NEVER).all())
        if queue.is_ordered:  # nothing else waits for such work
            self._pending[queue] = [pending for pending in self._pending[queue] if not pending.is_signalled]

    def _signal(self, tickets: Indices, signal: int) -> None:
        fresh = tickets[self._completions.table[tickets, _SIGNALLED_AT] == _NEVER]
        both = np.concatenate([fresh, fresh + 1])
        self._completions.table[both, _SIGNAL : _SIGNALLED_AT + 1] = (signal, self._ordering.now)

    def completed_for(
        self,
        lanes: Indices,
        issuers: Integers,
        tickets: Integers,
        *,
        layer: ClockLayer = ClockLayer.CAUSAL,
        snapshots: Snapshots | None = None,
    ) -> Flags:
        """Says whether the completion of those threads' work happens before the lanes' next accesses or snapshots."""
        knows = partial(self._ordering.knows, lanes, issuers, layer=layer, snapshots=snapshots)
        waited_at, signals, signalled_at, issued_at, queues = self._completions.table[tickets].T
        by_waiting: Flags = (waited_at != _NEVER) & knows(waited_at)
        if self.running is not None and self.running.is_ordered:
            by_waiting |= (queues == self.running.value) & knows(issued_at)
        if np.all(by_waiting | (signalled_at == _NEVER)):
            return by_waiting
        return by_waiting | self._ordering.knows_signals(lanes, issuers, signals, signalled_at, layer, snapshots)

    def were_signalled_for(self, lanes: Indices, issuers: Integers, tickets: Integers, *, layer: ClockLayer) -> Flags:
        """Says the same of their signals alone."""
        signals, signalled_at = self._completions.table[tickets, _SIGNAL : _SIGNALLED_AT + 1].T
        return self._ordering.knows_signals(lanes, issuers, signals, signalled_at, layer)

    def issued_at(self, tickets: Integers) -> Times:
        return np.asarray(self._completions.table[tickets, _ISSUED_AT])

    def are_of(self, queue: Queue, tickets: Integers) -> Flags:
        return np.asarray(self._completions.table[tickets, _QUEUE] == queue.value)

    def use_generic_proxy(self, tickets: Integers) -> Flags:
        """Says which of the work accesses memory as an ordinary instruction does. Ticket 0 stands for none."""
        queues = self._completions.table[:, _QUEUE].take(tickets)
        return np.asarray((queues == Queue.COPY.value) | (queues == Queue.REMOTE.value))

    def later_groups(self, ticket: int) -> int | None:
        """Returns how many groups were committed after that of the work: -1 if its own is open, None if it has none."""
        queue = Queue(self._completions.table[ticket, _QUEUE])
        for pending in self._pending[queue]:
            if len(rows := np.flatnonzero(pending.tickets == ticket & ~1)):
                return int(self._commits[queue][pending.lanes[rows[0]]] - pending.groups[rows[0]]) - 1
        return None

    def has_signal(self, ticket: int) -> bool:
        return bool(self._completions.table[ticket, _SIGNALLED_AT] != _NEVER)

    def was_waited_for(self, ticket: int) -> bool:
        """Says whether the thread that issued the work has waited for it."""
        return bool(self._completions.table[ticket, _WAITED_AT] != _NEVER)

    def still_reading(self, queue: Queue) -> Iterator[tuple[Operation, int]]:
        """Yields the work of the queue for whose reads a lane has not waited, with that lane."""
        for pending in self._pending[queue]:
            is_open = self._completions.table[pending.tickets, _WAITED_AT] == _NEVER
            if is_open.any():
                yield pending.operation, int(pending.lanes[is_open][0])
