"""Rates each defect that a run shows by how far it depends on inputs that were made up.

A run fills in whatever the launch leaves open, and with no launch, everything. A defect may be due to those values
alone: an index that is loaded from random bytes is out of bounds, which says nothing about the kernel.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from ptxrw.budget import Budget
from ptxrw.dimensions import WARP_SIZE
from ptxrw.findings import Severity
from ptxrw.inputs.guessing import candidate_launches, ramp
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.steps import Barrier, MemoryStore
from ptxrw.ir.symbols import Special
from ptxrw.launch import AnyValue, Buffer, Dimensions, Launch
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import with_buffers
from ptxrw.machine.memory.regions import AREAS
from ptxrw.machine.stand_ins import has_partial_meaning
from ptxrw.sanitizer.checked_runs import (
    LAUNCH_STEP_LIMIT,
    CheckedRun,
    run_checked,
)
from ptxrw.sanitizer.defects import Defect, DefectKind, RatedDefect, SanitizerReport
from ptxrw.sanitizer.influences import Influences, LaunchInput
from ptxrw.sanitizer.race_reports import is_plain_write
from ptxrw.undecided import Cause, Undecided

_GUESS_STEP_LIMIT = 20_000
_MOST_GUESSES = 3
_USUAL_BLOCK_SIZES = (32, 64, 256, 512, 1024)
_SMALLEST_RACING_BLOCK = 2
_DIVERGENCES = (DefectKind.DIVERGENT_BARRIER, DefectKind.MEMBER_MASK)
_ACCESS_FAULTS = (DefectKind.OUT_OF_BOUNDS, DefectKind.MISALIGNED, DefectKind.WRONG_SPACE, DefectKind.INDEX_OVERFLOW)


def sanitize(program: Program, kernel: Routine, launch: Launch | None, budget: Budget) -> SanitizerReport:
    """Finds and rates the kernel's defects. With no launch, it guesses one, and reports no error."""
    sanitizer = _Sanitizer(program, kernel, budget)
    return sanitizer.under_guesses() if launch is None else sanitizer.under(launch)


def with_other_contents(launch: Launch) -> tuple[Launch, Launch]:
    """Returns the launch with its free integers counting upwards, and with them zero. Free floats are drawn anew."""

    def zeroed(_: str, buffer: Buffer) -> Buffer:
        return replace(buffer, repeated=(0,)) if buffer.is_free and not isinstance(buffer.type, FloatType) else buffer

    counting = with_buffers(launch, lambda _, buffer: ramp(buffer))
    return replace(counting, seed=launch.seed + 1), replace(with_buffers(launch, zeroed), seed=launch.seed + 2)


@dataclass(frozen=True)
class _Sanitizer:
    program: Program
    kernel: Routine
    budget: Budget

    def under(self, launch: Launch) -> SanitizerReport:
        """A defect that may depend on what the launch leaves open must recur with other contents, or is a note."""
        first = self._run(launch, LAUNCH_STEP_LIMIT, share=1 / 2)
        made_up = _open_inputs(launch) | (LaunchInput.CONTENTS if first.opaque else LaunchInput.NONE)
        if not any(self._inputs_behind(defect) & made_up for defect in first.defects):
            return SanitizerReport([_established(defect) for defect in first.defects], first.gaps)
        counting, zeros = with_other_contents(launch)
        runs = (first, self._run(counting, LAUNCH_STEP_LIMIT, share=1 / 2), self._run(zeros, LAUNCH_STEP_LIMIT))
        rated = [
            _established(defect)
            if not self._inputs_behind(defect) & made_up or _recurs(defect, runs)
            else RatedDefect(defect, Severity.NOTE, "This rests on values that the run had to make up.")
            for defect in {defect.key: defect for run in reversed(runs) for defect in run.defects}.values()
        ]
        if all(run.fault for run in runs) and all(each.severity is Severity.NOTE for each in rated):
            reason = f"give the buffers' contents: with made-up ones, the run ends at {first.fault}"
            return SanitizerReport(rated, [Undecided(reason, Cause.NEEDS_INPUT)])
        return SanitizerReport(_one_for_each_place(rated), min((run.gaps for run in runs), key=len))

    def under_guesses(self) -> SanitizerReport:
        """A defect that no usual launch can avoid is a warning, and any other is a note."""
        faults = []
        for launch in islice(candidate_launches(self.kernel), _MOST_GUESSES):
            run = self._run(launch, _GUESS_STEP_LIMIT)
            rated = [self._rate_under_guess(defect, launch) for defect in run.defects]
            if not run.fault or any(each.severity is Severity.WARNING for each in rated):
                return SanitizerReport(rated, run.gaps)
            faults.append(run.fault)
        reason = f"give a launch: with a guessed one, the run ends at {faults[0]}"
        return SanitizerReport([], [Undecided(reason, Cause.NEEDS_INPUT)])

    def _run(self, launch: Launch, step_limit: int, share: float = 1) -> CheckedRun:
        """Spends at most that share of what is left of the budget."""
        run = run_checked(self.program, self.kernel, launch, self.budget.share(share), step_limit, has_partial_meaning)
        for operation in run.opaque:
            if (meaning := operation.partial_meaning()) and meaning.unchecked:
                run.gaps.append(Undecided(meaning.unchecked, line=operation.line))
                break
        return run

    @cached_property
    def _influences(self) -> Influences:
        return Influences(self.kernel)

    def _inputs_behind(self, defect: Defect) -> LaunchInput:
        """Returns the inputs that may decide whether the defect shows."""
        influences = self._influences
        inputs = LaunchInput.NONE if defect.kind in _ACCESS_FAULTS else influences.on_synchronisation
        if defect.kind is DefectKind.UNINITIALISED_READ:
            inputs |= influences.on_writes
        racing = [operation for pair in defect.conflicts[:1] for operation in (pair.earlier, pair.later)]
        for operation in racing or defect.operations:
            # A divergence names a write only to show which way the missing threads went.
            marks_a_path = defect.kind in _DIVERGENCES and is_plain_write(operation)
            inputs |= influences.on_running(operation) if marks_a_path else influences.on_place(operation)
        if racing and all(_stores(operation) for operation in racing):
            # Two stores race only if their values differ.
            inputs |= influences.on_data(racing[0]) | influences.on_data(racing[1])
        return inputs

    def _rate_under_guess(self, defect: Defect, launch: Launch) -> RatedDefect:
        if self._depends_only_on_block_shape(defect):
            if self.kernel.bounds.required_block:
                return RatedDefect(defect, Severity.WARNING, "This holds for every launch that `.reqntid` allows.")
            if self._shows_in_all_usual_blocks(defect, launch):
                return RatedDefect(defect, Severity.WARNING, "This holds for blocks of one warp, and for larger ones.")
        block = "x".join(str(size) for size in launch.block if size > 1) or "1"
        return RatedDefect(defect, Severity.NOTE, f"This is under a guessed launch, with blocks of {block} threads.")

    def _depends_only_on_block_shape(self, defect: Defect) -> bool:
        uses_cluster = any(Trait.USES_CLUSTER in operation.traits for operation in self.kernel.operations)
        has_fixed_cluster = self.kernel.bounds.required_cluster or not uses_cluster
        # A pointer may point into the middle of its buffer, so what lies around it is a guess as well.
        is_global = (defect.address or 0) >= AREAS["global"].addresses.start
        leaves_a_buffer = defect.kind is DefectKind.OUT_OF_BOUNDS and is_global
        return has_fixed_cluster and not leaves_a_buffer and not self._inputs_behind(defect)

    def _shows_in_all_usual_blocks(self, defect: Defect, launch: Launch) -> bool:
        """A size above one warp may fault instead of showing the defect, as the kernel may be meant for less."""
        is_linear = launch.block.volume == launch.block.x
        if not (is_linear and _may_suit_any_block(self.kernel) and _is_wrong_for_any_block(defect)):
            return False
        sizes = (_SMALLEST_RACING_BLOCK, *_USUAL_BLOCK_SIZES) if defect.conflicts else _USUAL_BLOCK_SIZES
        for size in sorted({min(size, self.kernel.bounds.most_threads) for size in sizes}):
            run = self._run(replace(launch, block=Dimensions(size)), _GUESS_STEP_LIMIT)
            if not run.shows(defect):
                return size > WARP_SIZE and run.fault is not None
        return True


def _stores(operation: Operation) -> bool:
    return any(isinstance(step, MemoryStore) for step in operation.steps() or ())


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
    if defect.conflicts or defect.kind in _DIVERGENCES:
        # Equal values hide races and divergence, and make a race of a scatter, so the run that counts is decisive.
        return with_counting and (with_random or with_zeros)
    return with_random and with_counting and with_zeros


def _one_for_each_place(rated: list[RatedDefect]) -> list[RatedDefect]:
    notes_first = sorted(rated, key=lambda each: each.severity is not Severity.NOTE)
    return list({(each.defect.kind, each.defect.operation): each for each in notes_first}.values())


def _is_wrong_for_any_block(defect: Defect) -> bool:
    """An overrun, or a mask that leaves lanes out, only shows that the kernel is written for another block size."""
    if defect.kind in _DIVERGENCES:
        return not defect.is_certain or (defect.kind is DefectKind.DIVERGENT_BARRIER and bool(defect.related))
    return bool(defect.conflicts) or defect.kind in (DefectKind.MISALIGNED, DefectKind.WRONG_SPACE)


def _may_suit_any_block(kernel: Routine) -> bool:
    """A kernel that never reads its thread id is meant for one thread, and a barrier's count implies a block size."""
    synchronising = (operation for operation in kernel.operations if Effect.SYNCHRONISES in operation.effects)
    steps = (step for operation in synchronising for step in operation.steps() or ())
    has_counts = any(isinstance(step, Barrier) and step.count is not None for step in steps)
    symbols = (symbol for operation in kernel.operations for symbol in operation.symbols())
    return not has_counts and any(isinstance(symbol, Special) and symbol.name == "%tid.x" for symbol in symbols)
