"""One watched run of a launch, and all that it shows."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace

from ptxrw.budget import Budget
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.launch import Dimensions, Launch
from ptxrw.machine.faults import Fault, FaultKind
from ptxrw.machine.grid import Run, run_grid
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.settings import Settings, StandIn
from ptxrw.sanitizer.convergence import ConvergenceChecker
from ptxrw.sanitizer.defects import Defect
from ptxrw.sanitizer.faults import EndingChecker
from ptxrw.sanitizer.overflow import OverflowChecker
from ptxrw.sanitizer.races import RaceDetector
from ptxrw.undecided import UndecidedError

_SAMPLED_IN_FULL = 8  # blocks
_MOST_UNWATCHED_THREADS = 1 << 20
_LARGE_BUFFER = 1 << 31


@dataclass
class RunDefects:
    defects: list[Defect] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    fault: Fault | None = None
    passed_over: list[Operation] = field(default_factory=list)


@dataclass(frozen=True)
class _OpaqueRecorder(Observer):
    operations: list[Operation]

    def completed(self, view: InstructionView) -> None:
        if view.decoded.effects is None and view.operation not in self.operations:
            self.operations.append(view.operation)


@dataclass(frozen=True)
class CheckedRun:
    program: Program
    kernel: Routine
    launch: Launch
    budget: Budget
    step_limit: int
    stand_in: StandIn | None = None

    def watch(self) -> RunDefects:
        """Watches a few blocks closely. Then the others run too, if they are not too many, for their faults alone."""
        sampled = replace(self, launch=sample_of(self.launch))
        outcome = sampled._watch_closely()
        if outcome.fault or outcome.gaps or sampled.launch is self.launch:
            return outcome
        grid, count = self.launch.grid.volume, len(sampled.launch.only_blocks or ())
        if grid * self.launch.block.volume > _MOST_UNWATCHED_THREADS:
            outcome.gaps.append(f"only {count} of the launch's {grid:,} blocks were run")
        elif (run := self._run(outcome)) and run.fault:
            closer = replace(self, launch=replace(self.launch, only_blocks=(run.fault.culprit.block,)))._watch_closely()
            known = {defect.key for defect in outcome.defects}
            outcome.defects += [defect for defect in closer.defects if defect.key not in known]
            outcome.gaps += closer.gaps if closer.fault else [f"the whole grid ends early, at {run.fault}"]
            outcome.fault = run.fault
        return outcome

    def _run(self, outcome: RunDefects, *observers: Observer, poisoned: bool = False) -> Run | None:
        settings = Settings(
            poisons_absent_lanes=poisoned, deadline=self.budget, step_limit=self.step_limit, stand_in=self.stand_in
        )
        try:
            watched = replace(settings, batch_threads=1, observers=observers)
            return run_grid(self.program, self.launch, watched if observers else settings, self.kernel)
        except UndecidedError as error:
            outcome.gaps.append(f"the run that looks for races and faults stopped early: {error}")
            return None

    def _watch_closely(self) -> RunDefects:
        outcome, races, convergence, endings = RunDefects(), RaceDetector(), ConvergenceChecker(), EndingChecker()
        run = self._run(outcome, races, convergence, endings, _OpaqueRecorder(outcome.passed_over))
        outcome.defects += [*races.defects, *convergence.defects, *endings.defects]
        outcome.fault = fault = None if run is None else run.fault
        # An index that wraps either leaves its buffer, or needs one so large that it can wrap within it.
        is_large = any(buffer.size > _LARGE_BUFFER for buffer in self.launch.buffers.values())
        if is_large or (fault and fault.kind is FaultKind.OUT_OF_BOUNDS):
            self._run(RunDefects(), overflows := OverflowChecker())
            outcome.defects += overflows.defects
            if fault and any(fault.operation in defect.operations for defect in overflows.defects):
                return outcome
        if fault and (defect := endings.defect_of(fault)):
            outcome.defects.append(defect)
        elif fault:
            outcome.gaps.append(f"the run that looks for races and faults stopped early: {fault}")
        elif convergence.absent_reads and not outcome.defects and self._uses_absent_reads(outcome):
            first, *others = convergence.absent_reads.values()
            related = tuple((other.operation, "this reads such a lane too") for other in others)
            outcome.defects.append(replace(first, related=related))
        return outcome

    def _uses_absent_reads(self, outcome: RunDefects) -> bool:
        plain, poisoned = self._run(outcome), self._run(outcome, poisoned=True)
        if plain is None or poisoned is None:
            return False
        return any(len(plain.buffers[name].differences(poisoned.buffers[name])) for name in plain.buffers)


def sample_of(launch: Launch) -> Launch:
    """The corners of a large grid, its second block and its middle."""
    grid = launch.grid
    if launch.only_blocks is not None or grid.volume <= _SAMPLED_IN_FULL:
        return launch
    corners = itertools.product(*((0, size - 1) for size in grid))
    places = {*corners, (min(1, grid.x - 1), 0, 0), tuple(size // 2 for size in grid)}
    return replace(launch, only_blocks=tuple(Dimensions(*place) for place in sorted(places)))
