"""The sum of products that a tensor core makes of a row and a column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptxrw.terms.dot_formats import USUAL_KEPT_BITS, DotFormats
from ptxrw.terms.term import Primitive, Term, apply

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Lanes


@dataclass(frozen=True)
class DotProduct(DotFormats, Primitive):
    """Takes an addend, then the 32-bit words of a row, then as many of a column. The ISA leaves its last bits open.

    If there are scales, the last word of the row and of the column has one in each of its lowest bytes.
    """

    @property
    def exact(self) -> bool:
        return False

    def term(self, addend: Term, row: Sequence[Term], column: Sequence[Term]) -> Term:
        return apply(self, addend.width, addend, *row, *column)

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        from ptxrw.terms.dot_product_lanes import on_words

        return on_words(self, operands)

    def __str__(self) -> str:
        precision = "" if self.kept_bits == USUAL_KEPT_BITS else f".{self.kept_bits}"
        scales = "" if self.scale is None else f".{self.scale}x{self.scale_count}"
        return f"dot.{self.result}.{self.left}.{self.right}{scales}{precision}"
