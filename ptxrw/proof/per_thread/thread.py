"""Executes one side's thread symbolically, a basic block at a time. A callee runs as if it were inlined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Routine, parameters_of
from ptxrw.ir.spaces import Space
from ptxrw.ir.steps import Access, Assign, Call, Jump, Leave, MemoryLoad, MemoryStore, Precondition, Result, Step
from ptxrw.ir.symbols import Callee, Formal, Register, Special, Variable, content
from ptxrw.machine.symbolic.inputs import FreeScalar
from ptxrw.proof.assumptions import Word
from ptxrw.proof.per_thread.code import FINISHED, LinearCode, ProgramPoint, Slot, Stop, beside, trap_at
from ptxrw.proof.per_thread.contents import FIRST_VERSION, VERSION_WIDTH, Offset, RegionContents, Write
from ptxrw.proof.per_thread.failures import SourceLine, failure_at
from ptxrw.proof.per_thread.preconditions import ThreadRequirements
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.state import Path, ProofEnvironment, ThreadState, conjoin
from ptxrw.proof.problem import FAILED_ASSERT, Side
from ptxrw.records import record
from ptxrw.terms.free import free_application, is_free_application
from ptxrw.terms.operators import DIVISIONS, Operator
from ptxrw.terms.term import FALSE, TRUE, Term, all_of, concat, constant, select
from ptxrw.terms.walk import Substitution, is_input, subterms
from ptxrw.undecided import UndecidedError

Arrival: TypeAlias = tuple[ProgramPoint, ThreadState]

_WORK_PER_OPERATION = 80
_WORD_SIZE = 8
_SET_BY_THE_ASSEMBLER = ("%total_smem_size", "%aggr_smem_size", "%reserved_smem")


@dataclass(frozen=True, slots=True, eq=False)
class ThreadAccess:
    """An access to memory, made where all of `path` holds."""

    region: AbstractRegion
    offset: Offset
    step_access: Access
    writes: bool
    path: Path
    epoch: Term
    operation: Operation

    @property
    def size(self) -> int:
        return self.step_access.size


@record
class Branch:
    operation: Operation
    condition: Term  # as the code computes it, not in normal form
    path: Path


@dataclass(slots=True)
class ThreadLog:
    """Records what a thread has done on all its paths."""

    accesses: list[ThreadAccess] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    zero_divisors: list[Branch] = field(default_factory=list)

    @property
    def avoidable_zeros(self) -> list[Term]:
        """The conditions under which a divisor that depends only on the input is zero.

        An index or a counter may be zero in every launch, so to assume otherwise could make a proof vacuous.
        """
        return [all_of([*each.path, each.condition]) for each in self.zero_divisors if _is_of_input(each.condition)]


def _is_of_input(condition: Term) -> bool:
    loaded = set(filter(is_free_application, subterms([condition])))
    leaves = [term.attribute for term in subterms([condition], known=loaded) if is_input(term)]
    return bool(loaded or leaves) and all(isinstance(key, Word | FreeScalar) for key in leaves)


class SymbolicThread:
    def __init__(self, side: Side, env: ProofEnvironment) -> None:
        self.side = side
        self.env = env
        self._codes: dict[Routine, LinearCode] = {}
        self._running: dict[ProgramPoint, LinearCode] = {}  # by the calls that lead there
        self._conversions: dict[Operation, Space] = {}

    def start(self, arguments: Sequence[Term]) -> Arrival:
        state, at_start = ThreadState(), self.env.reader.offset(constant(0, 64))
        for parameter, value in zip(parameters_of(self.side.kernel), arguments, strict=False):
            region = self.env.memory_model.region_of(parameter)
            state.memory[region] = RegionContents(FIRST_VERSION, (Write(at_start, value),))
        return self.entry((), self.side.kernel), state

    def entry(self, call: ProgramPoint, routine: Routine) -> ProgramPoint:
        if any(self._running[call[:depth]].routine is routine for depth in range(len(call))):
            raise UndecidedError(f"{routine.name} is recursive")
        if routine not in self._codes:
            flow = ControlFlow(routine)
            if not flow.is_reducible:
                raise UndecidedError(f"{routine.name} has a loop with more than one way in")
            self._codes[routine] = LinearCode(flow)
            self._conversions |= routine.address_conversions
        self._running[call] = self._codes[routine]
        return (*call, self._codes[routine].target(-1, 0))

    def code_at(self, point: ProgramPoint) -> LinearCode:
        return self._running[point[:-1]]

    def slot_at(self, point: ProgramPoint) -> Slot:
        return self.code_at(point).slots[point[-1]]

    def where(self, point: ProgramPoint) -> SourceLine:
        return SourceLine(self.side, self.code_at(point).line_at(point[-1]))

    def after(self, point: ProgramPoint, operation: Operation) -> ProgramPoint:
        return beside(point, self.code_at(point).target(point[-1], operation.position + 1))

    def is_event(self, point: ProgramPoint) -> bool:
        """Says whether other threads, the hardware or the clock take part in the operation at that point."""
        slot = self.slot_at(point)
        if not isinstance(slot, Operation):
            return False
        steps = self.code_at(point).steps(slot)
        if not steps:
            return steps is None or bool(slot.requirements())
        return not all(map(_is_thread_local, steps))

    def run(self, point: ProgramPoint, state: ThreadState, log: ThreadLog) -> list[Arrival]:
        """Runs to the end of the block or to the next event. The caller must not use the state again."""
        code = self.code_at(point)
        try:
            if not isinstance(code.slots[point[-1]], Operation):
                return [_return_from_call(self, point, state)]
            while isinstance(operation := code.slots[point[-1]], Operation):
                if (arrivals := self._perform(point, operation, state, log)) is not None:
                    return arrivals
                point = self.after(point, operation)
                if code.starts_block(point[-1]) or self.is_event(point):
                    break
        except UndecidedError as error:
            raise failure_at(self.where(point), error) from None
        return [(point, state)]

    def fork(self, state: ThreadState, condition: Term) -> tuple[ThreadState | None, ThreadState | None]:
        """Returns the states in which the condition holds and in which it does not, or None for an impossible one."""
        literal = self.decided(state, condition)
        if literal.value is not None:
            return (state, None) if literal is TRUE else (None, state)
        return state.on((*state.path, literal)), state.on((*state.path, ~literal))

    def decided(self, state: ThreadState, condition: Term) -> Term:
        literal = condition if condition.value is not None else self.env.normalise(condition)
        return TRUE if literal in state.path else FALSE if ~literal in state.path else literal

    def evaluator(self, state: ThreadState, results: dict[Term, Term]) -> Substitution:
        """Returns what gives an operation's terms their values in the state. An unlisted result stays as it is."""

        def input_value(leaf: Term) -> Term:
            match key := leaf.attribute:
                case Register():
                    return self.content(state, key)
                case Variable():
                    return self.env.memory_model.region_of(key).base
                case Result() if leaf.operator is Operator.UNDEFINED:
                    return self.env.fresh.undefined(leaf.width, self.side.label)
                case Special(name) if name.startswith(_SET_BY_THE_ASSEMBLER):
                    raise UndecidedError(f"{name} need not be the same in both modules")
                case Callee(name):
                    raise UndecidedError(f"the address of {name} is taken")
            return results.get(leaf, leaf)

        return Substitution(input_value)

    def content(self, state: ThreadState, register: Register) -> Term:
        if register not in state.registers:
            state.registers[register] = self.env.fresh.undefined(register.type.width, self.side.label)
        return state.registers[register]

    def _perform(
        self, point: ProgramPoint, operation: Operation, state: ThreadState, log: ThreadLog
    ) -> list[Arrival] | None:
        """Executes one operation. Returns the successors if it transfers control, and otherwise None."""
        self.env.budget.charge(_WORK_PER_OPERATION)
        steps = self.code_at(point).steps(operation) or ()
        results: dict[Term, Term] = {}
        value = self.evaluator(state, results)
        condition = value(operation.condition())
        if steps and isinstance(steps[0], Jump | Call | Leave):
            log.branches += [Branch(operation, condition, state.path)] if condition.value is None else []
            taken, skipped = self.fork(state, condition)
            arrivals = [] if skipped is None else [(self.after(point, operation), skipped)]
            return arrivals if taken is None else [*arrivals, *self._transfer(point, operation, steps[0], taken)]
        guard = self.decided(state, condition)
        if guard is not FALSE:
            if Trait.REMAPS_ADDRESS in operation.traits:
                self.env.memory_model.merge("shared")
            if operation in self._conversions:
                steps = self._conversion_steps(operation, steps, value)
            elif division := _division_in(operation, steps):
                steps = self._division_steps(division, _Execution(operation, state, guard, value, results), log)
            for demand, holds in ThreadRequirements(operation, value, self.env.memory_model).conditions.items():
                if self.env.normalise(holds) is not TRUE:
                    raise UndecidedError(f"{operation.kind} requires that {demand}, which may not hold")
            for step in steps:
                if isinstance(step, MemoryLoad | MemoryStore):
                    self._access(step, _Execution(operation, state, guard, value, results), log)
            self.assign(steps, value, state, guard)
        return None

    def _conversion_steps(self, operation: Operation, steps: Sequence[Step], value: Substitution) -> tuple[Step, ...]:
        """Makes the result of a `cvta` uninterpreted, unless its address is known to lie in the right state space."""
        memory_model, space = self.env.memory_model, self._conversions[operation]
        if space != "global":
            memory_model.note_window()
        return tuple(
            replace(step, value=free_application(str(operation.kind), step.value.width, step.value))
            if isinstance(step, Assign) and not memory_model.surely_points_into(value(step.value), space)
            else step
            for step in steps
        )

    def _division_steps(self, division: _Division, execution: _Execution, log: ThreadLog) -> tuple[Step, ...]:
        """Makes the result of a division by zero an uninterpreted function of the dividend."""
        step, dividend, is_zero = division
        if (condition := self.env.normalise(execution.value(is_zero))) is not FALSE:
            log.zero_divisors.append(
                Branch(execution.operation, condition, conjoin(execution.state.path, [execution.guard]))
            )
        by_zero = free_application(f"{execution.operation.kind} by zero", dividend.width, dividend)
        return (replace(step, value=by_zero if is_zero is TRUE else select(is_zero, by_zero, step.value.operands[2])),)

    def assign(self, steps: Sequence[Step], value: Substitution, state: ThreadState, guard: Term = TRUE) -> None:
        assigned = [(step.register, value(step.value)) for step in steps if isinstance(step, Assign)]
        for register, new in assigned:
            state.registers[register] = new if guard is TRUE else select(guard, new, self.content(state, register))

    def _access(self, step: MemoryLoad | MemoryStore, execution: _Execution, log: ThreadLog) -> None:
        env, state, access = self.env, execution.state, step.access
        region, term = env.memory_model.locate(replace(access, address=execution.value(access.address)))
        offset, contents = env.reader.offset(term), env.contents(state, region)
        path = state.path if execution.guard is TRUE else (*state.path, execution.guard)
        log.accesses.append(
            ThreadAccess(region, offset, access, isinstance(step, MemoryStore), path, state.epoch, execution.operation)
        )
        elements = step.results if isinstance(step, MemoryLoad) else step.values
        size = elements[0].width // 8
        offsets = {env.reader.moved(offset, index * size): element for index, element in enumerate(elements)}
        if isinstance(step, MemoryLoad):
            execution.results.update(
                {each: env.reader.read(region, contents, at, size, path) for at, each in offsets.items()}
            )
        else:
            env.memory_model.note_write(region)
            state.memory[region] = contents.after(
                *(Write(at, execution.value(each), execution.guard) for at, each in offsets.items())
            )

    def _transfer(
        self, point: ProgramPoint, operation: Operation, step: Jump | Call | Leave, state: ThreadState
    ) -> Iterator[Arrival]:
        code = self.code_at(point)
        match step:
            case Leave("ret"):
                yield beside(point, code.end), state
            case Leave(how):
                yield FINISHED if how == "exit" else trap_at(operation, Stop.TRAP), state.ended()
            case Call():
                yield _enter_call(self, point, operation, step, state)
            case Jump(positions, index):
                chosen = self.evaluator(state, {})(index)
                if len(positions) > 1 and any(each.kind is Precondition.UNIFORM for each in operation.requirements()):
                    raise UndecidedError(f"{operation.kind} requires that all lanes go the same way")
                rest: ThreadState | None = state
                for number, position in enumerate(positions):
                    taken, rest = (None, None) if rest is None else self.fork(rest, chosen.equals(number))
                    if taken is not None:
                        yield beside(point, code.target(point[-1], position)), taken
                if rest is not None:
                    yield trap_at(operation, Stop.UNDEFINED), rest.ended()


@record
class _Execution:
    """An operation that is being executed."""

    operation: Operation
    state: ThreadState
    guard: Term
    value: Substitution
    results: dict[Term, Term]


class _Division(NamedTuple):
    step: Assign
    dividend: Term
    is_zero: Term  # whether the divisor is


def _division_in(operation: Operation, steps: Sequence[Step]) -> _Division | None:
    """Recognises an integer division that is undefined where its divisor is zero."""
    if len(steps) != 1 or not isinstance(step := steps[0], Assign):
        return None
    if step.value.operator is Operator.SELECT:
        is_zero, by_zero, quotient = step.value.operands
        if by_zero.operator is Operator.UNDEFINED and quotient.operator in DIVISIONS:
            return _Division(step, quotient.operands[0], is_zero)
    elif step.value.operator is Operator.UNDEFINED:  # a literal zero folds the quotient away
        if len(operation.sources) != 1:
            raise UndecidedError(f"the result of this {operation.kind} is undefined on every input")
        return _Division(step, content(operation.sources[0]), TRUE)
    return None


def _is_thread_local(step: Step) -> bool:
    """Says whether a step involves no other thread."""
    if isinstance(step, MemoryLoad | MemoryStore):
        return (step.access.order == "weak" or step.access.space == "local") and step.access.when is TRUE
    return isinstance(step, Assign | Jump | Call | Leave)


def _enter_call(
    thread: SymbolicThread, point: ProgramPoint, operation: Operation, step: Call, state: ThreadState
) -> Arrival:
    if not isinstance(step.callee, Callee):
        raise UndecidedError("a function is called through a pointer")
    name, routines = step.callee.name, thread.side.program.routines
    if name not in routines:
        if name == FAILED_ASSERT:
            return trap_at(operation, Stop.FAILED_ASSERT), state.ended()
        raise UndecidedError(f"{name} is called, and the module does not define it")
    routine, env = routines[name], thread.env
    if routine.is_kernel or (len(routine.parameters), len(routine.results)) != (len(step.arguments), len(step.results)):
        raise UndecidedError(f"the arguments and results of this call do not fit {name}")
    entry, value = thread.entry(point, routine), thread.evaluator(state, {})
    given = [value(each) if isinstance(each, Term) else _read_formal(thread, state, each) for each in step.arguments]
    state.callers, state.registers = (*state.callers, state.registers), {}
    for variable in _private_variables(routine):
        state.memory[env.memory_model.region_of(variable)] = RegionContents(env.fresh.symbol(VERSION_WIDTH))
    for parameter, argument in zip(routine.parameters, given, strict=True):
        _write_formal(thread, state, parameter, argument)
    return entry, state


def _return_from_call(thread: SymbolicThread, point: ProgramPoint, state: ThreadState) -> Arrival:
    if not (call := point[:-1]):
        return FINISHED, state.ended()
    routine, operation = thread.code_at(point).routine, thread.slot_at(call)
    assert isinstance(operation, Operation)
    if not routine.may_return:
        raise UndecidedError(f"{routine.name} may return, although it is .noreturn")
    steps = thread.code_at(call).steps(operation) or ()
    assert isinstance(steps[0], Call)
    returned = [_read_formal(thread, state, result) for result in routine.results]
    for variable in _private_variables(routine):
        state.memory.pop(thread.env.memory_model.region_of(variable), None)
    state.callers, state.registers = state.callers[:-1], dict(state.callers[-1])
    results = {}
    for target, value in zip(steps[0].results, returned, strict=True):
        if isinstance(target, Term):
            results[target] = _fitted(value, target.width)
        else:
            _write_formal(thread, state, target, value)
    thread.assign(steps, thread.evaluator(state, results), state)
    return thread.after(call, operation), state


def _private_variables(routine: Routine) -> list[Variable]:
    named = (*routine.parameters, *routine.results, *routine.variables)
    return [each for each in named if isinstance(each, Variable) and each.space in ("local", "param")]


def _read_formal(thread: SymbolicThread, state: ThreadState, formal: Formal) -> Term:
    if not isinstance(formal, Variable):
        return concat(thread.content(state, register) for register in formal)
    if not formal.size:
        raise UndecidedError(f"{formal.name} has no size")
    env, piece = thread.env, min(_WORD_SIZE, formal.size & -formal.size)
    region = env.memory_model.region_of(formal)
    offsets = (env.reader.offset(constant(start, 64)) for start in range(0, formal.size, piece))
    return concat(env.reader.read(region, env.contents(state, region), at, piece, state.path) for at in offsets)


def _write_formal(thread: SymbolicThread, state: ThreadState, formal: Formal, value: Term) -> None:
    if isinstance(formal, Variable):
        env = thread.env
        region = env.memory_model.region_of(formal)
        write = Write(env.reader.offset(constant(0, 64)), _fitted(value, 8 * (formal.size or 0)))
        state.memory[region] = env.contents(state, region).after(write)
        return
    width = formal[0].type.width
    state.registers.update(zip(formal, _fitted(value, width * len(formal)).split(width), strict=True))


def _fitted(value: Term, width: int) -> Term:
    """Resizes an argument. A constant is passed as 64 bits, whatever its type."""
    if value.width != width and value.value is None:
        raise UndecidedError(f"{value.width} bits are passed where {width} are expected")
    return value.resized(width)
