"""One version of a routine, seen as a sequence of events with pure computation between them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from ptxrw.analysis.control_flow import Block, ControlFlow, Loop
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.values import LoopPhi, Values
from ptxrw.ir.effects import CARRY_EFFECTS, Effect, Trait
from ptxrw.ir.program import Operation, Program
from ptxrw.ir.steps import Assign, Atomic, Jump, Leave, MemoryLoad, Precondition, Step
from ptxrw.ir.structure import outline, terms_in
from ptxrw.ir.symbols import Callee, Register, Symbol, Target, Variable
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs

_TRANSFERS = Trait.BRANCHES | Trait.LEAVES


@dataclass(frozen=True, eq=False)
class EditEvent:
    """An operation that does more than compute registers, or the start of a loop's iteration.

    Two events of the same shape have the same effect if their operands are equal.
    """

    block: Block
    operation: Operation | None  # None for the start of an iteration
    shape: Hashable
    is_removable: bool = False  # once nothing uses its results


class _BlockwiseFlow(ControlFlow):
    """Treats every block as a loop header, so that `Values` gives a register a new symbol at each join."""

    is_reducible = True

    @cached_property
    def loops(self) -> dict[Block, Loop]:
        return {block: Loop(block, (), frozenset({block})) for block in self.order}


class RoutineVersion:
    """The routine before or after the edit. It is `blockwise` if either version has an irreducible loop."""

    def __init__(self, program: Program, flow: ControlFlow, *, blockwise: bool) -> None:
        self.routine = routine = flow.routine
        self.blockwise = blockwise
        self.flow = _BlockwiseFlow(routine) if blockwise else flow
        self.values = Values(Definitions(self.flow))
        named = (*routine.results, *routine.parameters, *routine.variables, *program.variables.values())
        self.storage = [part for each in named for part in (each if isinstance(each, tuple) else (each,))]
        self._storage_numbers = {atom: number for number, atom in enumerate(self.storage)}
        self._is_computation: dict[Hashable, bool] = {}

    @cached_property
    def blocks(self) -> list[Block]:
        """The blocks in a topological order of the forward edges, as close to the order of the text as possible."""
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
                events.append(EditEvent(block, operation, shape, _is_removable(operation, steps)))
        return events

    def loops_around(self, operation: Operation, renamed: Mapping[Block, Block] | None = None) -> set[Block | None]:
        """Returns the headers of the enclosing loops, or their counterparts in the other version."""
        headers = (loop.header for loop in self.flow.loops_around(self.flow.block_of(operation)))
        return {header if renamed is None else renamed.get(header) for header in headers}

    def condition(self, event: EditEvent) -> Term:
        if event.operation is None:
            return self.values.reaches(event.block)
        return self.values.guard(event.operation) if self.blockwise else self.values.runs(event.operation)

    def operands(self, operation: Operation) -> list[tuple[str, Term]]:
        """Returns an event's inputs and the symbols of its results, each with its name in messages."""
        unmodelled = _unmodelled_sources(operation, operation.steps())
        contents = [(f"operand {register}", self.values.before(operation, register)) for register in unmodelled]
        return [*terms_in(_effects_in(self.values.steps(operation) or ())), *contents]

    def content(self, phi: LoopPhi) -> Term:
        """Returns the register at the start of its block: a symbol, unless it is the same on every entry."""
        block, register = phi.header, phi.register
        if not block.operations:
            return self.values.at_end(block, register)
        return self.values.before(block.operations[0], register)

    def takes_edge(self, source: Block, target: Block) -> Term:
        """Returns the condition under which the thread takes that edge."""
        taken = self.values.takes(source, target)
        return taken if self.blockwise else self.values.reaches(source) & taken

    @cached_property
    def _held_registers(self) -> set[Register]:
        return {register for operation in self.operations for register in operation.held_registers}

    def _is_event(self, operation: Operation) -> bool:
        held = self._held_registers
        if held and not held.isdisjoint((*operation.reads, *operation.writes)):
            return True
        if operation.traits & _TRANSFERS and _is_branch_or_return(operation, operation.steps()):
            # Where it leads shows in the conditions of other events. Only its precondition needs an event.
            return needs_uniform_guard(operation)
        if operation.signature not in self._is_computation:
            steps = None if operation.effects & ~CARRY_EFFECTS else operation.steps()
            self._is_computation[operation.signature] = steps is not None and not _effects_in(steps)
        # A computation that can be undefined must keep its operands, even if nothing uses its result.
        requirements = operation.requirements() if self._is_computation[operation.signature] else None
        return requirements is None or any(each.kind is not Precondition.STATE_SPACE for each in requirements)

    def _shape(self, operation: Operation, steps: tuple[Step, ...] | None) -> Hashable:
        """Returns all that must agree between two events, other than the values of their terms."""
        held = tuple(
            tuple(register.name for register in registers if register in self._held_registers)
            for registers in (operation.reads, operation.writes)
        )
        if not steps:
            # Nothing is known of it, so it has to name one register twice wherever its counterpart does.
            registers = (*operation.sources, *operation.writes)
            return operation.kind, outline(operation.operands, self._key), tuple(map(registers.index, registers)), held
        # An edit moves the targets of a jump, so only their number counts.
        effects = tuple(len(step.positions) if isinstance(step, Jump) else step for step in _effects_in(steps))
        callees = tuple(symbol for symbol in operation.symbols() if isinstance(symbol, Callee))
        structure = outline((effects, callees, _unmodelled_sources(operation, steps)), self._key)
        # An atomic that discards its result is a reduction, through which no fence acquires.
        may_acquire = bool(operation.writes) and any(isinstance(step, Atomic) for step in steps)
        return (operation.untyped_kind if effects else None), structure, held, may_acquire

    def _key(self, leaf: Symbol | Term) -> Hashable:
        """Returns the part of a symbol or a term that belongs to a shape."""
        match leaf:
            case Term():
                return leaf.width
            case Register():
                return leaf.type
            case Variable():
                return Variable, self._storage_numbers[leaf]
            case Callee():
                return leaf.name, leaf.prototype
            case Target():
                return Target
        return leaf


def needs_uniform_guard(operation: Operation) -> bool:
    """Whether the lanes that reach the operation must agree on its guard. Opaque control flow may require that."""
    if operation.guard is None:
        return False
    required = any(requirement.kind is Precondition.UNIFORM_GUARD for requirement in operation.requirements())
    return required or (Effect.CONTROL in operation.effects and operation.steps() is None)


def _effects_in(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    return tuple(step for step in steps if not isinstance(step, Assign))


def _is_branch_or_return(operation: Operation, steps: tuple[Step, ...] | None) -> bool:
    """Whether the operation is a direct branch, whose only operand is its target, or a return."""
    match steps:
        case (Jump(),):
            return len(operation.operands) == 1
        case (Leave(how),):
            return how == "ret"
    return False


def _unmodelled_sources(operation: Operation, steps: tuple[Step, ...] | None) -> tuple[Register, ...]:
    """Returns the registers that the operation reads and that no step mentions, such as a cache policy."""
    modelled = {leaf.attribute for leaf in inputs(term for _, term in terms_in(steps))}
    return tuple(register for register in operation.sources if register not in modelled)


def _is_removable(operation: Operation, steps: tuple[Step, ...] | None) -> bool:
    effects = operation.effects & ~CARRY_EFFECTS
    if effects == Effect.READS_MEMORY and steps:
        return all(isinstance(step, MemoryLoad) and step.access.order == "weak" for step in _effects_in(steps))
    return not effects or (effects == Effect.CONTROL and _is_branch_or_return(operation, steps))
