"""From an operand as it is written to what it names."""

from __future__ import annotations

from collections.abc import Mapping

from ptxrw.ir.symbols import Register, Variable
from ptxrw.isa.operands import (
    Address,
    Displaced,
    Group,
    Indexed,
    Negated,
    Operand,
    Pair,
    Selected,
    Sink,
    Unresolved,
    Vector,
)
from ptxrw.isa.scopes import NameScope
from ptxrw.isa.specials import special_named
from ptxrw.syntax import tree
from ptxrw.syntax.constants import evaluate

_AXES = {axis: index for axes in ("xyzw", "rgba") for index, axis in enumerate(axes)}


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
