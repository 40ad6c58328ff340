"""Decides whether one input tells the sides apart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ptxrw.machine.lanes import Indices
from ptxrw.proof.counterexample import sensitivity as firmness
from ptxrw.proof.counterexample.candidates import outputs_of
from ptxrw.proof.counterexample.endings import runners_of, thinned
from ptxrw.proof.counterexample.sensitivity import Variations
from ptxrw.proof.counterexample.traffic import Traffic, Writer
from ptxrw.proof.problem import Candidate, Problem
from ptxrw.sanitizer.execution import Cell, Output, mismatches

_MOST_JUDGED = 64  # elements of one output


@dataclass(frozen=True)
class Evidence:
    """Both sides, run on one input."""

    problem: Problem
    candidate: Candidate
    first: Variations
    second: Variations
    traffic: tuple[Traffic, Traffic]

    @classmethod
    def of(cls, problem: Problem, candidate: Candidate, *, ones: bool = False) -> Evidence:
        traffic = Traffic(), Traffic()
        first, second = (
            Variations(runner, runner.run(observer))
            for runner, observer in zip(runners_of(problem, candidate, ones=ones), traffic, strict=True)
        )
        return cls(problem, candidate, first, second, traffic)

    @classmethod
    def best_of(cls, problem: Problem, candidate: Candidate) -> Evidence:
        """Undefined bits are zero, as in `run`, unless only ones show a difference."""
        plain = cls.of(problem, candidate)
        return plain if plain.shows_something or plain.first.plain.fault else cls.of(problem, candidate, ones=True)

    @property
    def needs_ones(self) -> bool:
        return self.first.runner.skew.ones

    def on(self, candidate: Candidate) -> Evidence:
        return Evidence.of(self.problem, candidate, ones=self.needs_ones)

    @cached_property
    def outputs(self) -> list[Output]:
        return outputs_of(self.problem, self.candidate.first)

    @cached_property
    def mismatches(self) -> dict[Output, Indices]:
        return mismatches(self.first.plain, self.second.plain, self.outputs)

    @property
    def shows_something(self) -> bool:
        return not self.first.plain.fault and bool(self.second.plain.fault or self.mismatches)

    @cached_property
    def cells(self) -> list[Cell]:
        """A sample of the elements that differ."""
        return [
            Cell(output, index)
            for output, indices in self.mismatches.items()
            for index in thinned(indices, _MOST_JUDGED).tolist()
        ]

    def values(self, cell: Cell) -> tuple[int, int]:
        return self.first.plain.bits(cell), self.second.plain.bits(cell)

    def writers(self, cell: Cell) -> tuple[Writer | None, Writer | None]:
        return self.traffic[0].writer_of(cell), self.traffic[1].writer_of(cell)

    def firm(self, cells: list[Cell]) -> list[Cell]:
        """Those of the cells that count; none if B faults. Raises `UndecidedError` if nothing counts."""
        firmness.check_first_ends_well(self.first)
        if self.second.plain.fault:
            firmness.check_fault_is_firm(self.first, self.second)
            return []
        return firmness.firm_cells(cells, self.first, self.second)
