"""Runs a launch symbolically, one block or cluster after another.

At a branch on data the lanes take each arm in turn, under its condition, up to the join point. There their registers
are merged. A step whose result would depend on the schedule raises `UndecidedError`.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ptxrw.analysis.liveness import liveness_of
from ptxrw.budget import Budget
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir import steps
from ptxrw.ir.effects import Trait
from ptxrw.ir.matrices import MatMul
from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.ir.spaces import Window
from ptxrw.ir.symbols import Callee, Register
from ptxrw.launch import Launch
from ptxrw.launch.model import argument_name
from ptxrw.machine.batch import Batch
from ptxrw.machine.context import BatchState, Frame, InstructionContext, Registers
from ptxrw.machine.decoding import DecodedRoutine
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultError, FaultKind
from ptxrw.machine.forecast import BudgetForecast
from ptxrw.machine.grid import Grid
from ptxrw.machine.lanes import Indices, broadcast
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.nondeterminism import Nondeterminism, nondeterminism_in
from ptxrw.machine.observer import InstructionView
from ptxrw.machine.runtime import Runtime
from ptxrw.machine.scheduler import Scheduler
from ptxrw.machine.settings import Settings
from ptxrw.machine.symbolic.accesses import SymbolicAccess
from ptxrw.machine.symbolic.context import (
    AccessRequirements,
    SideConditions,
    SymbolicContext,
    may_hold,
    values_of,
)
from ptxrw.machine.symbolic.domain import RelocatableDomain
from ptxrw.machine.symbolic.inputs import OpaqueAddress
from ptxrw.machine.symbolic.observation import SymbolicObserver
from ptxrw.machine.symbolic.paths import CachedOracle, Oracle
from ptxrw.machine.symbolic.races import BatchOrder, RegionHistory
from ptxrw.machine.symbolic.supported import check_supported
from ptxrw.machine.symbolic.tiles import TilePlacement
from ptxrw.machine.symbolic.values import Value, as_term, choose, lanes_from
from ptxrw.machine.symbolic.warpgroups import WarpgroupProtocol
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import FALSE, Term, constant, symbol
from ptxrw.terms.walk import inputs
from ptxrw.undecided import UndecidedError

_FORKS_PER_FEASIBILITY_CHECK = 8
_ARM_WORK = 20  # for each lane
_PARITY = symbol(steps.Result(-1), 1)


class AbstractGrid(Grid):
    """A run that stands for many, and knows what it has taken for granted."""

    requirements: AccessRequirements

    def run(self) -> None:
        super().run()
        if operation := nondeterminism_in(self.reached).get(Nondeterminism.PLACEMENT):
            raise UndecidedError("where a thread runs is not fixed by the launch", operation.line)

    @property
    def has_elections(self) -> bool:
        return any(Trait.ELECTS in decoded.operation.traits for decoded in self.reached)

    @property
    def uses_windows(self) -> bool:
        """Whether some result is computed from the generic address at which a state space begins."""
        values = (step.value for decoded in self.reached for step in decoded.assignments)
        return any(isinstance(leaf.attribute, Window) for leaf in inputs(values))


def argument_names(kernel: Routine) -> dict[str, str]:
    """Maps each parameter to its name in a launch."""
    return {parameter.name: argument_name(position) for position, parameter in enumerate(parameters_of(kernel))}


class SymbolicGrid(AbstractGrid):
    """After `run`, memory is right for all inputs on which none of the `side_conditions` holds."""

    def __init__(self, program: Program, kernel: Routine, launch: Launch, oracle: Oracle, budget: Budget) -> None:
        self.side_conditions = SideConditions()
        self.requirements = AccessRequirements()
        self.global_histories: dict[Region, RegionHistory] = {}
        self._domain = RelocatableDomain(oracle.inputs, oracle.normaliser, argument_names(kernel))
        self._oracle = CachedOracle(oracle)
        self._tiles = TilePlacement(self._domain, self._oracle)
        self._observer = SymbolicObserver()
        observers = self._observer, BudgetForecast(budget)
        settings = Settings(deadline=budget, batch_threads=1, step_limit=sys.maxsize, observers=observers)
        super().__init__(program, kernel, launch, settings, self._domain)
        self._domain.use_layout(self.memory.layout)

    def new_batch(self, state: BatchState) -> Batch:
        order = BatchOrder(state.threads)
        symbolic = SymbolicContext(
            self._domain,
            self._oracle,
            self.side_conditions,
            self.requirements,
            self.global_histories,
            order,
            WarpgroupProtocol(state.threads),
        )
        self._domain.paths = symbolic.paths
        self._observer.contexts[state.threads] = symbolic
        return _ForkingBatch(state, self.kernel, self.decoded_routine, self.runtime, symbolic, self._tiles)


class _Successor(NamedTuple):
    guards: Sequence[Term]  # under which each lane of the branch goes there
    start: Callable[[InstructionContext], object]


class _JoinPoint(NamedTuple):
    frame: Frame
    position: int


class _ArmResult(NamedTuple):
    lanes: Indices
    guards: list[Term]
    registers: Registers


class _ForkingBatch(Batch):
    """A batch whose guards and branches may depend on the data."""

    def __init__(
        self,
        state: BatchState,
        kernel: Routine,
        decode: Callable[[Routine], DecodedRoutine],
        runtime: Runtime,
        symbolic: SymbolicContext,
        tiles: TilePlacement,
    ) -> None:
        super().__init__(state, kernel, decode, runtime)
        self._symbolic, self._paths, self._domain = symbolic, symbolic.paths, symbolic.domain
        self._joins: list[_JoinPoint] = []
        self._mbarrier_states: dict[Value, tuple[int, int]] = {}  # the address and the phase that each stands for
        self._concrete_handlers = self.handlers  # which also run the inner steps of asynchronous work
        self._concrete_handlers |= {MatMul: tiles.multiply, steps.TensorCopy: tiles.copy}
        self.handlers = dict.fromkeys(self.handlers, self._step)

    def issue(self, context: InstructionContext) -> None:
        decoded, following = context.decoded, context.operation.position + 1
        self._symbolic.products.access(context)
        guards = self._symbolic.conditions(context, decoded.guard)
        if all(guard.value is not None for guard in guards):
            holds = may_hold(guards)
            if active := context.where(holds):
                self.resume(active)
            if idle := context.where(~holds):
                self.go_to(idle, following)
        elif decoded.diverts:
            is_branch = any(isinstance(step, steps.Jump | steps.Leave) for step in decoded.effects or ())
            skip = _Successor([~guard for guard in guards], partial(self.go_to, position=following))
            self._fork(context, [skip, _Successor(guards, self.resume)], _join_of(context) if is_branch else following)
        else:
            self._run_predicated(context, guards)
            self.go_to(context, following)

    def _run_predicated(self, context: InstructionContext, guards: list[Term]) -> None:
        active, own_guards = _active_part(context, guards)
        assert active is not None
        registers = context.frame.registers
        before = {register: registers.read(register, active.lanes) for register in context.operation.writes}
        with self._paths.assuming(own_guards):
            self.advance(active)
        for register, values in before.items():
            after = registers.read(register, active.lanes)
            registers.write(register, active.lanes, self._selected(register, list(own_guards.values()), after, values))

    def _selected(self, register: Register, guards: list[Term], if_true: Lanes, if_false: Lanes) -> Lanes:
        self._domain.charge_terms(len(guards))
        rows = zip(guards, broadcast(if_true, len(guards)), broadcast(if_false, len(guards)), strict=True)
        return lanes_from(choose(*row, register.type.width) for row in rows)

    def _fork(self, context: InstructionContext, successors: list[_Successor], join: int) -> None:
        """Runs each feasible arm on its own copy of the registers, and merges those at the join point."""
        frame, original = context.frame, context.frame.registers
        results = []
        for successor in successors:
            active, guards = _active_part(context, successor.guards)
            if active is not None and self._may_be_feasible(guards):
                self._domain.work += _ARM_WORK * len(guards)
                frame.registers = self._copy_of(original)
                with self._paths.assuming(guards):
                    self._run_to(_JoinPoint(frame, join), active, successor)
                results.append(_ArmResult(active.lanes, list(guards.values()), frame.registers))
        frame.registers = self._merged(original, results, self._live_at(frame, join))
        self.go_to(context, join)

    def _copy_of(self, registers: Registers) -> Registers:
        copy = Registers(self._domain, self.state.threads.count)
        copy.contents.update(registers.contents)
        return copy

    def _may_be_feasible(self, guards: dict[int, Term]) -> bool:
        # An infeasible arm does no harm, so the solver is asked only often enough to find the end of a loop.
        if (len(self._paths.arms) + 1) % _FORKS_PER_FEASIBILITY_CHECK:
            return True
        return any(self._symbolic.oracle.is_possible(self._paths.of(lane) & guard) for lane, guard in guards.items())

    def _run_to(self, join: _JoinPoint, active: InstructionContext, successor: _Successor) -> None:
        outer, inner = self.scheduler, Scheduler(self.state)
        self.scheduler = inner
        self._joins.append(join)
        try:
            successor.start(active)
            while inner.has_work or inner.parked or self._release_barrier():
                inner.unpark()
                while group := inner.take():
                    self._run_group(group)
        except FaultError as error:
            raise UndecidedError(f"for some data there may be a {error.fault.kind}", error.fault.line) from None
        self._joins.pop()
        self.scheduler = outer

    def _release_barrier(self) -> bool:
        """Completes the barrier at which the lanes of the current arm wait, and says whether there was one."""
        barriers = self.sync.barriers
        if not (self._paths.arms[-1].has_barrier and barriers.arrivals):
            return False
        self.resume_all(barriers.release())
        if barriers.arrivals:
            line = barriers.arrivals[0].context.operation.line
            raise UndecidedError("the data decides which threads come to this barrier", line)
        return True

    def _live_at(self, frame: Frame, position: int) -> Callable[[Register], bool]:
        block = frame.code.flow.block_at(position)
        if position == frame.code.end or position != block.start:
            return lambda _: position != frame.code.end or frame.caller is not None
        return liveness_of(frame.code.flow).live_in(block).__contains__

    def _merged(self, original: Registers, results: list[_ArmResult], is_live: Callable[[Register], bool]) -> Registers:
        merged = self._copy_of(original)
        changed = (
            register
            for result in results
            for register, values in result.registers.contents.items()
            if values is not original.contents.get(register) and is_live(register)
        )
        for register in dict.fromkeys(changed):
            for number, (lanes, guards, registers) in enumerate(results):
                values = registers.read(register, lanes)
                if number:  # the first arm's value remains wherever no other arm is taken
                    values = self._selected(register, guards, values, merged.read(register, lanes))
                merged.write(register, lanes, values)
        return merged

    def go_to(self, context: InstructionContext, position: int) -> None:
        join = self._joins[-1] if self._joins and self._joins[-1].frame is context.frame else None
        if join is None or position not in (join.position, context.frame.code.end):
            super().go_to(context, position)
        elif position != join.position:
            raise UndecidedError("the paths from a branch on data do not reconverge")

    def _step(self, context: InstructionContext, step: steps.Step) -> bool:
        symbolic = self._symbolic
        check_supported(self._paths, context, step)
        symbolic.synchronise(context, step)
        match step:
            case steps.MemoryLoad():
                SymbolicAccess(symbolic, context, step.access, writes=False).load(step)
            case steps.MemoryStore():
                SymbolicAccess(symbolic, context, step.access, writes=True).store(step)
            case steps.Atomic():
                SymbolicAccess(symbolic, context, step.access, writes=True).update(step)
            case steps.MbarrierInit():
                self._concrete_handlers[type(step)](context, step)
                SymbolicAccess(symbolic, context, step.access, writes=True).reserve(step)
            case steps.MbarrierUpdate(phase=Term() as state) if context.decoded.assignments:
                self._concrete_handlers[type(step)](context, step)
                self._hide_state(context, step, state)
            case steps.MbarrierTest(state=Term() as state):
                self._concrete_handlers[type(step)](context, self._with_parity_of(context, step, state))
            case steps.Leave("trap") | steps.Call(Callee("__assertfail")) if self._paths.arms:
                kind = FaultKind.TRAP if isinstance(step, steps.Leave) else FaultKind.ASSERTION
                conditions = list(map(self._paths.of, context.lanes.tolist()))
                symbolic.side_conditions.add_aborts(kind, conditions, context.operation)
                return False
            case steps.Leave(how) if self._joins and (how == "exit" or context.frame is self._joins[-1].frame):
                joins_at_end = self._joins[-1] == (context.frame, context.frame.code.end)
                if not joins_at_end or (how == "exit" and context.frame.caller):
                    raise UndecidedError("the data decides whether threads exit here, from within a function")
                return False
            case steps.Jump(positions, index) if len(positions) > 1 and self._is_unknown(context, index):
                self._switch(context, step)
                return False
            case steps.Exchange(reads=(read,)) if self._is_unknown(context, read.lane):
                self._shuffle_from_unknown_lane(context, step, read)
            case _:
                return self._concrete_handlers[type(step)](context, step)
        return True

    def _hide_state(self, context: InstructionContext, step: steps.MbarrierUpdate, state: Term) -> None:
        """The state that an arrival returns is opaque, and depends on the order of the arrivals."""
        addresses, phases = context.integers(step.access.address, Purpose.ADDRESS), context.results[state]
        states = [symbol(OpaqueAddress(object()), state.width) for _ in context.lanes]
        self._mbarrier_states.update(zip(states, zip(addresses.tolist(), phases, strict=True), strict=True))
        context.results[state] = lanes_from(states)

    def _with_parity_of(self, context: InstructionContext, step: steps.MbarrierTest, state: Term) -> steps.MbarrierTest:
        addresses = context.integers(step.access.address, Purpose.ADDRESS).tolist()
        arrivals = [self._mbarrier_states.get(value, (None, 0)) for value in values_of(context, state)]
        if [address for address, _ in arrivals] != addresses:
            raise UndecidedError("this may not be a state that an arrival at this mbarrier has given")
        context.give(_PARITY, np.array([phase % 2 for _, phase in arrivals]))
        return replace(step, parity=_PARITY)

    def _is_unknown(self, context: InstructionContext, term: Term) -> bool:
        return any(isinstance(self._domain.number_of(value, Purpose.TARGET), Term) for value in context.value(term))

    def _shuffle_from_unknown_lane(
        self, context: InstructionContext, step: steps.Exchange, read: steps.LaneRead
    ) -> None:
        """Reads every lane, and looks the wanted one up."""
        width, lanes = read.result.width, range(WARP_SIZE)
        every = [
            replace(read, result=symbol(("lane", lane), width), lane=constant(lane, read.lane.width)) for lane in lanes
        ]
        if self.sync.exchanges.arrive(context, replace(step, reads=tuple(every))) != [context]:
            raise UndecidedError("the data chooses the lane that is read, and the warp has not come here together")
        tables = zip(*(context.results[each.result] for each in every), strict=True)
        indices = _terms_of(context, read.lane)
        context.results[read.result] = lanes_from(map(partial(self._domain.entry, width=width), tables, indices))

    def _switch(self, context: InstructionContext, step: steps.Jump) -> None:
        indices, symbolic = _terms_of(context, step.index), self._symbolic
        for lane, index in zip(context.lanes.tolist(), indices, strict=True):
            symbolic.side_conditions.add_fault(
                self._paths.of(lane) & ~index.less(len(step.positions)), context.operation
            )
        successors = []
        for number, position in enumerate(step.positions):
            guards = [symbolic.oracle.decided(index.equals(number)) for index in indices]
            successors.append(_Successor(guards, partial(self.go_to, position=position)))
        self._fork(context, successors, _join_of(context))


def _terms_of(view: InstructionView, term: Term) -> list[Term]:
    return [as_term(value, term.width) for value in values_of(view, term)]


def _active_part(
    context: InstructionContext, guards: Sequence[Term]
) -> tuple[InstructionContext | None, dict[int, Term]]:
    """Returns the context of the lanes whose guard may hold, and the guard of each."""
    own = {lane: guard for lane, guard in zip(context.lanes.tolist(), guards, strict=True) if guard is not FALSE}
    return context.where(may_hold(guards)), own


def _join_of(context: InstructionContext) -> int:
    """Returns the position at which all paths from a branch reconverge."""
    flow = context.flow
    join = flow.post_dominator_ignoring_traps.get(flow.block_of(context.operation), flow.exit)
    return context.frame.code.end if join is flow.exit else join.start
