"""The sum of products that a tensor core makes of a row and a column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptxrw.terms.floats import Format
from ptxrw.terms.term import Primitive

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Lanes


@dataclass(frozen=True)
class DotProduct(Primitive):
    """Takes an addend, then the 32-bit words of a row, then as many of a column. The ISA leaves its last bits open."""

    result: Format
    left: Format
    right: Format

    @property
    def exact(self) -> bool:
        return False

    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        from ptxrw.terms.dot_product_lanes import fused_sum

        return fused_sum(self.result, self.left, self.right, operands)

    def __str__(self) -> str:
        return f"dot.{self.result}.{self.left}.{self.right}"
