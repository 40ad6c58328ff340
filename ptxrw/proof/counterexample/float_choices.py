"""Tests whether a difference outlasts the choices that the ISA leaves open in floats: NaN payloads and fusion.

A's choices count because B may leave whatever A could. B's count because ptxas makes them: where it fuses B's product
and sum, or drops B's factor of one, the two kernels may become the same machine code.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from ptxrw.analysis.fusion import has_trait
from ptxrw.ir.effects import Trait
from ptxrw.ir.symbols import content
from ptxrw.ir.types import lane_type
from ptxrw.launch.elements import FloatType
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.perturbation import nans_in
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.machine_code.fusion import ObservedFusion
from ptxrw.proof.open_floats import may_fuse
from ptxrw.proof.problem import Side
from ptxrw.sanitizer.execution import Cell, Execution, KernelRuns
from ptxrw.sanitizer.sensitivity import ERROR_MARGIN
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, Format
from ptxrw.terms.operators import mask


class _NanDetector(Observer):
    def __init__(self) -> None:
        self.has_seen_one = False

    def completed(self, view: InstructionView) -> None:
        operation = view.operation
        if not self.has_seen_one and Trait.COMPUTES_FLOAT in operation.traits:
            results = (nans_in(content(register), operation) for register in operation.writes)
            self.has_seen_one = any(view.holds(result).any() for result in results)


class FloatChoices:
    """Runs each side under the other choices that bear on it, when they are first asked about."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._sides = list(zip(evidence.problem.sides, (evidence.first, evidence.second), strict=True))

    @cached_property
    def _with_other_nans(self) -> list[list[Execution]]:
        return [runs.with_other_nans if computes_a_nan(side, runs) else [] for side, runs in self._sides]

    @cached_property
    def _with_fusion(self) -> list[list[Execution]]:
        ours, theirs = (runs.with_fusion if may_fuse(side) else [] for side, runs in self._sides)
        if ours and self._evidence.problem.is_translation:
            ours = [*ours, ObservedFusion(self._evidence.first, self._evidence.second).execution]
        return [ours, theirs]

    @property
    def keep_the_fault(self) -> bool:
        """Whether B faults under all these choices, and A under none."""
        ours, theirs = ([*nans, *fused] for nans, fused in zip(self._with_other_nans, self._with_fusion, strict=True))
        return not any(each.fault for each in ours) and all(each.fault for each in theirs)

    def differs_with_any_nan(self, cell: Cell) -> bool:
        """Where the bits of A's NaNs show in a cell, it counts only if they are a NaN still, and B's are none."""
        first, second = self._evidence.values(cell)
        if any(_differ_only_in_nans(form, cell, [first, second]) for form in self._formats_of_atomics(cell)):
            return False
        ours, theirs = ({each.bits(cell) for each in runs} for runs in self._with_other_nans)
        if first in theirs:
            return False
        if ours <= {first}:
            return True
        for form in _formats_of(cell):
            if _differ_only_in_nans(form, cell, [first, *ours]):
                lanes = _lanes(form, cell, [second, first, *ours])
                return any(other != own[0] if len(set(own)) == 1 else not _is_nan(form, other) for other, *own in lanes)
        return False

    def _formats_of_atomics(self, cell: Cell) -> list[Format]:
        """Returns the formats in which an atomic of either side has computed the cell. No run varies its NaNs."""
        atomics = (writer.operation for writer in self._evidence.writers(cell) if writer and writer.is_atomic)
        names = {lane_type(operation.types[0]).name for operation in atomics}
        return [form for form in (F64, F32, BF16, F16) if form.name in names and form.width <= cell.output.type.width]

    def exceeds_fusion(self, cell: Cell) -> bool:
        """Whether the sides lie much farther apart than fusion moves them, in whichever format the cell may be."""
        plain = self._evidence.values(cell)
        moved = [{each.bits(cell) for each in runs} - {own} for runs, own in zip(self._with_fusion, plain, strict=True)]
        if not any(moved):
            return True

        def exceeds(form: Format) -> bool:
            ours, theirs = (_lanes(form, cell, [own, *others]) for own, others in zip(plain, moved, strict=True))
            return any(
                _spread(form, [one[0], other[0]]) > ERROR_MARGIN * (_spread(form, one) + _spread(form, other))
                for one, other in zip(ours, theirs, strict=True)
            )

        return bool(formats := _formats_of(cell)) and all(map(exceeds, formats))


def computes_a_nan(side: Side, runs: KernelRuns) -> bool:
    detector = _NanDetector()
    if any(has_trait(routine, Trait.COMPUTES_FLOAT) for routine in side.routines):
        runs.run(detector)
    return detector.has_seen_one


def _formats_of(cell: Cell) -> list[Format]:
    """An integer may hold floats of any format that fits. Those with the fewest NaNs come first."""
    element = cell.output.type
    if isinstance(element, FloatType):
        return [element.format]
    return [form for form in (F64, F32, BF16, F16) if form.width <= element.width]


def _lanes(form: Format, cell: Cell, values: Sequence[int]) -> list[list[int]]:
    """Returns, for each lane of the cell, what each value has there."""
    lows = range(0, cell.output.type.width, form.width)
    return [[value >> low & mask(form.width) for value in values] for low in lows]


def _differ_only_in_nans(form: Format, cell: Cell, values: Sequence[int]) -> bool:
    return all(len(set(lane)) == 1 or all(_is_nan(form, each) for each in lane) for lane in _lanes(form, cell, values))


def _is_nan(form: Format, bits: int) -> bool:
    return math.isnan(form.decode(bits))


def _spread(form: Format, values: Sequence[int]) -> float:
    """Returns the farthest that any value lies from the first. It is zero only if all have the same bits."""
    gaps = [abs(form.decode(each) - form.decode(values[0])) for each in values if each != values[0]]
    return max((math.inf if math.isnan(gap) else max(gap, math.ulp(0)) for gap in gaps), default=0)
