"""Checks a kernel under one launch: chooses the blocks and the schedules that the `runner` must run to cover it.

A run of some of the blocks is the start of a run of all, as they may be the first to be scheduled. So its defects are
real. A large grid is covered by the `class_check` if it can be, and otherwise by a sample and the `survey_check`.
Whatever the budget does not reach is a gap. Last, some of the blocks run under the other `schedules` that can matter.
"""

from __future__ import annotations

from ptxrw.budget import Budget
from ptxrw.ir.program import Program, Routine
from ptxrw.launch import Launch
from ptxrw.machine.settings import Settings, StandIn
from ptxrw.sanitizer.class_check import ClassCheck
from ptxrw.sanitizer.runner import MOST_UNSAMPLED_BLOCKS, CheckedRun, CheckedRunner, sample_blocks
from ptxrw.sanitizer.survey_check import SurveyCheck

LAUNCH_STEP_LIMIT = 1_000_000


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
    runner = CheckedRunner(program, kernel, launch, Settings(deadline=budget, step_limit=step_limit, stand_in=stand_in))
    sample, by_class = sample_blocks(launch), ClassCheck(runner)
    if (sample is not launch or len(launch.only_blocks or ()) > MOST_UNSAMPLED_BLOCKS) and by_class.covers():
        return by_class.checked
    spent = budget.spent
    checked = runner.check(sample)
    if sample is not launch and not checked.has_stopped:
        sample = SurveyCheck(runner, checked, sample).cover(budget.spent - spent)
    if not (checked.has_stopped or checked.has_races):
        checked.include(runner.check_other_schedules(sample))
    checked.include(CheckedRun(by_class.checked.defects))
    return checked
