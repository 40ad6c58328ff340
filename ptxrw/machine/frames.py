"""A call's registers, and an operation under way in some of its lanes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Result, Step
from ptxrw.ir.symbols import Register, Variable
from ptxrw.machine.code import DecodedOperation, DecodedRoutine
from ptxrw.machine.domain import Domain, Purpose, picked, spread
from ptxrw.machine.faults import Fault, FaultError, FaultKind
from ptxrw.machine.regions import Region
from ptxrw.machine.threads import Flags, Indices
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term

if TYPE_CHECKING:
    from ptxrw.machine.batch import Batch

_serials = itertools.count()


class Registers:
    """An array for each register, over all lanes of the batch. Lanes are always named in ascending order."""

    def __init__(self, domain: Domain, lane_count: int) -> None:
        self._domain = domain
        self._lane_count = lane_count
        self.contents: dict[Register, Lanes] = {}
        self._unshared: set[Register] = set()  # whose arrays nobody else holds, so that they may be changed in place

    def _content(self, register: Register) -> Lanes:
        if register not in self.contents:
            self.contents[register] = self._domain.undefined(register.type.width, self._lane_count)
        return self.contents[register]

    def read(self, register: Register, lanes: Indices) -> Lanes:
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
            self.contents[register] = spread(self._content(register), self._lane_count).copy()
            self._unshared.add(register)
        self.contents[register][lanes] = values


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


class InstructionContext:
    """Methods that give values give an entry for each of `lanes`, or one for all. A *row* is an index into `lanes`."""

    __slots__ = ("action", "batch", "done", "frame", "lanes", "results")

    def __init__(self, batch: Batch, frame: Frame, action: DecodedOperation, lanes: Indices) -> None:
        self.batch = batch
        self.frame = frame
        self.action = action
        self.lanes = lanes
        self.results: dict[Term, Lanes] = {}  # of the steps so far, and the undefined bits that they have used
        self.done = 0  # how many of the action's effects have begun

    @property
    def operation(self) -> Operation:
        return self.action.operation

    @property
    def current_step(self) -> Step | None:
        """The last effect that has begun."""
        return self.action.effects[self.done - 1] if self.action.effects and self.done else None

    def narrowed(self, rows: Indices) -> InstructionContext:
        """The same in some of the lanes."""
        part = InstructionContext(self.batch, self.frame, self.action, self.lanes[rows])
        part.results = {term: picked(values, rows) for term, values in self.results.items()}
        part.done = self.done
        return part

    def where(self, holds: Flags) -> InstructionContext | None:
        """The same in the lanes for which this holds, if there are any."""
        count = np.count_nonzero(holds)
        if count == len(holds):
            return self
        return self.narrowed(np.flatnonzero(holds)) if count else None

    def values(self, terms: Sequence[Term]) -> list[Lanes]:
        return self.batch.domain.evaluate(terms, self._input)

    def value(self, term: Term) -> Lanes:
        return self.values((term,))[0]

    def numbers(self, term: Term, need: Purpose) -> Lanes:
        return self.batch.domain.numbers(self.value(term), need, self)

    def integers(self, term: Term, need: Purpose) -> Indices:
        """One for each lane."""
        return spread(self.numbers(term, need), len(self.lanes)).view(np.int64)

    def holds(self, condition: Term) -> Flags:
        return self.numbers(condition, Purpose.CONDITION).astype(np.bool_)

    def give(self, result: Term, numbers: Indices | Flags | Lanes) -> None:
        self.results[result] = self.batch.domain.of_numbers(numbers.astype(np.uint64), result.width)

    def _input(self, term: Term) -> Lanes:
        key = term.attribute
        if type(key) is Register:
            return self.frame.registers.read(key, self.lanes)
        if term.operator is Operator.UNDEFINED or type(key) is Result:
            if term not in self.results:
                self.results[term] = self.batch.domain.undefined(term.width, len(self.lanes))
            return self.results[term]
        return picked(self.batch.fixed_value(term, self.frame), self.lanes)

    def fault(self, kind: FaultKind, row: int, message: str, address: int | None = None) -> FaultError:
        culprit = self.batch.threads.identify(int(self.lanes[row]))
        return FaultError(Fault(kind, self.operation, culprit, message, address))


def first(flags: Flags) -> int:
    """The first row where this holds."""
    return int(flags.argmax())
