"""Runs a kernel under every checker for one launch, and gathers the defects that the run shows.

A run of some of the blocks is the start of a run of all, as they may be the first to be scheduled. So its defects are
real. A large grid is sorted into classes by `machine.symmetry`, and one cluster of each runs. That run computes no
data, and takes all stored values to differ, so it shows every defect that any data could. Only what it suspects is run
again with the data.

Where accesses depend on what the kernel stores, or clusters meet, or only equal values excuse a race, classes are of no
use. Then a sample of the blocks comes first, and the rest are covered in one of three ways:

- If they are cheap, all of them run under the checkers.
- Otherwise a `survey` of the whole grid sorts the clusters by their behaviour, and one of each kind runs.
- If the survey finds that clusters meet in global memory, all of them run after all.

Whatever the budget does not reach is a gap. Last, some of the blocks run under the other `schedules` that can matter.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product

from ptxrw.budget import SECOND, Budget
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.launch import Dimensions, Launch
from ptxrw.machine.faults import Fault, FaultKind
from ptxrw.machine.grid import MissingBlocksError, Run, run_grid
from ptxrw.machine.happens_before.synchronisation import SignalsSeen
from ptxrw.machine.kernels import cluster_of
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.settings import Choices, Settings, StandIn
from ptxrw.machine.symmetry.classes import ClusterClasses, classify
from ptxrw.machine.threads import Geometry, Threads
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
from ptxrw.sanitizer.survey import GridSurvey, SurveyFocus
from ptxrw.sanitizer.tensor_maps import TensorMapChecker
from ptxrw.sanitizer.tensor_memory import TensorMemoryChecker
from ptxrw.sanitizer.uninitialised import UninitialisedChecker
from ptxrw.sanitizer.warpgroups import WarpgroupChecker
from ptxrw.undecided import Cause, Undecided, UndecidedError
from ptxrw.wording import counted

LAUNCH_STEP_LIMIT = 1_000_000
_MOST_UNSAMPLED_BLOCKS = 8
_CHEAP_GRID = SECOND
_SHARE_OF_CLASSES = 1 / 3  # of the budget, to find them
_WORK_OF_A_START, _BLOCKS_OF_A_START = SECOND // 2, 2
_HOPELESS = 2  # times the work that is left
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

    @property
    def has_stopped(self) -> bool:
        return bool(self.fault or self.gaps)

    @property
    def has_races(self) -> bool:
        return any(defect.conflicts for defect in self.defects)


def run_checked(
    program: Program,
    kernel: Routine,
    launch: Launch,
    budget: Budget,
    step_limit: int = LAUNCH_STEP_LIMIT,
    stand_in: StandIn | None = None,
) -> CheckedRun:
    """Checks every block that the launch runs, or one that behaves alike, or says in a gap that it did not.

    The defects hold for the very values that this run used. A run that cannot finish is a gap, and raises nothing.
    """
    runner = _Runner(program, kernel, launch, Settings(deadline=budget, step_limit=step_limit, stand_in=stand_in))
    sample, by_class = sample_blocks(launch), _ClassCheck(runner)
    if sample is not launch and by_class.covers():
        return by_class.checked
    spent = budget.spent
    checked = runner.check(sample)
    if sample is not launch and not checked.has_stopped:
        sample = _GridCheck(runner, checked, sample).cover(budget.spent - spent)
    if not (checked.has_stopped or checked.has_races):
        checked.include(runner.check_other_schedules(sample))
    checked.include(CheckedRun(by_class.checked.defects))
    return checked


def _under(condition: str, defect: Defect) -> Defect:
    return replace(defect, message=f"{defect.message} It takes {condition}.")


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


class _Forecast(Observer):
    """Stops a run of many batches as soon as it is plain that the budget will not last."""

    access_price = 0.0

    def __init__(self, budget: Budget) -> None:
        self._budget, self._spent = budget, budget.spent
        self._clusters = 0

    def started(self, threads: Threads) -> None:
        left = len(threads.geometry.cluster_numbers) - self._clusters
        if (self._budget.spent - self._spent) * left > _HOPELESS * self._budget.work_left * self._clusters > 0:
            raise UndecidedError(
                "the rest of the grid would exceed the work limit; --timeout allows more", kind=Cause.WORK_LIMIT
            )
        self._clusters += len(threads.cluster_numbers)


@dataclass
class _Runner:
    """Runs some or all of the blocks of a launch, and remembers what the runs say about further ones."""

    program: Program
    kernel: Routine
    whole: Launch
    settings: Settings
    replicated_stores: frozenset[Operation] = frozenset()  # for runs without data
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
        watching = (*observers, host, _Forecast(self.settings.deadline))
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
        maps = TensorMapChecker()
        checkers += [maps] if self._has(Trait.USES_TENSOR_MAP) else []
        warpgroups, held = WarpgroupChecker(), HeldRegisterChecker()
        checkers += [warpgroups] if self._has(Trait.HOLDS_REGISTERS | Trait.RESIZES_REGISTERS) else []
        checkers += [held] if self._has(Trait.HOLDS_REGISTERS) and self._has(Trait.MATRIX_PRODUCT) else []
        tensor_memory = TensorMemoryChecker()
        checkers += [tensor_memory] if self._has(Trait.USES_TMEM) else []
        run = self.run(launch, checked.gaps, *checkers, _OpaqueRecorder(checked.opaque), host=host)
        self._learn_from(races)
        checked.opaque += host.answered
        checked.gaps += races.gaps
        checked.defects += [*phases.defects, *races.defects, *convergence.defects, *maps.defects]
        checked.defects += [*warpgroups.defects, *held.defects]
        checked.defects += tensor_memory.defects
        checked.defects += [] if races.defects else lost_updates.defects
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
            checked.gaps.append(_gap(f"{_STOPPED_EARLY}:", fault))
        elif not self.has_data:
            checked.needs_data = bool(convergence.absent_reads) or unwritten.has_suspects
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
        return None if self.has_data else StoreNumbers(self.replicated_stores)

    def _learn_from(self, races: RaceDetector) -> None:
        colliding, repeating = frozenset(races.colliding_stores), frozenset(races.repeating_stores)
        self.focus |= SurveyFocus(races.lasting.widths, colliding, repeating)
        self.signals += [races.order.seen] if races.order else []

    def check_other_schedules(self, launch: Launch) -> CheckedRun:
        """Looks only for races, faults and lost work, and stops at the first schedule that shows one."""
        checked = CheckedRun()
        cancels = self._has(Trait.CANCELS_CLUSTER)
        schedules = telling_schedules(self.signals, self._batch_threads, cancels_clusters=cancels)
        for choices, stale_regions, condition in schedules:
            # A stale load may lead to stores that no other run has made.
            sharing = None if stale_regions else dict.fromkeys(self.focus.widths, True)
            races = RaceDetector(self.settings.deadline, sharing, store_numbers=self._store_numbers())
            mbarriers, host = MbarrierChecker(races.synchronisation_of), HostFlags()
            stale = StaleLoads(races.synchronisation_of, stale_regions) if stale_regions else None
            run = self.run(launch, checked.gaps, races, mbarriers, choices=choices, host=host, stale=stale)
            checked.defects += (_under(condition, defect) for defect in mbarriers.explained(races.defects))
            if run and run.fault and not checked.defects:
                if not host.unanswered and (defect := defect_of(run.fault, mbarriers)):
                    checked.defects.append(_under(condition, defect))
                else:
                    checked.gaps.append(_gap(f"a run with {condition} stopped early:", run.fault))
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


class _ClassCheck:
    """Checks a grid through one cluster of each class."""

    def __init__(self, runner: _Runner) -> None:
        self.checked = CheckedRun()  # by runs with data, so its defects are real even if it does not cover the grid
        self._runner, self._budget = runner, runner.settings.deadline

    def covers(self) -> bool:
        """Says whether `checked` is the result for the whole grid."""
        runner = self._runner
        try:
            settings = replace(runner.settings, deadline=self._budget.share(_SHARE_OF_CLASSES))
            classes = classify(runner.program, runner.kernel, runner.whole, settings)
        except UndecidedError:
            return False
        if classes.faulting is not None:
            self.checked = runner.check(runner.only({0, classes.faulting}))
            return self.checked.has_stopped
        if classes.meetings:
            return self._shows_a_race_between(classes) and self._covers_classes(classes)
        return self._covers_classes(classes)

    def _shows_a_race_between(self, classes: ClusterClasses) -> bool:
        """Says whether clusters that meet do race, in a grid that is too large to be searched for further races."""
        witnesses, spent = {cluster for pair in classes.meetings.values() for cluster in pair}, self._budget.spent
        checked = self._runner.check(self._runner.only(witnesses), dict.fromkeys(classes.written, True))
        if not checked.has_races or self._work_of_grid(spent, len(witnesses)) <= self._budget.work_left / 2:
            return False
        reason = "only the first blocks that meet in each buffer were checked for races with each other"
        self.checked = replace(checked, gaps=[*checked.gaps, Undecided(reason, Cause.WORK_LIMIT)])
        return True

    def _covers_classes(self, classes: ClusterClasses) -> bool:
        """The small classes run apart from the others, since a fault of a few blocks is then confirmed in those."""
        usual = len(classes.members[len(classes.members) // 2])
        rare = [int(each[0]) for each in classes.members if len(each) < usual]
        common = classes.representatives[len(rare) :]
        # Where an index wraps is not the same throughout a class.
        common += self._sampled_beside(classes) if self._runner.has_large_buffer else []
        return all(
            self._covers(clusters, classes) for clusters in (rare, common) if clusters and not self.checked.fault
        )

    def _covers(self, clusters: list[int], classes: ClusterClasses) -> bool:
        runner, spent = self._runner, self._budget.spent
        settings = replace(runner.settings, access_slice=classes.access_slice)
        without_data = _Runner(runner.program, runner.kernel, runner.whole, settings, classes.replicated_stores)
        suspected = self._check(without_data, clusters, classes)
        is_plain = not (suspected.fault or suspected.needs_data)
        if is_plain and all(map(self.checked.explains, suspected.defects)):
            self.checked.include(suspected)
            return True
        if self._work_of_grid(spent, len(clusters)) <= _CHEAP_GRID:
            return False
        if is_plain and self._confirms_soon(suspected, clusters, classes):
            return True
        # What undefined bits go on to do is not the same throughout a class.
        further = [each for each in self._sampled_beside(classes) if suspected.needs_data and each not in clusters]
        for part in _doubling(clusters + further):
            self.checked.include(confirmed := self._check(runner, part, classes))
            if confirmed.has_stopped or (is_plain and all(map(self.checked.explains, suspected.defects))):
                self.checked.include(CheckedRun(gaps=suspected.gaps))
                return True
        return not any(runner.focus.stores)

    def _confirms_soon(self, suspected: CheckedRun, clusters: list[int], classes: ClusterClasses) -> bool:
        """A defect in a long loop mostly shows in its first rounds, and the run without data has checked the rest."""
        runner = self._runner
        settings = replace(runner.settings, deadline=self._budget.part(_WORK_OF_A_START))
        start = _Runner(runner.program, runner.kernel, runner.whole, settings).check(
            runner.only(clusters[:_BLOCKS_OF_A_START]), dict.fromkeys(classes.written, False)
        )
        if is_confirmed := all(map(start.explains, suspected.defects)):
            self.checked.include(replace(start, gaps=suspected.gaps))
        return is_confirmed

    def _sampled_beside(self, classes: ClusterClasses) -> list[int]:
        runner = self._runner
        return sorted(runner.clusters_of(sample_blocks(runner.whole)).difference(classes.representatives))

    def _check(self, runner: _Runner, clusters: Sequence[int], classes: ClusterClasses) -> CheckedRun:
        checked = runner.check(runner.only(clusters), dict.fromkeys(classes.written, False))
        if not (checked.has_stopped or checked.has_races):
            checked.include(runner.check_other_schedules(runner.only(clusters[:_MOST_UNSAMPLED_BLOCKS])))
        kinds = counted(len(classes.members), "class", "classes")
        preamble = f"the launch's {runner.whole.grid.volume:,} blocks fall into {kinds}, of which not all were checked"
        return replace(checked, gaps=[replace(gap, reason=f"{preamble}; {gap.reason}") for gap in checked.gaps])

    def _work_of_grid(self, spent_before: float, clusters: int) -> float:
        """Estimates the work for all clusters from what that many have just taken."""
        return (self._budget.spent - spent_before) * self._runner.geometry.clusters.volume / clusters


def _doubling(clusters: list[int]) -> Iterator[list[int]]:
    """Yields the first cluster, the next two, the next four, and so on."""
    return (clusters[(1 << power) - 1 : (2 << power) - 1] for power in range(len(clusters).bit_length()))


class _GridCheck:
    """Extends the check of a sample to the whole grid."""

    def __init__(self, runner: _Runner, checked: CheckedRun, sample: Launch) -> None:
        self._runner, self._checked, self._launch = runner, checked, runner.whole
        self._geometry, self._only = runner.geometry, runner.only
        self._clusters = runner.clusters_of(sample)  # that have been checked

    def cover(self, work_of_sample: float) -> Launch:
        """Returns the blocks that are worth running under other schedules."""
        work = work_of_sample * self._geometry.clusters.volume / len(self._clusters)
        if work <= min(_CHEAP_GRID, self._runner.settings.deadline.work_left / 2):
            self._include(self._runner.check(self._launch))
            return self._launch
        sampled = set(self._clusters)
        while not self._covers_by_survey():
            pass
        return self._only([*sampled, *sorted(self._clusters - sampled)[:_MOST_UNSAMPLED_BLOCKS]])

    def _covers_by_survey(self) -> bool:
        """Returns False if the runs have shown that the survey was too coarse, so that another is needed."""
        runner, surveyed = self._runner, CheckedRun()
        survey = GridSurvey(focus := runner.focus)
        run = runner.run(self._launch, surveyed.gaps, survey, choices=Choices())
        runner.focus |= SurveyFocus(survey.widths)
        if run is None:
            self._include(surveyed)
        elif run.fault:
            self._explain(run.fault)
        elif not survey.is_complete:
            return False
        elif survey.meetings or runner.has_lacked_blocks:
            self._check_all(survey)
        elif unlike := survey.unlike(self._clusters):
            self._include(runner.check(self._only(unlike), survey.sharing))
            if runner.has_lacked_blocks:
                return False
            self._clusters.update(unlike)
            is_over = self._checked.fault or self._checked.gaps or len(self._clusters) == len(survey.behaviours)
            return bool(is_over) or runner.focus.stores == focus.stores
        return True

    def _explain(self, fault: Fault) -> None:
        """The checkers word a fault, if they see it too: in its block alone, or else in the whole grid."""
        checked = self._runner.check(replace(self._launch, only_blocks=(fault.culprit.block,)))
        if not checked.fault:
            checked.include(self._runner.check(self._launch))
        if not checked.fault:
            checked.gaps.append(_gap("the whole grid ends early, at", fault))
        self._include(replace(checked, fault=fault))

    def _check_all(self, survey: GridSurvey) -> None:
        """A few clusters that meet come first, as they may show a race in a grid that the budget does not cover."""
        if witnesses := {cluster for pair in survey.meetings.values() for cluster in pair}:
            self._include(self._runner.check(self._only(witnesses), survey.sharing))
        if self._checked.fault or self._checked.gaps:
            return
        # Flags only add edges, at a price for each atomic. What is free of defects without them needs no more.
        checked = self._runner.check(self._launch, survey.sharing, follows_flags=not survey.meets_only_in_atomics)
        if survey.meets_only_in_atomics and checked.defects:
            checked = self._runner.check(self._launch, survey.sharing)
        self._include(checked)

    def _include(self, checked: CheckedRun) -> None:
        count = len(self._clusters) * self._geometry.cluster.volume
        preamble = f"only {count:,} of the launch's {self._launch.grid.volume:,} blocks were checked in full"
        gaps = [replace(gap, reason=f"{preamble}; {gap.reason}") for gap in checked.gaps]
        self._checked.include(replace(checked, gaps=gaps))


def sample_blocks(launch: Launch) -> Launch:
    """Restricts a large grid to its corners, its second block and its middle."""
    grid = launch.grid
    if launch.only_blocks is not None or grid.volume <= _MOST_UNSAMPLED_BLOCKS:
        return launch
    corners = product(*((0, size - 1) for size in grid))
    places = {*corners, (min(1, grid.x - 1), 0, 0), tuple(size // 2 for size in grid)}
    return replace(launch, only_blocks=tuple(Dimensions(*place) for place in sorted(places)))
