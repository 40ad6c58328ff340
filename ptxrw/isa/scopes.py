"""Name resolution: which declaration a name refers to, and so what an operand stands for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from ptxrw.ir.symbols import CARRY, Register, Variable
from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.operands import (
    Address,
    Displaced,
    Group,
    Indexed,
    Negated,
    Operand,
    Pair,
    PtxVariable,
    Selected,
    Sink,
    Unresolved,
    Vector,
)
from ptxrw.isa.program import Clash
from ptxrw.isa.specials import special_named
from ptxrw.syntax import tree
from ptxrw.syntax.constants import evaluate

MAX_NUMBERED_VARIABLES = 2**16  # of one `name<N>` in memory; registers have no limit
_LONGEST_NUMBER = 20  # digits
_AXES = {axis: index for axes in ("xyzw", "rgba") for index, axis in enumerate(axes)}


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

    def declare_label(self, label: str, operand: Callable[[], Operand]) -> None:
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


class Resolver:
    """Resolves operands in `scope`, which its owner moves along, and then among the module's names."""

    def __init__(self, scope: NameScope, module_names: Mapping[str, Operand]) -> None:
        self.scope = scope
        self._module_names = module_names

    def within(self, scope: NameScope) -> Resolver:
        return Resolver(scope, self._module_names)

    def operand(self, expression: tree.Expression, *, in_call: bool = False) -> Operand:
        """In a call, parentheses make a list even of one constant."""
        if type(expression) is tree.Name:  # the commonest come first, since `match` is slow
            return self.scope.resolved.get(expression.text) or self.name(expression)
        if type(expression) is tree.Brackets:
            return self._address(expression.items)
        match expression:
            case tree.Integer() | tree.Float():
                return expression
            case tree.Braces():
                return Vector(self._all(expression.items))
            case tree.Parentheses() if in_call:
                return Group(self._all(expression.items))
        return self._compound(expression) or evaluate(expression) or Unresolved(expression)

    def _all(self, expressions: tuple[tree.Expression, ...]) -> tuple[Operand, ...]:
        return tuple([self.operand(expression) for expression in expressions])

    def name(self, name: tree.Name) -> Operand:
        """Resolves a name anew, and remembers it."""
        scope = self.scope
        operand = scope.resolved[name.text] = scope.find(name.text) or self._other_name(name) or Unresolved(name)
        return operand

    def _other_name(self, name: tree.Name) -> Operand | None:
        base, _, selector = name.text.partition(".")
        found = self.scope.find(base) or self._module_names.get(base) or special_named(base)
        if found is None:
            return Sink() if name.text == "_" else evaluate(name)
        return _selected(found, selector) if selector else found

    def _address(self, items: tuple[tree.Expression, ...]) -> Address:
        rest = self._all(items[1:]) if len(items) > 1 else ()
        first = items[0]
        if isinstance(first, tree.Binary) and (displacement := self._displacement(first)):
            return Address(*displacement, rest)
        base = self.operand(first)
        return Address(None, base.value, rest) if isinstance(base, tree.Integer) else Address(base, 0, rest)

    def _compound(self, expression: tree.Expression) -> Operand | None:
        match expression:
            case tree.Unary("!" | "-" as operator, tree.Name() as name) if not evaluate(name):
                return Negated(self.operand(name), operator)
            case tree.Binary("|", tree.Name() | tree.Braces() as first, tree.Name() as second) if not evaluate(second):
                return Pair((self.operand(first), self.operand(second)))
            case tree.Element(name, index) if isinstance(array := self.operand(name), Variable):
                return Indexed(array, self.operand(index))
            case tree.Parentheses(items) if not evaluate(expression):
                return Group(self._all(items))
            case tree.Binary() if displacement := self._displacement(expression):
                return Displaced(*displacement)
        return None

    def _displacement(self, expression: tree.Binary) -> tuple[Operand, int] | None:
        """`name+constant`. The constant is all that follows the first `+`, whatever its operators."""
        name, rest = _after_first_plus(expression)
        if name is None or isinstance(base := self.operand(name), tree.Integer):
            return None
        offset = rest if isinstance(rest, tree.Integer) else evaluate(rest)
        return (base, offset.value) if isinstance(offset, tree.Integer) else None


def _after_first_plus(expression: tree.Binary) -> tuple[tree.Name | None, tree.Expression]:
    if isinstance(expression.left, tree.Binary):
        name, rest = _after_first_plus(expression.left)
        return name, tree.Binary(expression.operator, rest, expression.right)
    if isinstance(expression.left, tree.Name) and expression.operator == "+":
        return expression.left, expression.right
    return None, expression


def _selected(whole: Operand, selector: str) -> Operand | None:
    match whole:
        case Vector(items) if _AXES.get(selector, len(items)) < len(items):
            return items[_AXES[selector]]
        case Register():
            return Selected(whole, selector)
    return None
