"""Names that are used where no declaration is in force."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice

from ptxrw.ir.specials import ENTRIES
from ptxrw.ir.symbols import Variable
from ptxrw.isa.legality.problems import Violation, ViolationKind, suggestion
from ptxrw.isa.operands import Group, PtxCallee, Unresolved, atoms
from ptxrw.isa.program import PtxOperation, PtxRoutine
from ptxrw.syntax import tree
from ptxrw.syntax.printer import format_expression
from ptxrw.syntax.tokens import quoted

# Looking for a similar name is slow, and one missing declaration can leave thousands of names undeclared.
_MOST_SUGGESTIONS = 20
_MOST_CANDIDATES = 2000


def names_declared_by(statement: tree.Statement) -> list[str]:
    match statement:
        case tree.Function() | tree.Label():
            return [statement.name]
        case tree.Declaration():
            return [declarator.name for declarator in statement.declarators if declarator.count is None]
    return []


def first_declarations(statements: Sequence[tree.Statement]) -> dict[str, tree.Statement]:
    return {name: statement for statement in reversed(statements) for name in names_declared_by(statement)}


def statements_in(scope: tree.Scope | None) -> Iterator[tree.Statement]:
    """Yields all statements but the instructions, at any depth."""
    pending = [scope] if scope else []
    while pending:
        for statement in pending.pop().statements:
            if type(statement) is tree.Scope:
                pending.append(statement)
            elif type(statement) is not tree.Instruction:
                yield statement


def order_problem(
    operation: PtxOperation, variables: Mapping[str, Variable], declared_at: Mapping[str, tree.Node]
) -> Violation | None:
    """A name of the module that is used above its first declaration."""
    for atom in atoms(Group(operation.operands)):
        match atom:
            case Variable(name) if variables.get(name) is atom and name in declared_at:
                declaration = declared_at[name]
            case PtxCallee(name, tree.Function(kind="func" | "entry") as function):
                declaration = function
            case _:
                continue
        if declaration.start > operation.instruction.start:
            message = f"{quoted(name)} is used before it is declared"
            return Violation(
                ViolationKind.UNDECLARED, operation.instruction, message, ((declaration, "it is declared here"),)
            )
    return None


class NameChecker:
    """Explains the unresolved operands of one function."""

    def __init__(self, routine: PtxRoutine, module_names: Collection[str], *, beyond_table: bool) -> None:
        self._function = routine.function
        self._module_names = module_names
        self._beyond_table = beyond_table
        self._suggestions_left = _MOST_SUGGESTIONS

    def problem(self, operation: PtxOperation) -> Violation | None:
        operands = operation.operands if operation.guard is None else (operation.guard, *operation.operands)
        instruction = operation.instruction
        match next((atom.expression for atom in atoms(Group(operands)) if isinstance(atom, Unresolved)), None):
            case None:
                return None
            case tree.Element(array):
                return Violation(ViolationKind.UNDECLARED, instruction, f"{quoted(array.text)} is not a declared array")
            case tree.Name(text) if self._beyond_table and text.startswith("%") and not text[-1].isdigit():
                message = f"{quoted(text)} is taken for a special register newer than the table"
                return Violation(ViolationKind.BEYOND_TABLE, instruction, message)
            case tree.Name(text) if text in self._module_names:
                message = f"{quoted(text)} is a register of the whole module, which ptxrw does not follow"
                return Violation(ViolationKind.BEYOND_TABLE, instruction, message)
            case tree.Name(text):
                cause, declaration = self._why_undeclared(text)
                related = ((declaration, "this is the declaration"),) if declaration else ()
                return Violation(ViolationKind.UNDECLARED, instruction, cause, related)
            case expression:
                message = f"{quoted(format_expression(expression))} is no operand. {_advice(expression)}"
                return Violation(ViolationKind.OPERAND, instruction, message)

    def _why_undeclared(self, text: str) -> tuple[str, tree.Node | None]:
        name, _, selector = text.partition(".")
        prefix = name.rstrip("0123456789")
        if selector and (name in self._declared or name in ENTRIES):
            return f"{quoted(name)} has no element {quoted(f'.{selector}')}", self._declared.get(name)
        if name in self._declared:
            cause = "is not in force here: it is declared further down, or inside other braces"
            return f"{quoted(name)} {cause}", self._declared[name]
        if prefix in self._numbered:
            count, declaration = self._numbered[prefix]
            covered = f"`{prefix}<{count}>` gives `{prefix}0` to `{prefix}{count - 1}`"
            return f"{quoted(name)} is not declared here. In its own braces, {covered}", declaration
        self._suggestions_left -= 1
        candidates = islice(chain(ENTRIES, self._declared, self._module_names), _MOST_CANDIDATES)
        hint = suggestion(name, candidates) if self._suggestions_left >= 0 else ""
        return f"{quoted(name)} is not declared{hint}", None

    @cached_property
    def _statements(self) -> list[tree.Statement]:
        return [*self._function.results, *self._function.parameters, *statements_in(self._function.body)]

    @cached_property
    def _declared(self) -> dict[str, tree.Statement]:
        return first_declarations(self._statements)

    @cached_property
    def _numbered(self) -> dict[str, tuple[int, tree.Declaration]]:
        declarations = (each for each in reversed(self._statements) if isinstance(each, tree.Declaration))
        return {
            declarator.name: (declarator.count, declaration)
            for declaration in declarations
            for declarator in declaration.declarators
            if declarator.count
        }


def _advice(expression: tree.Expression) -> str:
    match expression:
        case tree.Binary("-", tree.Name(base), tree.Integer(offset)):
            return f"A negative offset is written {quoted(f'{base}+-{offset}')}"
    return "An expression is a constant of one kind, with no division by zero, or a name plus a constant"
