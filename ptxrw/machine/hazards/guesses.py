"""The search for hazards when no launch is given. It warns only of what no sensible launch can avoid."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

from ptxrw.analysis.launch_facts import most_threads
from ptxrw.findings import Severity
from ptxrw.isa.forms import Effect
from ptxrw.isa.operands import Group, Special, atoms
from ptxrw.isa.program import Routine
from ptxrw.isa.state import steps_of
from ptxrw.isa.steps import WARP_SIZE, Barrier
from ptxrw.launch import Dimensions, Launch
from ptxrw.machine.guessing import candidate_launches
from ptxrw.machine.hazards.search import DIVERGENCES, Search
from ptxrw.machine.hazards.sightings import Findings, Hazard, Judged, Sighting
from ptxrw.machine.kernels import declared
from ptxrw.machine.regions import AREAS

_STEPS = 20_000
_GUESSES = 3
_USUAL_BLOCKS = (32, 64, 256, 512, 1024)
_LEAST_RACING_BLOCK = 2


def under_a_guess(search: Search) -> Findings:
    outcomes = []
    for launch in islice(candidate_launches(search.kernel), _GUESSES):
        outcomes.append(search.watch(launch, _STEPS))
        judged = [_judge(search, sighting, launch) for sighting in outcomes[-1].sightings]
        if not outcomes[-1].fault or any(each.severity is Severity.WARNING for each in judged):
            return Findings(judged, outcomes[-1].gaps)
    return Findings([], [f"give a launch: with a guessed one, the run ends at {outcomes[0].fault}"])


def _judge(search: Search, sighting: Sighting, launch: Launch) -> Judged:
    if _rests_on_the_block_alone(search, sighting):
        if declared(search.kernel, "reqntid"):
            return Judged(sighting, Severity.WARNING, "This holds for every launch that `.reqntid` allows.")
        if _shows_in_all_usual_blocks(search, sighting, launch):
            return Judged(sighting, Severity.WARNING, "This holds for blocks of one warp, and for larger ones.")
    block = "x".join(str(size) for size in launch.block if size > 1) or "1"
    return Judged(sighting, Severity.NOTE, f"This is under a guessed launch, with blocks of {block} threads.")


def _rests_on_the_block_alone(search: Search, sighting: Sighting) -> bool:
    has_fixed_cluster = declared(search.kernel, "reqnctapercluster") or not _uses_clusters(search.kernel)
    # A pointer may point into the middle of its buffer, so what lies around it is a guess as well.
    is_global = (sighting.address or 0) >= AREAS["global"].addresses.start
    leaves_a_buffer = sighting.hazard is Hazard.OUT_OF_BOUNDS and is_global
    return has_fixed_cluster and not leaves_a_buffer and not search.inputs_behind(sighting)


def _shows_in_all_usual_blocks(search: Search, sighting: Sighting, launch: Launch) -> bool:
    """A larger block may be more than the kernel is written for, so one that faults before then is excused."""
    is_linear = launch.block.volume == launch.block.x
    if not (is_linear and _may_suit_any_block(search.kernel) and _can_hold_for_any_block(sighting)):
        return False
    sizes = (_LEAST_RACING_BLOCK, *_USUAL_BLOCKS) if sighting.conflicts else _USUAL_BLOCKS
    for size in sorted({min(size, most_threads(search.kernel)) for size in sizes}):
        outcome = search.watch(replace(launch, block=Dimensions(size)), _STEPS)
        if all(other.key != sighting.key for other in outcome.sightings):
            return size > WARP_SIZE and outcome.fault is not None
    return True


def _can_hold_for_any_block(sighting: Sighting) -> bool:
    """Bounds, and masks that leave lanes out, say what block a kernel is for, and so are no faults of it."""
    if sighting.hazard in DIVERGENCES:
        return not sighting.is_certain or (sighting.hazard is Hazard.DIVERGENT_BARRIER and bool(sighting.related))
    return bool(sighting.conflicts) or sighting.hazard in (Hazard.MISALIGNED, Hazard.WRONG_SPACE)


def _may_suit_any_block(kernel: Routine) -> bool:
    """One that never asks for its thread's id is for a single thread, and a barrier's count implies a size."""
    operands = (atom for operation in kernel.operations for atom in atoms(Group(operation.operands)))
    meetings = (operation for operation in kernel.operations if Effect.SYNCHRONISES in operation.effects)
    steps = (step for operation in meetings for step in steps_of(operation) or ())
    has_counts = any(isinstance(step, Barrier) and step.count is not None for step in steps)
    return not has_counts and any(isinstance(atom, Special) and atom.name == "%tid.x" for atom in operands)


def _uses_clusters(kernel: Routine) -> bool:
    return any(
        "cluster" in operation.instruction.spelling and operation.opcode != "cp" for operation in kernel.operations
    )
