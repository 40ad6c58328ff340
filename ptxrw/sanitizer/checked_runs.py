"""Runs a kernel under every checker for one launch, and gathers the defects that the run shows."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

from ptxrw.budget import Budget
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.launch import Dimensions, Launch
from ptxrw.machine.faults import Fault, FaultKind
from ptxrw.machine.grid import Run, run_grid
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.settings import Settings, StandIn
from ptxrw.sanitizer.convergence import ConvergenceChecker
from ptxrw.sanitizer.defects import Defect
from ptxrw.sanitizer.faults import FaultChecker
from ptxrw.sanitizer.overflow import OverflowChecker
from ptxrw.sanitizer.preconditions import PreconditionReporter
from ptxrw.sanitizer.races import RaceDetector
from ptxrw.sanitizer.uninitialised import UninitialisedChecker
from ptxrw.undecided import Cause, Undecided, UndecidedError

LAUNCH_STEP_LIMIT = 1_000_000
_MOST_UNSAMPLED_BLOCKS = 8
_MOST_UNOBSERVED_THREADS = 1 << 20
_LARGE_BUFFER = 1 << 31
_STOPPED_EARLY = "the run that looks for races and faults stopped early"


@dataclass
class CheckedRun:
    """What the checkers found under one launch."""

    defects: list[Defect] = field(default_factory=list)
    gaps: list[Undecided] = field(default_factory=list)
    fault: Fault | None = None
    opaque: list[Operation] = field(default_factory=list)  # the operations for which a stand-in ran

    def shows(self, defect: Defect) -> bool:
        return any(other.key == defect.key for other in self.defects)


def run_checked(
    program: Program,
    kernel: Routine,
    launch: Launch,
    budget: Budget,
    step_limit: int = LAUNCH_STEP_LIMIT,
    stand_in: StandIn | None = None,
) -> CheckedRun:
    """Runs a sample of the blocks under every checker, and then the whole grid for its faults alone.

    The defects hold for the very values that this run used. A run that cannot finish is a gap, and raises nothing.
    """
    runner = _Runner(program, kernel, Settings(deadline=budget, step_limit=step_limit, stand_in=stand_in))
    sample = sample_blocks(launch)
    checked = runner.check(sample)
    if checked.fault or checked.gaps or sample is launch:
        return checked
    if launch.grid.volume * launch.block.volume > _MOST_UNOBSERVED_THREADS:
        reason = f"only {len(sample.only_blocks or ())} of the launch's {launch.grid.volume:,} blocks were run"
        checked.gaps.append(Undecided(reason, Cause.WORK_LIMIT))
    elif (run := runner.run(launch, checked.gaps)) and run.fault:
        faulting = runner.check(replace(launch, only_blocks=(run.fault.culprit.block,)))
        checked.defects += [defect for defect in faulting.defects if not checked.shows(defect)]
        checked.gaps += faulting.gaps if faulting.fault else [_gap("the whole grid ends early, at", run.fault)]
        checked.fault = run.fault
    return checked


def _gap(preamble: str, fault: Fault) -> Undecided:
    return Undecided(
        f"{preamble} {fault}", Cause.WORK_LIMIT if fault.kind is FaultKind.STEP_LIMIT else Cause.NEEDS_INPUT
    )


@dataclass(frozen=True)
class _OpaqueRecorder(Observer):
    operations: list[Operation]

    def completed(self, view: InstructionView) -> None:
        if view.decoded.effects is None and view.operation not in self.operations:
            self.operations.append(view.operation)


@dataclass(frozen=True)
class _Runner:
    program: Program
    kernel: Routine
    settings: Settings

    def run(self, launch: Launch, gaps: list[Undecided], *observers: Observer, poisoned: bool = False) -> Run | None:
        """Returns None, and adds to `gaps`, if the run cannot finish."""
        settings = replace(self.settings, batch_threads=1, observers=observers) if observers else self.settings
        try:
            return run_grid(self.program, launch, replace(settings, poisons_absent_lanes=poisoned), self.kernel)
        except UndecidedError as error:
            gaps.append(Undecided(f"{_STOPPED_EARLY}: {error}", error.kind))
            return None

    def check(self, launch: Launch) -> CheckedRun:
        checked, races, convergence, faults = CheckedRun(), RaceDetector(), ConvergenceChecker(), FaultChecker()
        preconditions, unwritten = PreconditionReporter(), UninitialisedChecker()
        checkers = races, convergence, faults, preconditions, unwritten
        run = self.run(launch, checked.gaps, *checkers, _OpaqueRecorder(checked.opaque))
        checked.defects += [*races.defects, *convergence.defects, *faults.defects]
        checked.defects = preconditions.merged_with(checked.defects, run.fault if run else None)
        checked.fault = fault = None if run is None else run.fault
        # An index that wraps either leaves its buffer, or needs one so large that it can wrap within it.
        is_large = any(buffer.size > _LARGE_BUFFER for buffer in launch.buffers.values())
        if is_large or (fault and fault.kind is FaultKind.OUT_OF_BOUNDS):
            self.run(launch, [], overflows := OverflowChecker())
            checked.defects += overflows.defects
            if fault and any(fault.operation in defect.operations for defect in overflows.defects):
                return checked
        if fault and (defect := faults.defect_of(fault)):
            checked.defects.append(defect)
        elif fault:
            checked.gaps.append(_gap(f"{_STOPPED_EARLY}:", fault))
        elif convergence.absent_reads and not checked.defects and self._depends_on_absent_lanes(launch, checked.gaps):
            first, *others = convergence.absent_reads.values()
            related = tuple((other.operation, "this reads such a lane too") for other in others)
            checked.defects.append(replace(first, related=related))
        # A read that races with the first write is better reported as the race.
        if run and not fault and not any(defect.conflicts for defect in checked.defects):
            try:
                checked.defects += unwritten.confirmed(
                    partial(run_grid, self.program, launch, kernel=self.kernel), self.settings
                )
            except UndecidedError as error:
                checked.gaps.append(
                    Undecided(f"unwritten memory is read, and its effect is unknown: {error}", error.kind)
                )
        return checked

    def _depends_on_absent_lanes(self, launch: Launch, gaps: list[Undecided]) -> bool:
        plain, poisoned = self.run(launch, gaps), self.run(launch, gaps, poisoned=True)
        if plain is None or poisoned is None:
            return False
        return any(len(plain.buffers[name].differences(poisoned.buffers[name])) for name in plain.buffers)


def sample_blocks(launch: Launch) -> Launch:
    """Restricts a large grid to its corners, its second block and its middle."""
    grid = launch.grid
    if launch.only_blocks is not None or grid.volume <= _MOST_UNSAMPLED_BLOCKS:
        return launch
    corners = product(*((0, size - 1) for size in grid))
    places = {*corners, (min(1, grid.x - 1), 0, 0), tuple(size // 2 for size in grid)}
    return replace(launch, only_blocks=tuple(Dimensions(*place) for place in sorted(places)))
