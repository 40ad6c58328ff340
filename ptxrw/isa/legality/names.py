"""Names that are used where no declaration is in force."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from ptxrw.isa.legality.problems import Fault, Problem, suggestion
from ptxrw.isa.operands import Callee, Group, Unresolved, Variable, atoms
from ptxrw.isa.program import Operation, Routine
from ptxrw.isa.specials import ENTRIES
from ptxrw.syntax import tree
from ptxrw.syntax.spelling import format_expression
from ptxrw.syntax.tokens import quoted

_MOST_SEARCHED = 2000  # statements of a function, for the declaration that was meant
_MOST_SUGGESTED = 200


def names_declared_by(statement: tree.Statement) -> list[str]:
    match statement:
        case tree.Function() | tree.Label():
            return [statement.name]
        case tree.Declaration():
            return [declarator.name for declarator in statement.declarators if declarator.count is None]
    return []


def first_declarations(module: tree.Module) -> dict[str, tree.Statement]:
    return {name: statement for statement in reversed(module.statements) for name in names_declared_by(statement)}


def statements_in(scope: tree.Scope | None) -> Iterator[tree.Statement]:
    """All but the instructions, at any depth."""
    pending = [scope] if scope else []
    while pending:
        for statement in pending.pop().statements:
            if type(statement) is tree.Scope:
                pending.append(statement)
            elif type(statement) is not tree.Instruction:
                yield statement


def order_problem(
    operation: Operation, variables: Mapping[str, Variable], declared_at: Mapping[str, tree.Node]
) -> Problem | None:
    """A name of the module that is used above its first declaration."""
    for atom in atoms(Group(operation.operands)):
        match atom:
            case Variable(name) if variables.get(name) is atom and name in declared_at:
                declaration = declared_at[name]
            case Callee(name, tree.Function(kind="func" | "entry") as function):
                declaration = function
            case _:
                continue
        if declaration.start > operation.instruction.start:
            message = f"{quoted(name)} is used before it is declared"
            return Problem(Fault.UNDECLARED, operation.instruction, message, ((declaration, "it is declared here"),))
    return None


def name_problem(
    operation: Operation, routine: Routine, module_names: Iterable[str], *, beyond_table: bool
) -> Problem | None:
    operands = operation.operands if operation.guard is None else (operation.guard, *operation.operands)
    expression = next((atom.expression for atom in atoms(Group(operands)) if isinstance(atom, Unresolved)), None)
    if expression is None:
        return None
    instruction, written = operation.instruction, quoted(format_expression(expression))
    if isinstance(expression, tree.Element):
        return Problem(Fault.UNDECLARED, instruction, f"{quoted(expression.array.text)} is not a declared array")
    if not isinstance(expression, tree.Name):
        return Problem(Fault.OPERAND, instruction, f"{written} is no operand. {_advice(expression)}")
    if beyond_table and expression.text.startswith("%") and not expression.text[-1].isdigit():
        return Problem(
            Fault.BEYOND_TABLE, instruction, f"{written} is taken for a special register newer than the table"
        )
    return _undeclared(expression.text, instruction, routine, module_names)


def _advice(expression: tree.Expression) -> str:
    match expression:
        case tree.Binary("-", tree.Name(base), tree.Integer(offset)):
            return f"A negative offset is written {quoted(f'{base}+-{offset}')}"
    return "An expression is a constant of one kind, with no division by zero, or a name plus a constant"


def _undeclared(text: str, instruction: tree.Instruction, routine: Routine, module_names: Iterable[str]) -> Problem:
    name, _, selector = text.partition(".")
    prefix = name.rstrip("0123456789")
    known = [*ENTRIES, *(declaration.declarators[0].name for declaration in routine.function.parameters)]
    for statement in islice(statements_in(routine.function.body), _MOST_SEARCHED):
        if cause := _out_of_reach(statement, name, prefix, selector):
            return Problem(Fault.UNDECLARED, instruction, cause, ((statement, "this is the declaration"),))
        known += names_declared_by(statement)
    if selector and name in ENTRIES:
        return Problem(Fault.UNDECLARED, instruction, f"`{name}` has no element {quoted(f'.{selector}')}")
    hint = suggestion(name, [*known[:_MOST_SUGGESTED], *islice(module_names, _MOST_SUGGESTED)])
    return Problem(Fault.UNDECLARED, instruction, f"{quoted(name)} is not declared{hint}")


def _out_of_reach(statement: tree.Statement, name: str, prefix: str, selector: str) -> str | None:
    """Why a statement that seems to declare the name does not help."""
    if name in names_declared_by(statement):
        if selector:
            return f"{quoted(name)} has no element {quoted(f'.{selector}')}"
        return f"{quoted(name)} is not in force here: it is declared further down, or inside other braces"
    for declarator in statement.declarators if isinstance(statement, tree.Declaration) else ():
        if declarator.count and declarator.name == prefix != name:
            covered = f"`{prefix}<{declarator.count}>` gives `{prefix}0` to `{prefix}{declarator.count - 1}`"
            return f"{quoted(name)} is not declared here. In its own braces, {covered}"
    return None
