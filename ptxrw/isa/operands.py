"""Operands whose names have been resolved."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from ptxrw.ir.types import TYPES, Type
from ptxrw.records import record
from ptxrw.syntax import tree


# Not frozen, like Operation, only because there are so many.
@dataclass(slots=True, eq=False)
class Register:
    index: int  # dense within its function, so that a set of registers can be a bit mask
    name: str
    type: Type
    declaration: tree.Declaration | None

    def __repr__(self) -> str:
        return self.name


CARRY = Register(0, "CC.CF", TYPES["pred"], None)


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """A name for memory. As a value it is its address within its state space."""

    name: str
    space: str
    type: Type
    size: int | None  # in bytes; None for an array without a length
    alignment: int
    declaration: tree.Declaration
    declarator: tree.Declarator

    def __repr__(self) -> str:
        return self.name


@record
class Special:
    """A special register, such as `%tid.x`."""

    name: str
    type: Type

    def __repr__(self) -> str:
        return self.name


@dataclass(slots=True, eq=False)
class Target:
    """A label: the position of the operation after it, which binding fills in."""

    name: str
    position: int = 0


@record
class Callee:
    """A function or a call prototype, by name."""

    name: str
    function: tree.Function | None = field(default=None, compare=False, repr=False)  # where it is first declared


@record
class Sink:
    """`_`."""


@record
class Address:
    """`[base+offset]`. A texture's or a tensor's coordinates follow in `rest`."""

    base: Operand | None
    offset: int = 0
    rest: tuple[Operand, ...] = ()


@record
class Displaced:
    """`base+offset` outside brackets."""

    base: Operand
    offset: int


@record
class Indexed:
    """`table[3]`: an address, with or without brackets around it."""

    array: Variable
    index: Operand


@record
class Negated:
    """`!%p`, or `-%r` in a video instruction."""

    operand: Operand
    operator: str = "!"


@record
class Selected:
    """`%r.h0` or `%r.b3210`, in a video instruction."""

    register: Register
    selector: str


@record
class Vector:
    """`{a, b}`, or a vector register, whose elements are registers of their own."""

    items: tuple[Operand, ...]


@record
class Pair:
    """`d|p`."""

    items: tuple[Operand, Operand]


@record
class Group:
    """The results or arguments of a call, or the members of a `.branchtargets` or `.calltargets` list."""

    items: tuple[Operand, ...]


@record
class Unresolved:
    """An undeclared name, or an expression that is no operand."""

    expression: tree.Expression


Immediate: TypeAlias = tree.Integer | tree.Float
Symbol: TypeAlias = Register | Variable | Special | Target | Callee
Compound: TypeAlias = Address | Displaced | Indexed | Negated | Selected | Vector | Pair | Group
Operand: TypeAlias = Symbol | Immediate | Compound | Sink | Unresolved


def atoms(operand: Operand | None) -> Iterator[Operand]:
    """The simple operands that an operand is made of."""
    match operand:
        case None:
            return
        case Vector(items) | Pair(items) | Group(items):
            for item in items:
                yield from atoms(item)
        case Address(base, _, rest):
            yield from atoms(base)
            yield from atoms(Group(rest))
        case Indexed(array, index):
            yield array
            yield from atoms(index)
        case Displaced(inner) | Negated(inner) | Selected(inner):
            yield from atoms(inner)
        case _:
            yield operand
