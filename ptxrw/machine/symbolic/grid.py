"""Runs a launch over terms, one block or cluster after another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np

from ptxrw.analysis.liveness import Liveness
from ptxrw.budget import Budget
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.ir.spaces import Window
from ptxrw.ir.steps import Barrier, Copy, Exchange, Require
from ptxrw.ir.symbols import Register
from ptxrw.launch import Launch
from ptxrw.launch.model import argument_name
from ptxrw.machine.context import BatchState, Frame, InstructionContext
from ptxrw.machine.grid import Grid
from ptxrw.machine.lanes import Flags
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.nondeterminism import Nondeterminism, nondeterminism_in
from ptxrw.machine.observer import InstructionView, MemoryAccess
from ptxrw.machine.preconditions import PreconditionChecker
from ptxrw.machine.settings import Settings
from ptxrw.machine.symbolic.addresses import Relocatable
from ptxrw.machine.symbolic.batch import ForkingBatch
from ptxrw.machine.symbolic.demands import AccessRequirements
from ptxrw.machine.symbolic.history import READ, AccessRecord, History, Stored
from ptxrw.machine.symbolic.ledger import SideConditions
from ptxrw.machine.symbolic.questions import CachedOracle, Oracle
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.terms.term import FALSE, TRUE, Term
from ptxrw.terms.walk import inputs
from ptxrw.undecided import UndecidedError

_STEP_LIMIT = 200_000
_LYING_WITHIN = (("param", "global"), ("local", "param"))  # the parameters of a kernel, and those of a function


class SymbolicGrid(Grid):
    """After `run`, memory is right for all inputs on which nothing in the `ledger` happens."""

    def __init__(self, program: Program, kernel: Routine, launch: Launch, oracle: Oracle, budget: Budget) -> None:
        owners = {parameter.name: argument_name(position) for position, parameter in enumerate(parameters_of(kernel))}
        self.terms = Relocatable(oracle.inputs, oracle.normaliser, owners)
        self.ledger = SideConditions()
        self.demands = AccessRequirements()
        self.histories: dict[Region, History] = {}
        self.questions = CachedOracle(oracle)
        self._liveness_of = cache(Liveness)
        self._timekeeper = _Timekeeper()
        settings = Settings(deadline=budget, batch_threads=1, step_limit=_STEP_LIMIT, observers=(self._timekeeper,))
        super().__init__(program, kernel, launch, settings, self.terms)
        self.terms.adopt(self.memory.layout)

    def new_batch(self, state: BatchState) -> ForkingBatch:
        self._timekeeper.batches[state.threads] = batch = ForkingBatch(self, state)
        return batch

    def run(self) -> None:
        super().run()
        if operation := nondeterminism_in(self.reached).get(Nondeterminism.PLACEMENT):
            raise UndecidedError("where a thread runs is not fixed by the launch", operation.line)
        for decoded in self.reached:
            if Trait.RESIZES_REGISTERS in decoded.operation.traits:
                raise UndecidedError("whether setmaxnreg ends depends on the assembler", decoded.operation.line)

    @property
    def uses_windows(self) -> bool:
        values = (step.value for decoded in self.reached for step in decoded.assignments)
        return any(isinstance(leaf.attribute, Window) for leaf in inputs(values))

    def join_of(self, context: InstructionContext) -> int:
        """The position at which all ways from this branch meet."""
        code = context.frame.code
        join = code.flow.post_dominator_ignoring_traps.get(code.flow.block_of(context.operation), code.flow.exit)
        return code.end if join is code.flow.exit else join.start

    def live_at(self, frame: Frame, position: int) -> Callable[[Register], bool]:
        block = frame.code.flow.block_at(position)
        if position == frame.code.end or position != block.start:
            return lambda _: position != frame.code.end or frame.caller is not None
        return self._liveness_of(frame.code.flow).live_in(block).__contains__


class _Timekeeper(PreconditionChecker):
    """Tells each batch's clock how threads meet, and enters what copies do in the histories."""

    def __init__(self) -> None:
        super().__init__()
        self.batches: dict[Threads, ForkingBatch] = {}

    def guards(self, context: InstructionView) -> list[Term]:
        return self._batch_of(context).conditions(context, context.decoded.guard)

    def may_run(self, context: InstructionView) -> Flags:
        return np.array([guard is not FALSE for guard in self.guards(context)])

    def points_into_space(self, context: InstructionView, requirement: Require) -> bool:
        generic, space = requirement.subject, requirement.space
        regions = (
            region
            for value in set(context.value(generic))
            for region in self._batch_of(context).terms.regions_in(value)
        )
        return all(region.space == space or (region.space, space) in _LYING_WITHIN for region in regions)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        self.batches.pop(threads).visits.check_hosts_have_waited()

    def barrier_completed(self, contexts: Sequence[InstructionView], step: Barrier) -> None:
        super().barrier_completed(contexts, step)
        self._batch_of(contexts[0]).clock.synchronisation.barrier(contexts, step)

    def exchanged(self, contexts: Sequence[InstructionView], step: Exchange) -> None:
        batch = self._batch_of(contexts[0])
        if not batch.paths.arms:
            batch.clock.synchronisation.exchange(contexts, step)

    def exited(self, context: InstructionView) -> None:
        synchronisation = self._batch_of(context).clock.synchronisation
        synchronisation.ordering.now = context.time
        synchronisation.exit(context.lanes, ["block"])  # it releases nothing to other multiprocessors

    def accessed(self, context: InstructionView, touch: MemoryAccess) -> None:
        super().accessed(context, touch)
        batch = self._batch_of(context)
        if not isinstance(touch.step, Copy) or (history := batch.history_of(touch.region)) is None:
            return
        batch.demands.note(context, touch.access, touch.region)
        tickets = batch.clock.synchronisation.copies.tickets(touch.lanes, writing=bool(touch.written))
        rows = zip(
            touch.lanes.tolist(),
            touch.offsets.tolist(),
            tickets.tolist(),
            (touch.written or touch.read)[0],
            strict=True,
        )
        for lane, offset, ticket, value in rows:
            kind = Stored(value, offset, touch.size) if touch.written else READ
            history.note(
                AccessRecord(batch.clock, lane, -ticket, kind, TRUE, context.operation, is_plain=True),
                offset,
                touch.size,
            )

    def _batch_of(self, context: InstructionView) -> ForkingBatch:
        return self.batches[context.threads]
