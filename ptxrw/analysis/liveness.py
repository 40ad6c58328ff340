"""Which registers may still be read. A set of registers is a bit mask of their indices."""

from collections.abc import Iterable, Iterator
from typing import Generic

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.ir.program import Op, Operation
from ptxrw.ir.symbols import Register, registers_of


def _mask(registers: Iterable[Register]) -> int:
    return sum({1 << register.index for register in registers})


def _live_before(operation: Operation, live_after: int) -> int:
    # A guarded write may leave the old content in place.
    overwritten = _mask(operation.writes) if operation.guard is None else 0
    return live_after & ~overwritten | _mask(operation.reads)


class Liveness(Generic[Op]):
    def __init__(self, flow: ControlFlow[Op]) -> None:
        self._flow = flow
        results = registers_of(flow.routine.results)
        self._returned = _mask(atom for atom in results if isinstance(atom, Register))
        self._live_in = dict.fromkeys(flow.order, 0)
        pending = dict.fromkeys(flow.order)
        while pending:
            block, _ = pending.popitem()
            live = self._live_out(block)
            for operation in reversed(block.operations):
                live = _live_before(operation, live)
            if live != self._live_in[block]:
                self._live_in[block] = live
                pending.update(dict.fromkeys(flow.graph.predecessors(block)))

    def _live_out(self, block: Block[Op]) -> int:
        live = self._returned if block is self._flow.exit else 0
        for successor in self._flow.graph.successors(block):
            live |= self._live_in[successor]
        return live

    def _registers(self, mask: int) -> Iterator[Register]:
        while mask:
            index = mask.bit_length() - 1
            yield self._flow.routine.registers[index]
            mask ^= 1 << index

    def live_in(self, block: Block[Op]) -> set[Register]:
        return set(self._registers(self._live_in[block]))

    def live_out(self, block: Block[Op]) -> set[Register]:
        return set(self._registers(self._live_out(block)))

    def unread_writes(self) -> Iterator[Op]:
        """The operations that write registers, none of which is read afterwards."""
        for block in self._flow.order:
            live = self._live_out(block)
            for operation in reversed(block.operations):
                if operation.writes and not live & _mask(operation.writes):
                    yield operation
                live = _live_before(operation, live)
