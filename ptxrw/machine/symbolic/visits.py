"""Shows that a block is there whenever another block of its cluster reaches into its shared memory."""

from __future__ import annotations

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.preconditions import check_remote_access
from ptxrw.machine.symbolic.history import Clock
from ptxrw.undecided import UndecidedError


class Visits:
    def __init__(self, clock: Clock) -> None:
        self._threads, self._synchronisation = clock.threads, clock.synchronisation
        self._last: dict[tuple[int, int], tuple[int, Operation]] = {}  # by the lane and its host: when, and where

    def note(self, context: InstructionContext, access: Access, lane: int, host: int) -> None:
        """The lane accesses the shared memory of that block."""
        if host == self._threads.block[lane]:
            return
        check_remote_access(context.operation, access)
        if not self._synchronisation.met_at["cluster"][lane]:
            raise UndecidedError("this reaches into a block that may not have started")
        self._last[lane, host] = context.time, context.operation

    def check_hosts_have_waited(self) -> None:
        for (lane, host), (time, operation) in self._last.items():
            owners = np.flatnonzero(self._threads.block == host)
            if not self._synchronisation.ordering.knows(owners, np.array([lane]), np.array([time])).any():
                raise UndecidedError("this reaches into a block that may have exited", operation.line)
