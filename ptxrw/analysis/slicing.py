"""A backward slice: the part of a kernel that decides which accesses its threads make, and how they synchronise.

The criteria are the guards, addresses, masks, counts and preconditions of all operations that have an effect, and the
conditions of all loops. The slice follows registers and control dependences. It does not follow memory, so a load in
it stands for whatever may have been stored. All that lies outside the slice is *data*.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import CARRY_EFFECTS, Effect, Trait
from ptxrw.ir.matrices import MatMul
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import (
    Allocate,
    Assign,
    Barrier,
    Copy,
    Exchange,
    Fence,
    Jump,
    MbarrierInit,
    MbarrierTest,
    MbarrierUpdate,
    MemoryLoad,
    Require,
    Result,
    Step,
    TensorCopy,
)
from ptxrw.ir.structure import accesses_in, flattened, terms_in
from ptxrw.ir.symbols import Register, content
from ptxrw.ir.tensor_memory import TmemLoad, TmemStep, TmemStore
from ptxrw.terms.term import FALSE, Term
from ptxrw.terms.walk import Substitution, inputs

_LONGEST_SPIN = 16  # operations


class AccessSlice:
    """The slice is flow-insensitive: it holds every write of each of its `registers`.

    The predicates that the operations in `conditions` compute are further criteria.
    """

    def __init__(self, flow: ControlFlow, conditions: Collection[Operation] = ()) -> None:
        self.conditions = conditions
        self.registers: set[Register] = set()
        self.operations: set[Operation] = set()
        self.results: dict[Operation, set[Term]] = defaultdict(set)  # those of its steps that each operation needs
        self._flow = flow
        self._blocks: set[Block] = set()
        self._writers: dict[Register, list[Operation]] = defaultdict(list)
        self._pending: list[tuple[Operation, Register | None]] = []
        for operation in flow.operations:
            for written in operation.writes:
                self._writers[written].append(operation)
        self._pending += ((each, None) for each in flow.operations if self._is_criterion(each))
        self._pending += ((each, written) for each in conditions for written in each.writes)
        while self._pending:
            operation, register = self._pending.pop()
            self._add(operation)
            steps = (operation.steps() or ()) if register else ()
            self._need(
                operation, (each.value for each in steps if isinstance(each, Assign) and each.register is register)
            )

    def successor(self, operation: Operation) -> int:
        """Returns where to go on after an operation outside the slice. After a branch, that is where its arms join."""
        if not operation.targets:
            return operation.position + 1
        return self._flow.immediate_post_dominator[self._flow.block_of(operation)].start

    def arms(self, branch: Operation) -> list[Operation]:
        """Returns the operations between a branch outside the slice and its successor. They compute only data."""
        graph, start = self._flow.graph, self._flow.block_of(branch)
        join = self._flow.immediate_post_dominator[start]
        blocks = reachable(graph[start], lambda block: () if block is join else graph[block])
        return [operation for block in blocks if block is not join for operation in block.operations]

    def _is_criterion(self, operation: Operation) -> bool:
        """A forward branch is none: it matters only if something in the slice depends on it."""
        if Trait.BRANCHES in operation.traits and len(operation.targets) == 1:
            is_uniform = operation.guard is not None and bool(operation.requirements())
            has_join = self._flow.block_of(operation) in self._flow.immediate_post_dominator
            return is_uniform or self._is_latch(operation) or not has_join
        has_effect = operation.effects & ~CARRY_EFFECTS != Effect.NONE
        return has_effect or bool(operation.requirements())

    def _is_latch(self, branch: Operation) -> bool:
        block = self._flow.block_of(branch)
        return any(self._flow.is_back_edge(block, successor) for successor in self._flow.graph[block])

    def _add(self, operation: Operation) -> None:
        if operation in self.operations:
            return
        self.operations.add(operation)
        steps = list(flattened(operation.steps()))
        places = [term for step in steps for each in accesses_in(step) for term in (each.address, each.when)]
        places += (term for step in steps if isinstance(step, TensorCopy) for term in step.coordinates)
        required = map(subject_of, operation.requirements())
        self._need(
            operation, [operation.condition(), *places, *required, *(t for s in steps for t in shaping_terms(s))]
        )
        if (block := self._flow.block_of(operation)) not in self._blocks:
            self._blocks.add(block)
            self._pending += ((each.operations[-1], None) for each in self._flow.control_dependences[block])

    def _need(self, operation: Operation, terms: Iterable[Term]) -> None:
        for leaf in inputs(terms):
            if isinstance(register := leaf.attribute, Register):
                if register not in self.registers:
                    self.registers.add(register)
                    self._pending += ((writer, register) for writer in self._writers[register])
            elif isinstance(leaf.attribute, Result) and leaf not in self.results[operation]:
                self.results[operation].add(leaf)
                reads = (read for step in operation.steps() or () if isinstance(step, Exchange) for read in step.reads)
                self._need(operation, (t for read in reads if read.result is leaf for t in (read.value, read.lane)))


def launch_conditions(flow: ControlFlow) -> frozenset[Operation]:
    """Returns the operations that compute a predicate from indices and parameters alone."""
    sources = [each for each in flow.operations if each.writes and not _needs_only_registers_or_parameters(each)]
    on_data = {*sources, *Definitions(flow).downstream(sources)}
    conditions = (each for each in flow.operations if any(register.type.width == 1 for register in each.writes))
    return frozenset(conditions) - on_data


def _needs_only_registers_or_parameters(operation: Operation) -> bool:
    return (steps := operation.steps()) is not None and all(
        isinstance(step, Assign) or (isinstance(step, MemoryLoad) and step.access.space == "param") for step in steps
    )


def subject_of(requirement: Require) -> Term:
    """Returns what decides whether a precondition is met."""
    return requirement.subject if requirement.is_about_lanes else requirement.condition


def shaping_terms(step: Step) -> list[Term]:
    """Returns the terms that decide where a step leads, whom it synchronises with and how much it accesses."""
    terms: list[Term | None]
    match step:
        case Barrier(number=number, count=count):
            terms = [number, count]
        case Exchange(members=members, reads=reads):
            terms = [members, reads[0].lane if len(reads) == 1 else None]
        case MbarrierInit(access, count):
            terms = [access.address, count]
        case MbarrierUpdate(access, expected_bytes, dropped, arrivals):
            terms = [access.address, expected_bytes, dropped, arrivals]
        case MbarrierTest(access, parity):
            terms = [access.address, parity]
        case Copy():
            terms = [step.copied, step.filled, step.byte_mask, *(step.ignored or ())]
        case MatMul(accumulates=accumulates):
            terms = [accumulates, *(term for tile in step.shared_tiles for _, term in terms_in(tile))]
        case TensorCopy(tile=tile):
            terms = [*step.map, *step.offsets, tile.address]
        case Fence(address=address):
            terms = [address]
        case Jump(index=index):
            terms = [index]
        case Allocate(size=size):
            terms = [size]
        case TmemLoad(address) | TmemStore(address):
            terms = [address]
        case _ if isinstance(step, TmemStep):
            terms = [term for _, term in terms_in(step)]
        case _:
            terms = []
    return [term for term in terms if term is not None]


def spins_until_done(test: Operation, flow: ControlFlow) -> bool:
    """Says whether a test of an mbarrier that fails leads straight back to itself, and leaves no trace."""
    known: dict[Term, Term] = {step.done: FALSE for step in test.steps() or () if isinstance(step, MbarrierTest)}
    read: set[Register] = set()
    operations, operation, has_branched = flow.routine.operations, test, False
    for _ in range(_LONGEST_SPIN):
        value_of, steps = Substitution(lambda leaf: known.get(leaf, leaf)), operation.steps()
        holds, position = value_of(operation.condition()).value, operation.position + 1
        read.update(each for each in operation.reads if content(each) not in known)
        if holds is None or steps is None or read.intersection(operation.writes) or (has_branched and operation.writes):
            return False
        has_branched |= bool(operation.targets)
        assigned = {}
        for step in steps if holds else ():
            if isinstance(step, Assign):
                assigned[content(step.register)] = value_of(step.value)
            elif isinstance(step, Jump) and len(step.positions) == 1:
                position = step.positions[0]
            elif operation is not test:
                return False
        known.update(assigned)
        if position in (test.position, len(operations)):
            return position == test.position
        operation = operations[position]
    return False
