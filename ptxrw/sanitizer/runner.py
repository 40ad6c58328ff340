"""Runs chosen blocks of a launch under every checker, and gathers the defects that the run shows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.slicing import launch_conditions
from ptxrw.budget import SECOND
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.launch import Dimensions, Launch
from ptxrw.machine.faults import Fault, FaultKind
from ptxrw.machine.forecast import BudgetForecast
from ptxrw.machine.grid import MissingBlocksError, Run, run_grid
from ptxrw.machine.happens_before.synchronisation import SignalsSeen
from ptxrw.machine.kernels import cluster_of
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.settings import Choices, Settings
from ptxrw.machine.threads import Geometry
from ptxrw.sanitizer.access_history import SpeculationError
from ptxrw.sanitizer.barrier_phases import BarrierPhaseChecker
from ptxrw.sanitizer.cancelled_work import lost_work
from ptxrw.sanitizer.convergence import ConvergenceChecker
from ptxrw.sanitizer.defects import Defect
from ptxrw.sanitizer.dependent_launch import DependentLaunchChecker
from ptxrw.sanitizer.faults import defect_of
from ptxrw.sanitizer.held_registers import HeldRegisterChecker
from ptxrw.sanitizer.host_flags import HostFlags
from ptxrw.sanitizer.lifetimes import LifetimeChecker
from ptxrw.sanitizer.lost_updates import LostUpdateChecker
from ptxrw.sanitizer.mbarriers import MbarrierChecker
from ptxrw.sanitizer.overflow import OverflowChecker
from ptxrw.sanitizer.preconditions import PreconditionReporter
from ptxrw.sanitizer.races import RaceDetector
from ptxrw.sanitizer.schedules import telling_schedules
from ptxrw.sanitizer.sensitivity import BufferWrites
from ptxrw.sanitizer.stale_loads import StaleLoads
from ptxrw.sanitizer.store_numbers import StoreNumbers
from ptxrw.sanitizer.survey import SurveyFocus
from ptxrw.sanitizer.tensor_maps import TensorMapChecker
from ptxrw.sanitizer.tensor_memory import TensorMemoryChecker
from ptxrw.sanitizer.uninitialised import UninitialisedChecker
from ptxrw.sanitizer.warpgroups import WarpgroupChecker
from ptxrw.undecided import Cause, Undecided, UndecidedError

MOST_UNSAMPLED_BLOCKS = 8
CHEAP_GRID = SECOND  # the work up to which all blocks simply run
_CHECKED_THREADS, _CHECKED_SHARED_BYTES = 1 << 14, 1 << 20  # in one batch
_LARGE_BUFFER = 1 << 31
_STOPPED_EARLY = "the run that looks for races and faults stopped early"


@dataclass
class CheckedRun:
    """What the checkers found under one launch."""

    defects: list[Defect] = field(default_factory=list)
    gaps: list[Undecided] = field(default_factory=list)
    fault: Fault | None = None
    opaque: list[Operation] = field(default_factory=list)  # whose results were made up, by a stand-in or for the host
    needs_data: bool = False  # a run without data has read undefined bits, which may or may not matter
    has_equal_stores: bool = False  # some may be free of races only because this data makes their values equal

    def shows(self, defect: Defect) -> bool:
        return any(other.key == defect.key for other in self.defects)

    def explains(self, defect: Defect) -> bool:
        """Says whether it has this defect of another run, whose schedule may have swapped the accesses of a race."""
        racing = (
            {pair.earlier, pair.later} for each in self.defects if each.kind is defect.kind for pair in each.conflicts
        )
        theirs = [{pair.earlier, pair.later} for pair in defect.conflicts]
        return self.shows(defect) or any(pair in theirs for pair in racing)

    def include(self, other: CheckedRun) -> None:
        """Adds what another run of the launch has shown."""
        self.defects += [defect for defect in other.defects if not self.explains(defect)]
        self.gaps += [gap for gap in other.gaps if gap not in self.gaps]
        self.opaque += [operation for operation in other.opaque if operation not in self.opaque]
        self.fault = self.fault or other.fault
        self.needs_data |= other.needs_data
        self.has_equal_stores |= other.has_equal_stores

    @property
    def has_stopped(self) -> bool:
        return bool(self.fault or self.gaps)

    @property
    def has_races(self) -> bool:
        return any(defect.is_race for defect in self.defects)


def _under(condition: str, defect: Defect) -> Defect:
    return replace(defect, message=f"{defect.message} It takes {condition}.")


def gap_at(preamble: str, fault: Fault) -> Undecided:
    return Undecided(
        f"{preamble} {fault}", Cause.WORK_LIMIT if fault.kind is FaultKind.STEP_LIMIT else Cause.NEEDS_INPUT
    )


@dataclass(frozen=True)
class _OpaqueRecorder(Observer):
    operations: list[Operation]

    def completed(self, view: InstructionView) -> None:
        if view.decoded.effects is None and view.operation not in self.operations:
            self.operations.append(view.operation)


@dataclass
class CheckedRunner:
    """Runs some or all of the blocks of a launch, and remembers what the runs say about further ones."""

    program: Program
    kernel: Routine
    whole: Launch
    settings: Settings
    replicated_stores: frozenset[Operation] = frozenset()  # for runs without data
    takes_stores_to_differ: bool = False  # as those do, so that equal values by chance excuse no race
    focus: SurveyFocus = field(default_factory=SurveyFocus)
    signals: list[SignalsSeen] = field(default_factory=list)
    has_lacked_blocks: bool = False  # a run of some blocks has stalled, so only a run of all can check them
    speculates: bool = True  # as `GlobalHistory` does, until that has failed once

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.whole, cluster_of(self.kernel, self.whole))

    @property
    def has_data(self) -> bool:
        return self.settings.access_slice is None

    @property
    def has_large_buffer(self) -> bool:
        return any(buffer.size > _LARGE_BUFFER for buffer in self.whole.buffers.values())

    def only(self, clusters: Iterable[int]) -> Launch:
        return replace(self.whole, only_blocks=self.geometry.first_blocks(sorted(clusters)))

    def clusters_of(self, launch: Launch) -> set[int]:
        return set(replace(self.geometry, launch=launch).cluster_numbers)

    @cached_property
    def _batch_threads(self) -> int:
        variables = (*self.program.variables.values(), *self.kernel.variables)
        shared = self.whole.shared + sum(variable.size or 0 for variable in variables if variable.space == "shared")
        return min(_CHECKED_THREADS, self.whole.block.volume * _CHECKED_SHARED_BYTES // max(shared, 1))

    def run(
        self,
        launch: Launch,
        gaps: list[Undecided],
        *observers: Observer,
        choices: Choices | None = None,
        host: HostFlags | None = None,
        stale: StaleLoads | None = None,
    ) -> Run | None:
        """Returns None if the run cannot finish. That is a gap, unless it only lacks blocks that will be run later."""
        host, choices = host or HostFlags(), choices or Choices(batch_threads=self._batch_threads)
        watching = (*observers, host, BudgetForecast(self.settings.deadline))
        settings = replace(self.settings.choosing(choices), observers=watching, host=host.store, takes_turns=True)
        if stale:
            settings = replace(settings, observers=(*watching, stale), stale_loads=stale.stale_values)
        try:
            return run_grid(self.program, launch, settings, self.kernel)
        except UndecidedError as error:
            if launch is not self.whole and isinstance(error, MissingBlocksError):
                self.has_lacked_blocks = True
            else:
                gaps.append(Undecided(f"{_STOPPED_EARLY}: {error}", error.kind))
            return None

    def check(
        self, launch: Launch, sharing: Mapping[str, bool] | None = None, *, follows_flags: bool = True
    ) -> CheckedRun:
        try:
            return self._check(launch, sharing, follows_flags=follows_flags)
        except SpeculationError:
            self.speculates = False
            return self._check(launch, sharing, follows_flags=follows_flags)

    def _check(self, launch: Launch, sharing: Mapping[str, bool] | None, *, follows_flags: bool) -> CheckedRun:
        checked, convergence, host = CheckedRun(), ConvergenceChecker(), HostFlags()
        races = RaceDetector(
            self.settings.deadline, sharing, follows_flags=follows_flags, store_numbers=self._store_numbers()
        )
        races.lasting.speculates = self.speculates
        phases, early_reads = (
            BarrierPhaseChecker(races.synchronisation_of),
            DependentLaunchChecker(races.synchronisation_of),
        )
        preconditions, unwritten = PreconditionReporter(), UninitialisedChecker()
        mbarriers, lifetimes = MbarrierChecker(races.synchronisation_of), LifetimeChecker(races.synchronisation_of)
        lost_updates = LostUpdateChecker(races.synchronisation_of)
        checkers = [races, phases, convergence, mbarriers, lifetimes, preconditions, unwritten, lost_updates]
        checkers += [early_reads] if self._has(Trait.AWAITS_GRID) else []
        maps = TensorMapChecker(races.synchronisation_of)
        checkers += [maps] if self._has(Trait.USES_TENSOR_MAP) else []
        warpgroups = WarpgroupChecker()
        held = HeldRegisterChecker(self.settings.access_slice, follows_copies=not self.program.is_machine_code)
        checkers += [warpgroups] if self._has(Trait.HOLDS_REGISTERS | Trait.RESIZES_REGISTERS) else []
        checkers += [held] if self._has(Trait.HOLDS_REGISTERS) and self._has(Trait.MATRIX_PRODUCT) else []
        tensor_memory = TensorMemoryChecker()
        checkers += [tensor_memory] if self._has(Trait.USES_TMEM) else []
        run = self.run(launch, checked.gaps, *checkers, _OpaqueRecorder(checked.opaque), host=host)
        self._learn_from(races)
        checked.has_equal_stores = self.has_data and bool(races.colliding_stores or races.repeating_stores)
        reads_undefined_bits = bool(convergence.absent_reads) or unwritten.has_suspects
        if reads_undefined_bits:
            self.focus |= SurveyFocus(conditions=launch_conditions(ControlFlow(self.kernel)))
        checked.opaque += host.answered
        checked.gaps += races.gaps
        checked.defects += [*phases.defects, *races.defects, *convergence.defects, *maps.defects]
        checked.defects += [*warpgroups.defects, *held.defects]
        checked.defects += tensor_memory.defects
        checked.defects += [] if any(defect.is_race for defect in races.defects) else lost_updates.defects
        checked.defects += early_reads.defects if run and not run.fault else []
        checked.defects = preconditions.merged_with(checked.defects, run.fault if run else None)
        checked.fault = fault = None if run is None else run.fault
        # An index that wraps either leaves its buffer, or needs one so large that it can wrap within it.
        if self.has_large_buffer or (fault and fault.kind is FaultKind.OUT_OF_BOUNDS):
            self.run(launch, [], overflows := OverflowChecker())
            checked.defects += overflows.defects
            if fault and any(fault.operation in defect.operations for defect in overflows.defects):
                return checked
        if fault and host.unanswered:
            reason = "the kernel waits here for the host, and no value that was tried ends the wait"
            checked.gaps.append(Undecided(reason, Cause.NEEDS_INPUT, host.unanswered.line))
        elif fault and (defect := defect_of(fault, mbarriers)):
            checked.defects.append(defect)
        elif fault:
            checked.gaps.append(gap_at(f"{_STOPPED_EARLY}:", fault))
        elif not self.has_data:
            checked.needs_data = reads_undefined_bits
        elif convergence.absent_reads and not checked.defects and self._depends_on_absent_lanes(launch, checked.gaps):
            first, *others = convergence.absent_reads.values()
            related = tuple((other.operation, "this reads such a lane too") for other in others)
            checked.defects.append(replace(first, related=related))
        checked.defects = mbarriers.explained(checked.defects)
        checked.defects += lifetimes.beside(checked.defects)
        # A read that races with the first write is better reported as the race.
        if run and self.has_data and not (fault or checked.has_races):
            try:
                checked.defects += unwritten.confirmed(
                    partial(run_grid, self.program, launch, kernel=self.kernel), self.settings
                )
            except UndecidedError as error:
                checked.gaps.append(
                    Undecided(f"unwritten memory is read, and its effect is unknown: {error}", error.kind)
                )
        return checked

    def _has(self, traits: Trait) -> bool:
        """Says whether the kernel may run an operation with any of these traits."""
        routines = self.program.routines_of(self.kernel)
        return any(routine.signatures_where(lambda operation: operation.traits & traits) for routine in routines)

    def _store_numbers(self) -> StoreNumbers | None:
        return StoreNumbers(self.replicated_stores) if self.takes_stores_to_differ or not self.has_data else None

    def _learn_from(self, races: RaceDetector) -> None:
        colliding, repeating = frozenset(races.colliding_stores), frozenset(races.repeating_stores)
        self.focus |= SurveyFocus(races.lasting.widths, colliding, repeating)
        self.signals += [races.order.seen] if races.order else []

    def check_other_schedules(self, launch: Launch) -> CheckedRun:
        """Looks only for races, faults and lost work, and stops at the first schedule that shows one."""
        checked = CheckedRun()
        cancels = self._has(Trait.CANCELS_CLUSTER)
        schedules = telling_schedules(
            self.signals, self._batch_threads, self.geometry.cluster.volume, cancels_clusters=cancels
        )
        for choices, stale_regions, condition, memory in schedules:
            # A stale load may lead to stores that no other run has made.
            sharing = None if stale_regions else dict.fromkeys(self.focus.widths, True)
            races = RaceDetector(self.settings.deadline, sharing, store_numbers=self._store_numbers(), memory=memory)
            mbarriers, host = MbarrierChecker(races.synchronisation_of), HostFlags()
            stale = StaleLoads(races.synchronisation_of, stale_regions) if stale_regions else None
            run = self.run(launch, checked.gaps, races, mbarriers, choices=choices, host=host, stale=stale)
            # A missing proxy fence that is only a warning must not end the search for errors.
            found = [each for each in races.defects if each.is_race or (each.is_certain and memory is None)]
            checked.defects += (_under(condition, defect) for defect in mbarriers.explained(found))
            if run and run.fault and not checked.defects:
                if not host.unanswered and (defect := defect_of(run.fault, mbarriers)):
                    checked.defects.append(_under(condition, defect))
                else:
                    checked.gaps.append(gap_at(f"a run with {condition} stopped early:", run.fault))
            if checked.defects or checked.gaps:
                return checked
        if cancels:
            if_cancelled, if_all_run = BufferWrites(launch.buffers), BufferWrites(launch.buffers)
            run = self.run(launch, checked.gaps, if_cancelled, choices=Choices(cancels_clusters=True))
            if run and self.run(launch, checked.gaps, if_all_run):
                checked.defects += lost_work(run, if_cancelled, if_all_run)
        return checked

    def _depends_on_absent_lanes(self, launch: Launch, gaps: list[Undecided]) -> bool:
        plain, poisoned = (self.run(launch, gaps, choices=Choices(poisons_absent_lanes=each)) for each in (False, True))
        if plain is None or poisoned is None:
            return False
        return any(len(plain.buffers[name].differences(poisoned.buffers[name])) for name in plain.buffers)


def sample_blocks(launch: Launch) -> Launch:
    """Restricts a large grid to its corners, its second block and its middle."""
    grid = launch.grid
    if launch.only_blocks is not None or grid.volume <= MOST_UNSAMPLED_BLOCKS:
        return launch
    corners = product(*((0, size - 1) for size in grid))
    places = {*corners, (min(1, grid.x - 1), 0, 0), tuple(size // 2 for size in grid)}
    return replace(launch, only_blocks=tuple(Dimensions(*place) for place in sorted(places)))
