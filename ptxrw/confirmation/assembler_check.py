"""Holds one assembler's code against the CPU, for a kernel that has no fault of its own."""

from dataclasses import dataclass, replace
from functools import cached_property

from ptxrw.confirmation.bench import POISONS, GpuRunner, unoptimised, unrun_row
from ptxrw.confirmation.differences import Difference, differences, narrowed
from ptxrw.confirmation.leeway import Leeway
from ptxrw.confirmation.variants import pinned
from ptxrw.confirmation.verdicts import Agreement, Row
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, Finished, GpuFailure, RunOutcome
from ptxrw.isa.program import PtxProgram

_FUSION = "fused multiply-add"


@dataclass(frozen=True)
class AssemblerCheck:
    bench: GpuRunner
    leeway: Leeway
    program: PtxProgram  # the reference's, or that with its roundings pinned
    poisons: tuple[int, ...]  # one for each run that must agree

    def row_of(self, assembler: Assembler) -> Row:
        row = Row(assembler, Agreement.AGREES)
        for poison in self.poisons:
            outcome = self._run(assembler, poison)
            if unrun := unrun_row(assembler, outcome):
                return unrun
            if isinstance(outcome, Failed) or self._differences(outcome):
                row = self._explained(assembler, outcome, poison)
            if row.conduct is not Agreement.AGREES:
                break
        return row

    def _run(self, assembler: Assembler, poison: int) -> RunOutcome:
        return self.bench.run(self.program, self.leeway.reference.launch, assembler, poison)

    def _differences(self, outcome: Finished) -> list[Difference]:
        return differences(self.leeway.reference.plain.buffers, outcome.buffers)

    @cached_property
    def _pinned(self) -> "AssemblerCheck | None":
        program = pinned(self.program)
        return None if program is None else replace(self, program=program)

    def _explained(self, assembler: Assembler, outcome: RunOutcome, poison: int) -> Row:
        if self._pinned:
            return self._apart_from_fusion(replace(self._pinned, poisons=(poison,)).row_of(assembler), outcome)
        if isinstance(outcome, Failed):
            doubt = self.leeway.obstacle or self._doubt_of_failure(assembler, outcome)
            return _accused(Row(assembler, Agreement.WRONG, str(outcome)), doubt)
        weighed = self.leeway.weigh(outcome.buffers)
        if not weighed.unexplained:
            return Row(assembler, Agreement.AGREES, " and ".join(weighed.excuses))
        doubt = self.leeway.obstacle or self._doubt_of_results(assembler, weighed.unexplained, poison)
        return _accused(differing_row(assembler, Agreement.WRONG, weighed.unexplained), doubt)

    def _apart_from_fusion(self, row: Row, unpinned: RunOutcome) -> Row:
        """`row` is that of the pinned kernel. Pinning changes the code, so it can hide a miscompile too."""
        if row.conduct is not Agreement.AGREES:
            return row
        doubt = "with mul and add pinned to .rn it agrees, though their last bits do not show there on the CPU"
        if isinstance(unpinned, Failed):
            return _accused(replace(row, detail=str(unpinned)), doubt)
        found = self.leeway.weigh(unpinned.buffers).unexplained
        if stray := [each for each in found if each.name not in self.leeway.moved_by_fusion]:
            return _accused(differing_row(row.assembler, Agreement.DIFFERS, stray), doubt)
        return replace(row, detail=" and ".join(filter(None, [_FUSION if found or not row.detail else "", row.detail])))

    def _doubt_of_failure(self, assembler: Assembler, failed: Failed) -> str | None:
        """A kernel can outgrow its stack or its time at any level, so one that ends well is needed."""
        if failed.failure is GpuFailure.HANG and self.leeway.is_unordered:
            return "its threads may be waiting for blocks that the GPU has not started"
        if not assembler.level or isinstance(self._run(unoptimised(assembler), self.poisons[0]), Failed):
            return "no lower level ends well"
        repeats = (self._run(assembler, poison) for poison in (*self.poisons[:1], *POISONS))
        return None if any(isinstance(each, Failed) for each in repeats) else "it did not happen again"

    def _doubt_of_results(self, assembler: Assembler, found: list[Difference], poison: int) -> str | None:
        if reservation := self.leeway.reservation:
            for each in POISONS if self.leeway.is_unordered else (poison,):
                if not assembler.level or not (found := self._right_in(self._run(unoptimised(assembler), each), found)):
                    return f"no lower level agrees with the CPU there, and {reservation}"
        if self.leeway.is_unordered:
            for _ in POISONS:
                if not (found := _repeated_in(self._run(assembler, poison), found)):
                    return f"it changes from run to run, and {reservation}"
            return None
        repeats = (self._run(assembler, each) for each in (poison, *POISONS))
        recurs = any(isinstance(each, Failed) or self.leeway.weigh(each.buffers).unexplained for each in repeats)
        return None if recurs else "it did not happen again"

    def _right_in(self, outcome: RunOutcome, found: list[Difference]) -> list[Difference]:
        """The elements that another run has right, in buffers where it has nothing wrong."""
        if isinstance(outcome, Failed):
            return []
        wrong = {each.name for each in self.leeway.weigh(outcome.buffers).unexplained}
        return [each for each in found if each.name not in wrong]


def _repeated_in(outcome: RunOutcome, found: list[Difference]) -> list[Difference]:
    return [] if isinstance(outcome, Failed) else narrowed(found, lambda each: each.is_repeated_in(outcome.buffers))


def _accused(row: Row, doubt: str | None) -> Row:
    return row if doubt is None else replace(row, conduct=Agreement.DIFFERS, detail=f"{row.detail}; {doubt}")


def differing_row(assembler: Assembler, conduct: Agreement, found: list[Difference]) -> Row:
    buffers = tuple(difference.summary() for difference in found)
    detail = ", ".join(f"{each.differing:,} of {each.count:,} elements of {each.name}" for each in buffers)
    return Row(assembler, conduct, detail, buffers)
