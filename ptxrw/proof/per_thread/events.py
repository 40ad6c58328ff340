"""Operations in which others take part. Two of one shape, given equal operands and memory, have equal results."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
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
from ptxrw.ir.structure import map_terms
from ptxrw.ir.symbols import Register, Special, Variable, content
from ptxrw.isa.operands import Address, Displaced, Negated, Operand, Pair, Sink, Vector
from ptxrw.proof.per_thread.code import Place
from ptxrw.proof.per_thread.contents import VERSION_WIDTH
from ptxrw.proof.per_thread.regions import AbstractRegion, Unplaced
from ptxrw.proof.per_thread.state import ThreadState
from ptxrw.proof.per_thread.thread import Arrival, Thread
from ptxrw.syntax.tree import Float, Integer
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, constant, symbol
from ptxrw.terms.walk import inputs
from ptxrw.undecided import UndecidedError

_SAID_BY_STEPS = (MemoryLoad, MemoryStore, Atomic, Exchange, Barrier, Fence)  # for these the spelling adds only .mmio
_WITH_ASYNCHRONOUS_REGISTERS = ("wgmma", "tcgen05")
_TOUCHING_MEMORY = Effect.READS_MEMORY | Effect.WRITES_MEMORY | Effect.SYNCHRONISES | Effect.OTHER
_UNORDERED = ("weak", "volatile", "relaxed")


class Event:
    def __init__(self, thread: Thread, place: Place, state: ThreadState) -> None:
        operation = thread.slot_at(place)
        assert isinstance(operation, Operation)
        self.operation = operation
        self.operands: list[Term] = []
        self.facts: list[Term] = []  # that hold where it runs
        self._thread, self._place = thread, place
        self._steps = thread.code_at(place).steps(operation)
        self._value = thread.evaluator(operation, state, {})
        self._effects = [step for step in self._steps or () if not isinstance(step, Assign)]
        self.shape = self._opaque_shape() if not self._steps else self._modelled_shape()

    @property
    def is_convergent(self) -> bool:
        """Whether threads must meet at this very instruction."""
        return Effect.EXCHANGES in self.operation.effects or any(isinstance(step, Barrier) for step in self._effects)

    @property
    def orders_memory(self) -> bool:
        if not self._steps:
            return bool(self.operation.effects & _TOUCHING_MEMORY)
        return any(
            step.orders_memory if isinstance(step, Exchange) else not isinstance(step, Sample) for step in self._effects
        )

    def completed(self, state: ThreadState, results: dict[Hashable, Term]) -> Arrival:
        """`results` are made up as they are needed, so the two sides share them by sharing the dictionary."""
        thread, names = self._thread, self._thread.world.names

        def result(key: Hashable, width: int) -> Term:
            if key not in results:
                results[key] = names.symbol(width, Unplaced.ANYWHERE)
            return results[key]

        if self._steps is None:
            for index, register in enumerate(self.operation.writes):
                state.registers[register] = result(index, register.type.width)
        else:
            leaves = inputs(step.value for step in self._steps if isinstance(step, Assign))
            given = [leaf for leaf in leaves if isinstance(leaf.attribute, Result) and leaf.operator is Operator.SYMBOL]
            value = thread.evaluator(self.operation, state, {leaf: result(leaf, leaf.width) for leaf in given})
            thread.assign(self._steps, value, state)
        if self.orders_memory:
            state.epoch = result("epoch", VERSION_WIDTH)
            state.memory = {
                region: held for region, held in state.memory.items() if region.is_private or region.is_constant
            }
        return thread.after(self._place, self.operation), state

    def _modelled_shape(self) -> Hashable:
        if any(isinstance(step, Exchange) and step.members is None for step in self._effects):
            raise UndecidedError(
                f"the result of {self.operation.spelling} depends on which lanes happen to run together"
            )
        shapes = tuple(map(self._shape_of_step, self._effects))
        if all(isinstance(step, _SAID_BY_STEPS) for step in self._effects):
            return shapes, "mmio" in self.operation.spelling
        return shapes, self.operation.spelling

    def _shape_of_step(self, step: Step) -> Hashable:
        layout, place = self._thread.world.layout, None
        if isinstance(step, MemoryLoad | MemoryStore | Atomic):
            address = self._value(step.access.address)
            region, offset = layout.locate(replace(step.access, address=address))
            if step.access.space == "generic" and region.space == "global":
                self.facts.append(lies_in(address, "global"))
            self._note_access(region, step.access, writes=not isinstance(step, MemoryLoad))
            self.operands.append(offset)
            place = region, layout.promises(self.operation.spelling, region)
            step = replace(
                step, access=replace(step.access, space="generic", address=constant(0, 64), within_block=False)
            )
        elif not isinstance(step, Exchange | Sample) and not (isinstance(step, Barrier) and step.level == "block"):
            layout.note_write(None)
        return place, map_terms(step, self._operand)

    def _note_access(self, region: AbstractRegion, access: Access, *, writes: bool) -> None:
        if region.is_private:
            raise UndecidedError(f"{self.operation.spelling} is used on local memory")
        layout = self._thread.world.layout
        if access.order not in _UNORDERED:
            layout.note_write(None)
        if writes or not region.is_constant:
            layout.note_write(region)

    def _operand(self, term: Term) -> Term:
        """Lists the term's value, and leaves its width in the shape."""
        self.operands.append(self._value(term))
        return constant(0, term.width)

    def _opaque_shape(self) -> Hashable:
        operation = self.operation
        if operation.form is None or Effect.CONTROL in operation.effects:
            raise UndecidedError(f"{operation.spelling} is not modelled in this form")
        if operation.opcode in _WITH_ASYNCHRONOUS_REGISTERS:
            raise UndecidedError(
                f"{operation.opcode} uses registers asynchronously, so both kernels must be alike around it"
            )
        if self.orders_memory:
            self._thread.world.layout.note_write(None)
        roles = zip(operation.operands, operation.roles, strict=True)
        outlines = [tuple(self._outline(operand, role.read or isinstance(operand, Address))) for operand, role in roles]
        origins = map(self._thread.world.layout.origin_of, self.operands)
        if self.orders_memory and any(isinstance(origin, AbstractRegion) and origin.is_private for origin in origins):
            raise UndecidedError(f"{operation.spelling} is given the address of local memory")
        return operation.spelling, tuple(outlines), tuple(map(operation.writes.index, operation.writes))

    def _outline(self, operand: Operand | None, is_read: bool) -> Iterator[Hashable]:
        match operand:
            case Register() | Special():
                yield self._operand(content(operand)) if is_read else operand.type.width
            case Variable():
                yield self._operand(symbol(operand, 64))
            case Integer() | Float() | Sink() | None:
                yield operand
            case Vector(items) | Pair(items):
                yield isinstance(operand, Pair), *(tuple(self._outline(item, is_read)) for item in items)
            case Address(base, offset, rest):
                yield offset, *(tuple(self._outline(item, is_read)) for item in (base, *rest))
            case Displaced(base, detail) | Negated(base, detail):
                yield detail, *self._outline(base, is_read)
            case _:
                raise UndecidedError(f"an operand of {self.operation.spelling} is not modelled")
