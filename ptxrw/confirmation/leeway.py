"""How far the GPU may rightly differ from the CPU, element by element."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxrw.confirmation.differences import Buffers, Difference, Flags, differences, moved_buffers, narrowed
from ptxrw.confirmation.footprints import overwritten_constants
from ptxrw.confirmation.freedoms import communicates, may_expose_an_address, rests_on_convergence
from ptxrw.confirmation.reference import Reference, buffers_of
from ptxrw.launch.comparison import steps_apart
from ptxrw.launch.elements import FloatType
from ptxrw.machine.nondeterminism import Nondeterminism
from ptxrw.records import record

_MARGIN = 4  # how many times farther an element must be off than inexact results can move it


@record
class Weighed:
    unexplained: list[Difference]
    excuses: tuple[str, ...] = ()  # what explains the other differences


@dataclass(frozen=True)
class Leeway:
    reference: Reference

    def weigh(self, actual: Buffers) -> Weighed:
        found, excuses = differences(self.reference.plain.buffers, actual), []
        tests = {
            "the order of atomics": self._is_beyond_order,
            "the last bits of inexact results": self._is_beyond_inexactness,
            "NaN payloads": self._is_beyond_payloads,
        }
        for excuse, is_beyond in tests.items():
            left = narrowed(found, is_beyond)
            if _count(left) < _count(found):
                excuses.append(excuse)
            found = left
        return Weighed(found, tuple(excuses))

    @cached_property
    def obstacle(self) -> str | None:
        """What may explain any difference at all."""
        return next(self._obstacles(), None)

    @property
    def is_unordered(self) -> bool:
        """Whether two runs of the same code may rightly differ."""
        return self.reference.has(Nondeterminism.ATOMIC_ORDER, Nondeterminism.FLOAT_ATOMIC) or bool(
            self._unordered_buffers
        )

    @cached_property
    def reservation(self) -> str | None:
        """Why the CPU alone is no witness against an assembler: runs with other choices only sample them."""
        if self.is_unordered:
            return "the order of its atomics is open"
        if self.reference.is_inexact:
            return "it has results that are not specified to the bit"
        opcodes = {operation.opcode for operation in self.reference.reached}
        if "elect" in opcodes:
            return "the lane that `elect` picks is open"
        if "call" in opcodes:
            return "its calls may outgrow the GPU's stack"
        return "its results may rest on an address" if may_expose_an_address(self.reference.reached) else None

    @cached_property
    def moved_by_fusion(self) -> set[str]:
        return moved_buffers(self.reference.plain.buffers, buffers_of(self.reference.with_other_products))

    def _obstacles(self) -> Iterator[str]:
        reference = self.reference
        for caveat in (Nondeterminism.CLOCK, Nondeterminism.PLACEMENT):
            if operation := reference.plain.run.caveats.get(caveat):
                yield f"line {operation.line}: {caveat}"
        for operation in filter(rests_on_convergence, reference.reached):
            yield f"line {operation.line}: its result depends on which lanes happen to run together"
        for fault in filter(None, (ending.run.fault for ending in reference.leaning)):
            yield f"line {fault.line}: the last bits of an inexact result decide whether it faults"
        for name in overwritten_constants(reference):
            yield f"it writes bytes of {name} that it reads with `ld.global.nc`, which may see either value"

    @cached_property
    def _unordered_buffers(self) -> set[str]:
        """If the order moves one element it may move any, as a few orders can agree by chance. Sums only round."""
        reference = self.reference
        if not any(map(communicates, reference.reached)):
            return set()
        moved = [each for run in buffers_of(reference.reordered) for each in differences(reference.plain.buffers, run)]
        if reference.has(Nondeterminism.FLOAT_ATOMIC):
            moved = narrowed(moved, self._is_beyond_inexactness)
        return {difference.name for difference in moved}

    @cached_property
    def _inexact_buffers(self) -> set[str]:
        return moved_buffers(self.reference.plain.buffers, buffers_of(self.reference.leaning))

    def _is_beyond_order(self, difference: Difference) -> Flags:
        return np.full(len(difference.indices), difference.name not in self._unordered_buffers)

    def _is_beyond_inexactness(self, difference: Difference) -> Flags:
        reach = difference.reach(buffers_of(self.reference.leaning))
        is_beyond: Flags = (reach == 0) | (difference.gaps / _MARGIN > reach)
        element = difference.expected.type
        if isinstance(element, FloatType) and difference.name in self._inexact_buffers:
            # A last rounding to fewer bits hides most of what the CPU's runs have moved.
            sides = (side.at(difference.indices) for side in (difference.expected, difference.actual))
            is_beyond &= steps_apart(element, *sides) > 1
        return is_beyond

    def _is_beyond_payloads(self, difference: Difference) -> Flags:
        return ~difference.reach(buffers_of(self.reference.with_other_nans)).astype(bool)


def _count(found: list[Difference]) -> int:
    return sum(len(difference.indices) for difference in found)
