"""When asynchronous copies are known to be over. The executor does them at once; a kernel may not count on that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ptxrw.ir.steps import AwaitCopies, Copy, Queue
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.ordering.vector_clocks import HappensBefore

_NEVER = np.iinfo(np.int64).max
_WAITED_AT, _SIGNAL, _SIGNALLED_AT = range(3)


@dataclass(slots=True)
class _Issue:
    """One instruction's copies that their threads have not waited for."""

    queue: Queue
    lanes: Indices
    tickets: Indices
    groups: Indices  # how many groups each lane had committed


class Copies:
    """A copy's reading has an even *ticket*, and its writing the next. Each has a row in a table of how it ends."""

    def __init__(self, ordering: HappensBefore, thread_count: int) -> None:
        self._ordering = ordering
        self._endings = np.zeros((2, 3), np.int64)
        self._issued = 2
        self._open: list[_Issue] = []
        self._commits = {queue: np.zeros(thread_count, np.int64) for queue in Queue}
        self._latest = np.zeros(thread_count, np.int64)

    def start(self, lanes: Indices, queue: Queue, step: Copy) -> None:
        tickets = self._latest[lanes] = self._issued + 2 * np.arange(len(lanes))
        first, self._issued = self._issued, self._issued + 2 * len(lanes)
        if self._issued > len(self._endings):
            self._endings = np.resize(self._endings, (2 * self._issued, 3))
        self._endings[first : self._issued] = (_NEVER, 0, _NEVER)
        if step.signal is None:
            self._open.append(_Issue(queue, lanes, tickets, self._commits[queue][lanes]))

    def tickets(self, lanes: Indices, *, writing: bool) -> Indices:
        """Of each lane's latest copy."""
        return np.asarray(self._latest[lanes] + writing)

    def commit(self, lanes: Indices, queue: Queue) -> None:
        self._commits[queue][lanes] += 1

    def wait(self, lanes: Indices, queue: Queue, step: AwaitCopies) -> None:
        finished = np.zeros(len(self._latest), np.int64)
        finished[lanes] = self._commits[queue][lanes] - step.pending
        for issue in self._open:
            if issue.queue is queue and (over := issue.groups < finished[issue.lanes]).any():
                tickets = issue.tickets[over]
                ended = tickets if step.reads_only else np.concatenate([tickets, tickets + 1])
                self._endings[ended, _WAITED_AT] = np.minimum(self._endings[ended, _WAITED_AT], self._ordering.now)
                if not step.reads_only:
                    issue.lanes, issue.tickets, issue.groups = (
                        each[~over] for each in (issue.lanes, issue.tickets, issue.groups)
                    )
        self._open = [issue for issue in self._open if len(issue.lanes)]

    def signal_latest(self, lanes: Indices, signal: int) -> None:
        self._signal(self._latest[lanes], signal)

    def signal_earlier(self, lanes: Indices, signal: int) -> None:
        """For all the lanes' copies that are not bulk ones."""
        for issue in self._open:
            if issue.queue is Queue.COPY:
                self._signal(issue.tickets[np.isin(issue.lanes, lanes)], signal)

    def _signal(self, tickets: Indices, signal: int) -> None:
        fresh = tickets[self._endings[tickets, _SIGNALLED_AT] == _NEVER]
        self._endings[np.concatenate([fresh, fresh + 1]), _SIGNAL:] = (signal, self._ordering.now)

    def are_over_for(self, lanes: Indices, issuers: Indices, tickets: Indices) -> Flags:
        waited_at, signals, signalled_at = self._endings[tickets].T
        by_waiting = (waited_at != _NEVER) & self._ordering.knows(lanes, issuers, waited_at)
        by_signal = (signalled_at != _NEVER) & self._ordering.knows(lanes, signals, signalled_at)
        return np.asarray(by_waiting | by_signal)

    def was_waited_for(self, ticket: int) -> bool:
        """By the thread that issued it."""
        return bool(self._endings[ticket, _WAITED_AT] != _NEVER)
