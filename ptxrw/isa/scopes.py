"""Which declaration a name refers to.

As in ptxas, a name is in force from its declaration on, and only a label may be used before it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from ptxrw.ir.symbols import CARRY, Register, Variable
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.operands import Operand, PtxVariable, Vector
from ptxrw.isa.program import Clash
from ptxrw.syntax import tree

MAX_NUMBERED_VARIABLES = 2**16  # of one `name<N>` in memory; registers have no limit
_LONGEST_NUMBER = 20  # digits


class _Numbered(NamedTuple):
    """`%r<9>`. Its members are made when they are first used."""

    declaration: tree.Declaration
    size: int
    members: dict[int, Operand]


class FunctionStorage:
    """Makes one function's registers and variables, and keeps the list of each."""

    def __init__(self) -> None:
        self.registers = [CARRY]
        self.declarations: list[tree.Declaration | None] = [None]  # of each register
        self.variables: list[Variable] = []
        self.clashes: list[Clash] = []

    def register(self, name: str, declaration: tree.Declaration) -> Register | Vector:
        element = declared_type(declaration.type)
        if declaration.lanes == 1:
            self.registers.append(register := Register(len(self.registers), name, element))
            self.declarations.append(declaration)
            return register
        names = enumerate((f"{name}.{axis}" for axis in "xyzw4567"[: declaration.lanes]), len(self.registers))
        elements = tuple(Register(index, element_name, element) for index, element_name in names)
        self.registers += elements
        self.declarations += [declaration] * len(elements)
        return Vector(elements)


class NameScope:
    def __init__(self, storage: FunctionStorage, parent: NameScope | None = None) -> None:
        self.storage = storage
        self.parent = parent
        self.resolved: dict[str, Operand] = {}  # by the text of an operand; a declaration empties it
        self._named: dict[str, tuple[tree.Node, Callable[[], Operand]]] = {}
        self._numbered: dict[str, _Numbered] = {}
        self._lowest_numbers: dict[str, tuple[int, tree.Node]] = {}  # of single names like `%r2`, by prefix
        self._labels: dict[str, Callable[[], Operand]] = {}

    def declare(self, declaration: tree.Declaration) -> None:
        self.resolved.clear()
        for declarator in declaration.declarators:
            if declaration.space != "reg":
                for variable in variables_of(declaration, declarator):
                    self.storage.variables.append(variable)
                    self.add(variable.name, declaration, given(variable))
            elif declarator.count is None:
                self._add_register(declarator.name, declaration)
            else:
                self._add_registers(declarator.name, declarator.count, declaration)

    def add(self, name: str, node: tree.Node, operand: Callable[[], Operand]) -> None:
        prefix, number = _split(name)
        numbered = self._numbered.get(prefix)
        if name in self._named:
            self.storage.clashes.append(Clash(name, self._named[name][0], node))
        elif numbered and number is not None and number < numbered.size:
            self.storage.clashes.append(Clash(name, numbered.declaration, node))
        else:
            self._named[name] = (node, operand)
            self.resolved.pop(name, None)
        if number is not None and (prefix not in self._lowest_numbers or number < self._lowest_numbers[prefix][0]):
            self._lowest_numbers[prefix] = (number, node)

    def announce(self, label: str, operand: Callable[[], Operand]) -> None:
        """Lets a label of this scope be used before it stands."""
        self._labels.setdefault(label, operand)

    def _add_register(self, name: str, declaration: tree.Declaration) -> None:
        self.add(name, declaration, once(partial(self.storage.register, name, declaration)))

    def _add_registers(self, prefix: str, count: int, declaration: tree.Declaration) -> None:
        if prefix in self._numbered:
            self.storage.clashes.append(Clash(f"{prefix}<{count}>", self._numbered[prefix].declaration, declaration))
            return
        lowest, node = self._lowest_numbers.get(prefix, (count, declaration))
        if lowest < count:
            self.storage.clashes.append(Clash(f"{prefix}{lowest}", node, declaration))
        self._numbered[prefix] = _Numbered(declaration, count, {})

    def find(self, name: str) -> Operand | None:
        prefix, number = _split(name)
        scope: NameScope | None = self
        while scope is not None:
            numbered = scope._numbered.get(prefix)
            if numbered is not None and number is not None and number < numbered.size:
                member = numbered.members.get(number)
                if member is None:
                    member = numbered.members[number] = self.storage.register(name, numbered.declaration)
                return member
            if name in scope._named:
                return scope._named[name][1]()
            if name in scope._labels:
                return scope._labels[name]()
            scope = scope.parent
        return None


def _split(name: str) -> tuple[str, int | None]:
    prefix = name.rstrip("0123456789")
    digits = name.removeprefix(prefix)
    return prefix, int(digits) if 0 < len(digits) <= _LONGEST_NUMBER else None


def given(operand: Operand) -> Callable[[], Operand]:
    return lambda: operand


def once(make: Callable[[], Operand]) -> Callable[[], Operand]:
    """Like `functools.cache`, which takes too long to set up for each of many small scopes."""
    made: list[Operand] = []

    def operand() -> Operand:
        if not made:
            made.append(make())
        return made[0]

    return operand


@cache
def declared_type(name: str) -> Type:
    return TYPES.get(name) or Type(name, TypeKind.OPAQUE, 64)


def variables_of(declaration: tree.Declaration, declarator: tree.Declarator) -> Iterator[PtxVariable]:
    element = declared_type(declaration.type)
    element_size = element.size * declaration.lanes
    count = _element_count(declarator)
    size = None if count is None else count * element_size
    space = declaration.space.partition("::")[0]
    alignment = declaration.alignment or element_size
    is_pointer = any(attribute.name == "ptr" for attribute in declaration.attributes)
    numbers = [""] if declarator.count is None else range(min(declarator.count, MAX_NUMBERED_VARIABLES))
    for number in numbers:
        name = f"{declarator.name}{number}"
        yield PtxVariable(
            name,
            space,
            element,
            size,
            alignment,
            declaration.linkage,
            is_pointer,
            declaration=declaration,
            declarator=declarator,
        )


def _element_count(declarator: tree.Declarator) -> int | None:
    lengths = list(declarator.dimensions)
    if lengths and not lengths[0] and isinstance(declarator.initialiser, tree.Braces):
        lengths[0] = len(declarator.initialiser.items)
    known = [length for length in lengths if length is not None]
    return math.prod(known) if len(known) == len(lengths) else None
