"""Operations that the bit-vector operators do not spell out, float arithmetic above all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ptxrw.terms.evaluation import Lanes
    from ptxrw.terms.term import Term


class Primitive(ABC):
    """A pure function of bit-vectors. Subclasses are hashable values; a solver may leave any of them uninterpreted."""

    @property
    def exact(self) -> bool:
        """Whether `on_lanes` gives the hardware's very bits, and not only a close result."""
        return True

    @property
    def commutative(self) -> bool:
        """Whether the first two operands may change places, NaN payloads included."""
        return False

    @property
    def semilattice(self) -> bool:
        """Whether a chain of this binary function depends only on the set of its operands, as a maximum does."""
        return False

    @abstractmethod
    def on_lanes(self, operands: Sequence[Lanes]) -> Lanes:
        """The results for operands that broadcast together."""

    def fold(self, operands: Sequence[int]) -> int | None:
        """The result for constants, or None to keep the application as a term."""
        return None

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        """An equal term that is the more usual way to write this application."""
        return None
