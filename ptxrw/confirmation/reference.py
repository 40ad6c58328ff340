"""A kernel's runs on the CPU under one launch: a plain one, and those in which the ISA's open choices go otherwise."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.budget import Budget
from ptxrw.confirmation.differences import Buffers
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.machine.grid import Run, buffers_after, run_grid
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.machine.observer import Observer
from ptxrw.machine.perturbation import ErrorDirection, Fusion, NanPayload
from ptxrw.machine.settings import Choices, Order, Settings
from ptxrw.undecided import OutOfBudgetError, UndecidedError

_JUNK_SEED = 1
_ORDER_SEEDS = (1, 2, 3)
_BATCHES = 4  # of blocks, in a run that is put in another order
_SECONDS_FOR_A_RUN = 30


class EndlessError(UndecidedError):
    """The kernel outlasts the executor's patience, so that it may hang a GPU."""


@dataclass(frozen=True)
class Ending:
    run: Run
    buffers: Buffers


@dataclass(frozen=True)
class Reference:
    """Each run is made when it is first needed. All raise `UndecidedError` if the executor cannot run the kernel."""

    program: PtxProgram
    launch: Launch
    budget: Budget
    step_limit: int

    @cached_property
    def plain(self) -> Ending:
        try:
            return replace(self, budget=self.budget.within(_SECONDS_FOR_A_RUN))._run()
        except OutOfBudgetError:
            self.budget.check()
            raise EndlessError(f"the kernel takes over {_SECONDS_FOR_A_RUN} s on the CPU") from None

    @cached_property
    def reached(self) -> list[Operation]:
        return [action.operation for action in self.plain.run.reached]

    def has(self, *caveats: Nondeterminism) -> bool:
        return not self.plain.run.caveats.keys().isdisjoint(caveats)

    @property
    def is_inexact(self) -> bool:
        return self.has(Nondeterminism.INEXACT, Nondeterminism.FLOAT_ATOMIC)

    @cached_property
    def with_junk(self) -> list[Ending]:
        return [self._run(skew) for skew in (Choices(ones=True), Choices(junk=_JUNK_SEED))]

    @cached_property
    def reordered(self) -> list[Ending]:
        endings = [self._run(order=order) for order in (Order.FORWARD, Order.BACKWARD)]
        if self.has(Nondeterminism.ATOMIC_ORDER, Nondeterminism.FLOAT_ATOMIC):
            endings += [self._run(Choices(atomic_order=seed)) for seed in _ORDER_SEEDS]
        return endings

    @cached_property
    def leaning(self) -> list[Ending]:
        if not self.is_inexact:
            return []
        return [self._run(Choices(error=direction)) for direction in ErrorDirection]

    @cached_property
    def with_other_nans(self) -> list[Ending]:
        return [self._run(Choices(nan_payload=payload)) for payload in NanPayload]

    @cached_property
    def with_other_products(self) -> list[Ending]:
        return [self._run(Choices(fusion=fusion)) for fusion in Fusion]

    def watched_by(self, observer: Observer) -> None:
        self._run(observers=(observer,))

    def _run(
        self, skew: Choices | None = None, order: Order | None = None, observers: tuple[Observer, ...] = ()
    ) -> Ending:
        settings = Settings(deadline=self.budget, step_limit=self.step_limit, observers=observers).choosing(
            skew or Choices()
        )
        if order is not None:
            share = min(self.launch.grid.volume * self.launch.block.volume // _BATCHES, settings.batch_threads)
            # Warps take turns, so that each instruction is issued once for each of them.
            steps = self.step_limit * -(-self.launch.block.volume // WARP_SIZE)
            settings = replace(settings, order=order, batch_threads=share, step_limit=steps)
        run = run_grid(self.program, self.launch, settings)
        return Ending(run, buffers_after(run, self.launch))


def buffers_of(endings: Iterable[Ending]) -> list[Buffers]:
    return [ending.buffers for ending in endings]
