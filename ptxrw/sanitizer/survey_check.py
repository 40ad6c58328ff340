"""Extends the check of a sample of the blocks to a grid that has no classes, in one of three ways.

- If the blocks are cheap, all of them run under the checkers.
- Otherwise a `survey` of the whole grid sorts the clusters by their behaviour, and one of each kind runs.
- If the survey finds that clusters meet in global memory, all of them run after all.
"""

from __future__ import annotations

from dataclasses import replace

from ptxrw.launch import Launch
from ptxrw.machine.faults import Fault
from ptxrw.machine.settings import Choices
from ptxrw.sanitizer.runner import CHEAP_GRID, MOST_UNSAMPLED_BLOCKS, CheckedRun, CheckedRunner, gap_at
from ptxrw.sanitizer.survey import GridSurvey, SurveyFocus


class SurveyCheck:
    """Adds what the other blocks show to `checked`, the result of the sample."""

    def __init__(self, runner: CheckedRunner, checked: CheckedRun, sample: Launch) -> None:
        self._runner, self._checked, self._launch = runner, checked, runner.whole
        self._geometry, self._only = runner.geometry, runner.only
        self._clusters = runner.clusters_of(sample)  # that have been checked

    def cover(self, work_of_sample: float) -> Launch:
        """Returns the blocks that are worth running under other schedules."""
        work = work_of_sample * self._geometry.clusters.volume / len(self._clusters)
        if work <= min(CHEAP_GRID, self._runner.settings.deadline.work_left / 2):
            self._include(self._runner.check(self._launch))
            return self._launch
        sampled = set(self._clusters)
        while not self._covers_by_survey():
            pass
        return self._only([*sampled, *sorted(self._clusters - sampled)[:MOST_UNSAMPLED_BLOCKS]])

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
            return bool(is_over) or focus.hashes_the_values_of(runner.focus)
        return True

    def _explain(self, fault: Fault) -> None:
        """The checkers word a fault, if they see it too: in its block alone, or else in the whole grid."""
        checked = self._runner.check(replace(self._launch, only_blocks=(fault.culprit.block,)))
        if not checked.fault:
            checked.include(self._runner.check(self._launch))
        if not checked.fault:
            checked.gaps.append(gap_at("the whole grid ends early, at", fault))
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
