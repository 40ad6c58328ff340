"""Makes the input of a difference small: few blocks, and buffers of zeros but for the elements that matter."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ptxrw.budget import SECOND
from ptxrw.inputs.sampling import some_blocks, thread_count
from ptxrw.inputs.shrinking import with_explicit_scalars, zeroed_except
from ptxrw.machine.threads import ThreadId
from ptxrw.proof.counterexample.candidates import changed
from ptxrw.proof.counterexample.evidence import Evidence, kind_of
from ptxrw.proof.counterexample.validation import check_independent_of_undefined_bits, independent_of_choices
from ptxrw.proof.problem import Candidate
from ptxrw.sanitizer.execution import Cell
from ptxrw.undecided import UndecidedError

_WORK = 0.5 * SECOND  # after which no further elements are dropped
_MOST_WORK = 20 * SECOND
_SHARE_OF_TIME = 0.5
_MOST_ELEMENTS = 1 << 12
_FEW_THREADS = 1 << 10  # a launch of no more is validated as it is
_KEPT_GAP = 0.99  # of the distance between two floats; dropping an addend may round them differently

Element = tuple[str, int]


def in_blocks_behind(evidence: Evidence, cell: Cell | None) -> Evidence | None:
    """Cuts each side of a large launch to the block that stores the cell, or B to the one that faults.

    Returns None unless that shows the same, and no other block has a part in it.
    """
    launches = evidence.candidate.first, evidence.candidate.second
    if max(map(thread_count, launches)) <= _FEW_THREADS or evidence.loses_abort or not (cell or evidence.fault):
        return None
    if cell and not all(log.has_independent_blocks for log in evidence.logs):
        return None
    ours, theirs = (
        replace(launch, only_blocks=(culprit.block,)) if culprit else some_blocks(launch)
        for launch, culprit in zip(launches, _culprits(evidence, cell), strict=True)
    )
    if evidence.problem.has_one_shape:
        blocks = tuple(sorted({culprit.block for culprit in _culprits(evidence, cell) if culprit}))
        ours, theirs = (replace(launch, only_blocks=blocks) for launch in launches)
    trial = _tried(evidence, Candidate(ours, theirs))
    if trial is None or _symptom(trial, cell) != _symptom(evidence, cell):
        return None
    return trial if cell is None or trial.values(cell) == evidence.values(cell) else None


def _tried(evidence: Evidence, candidate: Candidate) -> Evidence | None:
    """Returns the runs on another input, if they show a difference."""
    try:
        trial = evidence.on(candidate)
    except UndecidedError:
        return None
    return trial if trial.shows_difference else None


def _culprits(evidence: Evidence, cell: Cell | None) -> list[ThreadId | None]:
    """Returns the thread at fault on each side."""
    if cell is None:
        return [side.plain.fault.culprit if side.plain.fault else None for side in (evidence.first, evidence.second)]
    return [writer.thread if writer else None for writer in evidence.writers(cell)]


def _symptom(evidence: Evidence, cell: Cell | None) -> object:
    if (fault := evidence.fault) or cell is None:
        return fault and (fault.kind, fault.operation)
    stores = [writer and writer.operation for writer in evidence.writers(cell)]
    return kind_of(cell.output.type, *evidence.values(cell)), stores


class Shrinker:
    """Shrinks by delta debugging, and keeps the symptom: the difference in `cell` and its size, or else the fault.

    It is given a valid difference, so it never fails: whatever goes wrong leaves the input as it was.
    """

    def __init__(self, evidence: Evidence, cell: Cell | None) -> None:
        self._problem = problem = evidence.problem
        self._budget = problem.budget.share(_SHARE_OF_TIME).part(_MOST_WORK)
        self._original = self._best = replace(evidence, problem=replace(problem, budget=self._budget))
        self._cell = cell

    def shrunk(self, whole: Evidence) -> Evidence:
        """Returns a smaller input. `whole` has the blocks that `in_blocks_behind` has left out."""
        original = self._original
        sides = original.first, original.second
        self._attempt(Candidate(*(with_explicit_scalars(runs.launch, runs.kernel) for runs in sides)))
        self._drop_blocks()
        steps = [self._best]
        self._drop_elements()
        small = next((each for each in (self._best, *steps) if self._is_valid(each)), original)
        if not self._problem.has_one_shape and original.candidate != whole.candidate:
            # One block of each side does other work than the other, so the launches to replay must be whole.
            ours, theirs = small.candidate.first, small.candidate.second
            widened = Candidate(
                replace(ours, only_blocks=whole.first.launch.only_blocks),
                replace(theirs, only_blocks=whole.second.launch.only_blocks),
            )
            trial = _tried(original, widened)
            small = trial if trial and self._is_alike(trial) else whole
        return replace(small, problem=self._problem)

    def _attempt(self, candidate: Candidate) -> bool:
        if candidate == self._best.candidate:
            return True
        if (trial := _tried(self._best, candidate)) is None or not self._is_alike(trial):
            return False
        self._best = trial
        return True

    def _is_alike(self, trial: Evidence) -> bool:
        cell, original = self._cell, self._original
        if _symptom(trial, cell) != _symptom(original, cell):
            return False
        return cell is None or trial.gap(cell) >= _KEPT_GAP * original.gap(cell)

    def _is_valid(self, evidence: Evidence) -> bool:
        try:
            independent_of_choices(evidence, [] if self._cell is None else [self._cell])
            check_independent_of_undefined_bits(evidence, self._cell)
        except UndecidedError:
            return False
        return True

    def _drop_blocks(self) -> None:
        candidate, culprits = self._best.candidate, _culprits(self._best, self._cell)
        if (candidate.first.grid, candidate.first.block) != (candidate.second.grid, candidate.second.block):
            return
        blocks = tuple(sorted({culprit.block for culprit in culprits if culprit}))
        if len(blocks) < candidate.first.grid.volume and not any(each.has_atomics for each in self._best.logs):
            self._attempt(changed(candidate, lambda launch: replace(launch, only_blocks=blocks)))

    def _drop_elements(self) -> None:
        """Tries the elements that the threads at fault have read, then all that were read, then halves of those."""
        source, culprits = self._best.candidate, _culprits(self._best, self._cell)
        end = self._budget.spent + _WORK

        def keeps(elements: list[Element]) -> bool:
            if len(elements) > _MOST_ELEMENTS:
                return False
            names = filter(self._is_free, source.first.buffers)
            indices = {name: [index for owner, index in elements if owner == name] for name in names}
            return self._attempt(changed(source, lambda launch: zeroed_except(launch, indices)))

        guesses = [
            self._read_by(lambda side: [culprits[side]] if culprits[side] else []),
            self._read_by(lambda _: [None]),
        ]
        kept = next(filter(keeps, guesses), [])
        size = len(kept) // 2
        while size and self._budget.spent < end:
            parts = [kept[start : start + size] for start in range(0, len(kept), size)]
            for part in parts:
                rest = sorted(set(kept).difference(part))
                if self._budget.spent < end and keeps(rest):
                    kept = rest
            size = min(size, len(kept)) // 2

    def _read_by(self, threads_of: Callable[[int], Iterable[ThreadId | None]]) -> list[Element]:
        """Returns the elements that those threads have read, and the cell itself, which a side may leave unchanged."""
        launch = self._best.candidate.first
        elements = {
            (name, index)
            for name, buffer in launch.buffers.items()
            for side, log in enumerate(self._best.logs)
            for thread in threads_of(side)
            for index in log.read(name, buffer.type.size, thread)[: _MOST_ELEMENTS + 1].tolist()
        }
        if self._cell and self._cell.output.name in launch.buffers:
            elements.add((self._cell.output.name, self._cell.index))
        return sorted(element for element in elements if self._is_free(element[0]))

    def _is_free(self, name: str) -> bool:
        """Says whether the launches leave a buffer's contents open, and both have the same buffer."""
        ours, theirs = (side.launch for side in self._problem.sides)
        if ours is None or theirs is None:
            return True
        return ours.buffers[name] == theirs.buffers.get(name) and not ours.buffers[name].given_ranges
