"""Runs a kernel to find its hazards, and says how far each can be trusted.

A run fills in whatever the launch leaves open, and with no launch, everything. What it then shows may be the fault of
those choices: an index that is loaded from random bytes is out of bounds, and says nothing about the kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.pointers import ParameterUses
from ptxrw.budget import Budget
from ptxrw.findings import Severity
from ptxrw.inputs.guessing import ramp, with_buffers
from ptxrw.ir.program import Program, Routine
from ptxrw.launch import AnyValue, Buffer, Launch
from ptxrw.launch.elements import FloatType
from ptxrw.machine.stand_ins import has_partial_meaning
from ptxrw.sanitizer.defects import Defect, DefectKind, RatedDefect, SanitizerReport
from ptxrw.sanitizer.influences import Influences, LaunchInput
from ptxrw.sanitizer.trial_runs import CheckedRun, RunDefects

STEPS_UNDER_A_LAUNCH = 1_000_000
DIVERGENCES = (DefectKind.DIVERGENT_BARRIER, DefectKind.MEMBER_MASK)
_ACCESS_FAULTS = (DefectKind.OUT_OF_BOUNDS, DefectKind.MISALIGNED, DefectKind.WRONG_SPACE, DefectKind.INDEX_OVERFLOW)


@dataclass(frozen=True)
class Sanitizer:
    program: Program
    flow: ControlFlow
    budget: Budget

    @property
    def kernel(self) -> Routine:
        return self.flow.routine

    def under(self, launch: Launch) -> SanitizerReport:
        first = self.watch(launch, STEPS_UNDER_A_LAUNCH, share=1 / 2)
        left_open = _left_open(launch) | (LaunchInput.CONTENTS if first.passed_over else LaunchInput.NONE)
        if all(not self.inputs_behind(defect) & left_open for defect in first.defects):
            return SanitizerReport([_shown(defect) for defect in first.defects], first.gaps)
        counting, zeros = other_contents(launch)
        outcomes = (
            first,
            self.watch(counting, STEPS_UNDER_A_LAUNCH, 1 / 2),
            self.watch(zeros, STEPS_UNDER_A_LAUNCH),
        )
        judged = []
        for defect in _distinct(outcomes):
            seen = [any(other.key == defect.key for other in outcome.defects) for outcome in outcomes]
            # Equal values hide races and divergence, and make a race of a scatter, so counting upwards is what tells.
            needs_variety = defect.conflicts or defect.hazard in DIVERGENCES
            recurs = seen[1] and sum(seen) > 1 if needs_variety else all(seen)
            is_telling = defect.hazard is not DefectKind.DEADLOCK and not any(each.passed_over for each in outcomes)
            if not self.inputs_behind(defect) & left_open or (recurs and is_telling):
                judged.append(_shown(defect))
            else:
                judged.append(RatedDefect(defect, Severity.NOTE, "This rests on values that the run had to make up."))
        if all(outcome.fault for outcome in outcomes) and all(each.severity is Severity.NOTE for each in judged):
            return SanitizerReport(
                judged, [f"give the buffers' contents: with made-up ones, the run ends at {first.fault}"]
            )
        return SanitizerReport(_one_for_each_place(judged), min((outcome.gaps for outcome in outcomes), key=len))

    def watch(self, launch: Launch, step_limit: int, share: float = 1) -> RunDefects:
        """Takes at most that share of the time that is left."""
        budget = self.budget.share(share)
        outcome = CheckedRun(self.program, self.kernel, launch, budget, step_limit, has_partial_meaning).watch()
        meanings = ((each.line, each.partial_meaning()) for each in outcome.passed_over)
        outcome.gaps += islice(
            (f"line {line}: {each.unchecked}" for line, each in meanings if each and each.unchecked), 1
        )
        return outcome

    @cached_property
    def _influences(self) -> Influences:
        return Influences(self.flow, ParameterUses(self.kernel))

    def inputs_behind(self, defect: Defect) -> LaunchInput:
        found = LaunchInput.NONE if defect.hazard in _ACCESS_FAULTS else self._influences.on_synchronisation()
        conflict = defect.conflicts[0] if defect.conflicts else None
        for operation in (conflict.earlier, conflict.later) if conflict else defect.operations:
            is_landmark = defect.hazard in DIVERGENCES and operation.opcode in ("st", "red", "atom")
            found |= self._influences.on_running(operation) if is_landmark else self._influences.on_place(operation)
        if conflict and {conflict.earlier.opcode, conflict.later.opcode} <= {"st", "stmatrix"}:
            # Two stores race only if their values differ.
            found |= self._influences.on_data(conflict.earlier) | self._influences.on_data(conflict.later)
        return found


def _shown(defect: Defect) -> RatedDefect:
    return RatedDefect(defect, Severity.ERROR if defect.is_certain else Severity.WARNING)


def _left_open(launch: Launch) -> LaunchInput:
    left_open = LaunchInput.NONE
    for _, _, part in launch.fields():
        if isinstance(part, AnyValue):
            left_open |= LaunchInput.SCALARS
        elif isinstance(part, Buffer) and part.is_free:
            left_open |= LaunchInput.CONTENTS
    return left_open


def other_contents(launch: Launch) -> Iterator[Launch]:
    """With free integers counting upwards, and with them all zero. Other free values are drawn anew."""

    def zeroed(buffer: Buffer) -> Buffer:
        return replace(buffer, repeated=(0,)) if buffer.is_free and not isinstance(buffer.type, FloatType) else buffer

    yield replace(with_buffers(launch, lambda _, buffer: ramp(buffer)), seed=launch.seed + 1)
    yield replace(with_buffers(launch, lambda _, buffer: zeroed(buffer)), seed=launch.seed + 2)


def _distinct(outcomes: tuple[RunDefects, ...]) -> list[Defect]:
    return list({defect.key: defect for outcome in reversed(outcomes) for defect in outcome.defects}.values())


def _one_for_each_place(judged: list[RatedDefect]) -> list[RatedDefect]:
    notes_first = sorted(judged, key=lambda each: each.severity is not Severity.NOTE)
    return list({(each.defect.hazard, each.defect.operation): each for each in notes_first}.values())
