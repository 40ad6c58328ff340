"""The functions by which a proof leaves open whether a product and a sum are fused.

A proof knows nothing of them but that equal operands give equal results. Evaluated, they fuse nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptxrw.terms.floats.cores import Arithmetic, with_any_nan
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Primitive, Term, apply, concat, select

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Lanes


@dataclass(frozen=True)
class FusionFunction(Primitive):
    core: Arithmetic

    @property
    def exact(self) -> bool:
        return False

    @property
    def commutative(self) -> bool:
        return True

    def __call__(self, *operands: Term) -> Term:
        return apply(self, self.core.format.width, *operands)

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        form = self.core.format
        plain = [concat([with_any_nan(form, value), *rest]) for value, *rest in (x.split(form.width) for x in operands)]
        return None if plain == list(operands) else self(*plain)


class Residue(FusionFunction):
    """What rounding takes from the product of two factors, and a sum that is fused with it still sees."""

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        return (operands[0] | operands[1]) & 0 | mask(self.core.format.width)


class OpenProduct(FusionFunction):
    """A product that goes where its residue cannot be followed, so that its value has to stand for both."""

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        return self.core.on_lanes(operands)


class _OpenSum(FusionFunction):
    """The sum of two operands, each a value with its residue in the upper half."""

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        return self.core.on_lanes([(operand & mask(self.core.format.width)).astype("uint64") for operand in operands])


def open_sum(rounded: Term, residues: Sequence[Term]) -> Term:
    """Returns what an `add` core gives if it may be fused with each operand whose residue is not zero."""
    fusible = _OpenSum(rounded.attribute)(*map(concat, zip(rounded.operands, residues, strict=True)))
    return select((residues[0] | residues[1]).equals(0), rounded, fusible)
