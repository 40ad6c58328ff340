"""Runs one side's thread over terms, a block at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.ir.program import Operation, Routine, parameters_of
from ptxrw.ir.steps import Assign, Call, Jump, Leave, MemoryLoad, MemoryStore, Result, Step
from ptxrw.ir.symbols import Callee, Register, Special, Variable
from ptxrw.isa.accesses import space_of
from ptxrw.isa.builder import value_of
from ptxrw.proof.assumptions import Word
from ptxrw.proof.per_thread import calls
from ptxrw.proof.per_thread.code import FINISHED, LinearCode, Place, Slot, beside, trap_at
from ptxrw.proof.per_thread.contents import FIRST_VERSION, Offset, RegionContents, Write
from ptxrw.proof.per_thread.failures import ProofFailure
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.state import Path, ThreadState, World, both
from ptxrw.proof.problem import Side
from ptxrw.records import record
from ptxrw.terms.free import free_application, is_free_application
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, all_of, constant, select
from ptxrw.terms.walk import Substitution, is_input, subterms
from ptxrw.undecided import UndecidedError

Arrival: TypeAlias = tuple[Place, ThreadState]

_DIVISIONS = ("div", "rem")
_SET_BY_THE_ASSEMBLER = ("%total_smem_size", "%aggr_smem_size", "%reserved_smem")


@dataclass(frozen=True, slots=True, eq=False)
class ThreadAccess:
    """An access to memory, made where all of `path` holds."""

    region: AbstractRegion
    offset: Offset
    size: int
    writes: bool
    path: Path
    epoch: Term
    operation: Operation


@record
class Branch:
    operation: Operation
    condition: Term  # as it was computed
    path: Path


@dataclass(slots=True)
class Log:
    """What a thread has done on all its paths."""

    touches: list[ThreadAccess] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    zero_divisors: list[Branch] = field(default_factory=list)

    @property
    def avoidable_zeros(self) -> list[Term]:
        """When a divisor that comes from the input alone is zero. An index or a counter may be so in every launch."""
        return [all_of([*each.path, each.condition]) for each in self.zero_divisors if _is_of_input(each.condition)]


def _is_of_input(condition: Term) -> bool:
    loaded = set(filter(is_free_application, subterms([condition])))
    leaves = [term.attribute for term in subterms([condition], known=loaded) if is_input(term)]
    return bool(loaded or leaves) and all(isinstance(key, Word) for key in leaves)


class Thread:
    def __init__(self, side: Side, world: World) -> None:
        self.side = side
        self.world = world
        self._codes: dict[Routine, LinearCode] = {}
        self._running: dict[Place, LinearCode] = {}  # by the calls that lead there

    def start(self, arguments: Sequence[Term]) -> Arrival:
        state, at_start = ThreadState(), self.world.reader.offset(constant(0, 64))
        for parameter, value in zip(parameters_of(self.side.kernel), arguments, strict=False):
            region = self.world.layout.region_of(parameter)
            state.memory[region] = RegionContents(FIRST_VERSION, (Write(at_start, value),))
        return self.entry((), self.side.kernel), state

    def entry(self, call: Place, routine: Routine) -> Place:
        if any(self._running[call[:depth]].routine is routine for depth in range(len(call))):
            raise UndecidedError(f"{routine.name} is recursive")
        if routine not in self._codes:
            flow = ControlFlow(routine)
            if not flow.is_reducible:
                raise UndecidedError(f"{routine.name} has a loop with more than one way in")
            self._codes[routine] = LinearCode(flow)
        self._running[call] = self._codes[routine]
        return (*call, self._codes[routine].target(-1, 0))

    def code_at(self, place: Place) -> LinearCode:
        return self._running[place[:-1]]

    def slot_at(self, place: Place) -> Slot:
        return self.code_at(place).slots[place[-1]]

    def where(self, place: Place) -> str:
        return self.side.place(self.code_at(place).line_at(place[-1]))

    def after(self, place: Place, operation: Operation) -> Place:
        return beside(place, self.code_at(place).target(place[-1], operation.position + 1))

    def is_event(self, place: Place) -> bool:
        """Whether other threads, the hardware or the clock take part in the operation there."""
        slot = self.slot_at(place)
        if not isinstance(slot, Operation):
            return False
        steps = self.code_at(place).steps(slot)
        return steps is None or slot.opcode == "setmaxnreg" or not all(map(_is_solitary, steps))

    def run(self, place: Place, state: ThreadState, log: Log) -> list[Arrival]:
        """Goes on to the end of the block or to the next event. The state is used up."""
        code = self.code_at(place)
        try:
            if not isinstance(code.slots[place[-1]], Operation):
                return [calls.leave(self, place, state)]
            while isinstance(operation := code.slots[place[-1]], Operation):
                if (arrivals := self._perform(place, operation, state, log)) is not None:
                    return arrivals
                place = self.after(place, operation)
                if code.starts_block(place[-1]) or self.is_event(place):
                    break
        except UndecidedError as error:
            raise ProofFailure.within(error, self.where(place)) from None
        return [(place, state)]

    def fork(self, state: ThreadState, condition: Term) -> tuple[ThreadState | None, ThreadState | None]:
        """The states in which the condition holds, and in which it does not."""
        literal = self.decided(state, condition)
        if literal.value is not None:
            return (state, None) if literal is TRUE else (None, state)
        return state.on((*state.path, literal)), state.on((*state.path, ~literal))

    def decided(self, state: ThreadState, condition: Term) -> Term:
        literal = condition if condition.value is not None else self.world.normalise(condition)
        return TRUE if literal in state.path else FALSE if ~literal in state.path else literal

    def evaluator(self, operation: Operation, state: ThreadState, results: dict[Term, Term]) -> Substitution:
        """Gives the operation's terms their values. A result that is not listed stays as it is."""

        def input_value(leaf: Term) -> Term:
            match key := leaf.attribute:
                case Register():
                    return self.content(state, key)
                case Variable():
                    return self.world.layout.region_of(key).base
                case Result() if leaf.operator is Operator.UNDEFINED:
                    return self._left_open(operation, state, leaf.width)
                case Special(name) if name.startswith(_SET_BY_THE_ASSEMBLER):
                    raise UndecidedError(f"{name} need not be the same in both modules")
                case Callee(name):
                    raise UndecidedError(f"the address of {name} is taken")
            return results.get(leaf, leaf)

        return Substitution(input_value)

    def content(self, state: ThreadState, register: Register) -> Term:
        if register not in state.registers:
            state.registers[register] = self.world.names.undefined(register.type.width, self.side.label)
        return state.registers[register]

    def _left_open(self, operation: Operation, state: ThreadState, width: int) -> Term:
        if operation.opcode not in _DIVISIONS:
            return self.world.names.undefined(width, self.side.label)
        dividend = self.evaluator(operation, state, {})(_operand(operation, 1))
        return free_application(f"{operation.spelling} by zero", width, dividend)

    def _perform(self, place: Place, operation: Operation, state: ThreadState, log: Log) -> list[Arrival] | None:
        """None if the thread simply goes on."""
        steps = self.code_at(place).steps(operation) or ()
        results: dict[Term, Term] = {}
        value = self.evaluator(operation, state, results)
        condition = value(operation.condition())
        if steps and isinstance(steps[0], Jump | Call | Leave):
            log.branches += [Branch(operation, condition, state.path)] if condition.value is None else []
            taken, skipped = self.fork(state, condition)
            arrivals = [] if skipped is None else [(self.after(place, operation), skipped)]
            return arrivals if taken is None else [*arrivals, *self._transfer(place, operation, steps[0], taken)]
        guard = self.decided(state, condition)
        if guard is not FALSE:
            self._note(operation, value, both(state.path, [guard]), log)
            for step in steps:
                if isinstance(step, MemoryLoad | MemoryStore):
                    self._access(step, _Site(operation, state, guard, value, results), log)
                elif isinstance(step, Assign) and operation.opcode == "cvta":
                    steps = (self._conversion(operation, step, value),)
            self.assign(steps, value, state, guard)
        return None

    def _conversion(self, operation: Operation, step: Assign, value: Substitution) -> Assign:
        """Of an address from another state space, nothing is known but that both sides make the same."""
        if self.world.layout.surely_points_into(value(step.value), space_of(operation.spelling)):
            return step
        return replace(step, value=free_application(str(operation.spelling), step.value.width, step.value))

    def assign(self, steps: Sequence[Step], value: Substitution, state: ThreadState, guard: Term = TRUE) -> None:
        assigned = [(step.register, value(step.value)) for step in steps if isinstance(step, Assign)]
        for register, new in assigned:
            state.registers[register] = new if guard is TRUE else select(guard, new, self.content(state, register))

    def _note(self, operation: Operation, value: Substitution, path: Path, log: Log) -> None:
        if operation.opcode == "mapa":
            self.world.layout.merge("shared")
        elif operation.opcode == "cvta" and space_of(operation.spelling) != "global":
            self.world.layout.note_window()
        elif operation.opcode in _DIVISIONS and operation.spelling.type.name[0] in "us":
            is_zero = self.world.normalise(value(_operand(operation, 2)).equals(0))
            if is_zero is not FALSE:
                log.zero_divisors.append(Branch(operation, is_zero, path))

    def _access(self, step: MemoryLoad | MemoryStore, site: _Site, log: Log) -> None:
        world, state, access = self.world, site.state, step.access
        region, term = world.layout.locate(replace(access, address=site.value(access.address)))
        offset, contents = world.reader.offset(term), world.contents(state, region)
        path = state.path if site.guard is TRUE else (*state.path, site.guard)
        log.touches.append(
            ThreadAccess(region, offset, access.size, isinstance(step, MemoryStore), path, state.epoch, site.operation)
        )
        elements = step.results if isinstance(step, MemoryLoad) else step.values
        size = elements[0].width // 8
        places = {world.reader.moved(offset, index * size): element for index, element in enumerate(elements)}
        if isinstance(step, MemoryLoad):
            site.results.update(
                {each: world.reader.read(region, contents, at, size, path) for at, each in places.items()}
            )
        else:
            world.layout.note_write(region)
            state.memory[region] = contents.after(
                *(Write(at, site.value(each), site.guard) for at, each in places.items())
            )

    def _transfer(
        self, place: Place, operation: Operation, step: Jump | Call | Leave, state: ThreadState
    ) -> Iterator[Arrival]:
        code = self.code_at(place)
        match step:
            case Leave("ret"):
                yield beside(place, code.end), state
            case Leave(how):
                yield FINISHED if how == "exit" else trap_at(operation), state.ended()
            case Call():
                yield calls.enter(self, place, operation, step, state)
            case Jump(positions, index):
                chosen = self.evaluator(operation, state, {})(index)
                if "uni" in operation.spelling and len(positions) > 1:
                    raise UndecidedError(f"{operation.spelling} promises that all lanes go the same way")
                rest: ThreadState | None = state
                for number, position in enumerate(positions):
                    taken, rest = (None, None) if rest is None else self.fork(rest, chosen.equals(number))
                    if taken is not None:
                        yield beside(place, code.target(place[-1], position)), taken
                if rest is not None:
                    yield trap_at(operation), rest.ended()


@record
class _Site:
    operation: Operation
    state: ThreadState
    guard: Term
    value: Substitution
    results: dict[Term, Term]


def _operand(operation: Operation, index: int) -> Term:
    return value_of(operation.operands[index], operation.spelling.type)


def _is_solitary(step: Step) -> bool:
    if isinstance(step, MemoryLoad | MemoryStore):
        return (step.access.order == "weak" or step.access.space == "local") and step.access.when is TRUE
    return isinstance(step, Assign | Jump | Call | Leave)
