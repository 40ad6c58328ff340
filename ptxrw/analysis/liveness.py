"""Live registers: those that may still be read. A set of registers is a bit mask of their indices."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from operator import or_
from typing import Generic

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.analysis.dataflow import solve
from ptxrw.ir.program import Op, Operation
from ptxrw.ir.symbols import Register, registers_of


def _mask(registers: Iterable[Register]) -> int:
    return sum({1 << register.index for register in registers})


def _live_before(operation: Operation, live_after: int) -> int:
    # A guarded write may leave the old content in place.
    overwritten = _mask(operation.writes) if operation.guard is None else 0
    return live_after & ~overwritten | _mask(operation.reads)


def _live_at_start(block: Block, live: int) -> int:
    for operation in reversed(block.operations):
        live = _live_before(operation, live)
    return live


class Liveness(Generic[Op]):
    def __init__(self, flow: ControlFlow[Op]) -> None:
        self._flow = flow
        initial = dict.fromkeys(reversed(flow.order), 0)
        if flow.exit in initial:
            initial[flow.exit] = _mask(registers_of(flow.routine.results))
        _, self._live_in = solve(initial, flow.graph.predecessors, _live_at_start, or_)

    def _registers(self, mask: int) -> Iterator[Register]:
        while mask:
            index = mask.bit_length() - 1
            yield self._flow.routine.registers[index]
            mask ^= 1 << index

    def live_at(self, position: int) -> set[Register]:
        """Returns the registers that are live just before the operation at that position."""
        block = self._flow.block_at(position)
        if position == block.start or block is self._flow.exit:
            return self.live_in(block)
        live = reduce(or_, (self._live_in[each] for each in self._flow.graph.successors(block)), 0)
        for operation in reversed(block.operations[position - block.start :]):
            live = _live_before(operation, live)
        return set(self._registers(live))

    def live_in(self, block: Block[Op]) -> set[Register]:
        return set(self._registers(self._live_in[block]))


@lru_cache(maxsize=8)
def liveness_of(flow: ControlFlow) -> Liveness:
    return Liveness(flow)
