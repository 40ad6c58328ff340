"""What a step's handler is given: the operation, the lanes that run it, their registers, and the batch's memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.ir.program import Operation, Program
from ptxrw.ir.spaces import BLOCK_SHARED_STRIDE, Window
from ptxrw.ir.steps import Async, Queue, Result, Step
from ptxrw.ir.symbols import Callee, Register, Special, Variable
from ptxrw.machine.decoding import DecodedOperation, DecodedRoutine
from ptxrw.machine.domain import Domain, Purpose
from ptxrw.machine.faults import Fault, FaultError, FaultKind
from ptxrw.machine.lanes import Flags, Indices, broadcast, picked
from ptxrw.machine.memory.access import AccessError, AccessRequest, GridMemory, Memory, ResolvedAccess
from ptxrw.machine.memory.layout import RESERVED_OFFSETS, WORKSPACE_HALVES
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import Listeners
from ptxrw.machine.settings import Order, Settings
from ptxrw.machine.specials import steady_value
from ptxrw.machine.threads import Threads
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs
from ptxrw.undecided import UndecidedError

_serials = itertools.count()


class Registers:
    """The register file: an array for each register, over all lanes of the batch. Lanes come in ascending order."""

    def __init__(self, domain: Domain, lane_count: int) -> None:
        self._domain = domain
        self._lane_count = lane_count
        self.contents: dict[Register, Lanes] = {}
        self._unshared: set[Register] = set()  # whose arrays nobody else holds, so that they may be changed in place

    def copy(self) -> Registers:
        """Returns registers that share the arrays until either is written."""
        copy = Registers(self._domain, self._lane_count)
        copy.contents = dict(self.contents)
        self._unshared.clear()
        return copy

    def _content(self, register: Register) -> Lanes:
        if register not in self.contents:
            self.contents[register] = self._domain.undefined(register.type.width, self._lane_count)
        return self.contents[register]

    def read(self, register: Register, lanes: Indices) -> Lanes:
        values = self.contents.get(register)
        if values is None:
            values = self._content(register)
        if len(lanes) < len(values):
            return values[lanes]
        self._unshared.discard(register)
        return values

    def write(self, register: Register, lanes: Indices, values: Lanes) -> None:
        if len(lanes) == self._lane_count:
            self.contents[register] = values
            self._unshared.discard(register)
            return
        if register not in self._unshared:
            self.contents[register] = broadcast(self._content(register), self._lane_count).copy()
            self._unshared.add(register)
        self.contents[register][lanes] = values

    def forget(self, register: Register) -> None:
        """Frees a register's array, and so makes it undefined."""
        self.contents.pop(register, None)
        self._unshared.discard(register)


@dataclass(slots=True)
class Allocation:
    """Memory from an `alloca`, and the lanes that have not freed it."""

    number: int
    region: Region
    lanes: Indices


class Frame:
    """One call of a routine, by many lanes at once."""

    def __init__(
        self, code: DecodedRoutine, registers: Registers, lane_count: int, caller: InstructionContext | None = None
    ) -> None:
        self.code = code
        self.registers = registers
        self.caller = caller
        self.remaining = lane_count  # that have neither returned nor exited
        self.serial = next(_serials)
        self.regions: dict[Variable, Region] = {}  # of its `.local` and `.param` variables
        self.allocations: list[Allocation] = []
        self.allocations_made = 0
        self.path: tuple[int, ...] = ()  # the turns of the calls that lead here
        if caller is not None:
            self.path = (*caller.frame.path, caller.frame.code.turns[caller.operation.position])

    def with_callers(self) -> Iterator[Frame]:
        frame = self
        yield frame
        while frame.caller is not None:
            frame = frame.caller.frame
            yield frame


class BatchState:
    """The data that the threads of a batch share. It has no control over which of them run."""

    def __init__(self, program: Program, settings: Settings, memory: GridMemory, threads: Threads) -> None:
        self.program = program
        self.settings = settings
        self.threads = threads
        self.domain = memory.domain
        self.memory = Memory(memory, threads)
        self.observers = settings.observers
        self.listeners = Listeners(settings.observers)
        self.lane_order = slice(None, None, -1 if settings.order is Order.BACKWARD else 1)
        self.time = 0  # instructions issued
        self.changes = 0  # to anything that another thread may be waiting for
        self.private_changes = 0  # to anything else beside registers
        self.inputs_of = cache(lambda term: inputs([term]))
        self._fixed_values: dict[Term, Lanes] = {}

    def region_of(self, frame: Frame, variable: Variable, passed_size: int = 0) -> Region:
        if not self.memory.grid.layout.is_private(variable):
            return self.memory.grid.layout.region_of(variable)
        if variable not in frame.regions:
            size = variable.size or passed_size
            frame.regions[variable] = self.memory.stack.allocate(variable.name, size, alignment=variable.alignment)
        return frame.regions[variable]

    def fixed_value(self, term: Term, frame: Frame) -> Lanes:
        """Returns the value of a special register or an address, in every lane of the batch."""
        key = term.attribute
        if term not in self._fixed_values:
            values = self._fixed_value(key, term.width, frame)
            if isinstance(key, Variable) and key in frame.regions:
                return values
            self._fixed_values[term] = values
        return self._fixed_values[term]

    def _fixed_value(self, key: object, width: int, frame: Frame) -> Lanes:
        domain, layout = self.domain, self.memory.grid.layout
        match key:
            case Special(name) if (numbers := steady_value(name, self.threads)) is not None:
                return domain.of_numbers(numbers.astype(np.uint64), width)
            case Special(name) if name in RESERVED_OFFSETS:
                return self._address(layout.reserved_shared, RESERVED_OFFSETS[name], width)
            # Only a run that may make values up can take the launch to be cooperative.
            case Special(name) if name in WORKSPACE_HALVES and self.settings.stand_in:
                half = layout.grid_workspace.base >> WORKSPACE_HALVES[name] & mask(width)
                return domain.of_numbers(np.array([half], np.uint64), width)
            case Variable():
                return self._address(self.region_of(frame, key), 0, width)
            case Callee(name):
                return domain.handle(layout.function_address(name), width, Purpose.TARGET)
            case Window(space):
                return domain.of_numbers(np.array([layout.windows[space]], np.uint64), width)
        raise UndecidedError(f"the executor has no value for {key}")

    def _address(self, region: Region, offset: int, width: int) -> Lanes:
        is_in_a_cluster = region.space == "shared" and self.threads.geometry.cluster.volume > 1
        ranks = self.threads.rank if is_in_a_cluster else np.zeros(1, np.int64)
        return self.domain.addresses(region, ranks * BLOCK_SHARED_STRIDE + offset, width)


class InstructionContext:
    """An operation that is under way in some lanes.

    The methods that evaluate terms return one entry for each of `lanes`, or a single entry if all agree. A *row* is an
    index into `lanes`.
    """

    __slots__ = ("decoded", "done", "frame", "lanes", "results", "state")

    def __init__(self, state: BatchState, frame: Frame, decoded: DecodedOperation, lanes: Indices) -> None:
        self.state = state
        self.frame = frame
        self.decoded = decoded
        self.lanes = lanes
        self.results: dict[Term, Lanes] = {}  # of the steps so far, and the undefined bits that they have used
        self.done = 0  # how many of the operation's effects have begun

    @property
    def operation(self) -> Operation:
        return self.decoded.operation

    @property
    def current_step(self) -> Step | None:
        return self.decoded.effects[self.done - 1] if self.decoded.effects and self.done else None

    @property
    def queue(self) -> Queue | None:
        """The queue of the asynchronous work whose inner steps are running."""
        return step.queue if isinstance(step := self.current_step, Async) else None

    @property
    def threads(self) -> Threads:
        return self.state.threads

    @property
    def domain(self) -> Domain:
        return self.state.domain

    @property
    def memory(self) -> Memory:
        return self.state.memory

    @property
    def time(self) -> int:
        return self.state.time

    @property
    def program(self) -> Program:
        return self.state.program

    @property
    def flow(self) -> ControlFlow:
        return self.frame.code.flow

    @property
    def caller(self) -> InstructionContext | None:
        return self.frame.caller

    def narrowed(self, rows: Indices) -> InstructionContext:
        """Returns the context of some of the lanes."""
        part = InstructionContext(self.state, self.frame, self.decoded, self.lanes[rows])
        part.results = {term: picked(values, rows) for term, values in self.results.items()}
        part.done = self.done
        return part

    def where(self, holds: Flags) -> InstructionContext | None:
        """Returns the context of the lanes for which the condition holds, if there are any."""
        count = np.count_nonzero(holds)
        if count == len(holds):
            return self
        return self.narrowed(np.flatnonzero(holds)) if count else None

    def values(self, terms: Sequence[Term]) -> list[Lanes]:
        return self.state.domain.evaluate(terms, self.input)

    def value(self, term: Term) -> Lanes:
        return self.state.domain.evaluate((term,), self.input)[0]

    def numbers(self, term: Term, purpose: Purpose) -> Lanes:
        try:
            return self.state.domain.numbers(self.value(term), purpose)
        except UndecidedError as error:
            raise error.at(self.operation.line) from None

    def integers(self, term: Term, purpose: Purpose) -> Indices:
        """Returns one number for each lane, even if all agree."""
        return broadcast(self.numbers(term, purpose), len(self.lanes)).view(np.int64)

    def holds(self, condition: Term) -> Flags:
        return self.numbers(condition, Purpose.CONDITION).astype(np.bool_)

    def give(self, result: Term, numbers: Indices | Flags | Lanes) -> None:
        """Sets a result of the current step."""
        self.results[result] = self.state.domain.of_numbers(numbers.astype(np.uint64), result.width)

    def input(self, term: Term) -> Lanes:
        """Returns the value of a symbol, or of undefined bits."""
        key = term.attribute
        if type(key) is Register:
            return self.frame.registers.read(key, self.lanes)
        if term.operator is Operator.UNDEFINED or type(key) is Result:
            if term not in self.results:
                self.results[term] = self.state.domain.undefined(term.width, len(self.lanes))
            return self.results[term]
        values = self.state.fixed_value(term, self.frame)
        return values if self.lanes is self.state.threads.all else picked(values, self.lanes)

    def resolve(self, request: AccessRequest) -> list[ResolvedAccess]:
        try:
            return self.state.memory.resolve(self.lanes, request)
        except AccessError as error:
            raise self.fault(error.kind, error.row, error.message, error.address) from None

    def note_change(self, *, private: bool = False) -> None:
        """Records that something beside registers has changed. No other thread can be waiting for a private change."""
        if private:
            self.state.private_changes += 1
        else:
            self.state.changes += 1

    def fault(self, kind: FaultKind, row: int, message: str, address: int | None = None) -> FaultError:
        culprit = self.threads.identify(int(self.lanes[row]))
        return FaultError(Fault(kind, self.operation, culprit, message, address))
