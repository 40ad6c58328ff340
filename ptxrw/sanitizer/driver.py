"""Rates each defect that a run shows by how far it depends on inputs that were made up.

A run fills in whatever the launch leaves open, and with no launch, everything. A defect may be due to those values
alone: an index that is loaded from random bytes is out of bounds, which says nothing about the kernel.
"""

import sys
from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.budget import Budget
from ptxrw.findings import Severity
from ptxrw.inputs.guessing import ramp, zeroed
from ptxrw.ir.effects import Trait
from ptxrw.ir.program import Program, Routine
from ptxrw.launch import AnyValue, Buffer, Launch
from ptxrw.launch.model import with_buffers
from ptxrw.machine.settings import only_writes_registers
from ptxrw.sanitizer.checked_runs import LAUNCH_STEP_LIMIT, run_checked
from ptxrw.sanitizer.defects import Defect, DefectKind, RatedDefect, SanitizerReport
from ptxrw.sanitizer.guessed import GuessedCheck
from ptxrw.sanitizer.influences import DIVERGENCES, Influences, LaunchInput
from ptxrw.sanitizer.runner import CheckedRun
from ptxrw.undecided import Cause, Undecided


def sanitize(program: Program, kernel: Routine, launch: Launch | None, budget: Budget) -> SanitizerReport:
    """Finds and rates the kernel's defects. With no launch, it guesses one, and reports no error."""
    sanitizer = _Sanitizer(program, kernel, budget)
    return sanitizer.under_guesses() if launch is None else sanitizer.under(launch)


def with_other_contents(launch: Launch) -> tuple[Launch, Launch]:
    """Returns the launch with its free integers counting upwards, and with them zero. Free floats are drawn anew."""
    counting = with_buffers(launch, lambda _, buffer: ramp(buffer))
    zeros = with_buffers(launch, lambda _, buffer: zeroed(buffer))
    return replace(counting, seed=launch.seed + 1), replace(zeros, seed=launch.seed + 2)


@dataclass(frozen=True)
class _Sanitizer:
    program: Program
    kernel: Routine
    budget: Budget

    def under(self, launch: Launch) -> SanitizerReport:
        """A defect that may depend on what the launch leaves open must recur with other contents, or is a note."""
        first = self._run(launch, share=1 / 2)
        made_up = _open_inputs(launch) | (LaunchInput.CONTENTS if first.opaque else LaunchInput.NONE)
        if not any(self._influences.behind(defect) & made_up for defect in first.defects):
            return SanitizerReport([_established(defect) for defect in first.defects], first.gaps)
        counting, zeros = with_other_contents(launch)
        runs = (first, self._run(counting, share=1 / 2), self._run(zeros))
        rated = [
            _established(defect)
            if not self._influences.behind(defect) & made_up or _recurs(defect, runs)
            else RatedDefect(defect, Severity.NOTE, "This rests on values that the run had to make up.")
            for defect in {defect.key: defect for run in reversed(runs) for defect in run.defects}.values()
        ]
        if all(run.fault for run in runs) and all(each.severity is Severity.NOTE for each in rated):
            reason = f"give the buffers' contents: with made-up ones, the run ends at {first.fault}"
            return SanitizerReport(rated, [Undecided(reason, Cause.NEEDS_INPUT)])
        return SanitizerReport(_one_for_each_place(rated), min((run.gaps for run in runs), key=len))

    def under_guesses(self) -> SanitizerReport:
        return GuessedCheck(self.program, self.kernel, self.budget, self._step_limit, self._check).report()

    @property
    def _step_limit(self) -> int:
        """A time limit that the user has given replaces the limit on steps."""
        return LAUNCH_STEP_LIMIT if self.budget.timeout is None else sys.maxsize

    def _run(self, launch: Launch, share: float = 1) -> CheckedRun:
        """Spends at most that share of what is left of the budget."""
        return self._check(launch, self.budget.share(share), self._step_limit)

    def _check(self, launch: Launch, budget: Budget, step_limit: int) -> CheckedRun:
        run = run_checked(self.program, self.kernel, launch, budget, step_limit, only_writes_registers)
        for fetch in [operation for operation in run.opaque if Trait.READS_TEXTURE in operation.traits][:1]:
            reason = f"`{fetch.kind}` was passed over, so what it reads is not checked for races"
            run.gaps.append(Undecided(reason, line=fetch.line))
        return run

    @cached_property
    def _influences(self) -> Influences:
        return Influences(self.kernel)


def _established(defect: Defect) -> RatedDefect:
    return RatedDefect(defect, Severity.ERROR if defect.is_certain else Severity.WARNING)


def _open_inputs(launch: Launch) -> LaunchInput:
    inputs = LaunchInput.NONE
    for _, _, part in launch.fields():
        if isinstance(part, AnyValue):
            inputs |= LaunchInput.SCALARS
        elif isinstance(part, Buffer) and part.is_free:
            inputs |= LaunchInput.CONTENTS
    return inputs


def _recurs(defect: Defect, runs: tuple[CheckedRun, CheckedRun, CheckedRun]) -> bool:
    """Says whether the runs with random, counting and zero contents show that the contents are not to blame."""
    if defect.kind is DefectKind.DEADLOCK or any(run.opaque for run in runs):
        return False
    with_random, with_counting, with_zeros = (run.shows(defect) for run in runs)
    if defect.conflicts or defect.kind in DIVERGENCES:
        # Equal values hide races and divergence, and make a race of a scatter, so the run that counts is decisive.
        return with_counting and (with_random or with_zeros)
    return with_random and with_counting and with_zeros


def _one_for_each_place(rated: list[RatedDefect]) -> list[RatedDefect]:
    notes_first = sorted(rated, key=lambda each: each.severity is not Severity.NOTE)
    return list({(each.defect.kind, each.defect.operation): each for each in notes_first}.values())
