"""Who reads what a write leaves, for a whole routine in one sweep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.isa.operands import Operand, Register, Vector, atoms
from ptxrw.isa.program import Operation
from ptxrw.syntax.tree import Float, Integer

_Content: TypeAlias = tuple[Definition, Register]
# These go on reading and writing their vector operands until a later instruction waits for them.
_ASYNCHRONOUS_OPCODES = frozenset({"wgmma", "tcgen05"})


class Uses:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._readers: dict[_Content, list[Operation]] = defaultdict(list)
        for operation in definitions.flow.operations:
            for register in dict.fromkeys(operation.reads):
                self._readers[definitions.before(operation, register), register].append(operation)
        self._showing_through = self._behind(list(self._readers))
        self.asynchronous = _asynchronous_registers(definitions)
        self.pinned = self.asynchronous | _registers_in(definitions.flow.routine.results)  # read, but not by name

    def _behind(self, pending: list[_Content]) -> set[_Content]:
        found: set[_Content] = set()
        while pending:
            definition, register = pending.pop()
            new = {(earlier, register) for earlier in self._definitions.overwritten(definition, register)} - found
            found |= new
            pending += new
        return found

    def readers(self, writer: Operation, register: Register) -> Sequence[Operation]:
        """Those for which this write is the last on every path."""
        return self._readers.get((writer, register), ())

    def escapes(self, writer: Operation, register: Register) -> bool:
        """Whether others than `readers` may see the write: where ways meet, past a guarded write, or in a caller."""
        return register in self.pinned or (writer, register) in self._showing_through

    def is_read(self, writer: Operation, register: Register) -> bool:
        return bool(self.readers(writer, register)) or self.escapes(writer, register)

    def past_copies(self, writer: Operation, register: Register) -> Iterator[tuple[Operation, Register]]:
        """The readers of the value and of its copies, each with the register in which it finds it."""
        pending = [(writer, register)]
        while pending:
            writer, register = pending.pop()
            for reader in self.readers(writer, register):
                if is_copy(reader):
                    pending.append((reader, reader.writes[0]))
                else:
                    yield reader, register


def _asynchronous_registers(definitions: Definitions) -> frozenset[Register]:
    starters = (operation for operation in definitions.flow.operations if operation.opcode in _ASYNCHRONOUS_OPCODES)
    vectors = [operand for operation in starters for operand in operation.operands if isinstance(operand, Vector)]
    return _registers_in(vectors)


def _registers_in(operands: Sequence[Operand]) -> frozenset[Register]:
    return frozenset(atom for operand in operands for atom in atoms(operand) if isinstance(atom, Register))


def is_copy(operation: Operation) -> bool:
    """Whether it is an unguarded move of one whole register to another."""
    if operation.opcode != "mov" or operation.form is None or operation.guard is not None:
        return False
    return all(isinstance(operand, Register) for operand in operation.operands)


def producer(definitions: Definitions, reader: Operation, operand: Operand) -> Operation | None:
    """The one unguarded operation that made the operand's value, looking through copies."""
    while isinstance(operand, Register) and (writer := definitions.sole_writer(reader, operand)):
        if not is_copy(writer):
            return writer
        reader, operand = writer, writer.operands[1]
    return None


def literal_of(definitions: Definitions, reader: Operation, operand: Operand) -> Integer | Float | None:
    """The operand if it is a constant, or the constant that was moved into it."""
    if (writer := producer(definitions, reader, operand)) and writer.opcode == "mov" and writer.form is not None:
        operand = writer.operands[1] if isinstance(writer.operands[0], Register) else operand
    return operand if isinstance(operand, Integer | Float) else None
