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
from ptxrw.deadline import Deadline
from ptxrw.findings import Severity
from ptxrw.isa.program import Program, Routine
from ptxrw.launch import AnyValue, Buffer, Launch
from ptxrw.launch.elements import FloatType
from ptxrw.machine.guessing import ramp, with_buffers
from ptxrw.machine.hazards.influences import Influences, Input
from ptxrw.machine.hazards.sightings import Findings, Hazard, Judged, Sighting
from ptxrw.machine.hazards.stand_ins import shortfall_of, stand_in
from ptxrw.machine.hazards.trial_runs import Outcome, Trial
from ptxrw.machine.pointers import Parameters

STEPS_UNDER_A_LAUNCH = 1_000_000
DIVERGENCES = (Hazard.DIVERGENT_BARRIER, Hazard.MEMBER_MASK)
_ACCESS_FAULTS = (Hazard.OUT_OF_BOUNDS, Hazard.MISALIGNED, Hazard.WRONG_SPACE, Hazard.INDEX_OVERFLOW)


@dataclass(frozen=True)
class Search:
    program: Program
    flow: ControlFlow
    deadline: Deadline

    @property
    def kernel(self) -> Routine:
        return self.flow.routine

    def under(self, launch: Launch) -> Findings:
        first = self.watch(launch, STEPS_UNDER_A_LAUNCH, share=1 / 2)
        left_open = _left_open(launch) | (Input.CONTENTS if first.passed_over else Input.NONE)
        if all(not self.inputs_behind(sighting) & left_open for sighting in first.sightings):
            return Findings([_shown(sighting) for sighting in first.sightings], first.gaps)
        counting, zeros = other_contents(launch)
        outcomes = (
            first,
            self.watch(counting, STEPS_UNDER_A_LAUNCH, 1 / 2),
            self.watch(zeros, STEPS_UNDER_A_LAUNCH),
        )
        judged = []
        for sighting in _distinct(outcomes):
            seen = [any(other.key == sighting.key for other in outcome.sightings) for outcome in outcomes]
            # Equal values hide races and divergence, and make a race of a scatter, so counting upwards is what tells.
            needs_variety = sighting.conflicts or sighting.hazard in DIVERGENCES
            recurs = seen[1] and sum(seen) > 1 if needs_variety else all(seen)
            is_telling = sighting.hazard is not Hazard.DEADLOCK and not any(each.passed_over for each in outcomes)
            if not self.inputs_behind(sighting) & left_open or (recurs and is_telling):
                judged.append(_shown(sighting))
            else:
                judged.append(Judged(sighting, Severity.NOTE, "This rests on values that the run had to make up."))
        if all(outcome.fault for outcome in outcomes) and all(each.severity is Severity.NOTE for each in judged):
            return Findings(judged, [f"give the buffers' contents: with made-up ones, the run ends at {first.fault}"])
        return Findings(_one_for_each_place(judged), min((outcome.gaps for outcome in outcomes), key=len))

    def watch(self, launch: Launch, step_limit: int, share: float = 1) -> Outcome:
        """Takes at most that share of the time that is left."""
        deadline = self.deadline.within(share * self.deadline.seconds_left)
        outcome = Trial(self.program, self.kernel, launch, deadline, step_limit, stand_in).watch()
        outcome.gaps += islice(filter(None, map(shortfall_of, outcome.passed_over)), 1)
        return outcome

    @cached_property
    def _influences(self) -> Influences:
        return Influences(self.flow, Parameters(self.kernel))

    def inputs_behind(self, sighting: Sighting) -> Input:
        found = Input.NONE if sighting.hazard in _ACCESS_FAULTS else self._influences.on_synchronisation()
        conflict = sighting.conflicts[0] if sighting.conflicts else None
        for operation in (conflict.earlier, conflict.later) if conflict else sighting.operations:
            is_landmark = sighting.hazard in DIVERGENCES and operation.opcode in ("st", "red", "atom")
            found |= self._influences.on_running(operation) if is_landmark else self._influences.on_place(operation)
        if conflict and {conflict.earlier.opcode, conflict.later.opcode} <= {"st", "stmatrix"}:
            # Two stores race only if their values differ.
            found |= self._influences.on_data(conflict.earlier) | self._influences.on_data(conflict.later)
        return found


def _shown(sighting: Sighting) -> Judged:
    return Judged(sighting, Severity.ERROR if sighting.is_certain else Severity.WARNING)


def _left_open(launch: Launch) -> Input:
    left_open = Input.NONE
    for _, _, part in launch.fields():
        if isinstance(part, AnyValue):
            left_open |= Input.SCALARS
        elif isinstance(part, Buffer) and part.is_free:
            left_open |= Input.CONTENTS
    return left_open


def other_contents(launch: Launch) -> Iterator[Launch]:
    """With free integers counting upwards, and with them all zero. Other free values are drawn anew."""

    def zeroed(buffer: Buffer) -> Buffer:
        return replace(buffer, repeated=(0,)) if buffer.is_free and not isinstance(buffer.type, FloatType) else buffer

    yield replace(with_buffers(launch, lambda _, buffer: ramp(buffer)), seed=launch.seed + 1)
    yield replace(with_buffers(launch, lambda _, buffer: zeroed(buffer)), seed=launch.seed + 2)


def _distinct(outcomes: tuple[Outcome, ...]) -> list[Sighting]:
    return list({sighting.key: sighting for outcome in reversed(outcomes) for sighting in outcome.sightings}.values())


def _one_for_each_place(judged: list[Judged]) -> list[Judged]:
    notes_first = sorted(judged, key=lambda each: each.severity is not Severity.NOTE)
    return list({(each.sighting.hazard, each.sighting.operation): each for each in notes_first}.values())
