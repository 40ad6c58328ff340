"""Checks a large grid through one cluster of each of the classes that `machine.symmetry` finds.

That run computes no data, and takes all stored values to differ, so it shows every defect that any data could. Only
what it suspects is run again with the data. Classes are of no use where accesses depend on what the kernel stores,
where clusters meet, or where only equal values excuse a race.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ptxrw.budget import SECOND, Budget
from ptxrw.ir.program import Program, Routine
from ptxrw.launch import Launch
from ptxrw.machine.settings import Settings
from ptxrw.machine.symmetry.classes import ClusterClasses, classify
from ptxrw.sanitizer.runner import CHEAP_GRID, MOST_UNSAMPLED_BLOCKS, CheckedRun, CheckedRunner, sample_blocks
from ptxrw.undecided import Cause, Undecided, UndecidedError
from ptxrw.wording import counted

_LEAST_GAIN = 4  # clusters in a class, below which a proof checks all of them
_SHARE_OF_CLASSES = 1 / 3  # of the budget, to find them
_WORK_OF_A_START, _BLOCKS_OF_A_START = SECOND // 2, 2


def is_clean_for_all_data(program: Program, kernel: Routine, launch: Launch, budget: Budget) -> bool:
    """Says whether no block is even suspected of a defect. The data must decide no access and no precondition.

    Where there are no classes, any data make the same accesses, so all blocks run with the launch's own.
    """
    runner = CheckedRunner(program, kernel, launch, Settings(deadline=budget), takes_stores_to_differ=True)
    try:
        classes = classify(program, kernel, launch, runner.settings, least_gain=_LEAST_GAIN)
    except UndecidedError:
        checked = runner.check(launch)
    else:
        if classes.faulting is not None or classes.meetings:
            return False
        sharing = dict.fromkeys(classes.written, False)
        checked = _without_data(runner, classes).check(runner.only(classes.representatives), sharing)
    return not (checked.has_stopped or checked.defects)


def _without_data(runner: CheckedRunner, classes: ClusterClasses) -> CheckedRunner:
    settings = replace(runner.settings, access_slice=classes.access_slice)
    return CheckedRunner(runner.program, runner.kernel, runner.whole, settings, classes.replicated_stores)


class ClassCheck:
    """Checks a grid through one cluster of each class."""

    def __init__(self, runner: CheckedRunner) -> None:
        self.checked = CheckedRun()  # its defects are real, even if it does not cover the grid
        self._runner, self._budget = runner, runner.settings.deadline

    def covers(self) -> bool:
        """Says whether `checked` is the result for the whole grid."""
        runner = self._runner
        if (classes := self._classes()) is None:
            return False
        if classes.faulting is not None:
            self.checked = runner.check(runner.only({runner.geometry.cluster_numbers[0], classes.faulting}))
            return self.checked.has_stopped
        if classes.meetings:
            return self._shows_a_race_between(classes) and self._covers_classes(classes)
        return self._covers_classes(classes)

    def _classes(self, *, by_conditions: bool = False) -> ClusterClasses | None:
        runner = self._runner
        settings = replace(runner.settings, deadline=self._budget.share(_SHARE_OF_CLASSES))
        try:
            return classify(runner.program, runner.kernel, runner.whole, settings, by_conditions=by_conditions)
        except UndecidedError:
            return None

    @cached_property
    def _finer_classes(self) -> ClusterClasses | None:
        """Whether a thread uses undefined bits or drops them can depend on predicates that decide no access."""
        return self._classes(by_conditions=True)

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
        suspected = self._check(_without_data(runner, classes), clusters, classes)
        # These are a matter of order alone, so data has nothing to confirm.
        self.checked.include(CheckedRun([defect for defect in suspected.defects if defect.is_customary]))
        is_plain = not (suspected.fault or suspected.needs_data)
        if is_plain and all(map(self.checked.explains, suspected.defects)):
            self.checked.include(suspected)
            return True
        if self._work_of_grid(spent, len(clusters)) <= CHEAP_GRID:
            return False
        if is_plain and self._confirms_soon(suspected, clusters, classes):
            return True
        further: list[int] = []
        if suspected.needs_data:
            if self._finer_classes is None:
                return False
            further = sorted({*self._finer_classes.representatives, *self._sampled_beside(classes)} - {*clusters})
        for part in _doubling(clusters + further):
            self.checked.include(confirmed := self._check(runner, part, classes))
            if confirmed.has_stopped or (is_plain and all(map(self.checked.explains, suspected.defects))):
                self.checked.include(CheckedRun(gaps=suspected.gaps))
                return True
        if any(runner.focus.stores):
            return False
        if not all(map(self.checked.explains, suspected.defects)):
            # The suspect depends on data, so any other cluster may show it.
            self.checked.include(runner.check(runner.whole, dict.fromkeys(classes.written, False)))
        return True

    def _confirms_soon(self, suspected: CheckedRun, clusters: list[int], classes: ClusterClasses) -> bool:
        """A defect in a long loop mostly shows in its first rounds, and the run without data has checked the rest."""
        runner = self._runner
        settings = replace(runner.settings, deadline=self._budget.part(_WORK_OF_A_START))
        start = CheckedRunner(runner.program, runner.kernel, runner.whole, settings).check(
            runner.only(clusters[:_BLOCKS_OF_A_START]), dict.fromkeys(classes.written, False)
        )
        if is_confirmed := all(map(start.explains, suspected.defects)):
            self.checked.include(replace(start, gaps=suspected.gaps))
        return is_confirmed

    def _sampled_beside(self, classes: ClusterClasses) -> list[int]:
        runner = self._runner
        return sorted(runner.clusters_of(sample_blocks(runner.whole)).difference(classes.representatives))

    def _check(self, runner: CheckedRunner, clusters: Sequence[int], classes: ClusterClasses) -> CheckedRun:
        checked = runner.check(runner.only(clusters), dict.fromkeys(classes.written, False))
        if not (checked.has_stopped or checked.has_races):
            checked.include(runner.check_other_schedules(runner.only(clusters[:MOST_UNSAMPLED_BLOCKS])))
        kinds = counted(len(classes.members), "class", "classes")
        preamble = f"the launch's {runner.whole.grid.volume:,} blocks fall into {kinds}, of which not all were checked"
        return replace(checked, gaps=[replace(gap, reason=f"{preamble}; {gap.reason}") for gap in checked.gaps])

    def _work_of_grid(self, spent_before: float, clusters: int) -> float:
        """Estimates the work for all clusters from what that many have just taken."""
        return (self._budget.spent - spent_before) * len(self._runner.geometry.cluster_numbers) / clusters


def _doubling(clusters: list[int]) -> Iterator[list[int]]:
    """Yields the first cluster, the next two, the next four, and so on."""
    return (clusters[(1 << power) - 1 : (2 << power) - 1] for power in range(len(clusters).bit_length()))
