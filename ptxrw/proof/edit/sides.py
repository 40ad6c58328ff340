"""One version of a routine, seen as a sequence of events with pure computation between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property

import networkx as nx

from ptxrw.analysis.control_flow import Block, ControlFlow, Loop
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.values import LoopPhi, Values
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation, Program
from ptxrw.ir.steps import Assign, Jump, MemoryLoad, Step
from ptxrw.ir.symbols import Callee, Register, Special, Target, Variable
from ptxrw.ir.types import TYPES, Type
from ptxrw.isa.operands import Group, Vector, atoms
from ptxrw.syntax import tree
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs

_CARRY_EFFECTS = Effect.READS_CARRY | Effect.WRITES_CARRY
# These go on reading and writing their vector operands until a later instruction waits for them.
_ASYNCHRONOUS_OPCODES = frozenset({"wgmma", "tcgen05"})


@dataclass(frozen=True, eq=False)
class EditEvent:
    """An operation that is more than a computation on registers, or with None the start of a loop's iteration.

    Two events of one shape do the same if their operands are equal.
    """

    block: Block
    operation: Operation | None
    shape: Hashable
    dispensable: bool = False


class _BlockwiseFlow(ControlFlow):
    """Calls every block a loop's header, so that `Values` gives a register a new symbol wherever ways meet."""

    is_reducible = True

    @cached_property
    def loops(self) -> dict[Block, Loop]:
        return {block: Loop(block, (), frozenset({block})) for block in self.order}


def _terms_in(part: object, name: str = "") -> Iterator[tuple[str, Term]]:
    """The terms inside steps, each with the name of its field."""
    if isinstance(part, Term):
        yield name, part
    elif isinstance(part, tuple):
        for item in part:
            yield from _terms_in(item, name.removesuffix("s"))
    elif is_dataclass(part) and not isinstance(part, Assign | Variable | Callee | Special):
        for field in fields(part):
            yield from _terms_in(getattr(part, field.name), field.name)


class RoutineVersion:
    def __init__(self, program: Program, flow: ControlFlow, *, blockwise: bool) -> None:
        self.routine = routine = flow.routine
        self.blockwise = blockwise
        self.flow = _BlockwiseFlow(routine) if blockwise else flow
        self.values = Values(Definitions(self.flow))
        named = (*routine.results, *routine.parameters, *routine.variables, *program.variables.values())
        self.storage = [part for each in named for part in (each if isinstance(each, tuple) else (each,))]
        self._storage_numbers = {atom: number for number, atom in enumerate(self.storage)}
        self._text = program.source.text
        self._is_computation: dict[Hashable, bool] = {}

    @cached_property
    def blocks(self) -> list[Block]:
        """In the order of the text, as far as that is an order in which one iteration runs."""
        flow = self.flow
        if self.blockwise:
            return sorted(flow.order, key=lambda block: block.start)
        forward = nx.subgraph_view(flow.graph, filter_edge=lambda source, target: not flow.is_back_edge(source, target))
        return list(nx.lexicographical_topological_sort(forward, key=lambda block: block.start))

    @cached_property
    def operations(self) -> list[Operation]:
        return [operation for block in self.blocks for operation in block.operations]

    @cached_property
    def events(self) -> list[EditEvent]:
        events = []
        for number, block in enumerate(self.blocks):
            if block in self.flow.loops and not self.blockwise:
                events.append(EditEvent(block, None, "loop"))
            for operation in filter(self._is_event, block.operations):
                steps = operation.steps()
                shape = self._shape(operation, steps), number if self.blockwise else None
                events.append(EditEvent(block, operation, shape, _is_dispensable(operation, steps)))
        return events

    def text_of(self, operation: Operation) -> str:
        return self._text[operation.instruction.start : operation.instruction.end]

    def loops_around(self, operation: Operation, renamed: Mapping[Block, Block] | None = None) -> set[Block | None]:
        """Their headers, or what those are called on the other side."""
        headers = (loop.header for loop in self.flow.loops_around(self.flow.block_of(operation)))
        return {header if renamed is None else renamed.get(header) for header in headers}

    def condition(self, event: EditEvent) -> Term:
        if event.operation is None:
            return self.values.reaches(event.block)
        return self.values.guard(event.operation) if self.blockwise else self.values.runs(event.operation)

    def operands(self, operation: Operation) -> list[tuple[str, Term]]:
        """What an event is given, and the names of its results, each with a word for it."""
        unheeded = _unheeded(operation, operation.steps())
        contents = [(f"operand {register}", self.values.before(operation, register)) for register in unheeded]
        return [*_terms_in(self.values.steps(operation)), *contents]

    def content(self, carried: LoopPhi) -> Term:
        """The register at the start of its block: a symbol of its own, unless it is the same on every arrival."""
        block, register = carried.header, carried.register
        if not block.operations:
            return self.values.at_end(block, register)
        return self.values.before(block.operations[0], register)

    def passes(self, source: Block, target: Block) -> Term:
        """Whether the thread goes along that edge."""
        taken = self.values.takes(source, target)
        return taken if self.blockwise else self.values.reaches(source) & taken

    @cached_property
    def _asynchronous_registers(self) -> set[Register]:
        starters = (operation for operation in self.operations if operation.opcode in _ASYNCHRONOUS_OPCODES)
        vectors = (operand for operation in starters for operand in operation.operands if isinstance(operand, Vector))
        return {atom for vector in vectors for atom in atoms(vector) if isinstance(atom, Register)}

    def _is_event(self, operation: Operation) -> bool:
        registers = self._asynchronous_registers
        if registers and not registers.isdisjoint((*operation.reads, *operation.writes)):
            return True
        if operation.form is not None and operation.opcode in ("bra", "ret"):
            # Where they lead is in the conditions of other events, but `.uni` is a promise of its own.
            return ("uni" in operation.spelling and operation.guard is not None) or operation.steps() is None
        if operation.signature not in self._is_computation:
            steps = None if operation.effects & ~_CARRY_EFFECTS else operation.steps()
            is_computation = steps is not None and all(isinstance(step, Assign) for step in steps)
            self._is_computation[operation.signature] = is_computation
        return not self._is_computation[operation.signature]

    def _shape(self, operation: Operation, steps: tuple[Step, ...] | None) -> Hashable:
        asynchronous = tuple(
            tuple(register.name for register in registers if register in self._asynchronous_registers)
            for registers in (operation.reads, operation.writes)
        )
        if not steps:
            # Nothing is known of it, so it has to name one register twice wherever the other does.
            registers = (*_read_by(operation), *operation.writes)
            firsts = tuple(map(registers.index, registers))
            return operation.spelling, self._outline(operation.operands), firsts, asynchronous
        effects = tuple(step for step in steps if not isinstance(step, Assign))
        modifiers = frozenset(operation.spelling.modifiers).difference(TYPES)
        callees = tuple(atom for atom in atoms(Group(operation.operands)) if isinstance(atom, Callee))
        outline = self._outline((effects, callees, _unheeded(operation, steps)))
        return ((operation.opcode, modifiers) if effects else None), outline, asynchronous

    def _outline(self, part: object) -> Hashable:
        """A step or an operand, less the terms and the registers in it."""
        match part:
            case Term():
                return part.width
            case Register():
                return part.type
            case Variable():
                return Variable, self._storage_numbers[part]
            case Callee():
                return part.name, part.function and (part.function.parameters, part.function.results)
            case Target():
                return Target
            case Jump():
                return Jump, len(part.positions)
            case tuple():
                return tuple(map(self._outline, part))
            case _ if is_dataclass(part) and not isinstance(part, Type | tree.Node):
                return type(part).__name__, *(self._outline(getattr(part, field.name)) for field in fields(part))
        return part


def _read_by(operation: Operation) -> list[Register]:
    """Without the guard, which comes last."""
    guards = sum(isinstance(atom, Register) for atom in atoms(operation.guard))
    return list(operation.reads[: len(operation.reads) - guards])


def _unheeded(operation: Operation, steps: tuple[Step, ...] | None) -> tuple[Register, ...]:
    """The registers that are read and that no step mentions, such as a cache policy."""
    assigned = [step.value for step in steps or () if isinstance(step, Assign)]
    heeded = {leaf.attribute for leaf in inputs([*assigned, *(term for _, term in _terms_in(steps))])}
    return tuple(register for register in _read_by(operation) if register not in heeded)


def _is_dispensable(operation: Operation, steps: tuple[Step, ...] | None) -> bool:
    """Whether it may go once nothing uses its results."""
    if not operation.effects & ~_CARRY_EFFECTS:
        return True
    if steps is None or operation.effects & ~_CARRY_EFFECTS not in (Effect.READS_MEMORY, Effect.CONTROL):
        return False
    is_plain_load = all(
        isinstance(step, Assign) or (isinstance(step, MemoryLoad) and step.access.order == "weak") for step in steps
    )
    return operation.opcode in ("bra", "ret") or (operation.opcode in ("ld", "ldu") and is_plain_load)
