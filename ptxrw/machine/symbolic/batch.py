"""A batch whose branches may depend on the data.

At such a branch the lanes take each way in turn, under its condition, up to where the ways meet again. There their
registers are merged. Whatever would make the result depend on the schedule is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir import steps
from ptxrw.ir.symbols import Callee, Register
from ptxrw.machine.batch import Batch
from ptxrw.machine.context import BatchState, Frame, InstructionContext, Registers
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import FaultError
from ptxrw.machine.happens_before import Synchronisation
from ptxrw.machine.lanes import broadcast
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.scheduler import Scheduler
from ptxrw.machine.symbolic.accesses import Transfer
from ptxrw.machine.symbolic.history import Clock, History
from ptxrw.machine.symbolic.paths import Paths
from ptxrw.machine.symbolic.refusals import check_step
from ptxrw.machine.symbolic.values import Value, as_term, choose, lanes_from
from ptxrw.machine.symbolic.visits import Visits
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import FALSE, TRUE, Term, constant, symbol
from ptxrw.undecided import UndecidedError

if TYPE_CHECKING:
    from ptxrw.machine.symbolic.grid import SymbolicGrid

_DEPTHS_BETWEEN_QUESTIONS = 8


@record
class _Way:
    literals: Sequence[Term]  # under which each lane of the site takes it
    start: Callable[[InstructionContext], object]


@record
class _Join:
    frame: Frame
    position: int


class ForkingBatch(Batch):
    def __init__(self, grid: SymbolicGrid, state: BatchState) -> None:
        super().__init__(state, grid.kernel, grid.decoded_routine, grid.runtime)
        threads = state.threads
        self._grid = grid
        self.terms, self.ledger, self.questions = grid.terms, grid.ledger, grid.questions
        self.demands = grid.demands
        self.paths = self.terms.paths = Paths()
        self.clock = Clock(threads, Synchronisation(threads))
        self.visits = Visits(self.clock)
        self._joins: list[_Join] = []
        self._shared_histories: dict[Region, History] = {}
        self._plain = dict(self.handlers)
        self.handlers = dict.fromkeys(self.handlers, self._step)

    def history_of(self, region: Region) -> History | None:
        """None where threads cannot get in each other's way."""
        if region.space not in ("shared", "global"):
            return None
        if self.paths.is_order_lost:
            raise UndecidedError("this access follows a barrier that is reached only for some data")
        histories = self._shared_histories if region.space == "shared" else self._grid.histories
        if region not in histories:
            histories[region] = History(region, self.ledger, self.terms.normaliser)
        return histories[region]

    def conditions(self, context: InstructionContext, term: Term) -> list[Term]:
        """For each lane; TRUE or FALSE wherever that is plain."""
        if term is TRUE:
            return [TRUE] * len(context.lanes)
        values = broadcast(context.value(term), len(context.lanes))
        return [self._decided(lane, value) for lane, value in zip(context.lanes.tolist(), values, strict=True)]

    def _decided(self, lane: int, value: Value) -> Term:
        if not isinstance(value, Term):
            return TRUE if value else FALSE
        truth = self.paths.truth(lane, value)
        return self.questions.decided(value) if truth is None else TRUE if truth else FALSE

    def issue(self, context: InstructionContext) -> None:
        decoded, following = context.decoded, context.operation.position + 1
        literals = self.conditions(context, decoded.guard)
        if all(literal.value is not None for literal in literals):
            self._issue_decided(context, literals)
        elif decoded.diverts:
            is_local = not any(isinstance(step, steps.Jump | steps.Leave) for step in decoded.effects or ())
            skipping = _Way([~literal for literal in literals], lambda part: self.go_to(part, following))
            self._fork(
                context, [skipping, _Way(literals, self.resume)], following if is_local else self._grid.join_of(context)
            )
        else:
            self._predicated(context, literals)
            self.go_to(context, following)

    def _issue_decided(self, context: InstructionContext, literals: list[Term]) -> None:
        holds = np.array([literal is TRUE for literal in literals])
        if active := context.where(holds):
            self.resume(active)
        if idle := context.where(~holds):
            self.go_to(idle, context.operation.position + 1)

    def _predicated(self, context: InstructionContext, literals: list[Term]) -> None:
        part, own = _taking(context, literals)
        assert part is not None
        registers = context.frame.registers
        before = {register: registers.read(register, part.lanes) for register in context.operation.writes}
        with self.paths.following(own):
            self.advance(part)
        for register, values in before.items():
            after = registers.read(register, part.lanes)
            registers.write(register, part.lanes, self._chosen(register, list(own.values()), after, values))

    def _chosen(self, register: Register, literals: list[Term], if_true: Lanes, if_false: Lanes) -> Lanes:
        self.terms.spend(len(literals))
        rows = zip(literals, broadcast(if_true, len(literals)), broadcast(if_false, len(literals)), strict=True)
        return lanes_from(choose(*row, register.type.width) for row in rows)

    def _fork(self, context: InstructionContext, ways: list[_Way], join: int) -> None:
        frame, original = context.frame, context.frame.registers
        results = []
        for way in ways:
            part, literals = _taking(context, way.literals)
            if part is not None and self._is_possible(literals):
                frame.registers = Registers(self.state.domain, self.state.threads.count)
                frame.registers.contents.update(original.contents)
                with self.paths.following(literals):
                    self._run_to(_Join(frame, join), part, way)
                results.append((part, list(literals.values()), frame.registers))
        frame.registers = self._merged(original, results, self._grid.live_at(frame, join))
        self.go_to(context, join)

    def _is_possible(self, literals: dict[int, Term]) -> bool:
        """Asked only now and then, to find the end of a loop."""
        if (len(self.paths.arms) + 1) % _DEPTHS_BETWEEN_QUESTIONS:
            return True
        return any(self.questions.is_possible(self.paths.of(lane) & literal) for lane, literal in literals.items())

    def _run_to(self, join: _Join, part: InstructionContext, way: _Way) -> None:
        outer, inner = self.scheduler, Scheduler(self.state)
        self.scheduler = inner
        self._joins.append(join)
        try:
            way.start(part)
            while inner.has_work or inner.parked or self._passes_barrier():
                inner.unpark()
                while group := inner.take():
                    self._run_group(group)
        except FaultError as error:
            raise UndecidedError(f"for some data there may be a {error.fault.kind}", error.fault.line) from None
        self._joins.pop()
        self.scheduler = outer

    def _passes_barrier(self) -> bool:
        if not (self.paths.arms[-1].has_synchronised and self.sync.barriers.arrivals):
            return False
        self.resume_all(self.sync.barriers.release())
        if self.sync.barriers.arrivals:
            raise UndecidedError(
                "the data decides which threads come to this barrier",
                self.sync.barriers.arrivals[0].context.operation.line,
            )
        return True

    def _merged(
        self,
        original: Registers,
        results: list[tuple[InstructionContext, list[Term], Registers]],
        is_live: Callable[[Register], bool],
    ) -> Registers:
        merged = Registers(self.state.domain, self.state.threads.count)
        merged.contents.update(original.contents)
        changed = (
            register
            for _, _, registers in results
            for register, values in registers.contents.items()
            if values is not original.contents.get(register) and is_live(register)
        )
        for register in dict.fromkeys(changed):
            for number, (part, literals, registers) in enumerate(results):
                values = registers.read(register, part.lanes)
                if number:  # what the first way has left stands wherever no other is taken
                    values = self._chosen(register, literals, values, merged.read(register, part.lanes))
                merged.write(register, part.lanes, values)
        return merged

    def go_to(self, context: InstructionContext, position: int) -> None:
        join = self._joins[-1] if self._joins and self._joins[-1].frame is context.frame else None
        if join is None or position not in (join.position, context.frame.code.end):
            super().go_to(context, position)
        elif position != join.position:
            raise UndecidedError("the ways from a branch on data do not meet again")

    def _step(self, context: InstructionContext, step: steps.Step) -> bool:
        check_step(self, context, step)
        self.clock.synchronisation.step(context, step)
        match step:
            case steps.MemoryLoad():
                Transfer(self, context, step.access, writes=False).load(step)
            case steps.MemoryStore():
                Transfer(self, context, step.access, writes=True).store(step)
            case steps.Atomic():
                Transfer(self, context, step.access, writes=True).update(step)
            case steps.Leave("trap") | steps.Call(Callee("__assertfail")) if self.paths.arms:
                for lane in context.lanes.tolist():
                    self.ledger.fault(self.paths.of(lane), context.operation)
                return False
            case steps.Leave(how) if self._joins and (how == "exit" or context.frame is self._joins[-1].frame):
                if self._joins[-1] != _Join(context.frame, context.frame.code.end) or (
                    how == "exit" and context.frame.caller
                ):
                    raise UndecidedError("the data decides whether threads exit here, from within a function")
                return False
            case steps.Jump(positions, index) if len(positions) > 1 and self._is_unknown(context, index):
                self._switch(context, step)
                return False
            case steps.Exchange(reads=(read,)) if self._is_unknown(context, read.lane):
                self._shuffle_by_data(context, step, read)
            case _:
                return self._plain[type(step)](context, step)
        return True

    def _is_unknown(self, context: InstructionContext, term: Term) -> bool:
        return any(isinstance(self.terms.number_of(value, Purpose.TARGET), Term) for value in context.value(term))

    def _shuffle_by_data(self, context: InstructionContext, step: steps.Exchange, read: steps.LaneRead) -> None:
        """Reads every lane, and looks the wanted one up."""
        width, lanes = read.result.width, range(WARP_SIZE)
        every = [
            replace(read, result=symbol(("lane", lane), width), lane=constant(lane, read.lane.width)) for lane in lanes
        ]
        if self.sync.exchanges.arrive(context, replace(step, reads=tuple(every))) != [context]:
            raise UndecidedError("the data chooses the lane that is read, and the warp has not come here together")
        tables = zip(*(context.results[each.result] for each in every), strict=True)
        indices = (as_term(index, read.lane.width) for index in broadcast(context.value(read.lane), len(context.lanes)))
        context.results[read.result] = lanes_from(map(partial(self.terms.entry, width=width), tables, indices))

    def _switch(self, context: InstructionContext, step: steps.Jump) -> None:
        indices = [
            as_term(value, step.index.width) for value in broadcast(context.value(step.index), len(context.lanes))
        ]
        for lane, index in zip(context.lanes.tolist(), indices, strict=True):
            self.ledger.fault(self.paths.of(lane) & ~index.less(len(step.positions)), context.operation)
        ways = [
            _Way(
                [self.questions.decided(index.equals(number)) for index in indices],
                partial(self.go_to, position=position),
            )
            for number, position in enumerate(step.positions)
        ]
        self._fork(context, ways, self._grid.join_of(context))


def _taking(context: InstructionContext, literals: Sequence[Term]) -> tuple[InstructionContext | None, dict[int, Term]]:
    """The lanes for which the literals may hold, and the literal of each."""
    own = {
        lane: literal for lane, literal in zip(context.lanes.tolist(), literals, strict=True) if literal is not FALSE
    }
    return context.where(np.array([literal is not FALSE for literal in literals])), own
