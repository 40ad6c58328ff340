"""Operands whose names have been resolved."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from ptxrw.ir.symbols import Callee, Initialiser, Register, Symbol, Variable
from ptxrw.isa.initialisers import read_initialiser
from ptxrw.records import record
from ptxrw.syntax import tree


@dataclass(frozen=True, eq=False, kw_only=True)
class PtxVariable(Variable):
    declaration: tree.Declaration
    declarator: tree.Declarator

    @cached_property
    def initialiser(self) -> Initialiser | None:
        given = self.declarator.initialiser
        return None if given is None else read_initialiser(given, self.type.size, self.size)

    @property
    def pointee_alignment(self) -> int:
        words = (word for each in self.declaration.attributes if each.name == "align" for word in each.arguments)
        return next((int(word) for word in words if word.isdecimal()), 1)

    @property
    def pointee_space(self) -> str:
        names = (each.name for each in self.declaration.attributes)
        return next((name for name in names if name in ("const", "global", "local", "shared")), "generic")

    __repr__ = Variable.__repr__


@record
class PtxCallee(Callee):
    function: tree.Function = field(compare=False, repr=False)  # where it is first declared

    @property
    def prototype(self) -> Hashable:
        parameters, results = (
            tuple(
                (each.space, each.type, each.lanes, each.alignment, each.declarators[0].dimensions) for each in formals
            )
            for formals in (self.function.parameters, self.function.results)
        )
        return parameters, results, self.function.directives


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
Compound: TypeAlias = Address | Displaced | Indexed | Negated | Selected | Vector | Pair | Group
Operand: TypeAlias = Symbol | Immediate | Compound | Sink | Unresolved


def atoms(operand: Operand | None) -> Iterator[Operand]:
    """The simple operands that an operand is made of."""
    match operand:
        case Register():  # by far the commonest
            yield operand
        case None:
            return
        case Vector(items) | Pair(items) | Group(items):
            for item in items:
                if type(item) is Register:
                    yield item
                else:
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
