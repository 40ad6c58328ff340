"""The stretches of memory that the proof keeps apart, and the symbols that it makes up."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from ptxrw.records import record
from ptxrw.terms.term import Term, symbol, undefined
from ptxrw.terms.walk import inputs


@dataclass(frozen=True, eq=False)
class AbstractRegion:
    """A buffer, a variable, or the whole of a state space. A function's `.param` variables are local."""

    name: str
    space: str
    base: Term
    size: int | None = None  # known for variables, and for the buffers of a launch
    is_buffer: bool = False
    is_certain: bool = True  # false for a 64-bit argument that may as well be a number

    @property
    def is_private(self) -> bool:
        return self.space == "local"

    @property
    def is_constant(self) -> bool:
        return self.space in ("const", "param")

    def __repr__(self) -> str:
        return self.name


class Unplaced(Enum):
    NUMBER = auto()
    ANYWHERE = auto()  # may be an address, as any loaded word may
    BETWEEN = auto()  # made from the addresses of two regions, so that it may lead from one into the other


Origin: TypeAlias = AbstractRegion | Unplaced
"""What a value would point into."""


@record
class Fresh:
    """The key of a made-up symbol. Those of a loop's iteration are numbered above all that came before the loop."""

    number: int
    origin: Origin = Unplaced.NUMBER
    side: str = ""  # whose undefined bits it stands for

    def __repr__(self) -> str:
        return f"#{self.number}{self.side}"


class FreshSymbols:
    """Setting `count` back makes the same symbols again, so that a second attempt meets queries already answered."""

    def __init__(self) -> None:
        self.count = 0

    def symbol(self, width: int, origin: Origin = Unplaced.NUMBER) -> Term:
        self.count += 1
        return symbol(Fresh(self.count, origin), width)

    def undefined(self, width: int, side: str) -> Term:
        self.count += 1
        return undefined(Fresh(self.count, side=side), width)


def made_since(count: int, *terms: Term) -> set[Term]:
    """The symbols in the terms that were made after `FreshSymbols.count` had that value."""
    return {leaf for leaf in inputs(terms) if isinstance(leaf.attribute, Fresh) and leaf.attribute.number > count}
