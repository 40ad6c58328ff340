"""Uninterpreted, or free, functions: all that is known of one is that equal operands give equal results."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ptxrw.records import record
from ptxrw.terms.term import Primitive, Term, apply
from ptxrw.terms.walk import is_input

if TYPE_CHECKING:
    from numpy.typing import NDArray


@record
class UninterpretedFunction(Primitive):
    """An input that takes operands: a proof covers every such function, and a counterexample chooses one."""

    key: Hashable
    operand_widths: tuple[int, ...]
    width: int

    def on_lanes(self, operands: Sequence[NDArray[Any]]) -> NDArray[Any]:
        raise TypeError(f"{self} is an input: the evaluation must be given its results")

    def __str__(self) -> str:
        return str(self.key)


def free_application(key: Hashable, width: int, *operands: Term) -> Term:
    return apply(UninterpretedFunction(key, tuple(operand.width for operand in operands), width), width, *operands)


def memory_read(memory: Hashable, address: Term, width: int) -> Term:
    """Returns the cell at an address of the memory with that key, which is an uninterpreted function.

    Reads of different widths are unrelated, and so are cells that overlap: read each memory in cells of one size.
    """
    return free_application(memory, width, address)


def is_free_application(term: Term) -> bool:
    return isinstance(term.attribute, UninterpretedFunction)


def is_unknown(term: Term) -> bool:
    """Whether a model chooses the term's value."""
    return is_input(term) or is_free_application(term)
