"""What an edit must leave as it is, because the proof takes it for granted."""

from collections.abc import Iterator, Sequence

from ptxrw.isa.program import Program, Routine
from ptxrw.syntax import tree


def _declared_in(statements: Sequence[tree.Statement]) -> Iterator[tree.Statement]:
    """Directives, prototypes and variables, at any depth. Registers, labels and source places are free to change."""
    for statement in statements:
        match statement:
            case tree.Scope():
                yield from _declared_in(statement.statements)
            case tree.Instruction() | tree.Label() | tree.Directive(name="loc") | tree.Declaration(space="reg"):
                pass
            case _:
                yield statement


def _signature(function: tree.Function) -> tuple[object, ...]:
    return function.kind, function.name, function.linkage, function.parameters, function.results


def _frame(program: Program, routine: Routine) -> dict[str, object]:
    function = routine.function
    return {
        "the module's version, target or address size": (program.version, program.target, program.address_size),
        "the module's variables": [variable.declaration for variable in program.variables.values()],
        "the signature": _signature(function),
        "the functions that the module declares": list(map(_signature, program.functions.values())),
        "the directives": function.directives,
        "the variables or directives in the body": list(
            _declared_in(function.body.statements if function.body else ())
        ),
    }


def changed_frame(before: Program, after: Program, routine_name: str) -> str | None:
    """Says what has changed, if anything has."""
    if routine_name not in after.routines:
        return f"the edit removes {routine_name}"
    old, new = (_frame(program, program.routines[routine_name]) for program in (before, after))
    if len(after.routines[routine_name].clashes) > len(before.routines[routine_name].clashes):
        return "the edit declares a name twice in one scope"
    return next((f"the edit changes {part}" for part in old if old[part] != new[part]), None)
