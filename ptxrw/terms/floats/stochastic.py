"""The random bits of a stochastic conversion, where two lanes draw on the same ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptxrw.terms.floats.formats import Format
from ptxrw.terms.term import Primitive, Term, apply

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Lanes


@dataclass(frozen=True)
class RandomShare(Primitive):
    """The text of the ISA does not say how a pair divides its 16 bits, so proofs assume nothing of it."""

    target: Format
    lane: int

    @property
    def exact(self) -> bool:
        return False

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        (random,) = operands
        share: Lanes = (random << 8 | random >> 8) & 0xFFFF if self.lane else random
        return share


def shared_random_bits(target: Format, random: Term) -> list[Term]:
    """For the low lane and the high one."""
    return [apply(RandomShare(target, lane), random.width, random) for lane in range(2)]
