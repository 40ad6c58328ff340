"""The global stores whose data comes from a few global loads and has been in lanes: one quick sweep, with no terms."""

from collections.abc import Iterator
from typing import TypeAlias

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.isa.accesses import space_of
from ptxrw.isa.forms import Effect
from ptxrw.isa.operands import Operand, Register, Vector, atoms
from ptxrw.isa.program import Operation

MOVING_FIELDS = frozenset({"prmt", "shf", "shl", "shr", "bfe", "bfi"})

_MOST_LOADS = 16  # a sum over a whole row has no lanes, and following it costs its square

_Loads: TypeAlias = tuple[Operation, ...]


class PackedStores:
    """As in `analysis.values`, nothing is followed through memory or from one iteration of a loop to the next."""

    def __init__(self, flow: ControlFlow) -> None:
        self._flow = flow
        routine = flow.routine
        self._loading = routine.signatures_where(lambda each: _is_distant(each, "ld", "ldu"))
        self._storing = routine.signatures_where(lambda each: _is_distant(each, "st", "red", "atom"))
        self._reading_memory = routine.signatures_where(lambda each: Effect.READS_MEMORY in each.effects)
        self._handling_lanes = routine.signatures_where(_handles_lanes)
        self._loads: dict[Operand, _Loads] = {}  # those that each register's content comes from
        self._packed = bytearray(len(routine.registers))
        self._written_in: list[Block | None] = [None] * len(routine.registers)

    def __iter__(self) -> Iterator[Operation]:
        loading, loaded = self._loading, self._loads.keys()
        for block in self._flow.order if loading and self._storing else ():
            for operation in block.operations:
                if operation.signature in loading or not loaded.isdisjoint(operation.reads):
                    if operation.signature in self._storing and self._has_packed_data(operation):
                        yield operation
                    self._follow(operation, block)

    def _has_packed_data(self, store: Operation) -> bool:
        stored = atoms(store.operands[2 if store.opcode == "atom" else 1])
        data = [each for each in stored if isinstance(each, Register) and each in self._loads]
        has_lanes = store.signature in self._handling_lanes or any(self._packed[each.index] for each in data)
        return has_lanes and 0 < max((len(self._loads[each]) for each in data), default=0) <= _MOST_LOADS

    def _follow(self, operation: Operation, block: Block) -> None:
        loads: _Loads = (operation,) if operation.signature in self._loading else ()
        is_packed = operation.signature in self._handling_lanes
        for register in () if operation.signature in self._reading_memory else operation.reads:
            if register in self._loads:
                loads = _joined(loads, self._loads[register])
                is_packed = is_packed or self._packed[register.index] == 1
        for register in operation.writes if loads else ():
            # What another block wrote may arrive by another way.
            is_kept = register in self._loads and self._written_in[register.index] is not block
            self._loads[register] = _joined(loads, self._loads[register]) if is_kept else loads
            self._written_in[register.index] = block
            self._packed[register.index] |= is_packed


def _joined(these: _Loads, those: _Loads) -> _Loads:
    """Past the most that count, any will do. Registers share their tuples wherever they can."""
    fewer, more = (these, those) if len(these) < len(those) else (those, these)
    return more if not fewer or len(more) > _MOST_LOADS else tuple(dict.fromkeys(more + fewer))


def _is_distant(access: Operation, *opcodes: str) -> bool:
    return access.opcode in opcodes and access.form is not None and space_of(access.spelling) in ("global", "generic")


def _handles_lanes(operation: Operation) -> bool:
    if operation.opcode in MOVING_FIELDS or any(each.lanes > 1 for each in operation.spelling.types):
        return True
    if operation.opcode in ("mul", "mad"):
        return "lo" in operation.spelling
    return any(isinstance(operand, Vector) and len(operand.items) > 1 for operand in operation.operands)
