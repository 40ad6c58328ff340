"""The search for hazards when no launch is given. It warns only of what no sensible launch can avoid."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

from ptxrw.dimensions import WARP_SIZE
from ptxrw.findings import Severity
from ptxrw.inputs.guessing import candidate_launches
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Routine
from ptxrw.ir.steps import Barrier
from ptxrw.ir.symbols import Special
from ptxrw.isa.operands import Group, atoms
from ptxrw.launch import Dimensions, Launch
from ptxrw.machine.memory.regions import AREAS
from ptxrw.sanitizer.defects import Defect, DefectKind, RatedDefect, SanitizerReport
from ptxrw.sanitizer.search import DIVERGENCES, Sanitizer

_STEPS = 20_000
_GUESSES = 3
_USUAL_BLOCKS = (32, 64, 256, 512, 1024)
_LEAST_RACING_BLOCK = 2


def under_a_guess(search: Sanitizer) -> SanitizerReport:
    outcomes = []
    for launch in islice(candidate_launches(search.kernel), _GUESSES):
        outcomes.append(search.watch(launch, _STEPS))
        judged = [_judge(search, defect, launch) for defect in outcomes[-1].defects]
        if not outcomes[-1].fault or any(each.severity is Severity.WARNING for each in judged):
            return SanitizerReport(judged, outcomes[-1].gaps)
    return SanitizerReport([], [f"give a launch: with a guessed one, the run ends at {outcomes[0].fault}"])


def _judge(search: Sanitizer, defect: Defect, launch: Launch) -> RatedDefect:
    if _rests_on_the_block_alone(search, defect):
        if search.kernel.bounds.required_block:
            return RatedDefect(defect, Severity.WARNING, "This holds for every launch that `.reqntid` allows.")
        if _shows_in_all_usual_blocks(search, defect, launch):
            return RatedDefect(defect, Severity.WARNING, "This holds for blocks of one warp, and for larger ones.")
    block = "x".join(str(size) for size in launch.block if size > 1) or "1"
    return RatedDefect(defect, Severity.NOTE, f"This is under a guessed launch, with blocks of {block} threads.")


def _rests_on_the_block_alone(search: Sanitizer, defect: Defect) -> bool:
    has_fixed_cluster = search.kernel.bounds.required_cluster or not _uses_clusters(search.kernel)
    # A pointer may point into the middle of its buffer, so what lies around it is a guess as well.
    is_global = (defect.address or 0) >= AREAS["global"].addresses.start
    leaves_a_buffer = defect.hazard is DefectKind.OUT_OF_BOUNDS and is_global
    return has_fixed_cluster and not leaves_a_buffer and not search.inputs_behind(defect)


def _shows_in_all_usual_blocks(search: Sanitizer, defect: Defect, launch: Launch) -> bool:
    """A larger block may be more than the kernel is written for, so one that faults before then is excused."""
    is_linear = launch.block.volume == launch.block.x
    if not (is_linear and _may_suit_any_block(search.kernel) and _can_hold_for_any_block(defect)):
        return False
    sizes = (_LEAST_RACING_BLOCK, *_USUAL_BLOCKS) if defect.conflicts else _USUAL_BLOCKS
    for size in sorted({min(size, search.kernel.bounds.most_threads) for size in sizes}):
        outcome = search.watch(replace(launch, block=Dimensions(size)), _STEPS)
        if all(other.key != defect.key for other in outcome.defects):
            return size > WARP_SIZE and outcome.fault is not None
    return True


def _can_hold_for_any_block(defect: Defect) -> bool:
    """Bounds, and masks that leave lanes out, say what block a kernel is for, and so are no faults of it."""
    if defect.hazard in DIVERGENCES:
        return not defect.is_certain or (defect.hazard is DefectKind.DIVERGENT_BARRIER and bool(defect.related))
    return bool(defect.conflicts) or defect.hazard in (DefectKind.MISALIGNED, DefectKind.WRONG_SPACE)


def _may_suit_any_block(kernel: Routine) -> bool:
    """One that never asks for its thread's id is for a single thread, and a barrier's count implies a size."""
    operands = (atom for operation in kernel.operations for atom in atoms(Group(operation.operands)))
    meetings = (operation for operation in kernel.operations if Effect.SYNCHRONISES in operation.effects)
    steps = (step for operation in meetings for step in operation.steps() or ())
    has_counts = any(isinstance(step, Barrier) and step.count is not None for step in steps)
    return not has_counts and any(isinstance(atom, Special) and atom.name == "%tid.x" for atom in operands)


def _uses_clusters(kernel: Routine) -> bool:
    return any(
        "cluster" in operation.instruction.spelling and operation.opcode != "cp" for operation in kernel.operations
    )
