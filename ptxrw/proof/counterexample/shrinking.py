"""Makes the input of a difference small: few blocks, and buffers of zeros but for the elements that matter."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ptxrw.budget import SECOND
from ptxrw.inputs.shrinking import with_explicit_scalars, zeroed_except
from ptxrw.machine.threads import ThreadId
from ptxrw.proof.counterexample.candidates import changed
from ptxrw.proof.counterexample.evidence import Evidence, kind_of
from ptxrw.proof.counterexample.validation import independent_of_choices
from ptxrw.proof.problem import Candidate
from ptxrw.sanitizer.execution import Cell
from ptxrw.undecided import UndecidedError

_WORK = 0.5 * SECOND  # after which no further elements are dropped
_MOST_ELEMENTS = 1 << 12

Element = tuple[str, int]


class Shrinker:
    """Shrinks by delta debugging, and keeps the symptom: the difference in `cell`, or for None the fault of B."""

    def __init__(self, evidence: Evidence, cell: Cell | None) -> None:
        self._original = self._best = evidence
        self._cell = cell
        self._budget = evidence.problem.budget
        self._end = self._budget.spent + _WORK

    def shrunk(self) -> Evidence:
        kernel = self._best.problem.first.kernel
        self._attempt(changed(self._best.candidate, lambda launch: with_explicit_scalars(launch, kernel)))
        self._drop_blocks()
        steps = [self._best]
        self._drop_elements()
        return next((each for each in (self._best, *steps) if self._is_valid(each)), self._original)

    def _culprits(self) -> list[ThreadId | None]:
        """Returns the thread at fault on each side."""
        if fault := self._best.second.plain.fault:
            return [None, fault.culprit]
        assert self._cell is not None
        return [writer.thread if writer else None for writer in self._best.writers(self._cell)]

    def _attempt(self, candidate: Candidate) -> bool:
        if candidate == self._best.candidate:
            return True
        try:
            trial = self._best.on(candidate)
        except UndecidedError:
            return False
        if is_alike := trial.shows_difference and self._symptom(trial) == self._symptom(self._original):
            self._best = trial
        return is_alike

    def _symptom(self, evidence: Evidence) -> object:
        if (fault := evidence.second.plain.fault) or self._cell is None:
            return fault and (fault.kind, fault.operation)
        stores = [writer and writer.operation for writer in evidence.writers(self._cell)]
        return kind_of(self._cell.output.type, *evidence.values(self._cell)), stores

    def _is_valid(self, evidence: Evidence) -> bool:
        try:
            independent_of_choices(evidence, [] if self._cell is None else [self._cell])
        except UndecidedError:
            return False
        return True

    def _drop_blocks(self) -> None:
        candidate, culprits = self._best.candidate, self._culprits()
        if (candidate.first.grid, candidate.first.block) != (candidate.second.grid, candidate.second.block):
            return
        blocks = tuple(sorted({culprit.block for culprit in culprits if culprit}))
        if len(blocks) < candidate.first.grid.volume and not any(each.has_atomics for each in self._best.logs):
            self._attempt(changed(candidate, lambda launch: replace(launch, only_blocks=blocks)))

    def _drop_elements(self) -> None:
        """Tries the elements that the threads at fault have read, then all that were read, then halves of those."""
        source, culprits = self._best.candidate, self._culprits()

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
        while size and self._budget.spent < self._end:
            parts = [kept[start : start + size] for start in range(0, len(kept), size)]
            for part in parts:
                rest = sorted(set(kept).difference(part))
                if self._budget.spent < self._end and keeps(rest):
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
        given = self._best.problem.first.launch
        return given is None or not given.buffers[name].given_ranges
