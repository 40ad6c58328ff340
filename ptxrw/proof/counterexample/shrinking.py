"""Makes the input of a difference small: few blocks, and buffers of zeros but for the elements that matter."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby

from ptxrw.ir.program import parameters_of
from ptxrw.launch import AnyValue, Bits, Buffer, Launch, Patch, Scalar
from ptxrw.launch.contents import contents_of
from ptxrw.launch.model import with_buffers
from ptxrw.launch.parameters import Free, fill_parameters
from ptxrw.machine.kernels import slots_of
from ptxrw.machine.threads import ThreadId
from ptxrw.proof.counterexample.candidates import changed
from ptxrw.proof.counterexample.causes import kind_of
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.problem import Candidate
from ptxrw.sanitizer.execution import Cell
from ptxrw.undecided import UndecidedError

_SECONDS = 0.3  # of CPU time
_MOST_ELEMENTS = 1 << 12

Element = tuple[str, int]


class Shrinker:
    """`cell` is where the sides differ, or None if B faults. Every step keeps that so, in the same way."""

    def __init__(self, evidence: Evidence, cell: Cell | None) -> None:
        self._original = self._best = evidence
        self._cell = cell
        self._end = time.process_time() + _SECONDS

    def shrunk(self) -> Evidence:
        self._attempt(changed(self._best.candidate, self._with_scalars_spelled_out))
        self._drop_blocks()
        steps = [self._best]
        self._drop_elements()
        return next((each for each in (self._best, *steps) if self._is_firm(each)), self._original)

    def _culprits(self) -> list[ThreadId | None]:
        """The thread at fault on each side."""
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
        if is_alike := trial.shows_something and self._symptom(trial) == self._symptom(self._original):
            self._best = trial
        return is_alike

    def _symptom(self, evidence: Evidence) -> object:
        if (fault := evidence.second.plain.fault) or self._cell is None:
            return fault and (fault.kind, fault.operation)
        stores = [writer and writer.operation for writer in evidence.writers(self._cell)]
        return kind_of(self._cell.output.type, *evidence.values(self._cell)), stores

    def _is_firm(self, evidence: Evidence) -> bool:
        try:
            evidence.firm([] if self._cell is None else [self._cell])
        except UndecidedError:
            return False
        return True

    def _with_scalars_spelled_out(self, launch: Launch) -> Launch:
        filled = fill_parameters(launch, slots_of(parameters_of(self._best.problem.first.kernel)))
        args = list(launch.args)
        for position, (argument, each) in enumerate(zip(launch.args, filled, strict=False)):
            match argument, [piece.content for piece in each.pieces]:
                case AnyValue(element), [Free(bits)]:
                    whole = element or each.slot.whole
                    args[position] = Scalar(whole.value_of(bits) if whole else Bits(bits), element)
        return replace(launch, args=tuple(args))

    def _drop_blocks(self) -> None:
        candidate, culprits = self._best.candidate, self._culprits()
        if (candidate.first.grid, candidate.first.block) != (candidate.second.grid, candidate.second.block):
            return
        blocks = tuple(sorted({culprit.block for culprit in culprits if culprit}))
        if len(blocks) < candidate.first.grid.volume and not any(each.has_atomics for each in self._best.traffic):
            self._attempt(changed(candidate, lambda launch: replace(launch, only_blocks=blocks)))

    def _drop_elements(self) -> None:
        """Tries the elements that the threads at fault have read, then all that were read, then halves of those."""
        source, culprits = self._best.candidate, self._culprits()

        def keeps(elements: list[Element]) -> bool:
            return len(elements) <= _MOST_ELEMENTS and self._attempt(
                changed(source, lambda each: self._only(each, elements))
            )

        guesses = [
            self._read_by(lambda side: [culprits[side]] if culprits[side] else []),
            self._read_by(lambda _: [None]),
        ]
        kept = next(filter(keeps, guesses), [])
        size = len(kept) // 2
        while size and time.process_time() < self._end:
            parts = [kept[start : start + size] for start in range(0, len(kept), size)]
            for part in parts:
                rest = sorted(set(kept).difference(part))
                if time.process_time() < self._end and keeps(rest):
                    kept = rest
            size = min(size, len(kept)) // 2

    def _read_by(self, threads_of: Callable[[int], Iterable[ThreadId | None]]) -> list[Element]:
        """The cell itself is among them, as one side may leave it as it was."""
        launch = self._best.candidate.first
        elements = {
            (name, index)
            for name, buffer in launch.buffers.items()
            for side, traffic in enumerate(self._best.traffic)
            for thread in threads_of(side)
            for index in traffic.read(name, buffer.type.size, thread)[: _MOST_ELEMENTS + 1].tolist()
        }
        if self._cell and self._cell.output.name in launch.buffers:
            elements.add((self._cell.output.name, self._cell.index))
        return sorted(element for element in elements if self._is_open(element[0]))

    def _is_open(self, name: str) -> bool:
        given = self._best.problem.first.launch
        return given is None or not given.buffers[name].given_ranges

    def _only(self, launch: Launch, elements: list[Element]) -> Launch:
        contents = contents_of(launch)

        def sparse(name: str, buffer: Buffer) -> Buffer:
            if not self._is_open(name):
                return buffer
            indices = [index for owner, index in elements if owner == name]
            runs = (
                [index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
            )
            patches = (Patch(run[0], tuple(contents[name].elements(run[0], run[-1] + 1).tolist())) for run in runs)
            return Buffer(buffer.type, buffer.count, repeated=(0,), patches=tuple(patches))

        return with_buffers(launch, sparse)
