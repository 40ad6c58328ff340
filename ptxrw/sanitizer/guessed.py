"""Checks a kernel that comes without a launch, and rates its defects.

A defect under a guessed launch may be the fault of the guess. So each one starts a search for a launch that is free of
it and has the same coverage, which means that it exercises the defect's operations as the faulty launch did. If
there is one, the defect is a note. If there is none, it is a warning. Where the search cannot tell, because an address
comes from made-up values or the budget is spent, the kernel is reported as not checked.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product, zip_longest

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.budget import Budget
from ptxrw.dimensions import WARP_SIZE
from ptxrw.findings import Severity
from ptxrw.inputs.guessing import SIZES, Filling, Guess, LaunchGuesser
from ptxrw.inputs.tensor_maps import MapProbe
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.symbols import Variable
from ptxrw.launch import Launch
from ptxrw.machine.faults import Fault, FaultKind
from ptxrw.machine.grid import run_grid
from ptxrw.machine.memory.regions import AREAS
from ptxrw.machine.settings import Settings, only_writes_registers
from ptxrw.sanitizer.coverage import Coverage, CoverageGoals, Exercise, live_operations
from ptxrw.sanitizer.defects import Defect, DefectKind, RatedDefect, SanitizerReport
from ptxrw.sanitizer.influences import Influences, LaunchInput
from ptxrw.sanitizer.runner import CheckedRun
from ptxrw.undecided import Cause, OutOfBudgetError, Undecided, UndecidedError

# A guess that runs longer is put aside for a smaller one. Only if there is none does it get the rest of the budget.
_SHORT_RUN = 20_000
_LARGE_SIZES = (1024, 256)
_EXPLORED_SIZES = (64, 176, 1040)  # the last takes most loops over tiles round several times, with a partial tile
_EXPLORING_SHARE = 1 / 8  # of the budget; the rest is kept for rating what the last guess shows
_SMALL_SIZE = 5
_SEVERAL_BLOCKS, _MORE_BLOCKS = 3, 9  # the second is past the first few powers of two
_BETWEEN_BLOCKS = (DefectKind.GLOBAL_RACE, DefectKind.DEADLOCK, DefectKind.SHARED_RACE, DefectKind.OUT_OF_BOUNDS)
# How threads cooperate does not show in a launch with fewer of them, or with fewer rounds of a loop.
_COOPERATION = (
    *(DefectKind.SHARED_RACE, DefectKind.COPY_RACE, DefectKind.TILE_IN_USE, DefectKind.MISSING_PROXY_FENCE),
    *(DefectKind.DIVERGENT_BARRIER, DefectKind.MEMBER_MASK, DefectKind.MBARRIER, DefectKind.DEADLOCK),
    *(DefectKind.TENSOR_MEMORY, DefectKind.TENSOR_MEMORY_RACE, DefectKind.MISSING_TMEM_FENCE),
    DefectKind.MBARRIER_PARITY,
    *(DefectKind.REGISTER_IN_USE, DefectKind.MISSING_REGISTER_FENCE, DefectKind.REGISTER_POOL),
)


@dataclass(eq=False)
class _Trial:
    """A quick run of one guess, which records coverage. The checkers run only when `checked` is asked for."""

    guess: Guess
    launch: Launch
    check: Callable[[], CheckedRun]
    coverage: Coverage = field(default_factory=Coverage)
    fault: Fault | None = None
    stop: Undecided | None = None  # why the executor gave up

    @cached_property
    def checked(self) -> CheckedRun:
        return self.check()

    @property
    def ends(self) -> bool:
        return self.fault is None and self.stop is None

    @property
    def is_sound(self) -> bool:
        return self.ends and all(defect.is_customary for defect in self.checked.defects)

    @property
    def is_too_long(self) -> bool:
        is_out_of_budget = self.stop is not None and self.stop.kind in (Cause.WORK_LIMIT, Cause.TIME_LIMIT)
        return is_out_of_budget or (self.fault is not None and self.fault.kind is FaultKind.STEP_LIMIT)

    @property
    def polls_global_memory(self) -> bool:
        polls = (
            each
            for each, spaces in self.coverage.spaces.items()
            if Trait.MAY_POLL in each.traits and "global" in spaces
        )
        return any(Exercise.REPEATED in self.coverage.of(each) for each in polls)

    @property
    def global_stores(self) -> list[Operation]:
        used = (each for each, spaces in self.coverage.spaces.items() if "global" in spaces)
        return [each for each in used if Effect.WRITES_MEMORY in each.effects]

    @property
    def signals(self) -> list[Operation]:
        """The strong reads of global memory, through which blocks may learn of each other."""
        used = (each for each, spaces in self.coverage.spaces.items() if "global" in spaces)
        return [each for each in used if each in self.coverage.heeded]

    def shows(self, defect: Defect) -> bool:
        """Another launch may turn a defect into one of another kind, or put it at the other access of a race."""
        places = set(_places(defect))
        return any(other.operation in places or defect.operation in _places(other) for other in self.checked.defects)

    def addresses(self, defect: Defect) -> Hashable:
        faulting = self.fault.address if self.fault and self.fault.operation is defect.operation else None
        return faulting, *(self.coverage.checksums[each] for each in _places(defect))

    def __str__(self) -> str:
        return f"blocks of {'x'.join(str(side) for side in self.launch.block if side > 1) or '1'} threads"


@dataclass
class GuessedCheck:
    """`run` runs the checkers under a launch, within a budget and a number of steps."""

    program: Program
    kernel: Routine
    budget: Budget
    step_limit: int
    run: Callable[[Launch, Budget, int], CheckedRun]

    def __post_init__(self) -> None:
        self._guesser = LaunchGuesser(self.program, self.kernel)
        self._trials: dict[Launch, _Trial] = {}
        self._reported: list[_Trial] = []
        self._rated: dict[tuple[DefectKind, Operation], RatedDefect | None] = {}
        self._gaps: list[Undecided] = []

    def report(self) -> SanitizerReport:
        try:
            self._search()
        except OutOfBudgetError as error:
            self._gaps.append(Undecided(f"the search among guessed launches stopped early: {error.reason}", error.kind))
        gaps = [*self._gaps, *self._guesser.maps.gaps]
        return SanitizerReport(list(filter(None, self._rated.values())), list(dict.fromkeys(gaps)))

    def _search(self) -> None:
        first = self._try(self._guesser.first)
        base = self._first_that_ends(first)
        self._report_on(base)
        if first.fault and not first.is_too_long:
            self._report_on(first)
        if any(map(_is_warning, self._rated.values())):
            self._gaps += base.checked.gaps
        elif sound := self._first_without_defects(base):
            self._gaps += sound.checked.gaps
            self._explore(sound)
            self._try_more_blocks(sound)
        elif base.fault and not base.is_too_long:
            reason = f"give a launch: with a guessed one, the run ends at {base.fault}"
            self._gaps = [Undecided(reason, Cause.NEEDS_INPUT)]
        elif not self._gaps:
            reason = "give a launch: each guessed one shows a fault, and not the same one"
            self._gaps += base.checked.gaps or [base.stop or Undecided(reason, Cause.NEEDS_INPUT)]

    def _try(self, guess: Guess, *, is_long: bool = False) -> _Trial:
        launch = self._guesser.launch(guess)
        if launch in self._trials and not is_long:
            return self._trials[launch]
        self.budget.check()
        steps = self.step_limit if is_long else _SHORT_RUN
        trial = _Trial(guess, launch, lambda: self.run(launch, self.budget, steps))
        probe = MapProbe()
        settings = Settings(
            deadline=self.budget.share(1 / 3),
            step_limit=steps,
            stand_in=only_writes_registers,
            observers=(trial.coverage, probe) if self._uses_maps else (trial.coverage,),
        )
        try:
            trial.fault = run_grid(self.program, launch, settings, self.kernel).fault
        except UndecidedError as error:
            trial.stop = error.undecided
        if self._guesser.maps.learn(probe, trial.fault):
            return self._try(guess, is_long=is_long)
        self._trials[launch] = trial
        return trial

    def _first_that_ends(self, first: _Trial) -> _Trial:
        """Returns the first guess under which the kernel runs to its end, or else the likeliest one."""
        guess = first.guess
        aligned = replace(guess, size=SIZES[1], filling=Filling.COUNTING)
        guesses = chain(self._other_values(guess, ~LaunchInput.NONE), self._reshaped(guess), self._reshaped(aligned))
        for trial in map(self._try, guesses):
            if trial.is_too_long:
                return self._instead_of_long(trial)
            if not trial.fault:
                return trial
        return first

    def _instead_of_long(self, trial: _Trial) -> _Trial:
        """Tries a smaller size, and then more steps, unless the kernel may be waiting for a value that never comes."""
        smaller = (self._try(replace(trial.guess, size=_SMALL_SIZE, filling=each)) for each in Filling)
        if found := next((each for each in smaller if each.ends), None):
            return found
        if trial.polls_global_memory or (longer := self._try(trial.guess, is_long=True)).is_too_long:
            return trial
        return longer

    def _first_without_defects(self, base: _Trial) -> _Trial | None:
        reshaped = map(self._try, self._reshaped(base.guess) if base.ends and not self._gaps else ())
        return next((each for each in chain(self._reported, reshaped) if each.is_sound), None)

    def _reshaped(self, guess: Guess) -> Iterator[Guess]:
        return (replace(guess, shape=shape) for shape in self._guesser.shapes)

    def _explore(self, sound: _Trial) -> None:
        """Checks further launches while they exercise more of the kernel's cooperation, and says what none reaches."""
        goals = CoverageGoals.of(self.kernel).left_by(sound.coverage)
        guesses = (
            *(replace(sound.guess, size=size) for size in _EXPLORED_SIZES),
            *(replace(sound.guess, filling=filling) for filling in Filling),
            *(replace(sound.guess, size=size) for size in (1, 0)),
            *(self._guesser.with_one_exception(sound.guess, 1) if goals.store else ()),
        )
        for guess in guesses:
            if not goals:
                break
            if self.budget.spent > _EXPLORING_SHARE * self.budget.work:
                reason = "the guessed launches that the work limit allows do not exercise this; --timeout allows more"
                self._gaps.append(Undecided(reason, Cause.WORK_LIMIT, (*goals.unreached, *goals.looping)[0].line))
                return
            trial = self._try(guess)
            if (left := goals.left_by(trial.coverage)) != goals or (trial.fault and trial.fault.stalls):
                self._report_on(trial, anew=True)
                if trial.ends:
                    self._gaps += trial.checked.gaps
                    goals = left
        # A defect in a block that is larger than a sound one is no surprise, so these count only if they have none.
        for guess in self._reshaped(sound.guess):
            if goals.unreached and guess.shape.block.volume > sound.launch.block.volume:
                left = goals.left_by((trial := self._try(guess)).coverage)
                if left.unreached != goals.unreached and trial.is_sound:
                    self._gaps += trial.checked.gaps
                    goals = left
        live = live_operations(self.kernel, sound.coverage, self._is_fixed) if goals.unreached else set()
        if unreached := [each for each in goals.unreached if each in live]:
            reason = "give a launch: no guessed one that runs to its end reaches this instruction"
            self._gaps.append(Undecided(reason, Cause.NEEDS_INPUT, unreached[0].line))

    def _try_more_blocks(self, sound: _Trial) -> None:
        """Looks for defects that take more blocks than the usual guess has, which is two, or one if none is told apart.

        The kernel may be written for the smaller grid, so they are warnings only if it shows that it is not.
        """
        if self._gaps or any(map(_is_warning, self._rated.values())):
            return
        signals = sound.signals
        is_indexed = sound.launch.grid.x > self._guesser.cluster_of(sound.guess.shape).x
        reads_size = self._guesser.reads("%nctaid.x")
        if not (
            signals or (any(map(self._is_placed_by_grid_alone, sound.global_stores)) if is_indexed else reads_size)
        ):
            return
        guess = replace(sound.guess, blocks=_MORE_BLOCKS if is_indexed else _SEVERAL_BLOCKS)
        if is_indexed and not ControlFlow(self.kernel).loops:  # so that a mask leaves work for every block
            guess = replace(guess, size=max(guess.size, _MORE_BLOCKS * sound.launch.block.volume))
        if self.budget.work_left < _MORE_BLOCKS * self.budget.spent and not signals:
            return
        trial = self._try(guess)
        # A kernel that reads the size of the grid, or whose signals no other thread of a block takes, is for any grid.
        is_for_any = reads_size or not (
            is_indexed or any(Exercise.IN_THREADS in sound.coverage.of(each) for each in signals)
        )
        self._gaps += trial.checked.gaps if signals and not trial.fault else []
        for defect in trial.checked.defects:
            if (key := (defect.kind, defect.operation)) in self._rated or defect.kind not in _BETWEEN_BLOCKS:
                continue
            doubt = self._blame_on_guess(defect, trial)
            is_placed = any(LaunchInput.SCALARS in self._data_flow.on_operands(each) for each in _places(defect))
            if not signals and (doubt or is_placed):
                continue  # the arguments say how large the grid may be
            count = trial.launch.grid.volume
            remark = f"This is under a guessed launch with {count} {trial}, and one with fewer blocks is free of it."
            if is_for_any and not (doubt or is_placed) and defect.conflicts:
                self._rated[key] = RatedDefect(defect, Severity.WARNING, remark)
            else:
                self._rated[key] = RatedDefect(defect, Severity.NOTE, remark)
                reason = (
                    f"give a launch: a guessed one with {count} blocks shows a fault here, and one with fewer does not"
                )
                self._gaps.append(Undecided(reason, Cause.NEEDS_INPUT, defect.operation.line))

    def _is_placed_by_grid_alone(self, store: Operation) -> bool:
        return self._data_flow.on_operands(store) in LaunchInput.GRID

    def _is_fixed(self, branch: Operation) -> bool:
        """Whether the declared size of the block alone decides the branch, as for the remainder of an unrolled loop."""
        bounds = self.kernel.bounds
        is_declared = bounds.required_block or bounds.largest_block or self._guesser.metadata.block
        return bool(is_declared) and not self._data_flow.on_data(branch)

    def _report_on(self, trial: _Trial, *, anew: bool = False) -> None:
        """Rates the trial's defects, and then those of the launches that are free of them.

        A trial that exercises more than the others has them rated `anew`, as what excused them may no longer do so.
        """
        if trial in self._reported:
            return
        self._reported.append(trial)
        witnesses = []
        for defect in trial.checked.defects:
            key = defect.kind, defect.operation
            if key in self._rated and (not anew or _is_warning(self._rated[key])):
                continue
            found = self._witness(defect, trial)
            if found is None:
                remark = f"This is under a guessed launch with {trial}. No other that does real work was free of it."
                self._rated[key] = RatedDefect(defect, Severity.WARNING, remark)
                continue
            if isinstance(found, _Trial):
                witnesses.append(found)
                other = "other arguments" if found.launch.block == trial.launch.block else found
                remark = f"This is under a guessed launch with {trial}, and one with {other} is free of it."
            else:
                self._gaps.append(found)
                remark = f"This is under a guessed launch with {trial}."
            # A bad access or operand that other arguments avoid says more about the guess than about the kernel.
            is_telling = trial.ends and (bool(defect.conflicts) or defect.kind in _COOPERATION or found in self._gaps)
            self._rated[key] = RatedDefect(defect, Severity.NOTE, remark) if is_telling else None
        for witness in witnesses:
            self._report_on(witness)

    def _witness(self, defect: Defect, faulty: _Trial) -> _Trial | Undecided | None:
        """Returns a launch with the same coverage and without the defect, or why there may be one, or else None."""
        doubt = None
        try:
            for trial in self._alternatives(defect, faulty):
                if trial is faulty or not self._has_same_coverage(trial, faulty, defect):
                    continue
                if not (trial.fault and trial.fault.operation is defect.operation) and not trial.shows(defect):
                    self.budget.check()  # a checked run that exhausts the budget shows nothing either
                    if trial.ends and not trial.checked.fault:
                        return trial
                    if trial.is_too_long or not faulty.ends:
                        doubt = "and another, which may be free of it, does not run to its end"
            doubt = doubt or self._blame_on_guess(defect, faulty)
        except OutOfBudgetError as error:
            reason = f"a guessed launch shows a fault here, and before others were tried, {error.reason}"
            return Undecided(reason, error.kind, defect.operation.line)
        reason = f"give a launch: a guessed one shows a fault here, {doubt}"
        return Undecided(reason, Cause.NEEDS_INPUT, defect.operation.line) if doubt else None

    def _alternatives(self, defect: Defect, faulty: _Trial) -> Iterator[_Trial]:
        """Yields launches that differ in what may bear on the defect. The last are tried only if the budget lasts."""
        inputs, guess, shapes = self._influences.behind(defect), faulty.guess, self._guesser.shapes
        if any(Trait.MAY_POLL in each.traits for each in self._guesser.operations):
            inputs |= LaunchInput.CONTENTS  # a flag may say that data is ready before it is
        yield from list(self._trials.values())
        yield from map(self._try, self._spread_guesses(defect, guess))
        anchors = dict.fromkeys([self._reported[0].guess, guess])
        reshaped = chain.from_iterable(map(self._reshaped, anchors))
        in_turn = chain.from_iterable(zip_longest(self._other_values(guess, inputs), reshaped))
        yield from map(self._try, filter(None, in_turn))
        if any(LaunchInput.SCALARS in self._data_flow.on_operands(each) for each in _places(defect)):
            for value in (_SMALL_SIZE, 0, _LARGE_SIZES[0]):
                yield from (
                    each for each in map(self._try, self._guesser.with_one_exception(guess, value)) if each.ends
                )
        if LaunchInput.SCALARS in inputs:
            sized = [(guess.shape, size) for size in _LARGE_SIZES]
            sized += [(shape, blocks * shape.block.volume) for blocks in (1, 2) for shape in shapes]
            for shape, size in sized:
                if self.budget.work_left < self.budget.spent or not self.budget.seconds_left:
                    return
                with suppress(OutOfBudgetError):
                    if (trial := self._try(replace(guess, shape=shape, size=size))).ends:
                        yield trial

    def _other_values(self, guess: Guess, inputs: LaunchInput) -> Iterator[Guess]:
        sizes = (*SIZES, 0) if LaunchInput.SCALARS in inputs else (guess.size,)
        fillings = Filling if LaunchInput.CONTENTS in inputs else (guess.filling,)
        return (replace(guess, size=size, filling=filling) for size, filling in product(sizes, fillings))

    def _spread_guesses(self, defect: Defect, guess: Guess) -> list[Guess]:
        is_global = defect.kind is DefectKind.GLOBAL_RACE
        return self._guesser.with_unequal_strides(guess, _places(defect)) if is_global else []

    def _has_same_coverage(self, trial: _Trial, faulty: _Trial, defect: Defect) -> bool:
        is_cooperation, threads = defect.kind in _COOPERATION, trial.launch.block.volume
        asked = Exercise.RUN
        if is_cooperation or defect.conflicts:
            asked |= Exercise.IN_THREADS if threads > 1 else Exercise.NONE
            has_warps = threads > WARP_SIZE if is_cooperation else trial.launch.block == faulty.launch.block
            asked |= Exercise.IN_WARPS if has_warps else Exercise.NONE
            asked |= Exercise.REPEATED | Exercise.REUSED if is_cooperation else Exercise.IN_BLOCKS
        is_smaller = threads < faulty.launch.block.volume
        if is_smaller and replace(trial.guess, shape=faulty.guess.shape) == faulty.guess and self._spinning(faulty):
            asked &= ~Exercise.REPEATED  # the wait repeats because it hangs, and a smaller block has no fewer rounds
        if any(faulty.coverage.of(each) & asked & ~trial.coverage.of(each) for each in _places(defect)):
            return False
        return not (is_cooperation and is_smaller) or self._suits_block(trial, faulty)

    def _spinning(self, trial: _Trial) -> set[Operation]:
        """Returns the operations of the loops in which the trial's threads wait on an mbarrier for ever."""
        flow, stalls = ControlFlow(self.kernel), trial.fault.stalls if trial.fault else ()
        waits = (each.operation for each in stalls if each.polled and each.operation in self.kernel.operations)
        loops = (loop for wait in waits for loop in flow.loops_around(flow.block_of(wait))[-1:])
        return {operation for loop in loops for block in loop.blocks for operation in block.operations}

    def _suits_block(self, smaller: _Trial, faulty: _Trial) -> bool:
        """Whether nothing shows that the kernel is written for more threads than the smaller launch has."""
        outcomes = Exercise.RUN | Exercise.SKIPPED
        for operation in faulty.coverage.exercised.keys() - self._spinning(faulty):
            is_missed = faulty.coverage.of(operation) & outcomes & ~smaller.coverage.of(operation)
            if is_missed and operation.guard is not None and not self._influences.on_running(operation):
                return False
        if smaller.launch.block.volume > WARP_SIZE:
            return True
        if self.kernel.bounds.largest_block and self.kernel.bounds.most_threads > WARP_SIZE:
            return False
        # Dynamic shared memory has room for any block, so its use counts only if the kernel adapts to the block.
        declared = {each.name for each in self._guesser.symbols if isinstance(each, Variable) and each.size}
        adapts = self._guesser.reads("%ntid.x") and bool(self._guesser.barriers)
        return not any(
            adapts or name in declared for name in faulty.coverage.shared_ends - smaller.coverage.shared_ends
        )

    def _blame_on_guess(self, defect: Defect, faulty: _Trial) -> str | None:
        """Says why the defect may be due to a part of the guess for which no search can try enough values."""
        if self._may_rest_on_maps(defect, faulty):
            return "which may depend on the tensor maps"
        on_addresses = [self._data_flow.on_operands(each) for each in _places(defect)]
        if self._depends_on_contents(defect, faulty, [LaunchInput.CONTENTS in each for each in on_addresses]):
            return "which depends on the contents of a buffer"
        if any(not self._try(guess).shows(defect) for guess in self._spread_guesses(defect, faulty.guess)):
            return "which depends on the strides among the arguments"
        if defect.kind is DefectKind.UNINITIALISED_READ and self._guesser.reads("%tid.y") and self._guesser.shapes[1:]:
            return "which depends on the shape of the block"  # only the very shape of a tile fills it
        if defect.kind in (DefectKind.OUT_OF_BOUNDS, DefectKind.INDEX_OVERFLOW):
            # A pointer may point into the middle of its buffer, so what lies around it is a guess as well.
            is_global = defect.address is None or defect.address >= AREAS["global"].addresses.start
            return "which depends on the arguments" if is_global or self._influences.behind(defect) else None
        is_placed = defect.kind not in _COOPERATION and not defect.conflicts and LaunchInput.SCALARS in on_addresses[0]
        return "which depends on the arguments" if is_placed else None

    def _may_rest_on_maps(self, defect: Defect, faulty: _Trial) -> bool:
        """Only the sizes of tiles can be inferred. If they are certain, what the tiles then meet is no guess."""
        maps, stalls = self._guesser.maps, faulty.fault.stalls if faulty.fault else ()
        is_at_copy = any(Trait.USES_TENSOR_MAP in each.traits for each in defect.operations)
        if defect.kind is DefectKind.BAD_TENSOR_COPY or not maps.layouts:
            return defect.kind is DefectKind.BAD_TENSOR_COPY
        lacks_bytes = any(mbarrier.pending_bytes for stall in stalls for mbarrier in stall.polled)
        is_about_size = defect.kind in (DefectKind.OUT_OF_BOUNDS, DefectKind.GLOBAL_RACE, DefectKind.MBARRIER)
        return lacks_bytes or not maps.are_exact or (is_at_copy and is_about_size)

    @cached_property
    def _uses_maps(self) -> bool:
        return any(Trait.USES_TENSOR_MAP in each.traits for each in self._guesser.operations)

    def _depends_on_contents(self, defect: Defect, faulty: _Trial, are_loaded: list[bool]) -> bool:
        """`are_loaded` says for each of the defect's accesses whether its address may come from memory."""
        if defect.kind is DefectKind.DEADLOCK and faulty.polls_global_memory:
            return True
        # Contents may also be what keeps two threads from the same global address, or what ends a loop.
        is_steered = defect.kind in (DefectKind.GLOBAL_RACE, DefectKind.DEADLOCK)
        if not (is_steered or any(are_loaded)):
            return False
        others = [self._try(replace(faulty.guess, filling=each, seed=faulty.guess.seed + 1)) for each in Filling]
        if not is_steered and not all(are_loaded) and sum(each.shows(defect) for each in others) > 1:
            return False  # whichever address is loaded, it meets one of those that are fixed
        return any(each.addresses(defect) != faulty.addresses(defect) for each in others)

    @cached_property
    def _influences(self) -> Influences:
        return Influences(self.kernel)

    @cached_property
    def _data_flow(self) -> Influences:
        return Influences(self.kernel, follows_control=False)


def _places(defect: Defect) -> list[Operation]:
    return [each for pair in defect.conflicts[:1] for each in (pair.earlier, pair.later)] or [defect.operation]


def _is_warning(rated: RatedDefect | None) -> bool:
    return rated is not None and rated.severity is Severity.WARNING
