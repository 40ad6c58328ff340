"""Runs asynchronous work. It takes effect at once, which is one of the moments that the ISA allows."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ptxrw.ir.steps import Async, Commit, MbarrierUpdate, Wait
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.transfers import active_lanes

Handlers: TypeAlias = Mapping[type, Callable[[InstructionContext, Any], bool]]


class AsyncEngine:
    """Runs the inner steps by their ordinary handlers. Meanwhile the `current_step` stays the `Async`."""

    def __init__(self, handlers: Handlers) -> None:
        self._handlers = handlers

    def start(self, context: InstructionContext, step: Async) -> bool:
        if part := context if step.signal is None else active_lanes(context, step.signal.access):
            for inner in step.steps:
                for observer in part.state.observers:
                    observer.stepping(part, inner)
                self._handlers[type(inner)](part, inner)
            self._send(part, step.signal)
        return True

    def commit(self, context: InstructionContext, step: Commit) -> bool:
        self._send(context, step.signal)
        return True

    def wait(self, context: InstructionContext, step: Wait) -> bool:
        return True

    def _send(self, context: InstructionContext, signal: MbarrierUpdate | None) -> None:
        if signal is not None:
            self._handlers[MbarrierUpdate](context, signal)
