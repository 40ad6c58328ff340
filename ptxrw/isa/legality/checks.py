"""The legality of a module, part by part, and the lowest version in which it is legal."""

from collections.abc import Container, Iterable, Iterator
from functools import cache, partial
from weakref import WeakKeyDictionary

from ptxrw.isa.legality.declarations import (
    DeclarationSite,
    header_needs,
    header_violations,
    names_in_initialisers,
    why_misdeclared,
    why_no_type,
    why_redeclared,
    why_unknown,
)
from ptxrw.isa.legality.header import header_problems, is_beyond_table, known_target
from ptxrw.isa.legality.instructions import InstructionChecker, operation_needs
from ptxrw.isa.legality.minimum_versions import VERSIONS, MinimumVersion, Version
from ptxrw.isa.legality.names import names_declared_by, statements_in
from ptxrw.isa.legality.problems import Violation, ViolationKind
from ptxrw.isa.program import PtxProgram, PtxRoutine
from ptxrw.syntax import tree
from ptxrw.syntax.tokens import quoted

_DIRECTIVE_MINIMUM_VERSIONS = {
    "address_size": "2.3",
    "alias": "6.3 sm_30",
    "loc_intermediate": "9.4",
    "nv_intermediate_source_section": "9.4",
}
_INLINING = MinimumVersion("`inlined_at`", "7.0")
# Debug information took its present form in this version. What it needs exactly is not worked out.
_DEBUG_VERSION = (7, 5)
_FIRST_WITH_A_STACK = (3, 0)  # before it, registers and local memory may be declared outside functions

_checkers: WeakKeyDictionary[PtxProgram, InstructionChecker] = WeakKeyDictionary()


def module_problems(program: PtxProgram) -> Iterator[Violation]:
    """Yields what is wrong outside the bodies of functions."""
    yield from header_problems(program)
    statements = program.module.statements
    for statement in statements:
        match statement:
            case tree.Declaration():
                is_private = statement.space in ("reg", "local") and program.version < _FIRST_WITH_A_STACK
                yield from _declaration_problems(
                    program, statement, DeclarationSite.BODY if is_private else DeclarationSite.MODULE
                )
                yield from _initialiser_problems(statement, program.variables, program.functions)
            case tree.Function():
                yield from _function_problems(program, statement)
            case tree.Instruction() | tree.Label() | tree.Scope() | tree.Directive(name="loc" | "loc_intermediate"):
                yield Violation(ViolationKind.DECLARATION, statement, "this belongs inside a function")
    yield from _redeclarations(statements)
    yield from _repeated_files(statements)
    yield from _version_problems(program, statements)


def routine_problems(program: PtxProgram, routine: PtxRoutine) -> Iterator[Violation]:
    """Yields what is wrong in one body."""
    if program not in _checkers:
        _checkers[program] = InstructionChecker(program)
    yield from _checkers[program].problems(routine)
    yield from _mixed_groups(routine)
    for clash in routine.clashes:
        message = f"{quoted(clash.name)} is declared twice in one scope. Rename one, or give each its own braces"
        yield Violation(ViolationKind.DUPLICATE, clash.second, message, ((clash.first, "it is first declared here"),))
    statements = list(statements_in(routine.function.body))
    for statement in statements:
        if isinstance(statement, tree.Declaration):
            yield from _declaration_problems(program, statement, DeclarationSite.BODY)
    yield from _version_problems(program, statements)


def lowest_version(program: PtxProgram) -> Version:
    """The oldest `.version` under which the table finds the module legal. It is never above the module's own."""
    target = known_target(program)
    if target is None or is_beyond_table(program):
        return program.version
    statements = list(program.module.statements)
    needs: list[MinimumVersion] = []
    for routine in program.routines.values():
        statements += statements_in(routine.function.body)
        for operation in {operation.signature: operation for operation in routine.operations}.values():
            if operation.form is None or operation.form.approximate:
                return program.version
            needs += operation_needs(operation, operation.form)
    needs += (need for _, need in _needs(statements))
    versions = [target.first_version or VERSIONS[0], *(need.version_on(target) or program.version for need in needs)]
    if any(isinstance(statement, tree.Section) for statement in statements):
        versions.append(_DEBUG_VERSION)
    return min(max(versions), program.version)


def _unknown_word(program: PtxProgram, node: tree.Node, cause: str) -> Violation:
    return Violation(ViolationKind.BEYOND_TABLE if is_beyond_table(program) else ViolationKind.DECLARATION, node, cause)


def _mixed_groups(routine: PtxRoutine) -> Iterator[Violation]:
    groups = "cta_group::1|cta_group::2"
    users = routine.operations_where(lambda each: each.opcode == "tcgen05" and each.spelling.choice(groups))
    if other := next((each for each in users if each.spelling.choice(groups) not in users[0].spelling.modifiers), None):
        message = "all `tcgen05` instructions of a kernel must have the same .cta_group"
        related = ((users[0].instruction, f"this one has .{users[0].spelling.choice(groups)}"),)
        yield Violation(ViolationKind.SPELLING, other.instruction, message, related)


def _declaration_problems(
    program: PtxProgram, declaration: tree.Declaration, place: DeclarationSite
) -> Iterator[Violation]:
    if cause := why_no_type(declaration):
        yield _unknown_word(program, declaration, cause)
    elif cause := why_misdeclared(declaration, place):
        yield Violation(ViolationKind.DECLARATION, declaration, cause)


def _initialiser_problems(declaration: tree.Declaration, *known: Container[str]) -> Iterator[Violation]:
    for name in names_in_initialisers(declaration):
        if not any(name in names for names in known):
            yield Violation(ViolationKind.UNDECLARED, declaration, f"{quoted(name)} is not declared")


def _function_problems(program: PtxProgram, function: tree.Function) -> Iterator[Violation]:
    place = DeclarationSite.KERNEL_PARAMETERS if function.kind == "entry" else DeclarationSite.FUNCTION_PARAMETERS
    for declaration in (*function.results, *function.parameters):
        yield from _declaration_problems(program, declaration, place)
    for directive in function.directives:
        if cause := why_unknown(directive):
            yield _unknown_word(program, directive, cause)
    for node, cause in header_violations(function):
        yield Violation(ViolationKind.DECLARATION, node, cause)


def _redeclarations(statements: Iterable[tree.Statement]) -> Iterator[Violation]:
    latest: dict[str, tree.Statement] = {}
    for statement in statements:
        for name in names_declared_by(statement):
            if name in latest and (cause := why_redeclared(latest[name], statement)):
                related = ((latest[name], "it is declared here before"),)
                yield Violation(ViolationKind.DUPLICATE, statement, f"{quoted(name)} {cause}", related)
            latest[name] = statement


def _repeated_files(statements: Iterable[tree.Statement]) -> Iterator[Violation]:
    numbered: dict[tuple[str, ...], tree.Directive] = {}
    for file in (each for each in statements if isinstance(each, tree.Directive) and each.name == "file"):
        if (first := numbered.setdefault(file.arguments[:1], file)) is not file:
            yield Violation(
                ViolationKind.DUPLICATE, file, "two files have this number", ((first, "the other is named here"),)
            )


def _needs(statements: Iterable[tree.Statement]) -> Iterator[tuple[tree.Node, MinimumVersion]]:
    for statement in statements:
        if isinstance(statement, tree.Directive):
            if statement.name in _DIRECTIVE_MINIMUM_VERSIONS:
                yield statement, MinimumVersion(f"`.{statement.name}`", _DIRECTIVE_MINIMUM_VERSIONS[statement.name])
            elif "inlined_at" in statement.arguments:
                yield statement, _INLINING
        elif isinstance(statement, tree.Declaration) and statement.type == "b128":
            yield statement, MinimumVersion("`.b128`", "8.3 sm_70")
        elif isinstance(statement, tree.Function):
            yield from header_needs(statement)


def _version_problems(program: PtxProgram, statements: Iterable[tree.Statement]) -> Iterator[Violation]:
    shortfall = cache(partial(MinimumVersion.shortfall, version=program.version, target=known_target(program)))
    for node, need in _needs(statements):
        if cause := shortfall(need):
            yield Violation(ViolationKind.MINIMUM_VERSION, node, cause)
