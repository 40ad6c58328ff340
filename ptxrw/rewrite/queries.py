"""Who reads what a write leaves, worked out for a register when it is first asked about."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.ir.symbols import Register, registers_of
from ptxrw.isa.forms import Spelling
from ptxrw.isa.operands import Operand, Vector, atoms
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Subject
from ptxrw.syntax.tree import Float, Integer
from ptxrw.terms.normal import Normaliser

# These go on reading and writing their vector operands until a later instruction waits for them.
_ASYNCHRONOUS_OPCODES = frozenset({"wgmma", "tcgen05"})


class _Reads(NamedTuple):
    direct: Mapping[Definition, Sequence[PtxOperation]]
    showing_through: set[Definition]


class Uses:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._reads: dict[Register, _Reads] = {}
        self.asynchronous = _asynchronous_registers(definitions)
        self.pinned = self.asynchronous | set(registers_of(definitions.flow.routine.results))  # read, but not by name

    def _reads_of(self, register: Register) -> _Reads:
        if register not in self._reads:
            direct = defaultdict(list)
            for reader in dict.fromkeys(self._definitions.readers[register]):
                direct[self._definitions.before(reader, register)].append(reader)
            self._reads[register] = _Reads(direct, self._behind(list(direct), register))
        return self._reads[register]

    def _behind(self, pending: list[Definition], register: Register) -> set[Definition]:
        found: set[Definition] = set()
        while pending:
            new = set(self._definitions.overwritten(pending.pop(), register)) - found
            found |= new
            pending += new
        return found

    def readers(self, writer: PtxOperation, register: Register) -> Sequence[PtxOperation]:
        """Those for which this write is the last on every path."""
        return self._reads_of(register).direct.get(writer, ())

    def escapes(self, writer: PtxOperation, register: Register) -> bool:
        """Whether others than `readers` may see the write: where ways meet, past a guarded write, or in a caller."""
        return register in self.pinned or writer in self._reads_of(register).showing_through

    def is_read(self, writer: PtxOperation, register: Register) -> bool:
        return bool(self.readers(writer, register)) or self.escapes(writer, register)

    def past_copies(self, writer: PtxOperation, register: Register) -> Iterator[tuple[PtxOperation, Register]]:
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
    starters = definitions.flow.routine.operations_where(lambda operation: operation.opcode in _ASYNCHRONOUS_OPCODES)
    vectors = [operand for operation in starters for operand in operation.operands if isinstance(operand, Vector)]
    return _registers_in(vectors)


def _registers_in(operands: Sequence[Operand]) -> frozenset[Register]:
    return frozenset(atom for operand in operands for atom in atoms(operand) if isinstance(atom, Register))


def is_copy(operation: PtxOperation) -> bool:
    """Whether it is an unguarded move of one whole register to another."""
    if operation.opcode != "mov" or operation.form is None or operation.guard is not None:
        return False
    return all(isinstance(operand, Register) for operand in operation.operands)


def producer(definitions: Definitions, reader: PtxOperation, operand: Operand) -> PtxOperation | None:
    """The one unguarded operation that made the operand's value, looking through copies."""
    while isinstance(operand, Register) and (writer := definitions.sole_writer(reader, operand)):
        if not is_copy(writer):
            return writer
        reader, operand = writer, writer.operands[1]
    return None


def literal_of(definitions: Definitions, reader: PtxOperation, operand: Operand) -> Integer | Float | None:
    """The operand if it is a constant, or the constant that was moved into it."""
    if (writer := producer(definitions, reader, operand)) and writer.opcode == "mov" and writer.form is not None:
        operand = writer.operands[1] if isinstance(writer.operands[0], Register) else operand
    return operand if isinstance(operand, Integer | Float) else None


def uses(subject: Subject) -> Uses:
    return Uses(subject.definitions)


def operations_named(subject: Subject, *opcodes: str) -> list[PtxOperation]:
    """The reachable operations with one of these opcodes, as far as they have a form."""
    return subject.flow.operations_where(lambda operation: operation.opcode in opcodes)


def operations_spelled(subject: Subject, spelling: Spelling) -> Sequence[PtxOperation]:
    """The reachable ones."""
    return subject.shared(_by_spelling).get(spelling_key(spelling), ())


def spelling_key(spelling: Spelling) -> Hashable:
    """Modifiers may come in any order, but for types."""
    return spelling.opcode, frozenset(spelling.modifiers), spelling.types


def _by_spelling(subject: Subject) -> Mapping[Hashable, Sequence[PtxOperation]]:
    index = defaultdict(list)
    for operation in subject.flow.operations:
        index[spelling_key(operation.spelling)].append(operation)
    return index


def normaliser(subject: Subject) -> Normaliser:
    """It knows what holds on every launch, and nothing else."""
    return Normaliser(launch_facts(subject.routine), subject.deadline)
