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
from ptxrw.analysis.launch_facts import most_threads
from ptxrw.deadline import Deadline
from ptxrw.findings import Severity
from ptxrw.isa.forms import Effect
from ptxrw.isa.program import Program, Routine
from ptxrw.isa.state import steps_of
from ptxrw.isa.steps import WARP_SIZE, Barrier
from ptxrw.launch import AnyValue, Buffer, Dimensions, Launch
from ptxrw.launch.elements import FloatType
from ptxrw.machine.guessing import candidate_launches, ramp, with_buffers
from ptxrw.machine.hazards.influences import Influences, Input
from ptxrw.machine.hazards.sightings import Findings, Hazard, Judged, Sighting
from ptxrw.machine.hazards.stand_ins import shortfall_of, stand_in
from ptxrw.machine.hazards.trial_runs import Outcome, Trial
from ptxrw.machine.kernels import declared
from ptxrw.machine.pointers import Parameters
from ptxrw.machine.regions import AREAS

STEPS_UNDER_A_LAUNCH = 1_000_000
_STEPS_UNDER_A_GUESS = 20_000
_GUESSES = 3
# Only a launch says how large a block is. A race must show in the least that has one, and in all usual ones.
_USUAL_BLOCKS = (32, 64, 256, 512, 1024)
_LEAST_RACING_BLOCK = 2
_DIVERGENCES = (Hazard.DIVERGENT_BARRIER, Hazard.MEMBER_MASK)
_ACCESS_FAULTS = (Hazard.OUT_OF_BOUNDS, Hazard.MISALIGNED, Hazard.WRONG_SPACE, Hazard.INDEX_OVERFLOW)


@dataclass(frozen=True)
class Search:
    program: Program
    flow: ControlFlow
    deadline: Deadline

    @property
    def _kernel(self) -> Routine:
        return self.flow.routine

    def under(self, launch: Launch) -> Findings:
        first = self._watch(launch, STEPS_UNDER_A_LAUNCH, share=1 / 2)
        left_open = _left_open(launch) | (Input.CONTENTS if first.passed_over else Input.NONE)
        if all(not self._inputs_behind(sighting) & left_open for sighting in first.sightings):
            return Findings([_shown(sighting) for sighting in first.sightings], first.gaps)
        counting, zeros = other_contents(launch)
        outcomes = (
            first,
            self._watch(counting, STEPS_UNDER_A_LAUNCH, 1 / 2),
            self._watch(zeros, STEPS_UNDER_A_LAUNCH),
        )
        judged = []
        for sighting in _distinct(outcomes):
            seen = [any(other.key == sighting.key for other in outcome.sightings) for outcome in outcomes]
            # Equal values hide races and divergence, and make a race of a scatter, so counting upwards is what tells.
            needs_variety = sighting.conflicts or sighting.hazard in _DIVERGENCES
            recurs = seen[1] and sum(seen) > 1 if needs_variety else all(seen)
            is_telling = sighting.hazard is not Hazard.DEADLOCK and not any(each.passed_over for each in outcomes)
            if not self._inputs_behind(sighting) & left_open or (recurs and is_telling):
                judged.append(_shown(sighting))
            else:
                judged.append(Judged(sighting, Severity.NOTE, "This rests on values that the run had to make up."))
        if all(outcome.fault for outcome in outcomes) and all(each.severity is Severity.NOTE for each in judged):
            return Findings(judged, [f"give the buffers' contents: with made-up ones, the run ends at {first.fault}"])
        return Findings(_one_for_each_place(judged), min((outcome.gaps for outcome in outcomes), key=len))

    def under_a_guess(self) -> Findings:
        outcomes = []
        for launch in islice(candidate_launches(self._kernel), _GUESSES):
            outcomes.append(self._watch(launch, _STEPS_UNDER_A_GUESS))
            judged = [self._judge_guess(sighting, launch) for sighting in outcomes[-1].sightings]
            if not outcomes[-1].fault or any(each.severity is Severity.WARNING for each in judged):
                return Findings(judged, outcomes[-1].gaps)
        return Findings([], [f"give a launch: with a guessed one, the run ends at {outcomes[0].fault}"])

    def _judge_guess(self, sighting: Sighting, launch: Launch) -> Judged:
        kernel = self._kernel
        has_fixed_cluster = declared(kernel, "reqnctapercluster") or not _uses_clusters(kernel)
        # A pointer may point into the middle of its buffer, so what lies around it is a guess as well.
        beyond_a_guessed_size = (
            sighting.hazard is Hazard.OUT_OF_BOUNDS and (sighting.address or 0) >= AREAS["global"].addresses.start
        )
        inputs = self._inputs_behind(sighting)
        if has_fixed_cluster and not inputs and not beyond_a_guessed_size:
            if declared(kernel, "reqntid"):
                return Judged(sighting, Severity.WARNING, "This holds for every launch that `.reqntid` allows.")
            if self._shows_in_all_usual_blocks(sighting, launch):
                return Judged(sighting, Severity.WARNING, "This holds for blocks of one warp, and for larger ones.")
        block = "x".join(str(size) for size in launch.block if size > 1) or "1"
        return Judged(sighting, Severity.NOTE, f"This is under a guessed launch, with blocks of {block} threads.")

    def _shows_in_all_usual_blocks(self, sighting: Sighting, launch: Launch) -> bool:
        """A larger block may be more than the kernel is written for, so one that faults before then is excused."""
        if (
            launch.block.volume != launch.block.x
            or _counts_threads(self._kernel)
            or not _can_hold_for_any_block(sighting)
        ):
            return False
        sizes = [_LEAST_RACING_BLOCK] * bool(sighting.conflicts) + [*_USUAL_BLOCKS]
        for size in sorted({min(size, most_threads(self._kernel)) for size in sizes}):
            outcome = self._watch(replace(launch, block=Dimensions(size)), _STEPS_UNDER_A_GUESS)
            if all(other.key != sighting.key for other in outcome.sightings):
                return size > WARP_SIZE and outcome.fault is not None
        return True

    def _watch(self, launch: Launch, step_limit: int, share: float = 1) -> Outcome:
        """Takes at most that share of the time that is left."""
        deadline = self.deadline.within(share * self.deadline.seconds_left)
        outcome = Trial(self.program, self._kernel, launch, deadline, step_limit, stand_in).watch()
        outcome.gaps += islice(filter(None, map(shortfall_of, outcome.passed_over)), 1)
        return outcome

    @cached_property
    def _influences(self) -> Influences:
        return Influences(self.flow, Parameters(self._kernel))

    def _inputs_behind(self, sighting: Sighting) -> Input:
        found = Input.NONE if sighting.hazard in _ACCESS_FAULTS else self._influences.on_synchronisation()
        conflict = sighting.conflicts[0] if sighting.conflicts else None
        for operation in (conflict.earlier, conflict.later) if conflict else sighting.operations:
            is_landmark = sighting.hazard in _DIVERGENCES and operation.opcode in ("st", "red", "atom")
            found |= self._influences.on_running(operation) if is_landmark else self._influences.on_place(operation)
        if conflict and {conflict.earlier.opcode, conflict.later.opcode} <= {"st", "stmatrix"}:
            # Two stores race only if their values differ.
            found |= self._influences.on_data(conflict.earlier) | self._influences.on_data(conflict.later)
        return found


def _shown(sighting: Sighting) -> Judged:
    return Judged(sighting, Severity.ERROR if sighting.is_certain else Severity.WARNING)


def _can_hold_for_any_block(sighting: Sighting) -> bool:
    """Bounds, counts and masks that leave lanes out say what block a kernel is for, and so are no faults of it."""
    if sighting.hazard in _DIVERGENCES:
        return not sighting.is_certain or (sighting.hazard is Hazard.DIVERGENT_BARRIER and bool(sighting.related))
    return bool(sighting.conflicts) or sighting.hazard in (Hazard.MISALIGNED, Hazard.WRONG_SPACE)


def _counts_threads(kernel: Routine) -> bool:
    meetings = (operation for operation in kernel.operations if Effect.SYNCHRONISES in operation.effects)
    steps = (step for operation in meetings for step in steps_of(operation) or ())
    return any(isinstance(step, Barrier) and step.count is not None for step in steps)


def _uses_clusters(kernel: Routine) -> bool:
    return any(
        "cluster" in operation.instruction.spelling and operation.opcode != "cp" for operation in kernel.operations
    )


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
