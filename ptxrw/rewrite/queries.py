"""The questions that rules ask about PTX. Functions that take only a subject are for `subject.shared`."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.analysis.launch_facts import launch_facts
from ptxrw.ir.effects import Trait
from ptxrw.ir.symbols import Register, registers_of
from ptxrw.isa.forms import Spelling
from ptxrw.isa.operands import Operand
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Subject
from ptxrw.syntax.tree import Float, Integer
from ptxrw.terms.normal import Normaliser


class _Reads(NamedTuple):
    direct: Mapping[Definition[PtxOperation], Sequence[PtxOperation]]
    indirect: set[Definition[PtxOperation]]


class Uses:
    """Tells which operations read a write. It is worked out for a register when that is first asked about."""

    def __init__(self, definitions: Definitions[PtxOperation]) -> None:
        self._definitions = definitions
        self._reads: dict[Register, _Reads] = {}
        holders = definitions.flow.routine.operations_where(lambda each: Trait.HOLDS_REGISTERS in each.traits)
        self.asynchronous = frozenset(register for holder in holders for register in holder.held_registers)
        self.pinned = self.asynchronous | set(registers_of(definitions.flow.routine.results))  # read, but not by name

    def _reads_of(self, register: Register) -> _Reads:
        if register not in self._reads:
            direct = defaultdict(list)
            for reader in dict.fromkeys(self._definitions.readers[register]):
                direct[self._definitions.before(reader, register)].append(reader)
            overwritten = partial(self._definitions.overwritten, register=register)
            indirect = reachable((earlier for each in direct for earlier in overwritten(each)), overwritten)
            self._reads[register] = _Reads(direct, set(indirect))
        return self._reads[register]

    def readers(self, writer: PtxOperation, register: Register) -> Sequence[PtxOperation]:
        """Returns the readers for which this write is the last one on every path."""
        return self._reads_of(register).direct.get(writer, ())

    def escapes(self, writer: PtxOperation, register: Register) -> bool:
        """Whether more than its `readers` may see the write: after a join, past a guarded write, or in a caller."""
        return register in self.pinned or writer in self._reads_of(register).indirect

    def is_read(self, writer: PtxOperation, register: Register) -> bool:
        return bool(self.readers(writer, register)) or self.escapes(writer, register)

    def past_copies(self, writer: PtxOperation, register: Register) -> Iterator[tuple[PtxOperation, Register]]:
        """Yields the readers of the value and of its copies, each with the register in which it finds the value."""
        pending = [(writer, register)]
        while pending:
            writer, register = pending.pop()
            for reader in self.readers(writer, register):
                if is_copy(reader):
                    pending.append((reader, reader.writes[0]))
                else:
                    yield reader, register


def is_copy(operation: PtxOperation) -> bool:
    """Whether the operation is an unguarded move of one whole register to another."""
    if operation.opcode != "mov" or operation.form is None or operation.guard is not None:
        return False
    return all(isinstance(operand, Register) for operand in operation.operands)


def producer(definitions: Definitions[PtxOperation], reader: PtxOperation, operand: Operand) -> PtxOperation | None:
    """Returns the one unguarded operation that made the operand's value, looking through copies."""
    while isinstance(operand, Register) and (writer := definitions.sole_writer(reader, operand)):
        if not is_copy(writer):
            return writer
        reader, operand = writer, writer.operands[1]
    return None


def literal_of(
    definitions: Definitions[PtxOperation], reader: PtxOperation, operand: Operand
) -> Integer | Float | None:
    """Returns the operand if it is a constant, or else the constant that was moved into it."""
    if (writer := producer(definitions, reader, operand)) and writer.opcode == "mov" and writer.form is not None:
        operand = writer.operands[1] if isinstance(writer.operands[0], Register) else operand
    return operand if isinstance(operand, Integer | Float) else None


def uses(subject: Subject) -> Uses:
    return Uses(subject.definitions)


def operations_named(subject: Subject, *opcodes: str) -> list[PtxOperation]:
    """Returns the reachable, known operations with one of these opcodes."""
    return subject.flow.operations_where(lambda operation: operation.opcode in opcodes)


def operations_spelled(subject: Subject, spelling: Spelling) -> Sequence[PtxOperation]:
    """Returns the reachable operations with this spelling."""
    return subject.shared(_by_spelling).get(spelling_key(spelling), ())


def spelling_key(spelling: Spelling) -> Hashable:
    """Returns a key that ignores the order of modifiers, except for types."""
    return spelling.opcode, frozenset(spelling.modifiers), spelling.types


def _by_spelling(subject: Subject) -> Mapping[Hashable, Sequence[PtxOperation]]:
    index = defaultdict(list)
    for operation in subject.flow.operations:
        index[spelling_key(operation.spelling)].append(operation)
    return index


def normaliser(subject: Subject) -> Normaliser:
    """Returns a normaliser that knows what holds on every launch, and nothing else."""
    return Normaliser(launch_facts(subject.routine), subject.deadline)
