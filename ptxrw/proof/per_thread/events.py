"""Events: operations that other threads or the hardware take part in, and opaque ones."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.matrices import MatMul, Redistribute
from ptxrw.ir.program import Operation, Program
from ptxrw.ir.spaces import lies_in
from ptxrw.ir.steps import (
    Access,
    Assign,
    Atomic,
    Barrier,
    Exchange,
    Fence,
    MemoryLoad,
    MemoryStore,
    Result,
    Sample,
    Step,
)
from ptxrw.ir.structure import map_terms, outline, terms_in
from ptxrw.ir.symbols import CARRY, Callee, Register, Special, Symbol, Target, content
from ptxrw.proof.per_thread.code import ProgramPoint
from ptxrw.proof.per_thread.contents import VERSION_WIDTH
from ptxrw.proof.per_thread.preconditions import ThreadRequirements
from ptxrw.proof.per_thread.regions import AbstractRegion, NoRegion
from ptxrw.proof.per_thread.state import ThreadState
from ptxrw.proof.per_thread.thread import Arrival, SymbolicThread
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, constant, symbol
from ptxrw.terms.walk import Substitution, inputs
from ptxrw.undecided import UndecidedError

# The kind of an operation adds nothing to these.
_SAID_BY_STEPS = (MemoryLoad, MemoryStore, Atomic, Exchange, Barrier, Fence, MatMul, Redistribute)
_TOUCHING_MEMORY = Effect.READS_MEMORY | Effect.WRITES_MEMORY | Effect.SYNCHRONISES | Effect.OTHER
_UNORDERED = ("weak", "volatile", "relaxed")


class Event:
    """Splits an event into a shape and operands. Equal shapes, operands and memory give equal results."""

    def __init__(self, thread: SymbolicThread, point: ProgramPoint, state: ThreadState) -> None:
        operation = thread.slot_at(point)
        assert isinstance(operation, Operation)
        if Trait.HOLDS_REGISTERS in operation.traits:
            reason = f"{operation.kind} uses registers asynchronously, so both kernels must be alike around it"
            raise UndecidedError(reason)
        self.operation = operation
        self.operands: list[Term] = []
        self.facts: list[Term] = []  # what holds wherever it runs
        self._thread, self._point = thread, point
        self._steps = _with_results_in_order(thread.code_at(point).steps(operation))
        self._value = thread.evaluator(state, {})
        self._effects: list[Step] = [step for step in self._steps or () if not isinstance(step, Assign)]
        if thread.env.memory_model.is_translation:
            self._effects = [_as_in_machine_code(step, thread.side.program) for step in self._effects]
        self.shape = self._opaque_shape() if not self._steps else self._modelled_shape()
        # Opaque events pair only with their like, which requires the same.
        self.requirements = ThreadRequirements(operation, self._value, thread.env.memory_model) if self._steps else None

    @property
    def is_convergent(self) -> bool:
        """Whether threads must meet at this very instruction."""
        return Effect.EXCHANGES in self.operation.effects or any(isinstance(step, Barrier) for step in self._effects)

    @property
    def orders_memory(self) -> bool:
        if not self._steps:
            return bool(self.operation.effects & _TOUCHING_MEMORY)
        return any(
            step.orders_memory if isinstance(step, Exchange) else not _stays_in_registers(step)
            for step in self._effects
        )

    def completed(self, state: ThreadState, results: dict[Hashable, Term]) -> Arrival:
        """Moves the state past the event. Missing `results` are added, so the sides share them through one dict."""
        thread, fresh = self._thread, self._thread.env.fresh

        def result(key: Hashable, width: int) -> Term:
            if key not in results:
                results[key] = fresh.symbol(width, NoRegion.UNKNOWN)
            return results[key]

        if self._steps is None:
            for index, register in enumerate(self.operation.writes):
                state.registers[register] = result(index, register.type.width)
        else:
            leaves = inputs(step.value for step in self._steps if isinstance(step, Assign))
            given = [leaf for leaf in leaves if isinstance(leaf.attribute, Result) and leaf.operator is Operator.SYMBOL]
            value = thread.evaluator(state, {leaf: result(leaf, leaf.width) for leaf in given})
            thread.assign(self._steps, value, state)
        if self.orders_memory:
            state.epoch = result("epoch", VERSION_WIDTH)
            state.memory = {
                region: held for region, held in state.memory.items() if region.is_private or region.is_constant
            }
        return thread.after(self._point, self.operation), state

    def _modelled_shape(self) -> Hashable:
        if any(isinstance(step, Exchange) and step.members is None for step in self._effects):
            raise UndecidedError(f"the result of {self.operation.kind} depends on which lanes happen to run together")
        shapes = tuple(map(self._shape_of_step, self._effects))
        is_complete = all(isinstance(step, _SAID_BY_STEPS) for step in self._effects)
        # A fence acquires through an atomic that returns a value, even an unused one, and never through a reduction.
        may_acquire = self._thread.env.memory_model.has_fences and any(isinstance(s, Atomic) for s in self._effects)
        return shapes, None if is_complete else self.operation.kind, may_acquire and bool(self.operation.writes)

    def _shape_of_step(self, step: Step) -> Hashable:
        memory_model, target = self._thread.env.memory_model, None
        if isinstance(step, MemoryLoad | MemoryStore | Atomic):
            address = self._value(step.access.address)
            region, offset = memory_model.locate(replace(step.access, address=address))
            if step.access.space == "generic" and region.space == "global":
                self.facts.append(lies_in(address, "global"))
            self._note_access(region, step.access, writes=not isinstance(step, MemoryLoad))
            self.operands.append(offset)
            target = region, memory_model.preconditions(step.access, region)
            step = replace(
                step, access=replace(step.access, space="generic", address=constant(0, 64), within_block=False)
            )
        elif not _stays_in_registers(step) and not (isinstance(step, Barrier) and step.level == "block"):
            memory_model.note_write(None)
        return target, map_terms(step, self._operand)

    def _note_access(self, region: AbstractRegion, access: Access, *, writes: bool) -> None:
        if region.is_private:
            raise UndecidedError(f"{self.operation.kind} is used on local memory")
        memory_model = self._thread.env.memory_model
        if access.order not in _UNORDERED:
            memory_model.note_write(None)
        if writes or not region.is_constant:
            memory_model.note_write(region)

    def _operand(self, term: Term) -> Term:
        """Adds the term's value to the operands, and returns a placeholder of its width for the shape."""
        self.operands.append(self._value(term))
        return constant(0, term.width)

    def _opaque_shape(self) -> Hashable:
        operation = self.operation
        if not operation.is_known or Effect.CONTROL in operation.effects:
            raise UndecidedError(f"{operation.kind} is not modelled in this form")
        if self.orders_memory:
            self._thread.env.memory_model.note_write(None)
        operands = self._outline_of_operands()
        provenances = map(self._thread.env.memory_model.provenance_of, self.operands)
        if self.orders_memory and any(
            isinstance(provenance, AbstractRegion) and provenance.is_private for provenance in provenances
        ):
            raise UndecidedError(f"{operation.kind} is given the address of local memory")
        return operation.kind, operands, tuple(map(operation.writes.index, operation.writes))

    def _outline_of_operands(self) -> Hashable:
        operation = self.operation
        if operation.unresolved or any(isinstance(each, Callee | Target) for each in operation.symbols()):
            raise UndecidedError(f"an operand of {operation.kind} is not modelled")
        # Destinations come first, so the mentions of a register that are not reads are its first ones.
        only_written = Counter[Hashable](operation.symbols()) - Counter[Hashable](operation.sources)

        def key_of(named: Symbol | Term) -> Hashable:
            if isinstance(named, Register) and only_written[named]:
                only_written[named] -= 1
                return named.type.width
            return self._operand(content(named) if isinstance(named, Register | Special) else symbol(named, 64))

        if CARRY in operation.sources:
            self._operand(content(CARRY))
        return outline(operation.operands, key_of)


def _with_results_in_order(steps: tuple[Step, ...] | None) -> tuple[Step, ...] | None:
    """Numbers the results as they occur, so that two front ends give like steps the same ones."""
    effects = tuple(step for step in steps or () if not isinstance(step, Assign))
    leaves = (leaf for _, term in terms_in(effects) for leaf in inputs([term]))
    results = dict.fromkeys(
        leaf for leaf in leaves if isinstance(leaf.attribute, Result) and leaf.operator is Operator.SYMBOL
    )
    numbered = {leaf: symbol(Result(number), leaf.width) for number, leaf in enumerate(results)}
    return map_terms(steps, Substitution(lambda leaf: numbered.get(leaf, leaf)))


def _as_in_machine_code(step: Step, program: Program) -> Step:
    """Machine code names no members where the whole warp meets, and its lanes meet at one instruction."""
    if not isinstance(step, Exchange):
        return step
    is_whole_warp = step.members is None and program.is_machine_code
    return replace(step, members=constant(-1, WARP_SIZE) if is_whole_warp else step.members, aligned=True)


def _stays_in_registers(step: Step) -> bool:
    return not step.shared_tiles if isinstance(step, MatMul) else isinstance(step, Exchange | Sample | Redistribute)
