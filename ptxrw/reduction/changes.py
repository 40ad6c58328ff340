"""Applies a move's change to a test case: edits the tree, removes dead code, and updates the launch."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from itertools import chain, repeat
from typing import TypeAlias, TypeVar, cast

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.program import parameters_of
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Argument, Buffer, Launch, Pointer, Scalar, Struct, TensorMap
from ptxrw.launch.model import argument_name
from ptxrw.launch.parameters import fill_globals, fill_parameters
from ptxrw.machine.kernels import check_shape, kernel_named, settable_variables, slots_of
from ptxrw.records import record
from ptxrw.reduction.testcase import TestCase, dead_operations
from ptxrw.syntax.tree import Declaration, Function, Instruction, Module, Node, Scope, Statement

Replacements: TypeAlias = Mapping[int, Sequence[Statement]]
"""Maps the start offset of a statement, parameter or directive to the statements that replace it."""

_Statement = TypeVar("_Statement", bound=Statement)


@record
class NewParameter:
    kernel: str
    declaration: Declaration
    argument: Argument


@record
class Change:
    replacements: Replacements = field(default_factory=dict)
    parameters: Sequence[NewParameter] = ()
    launch: Launch | None = None
    is_revision: bool = False  # only operands or guards change, and no instruction is replaced

    @classmethod
    def deleting(cls, *nodes: Node) -> Change:
        return cls({node.start: () for node in nodes})

    @classmethod
    def replacing(cls, node: Node, *statements: Statement) -> Change:
        return cls({node.start: statements})

    @classmethod
    def revising(cls, *instructions: Instruction) -> Change:
        return cls({each.start: (each,) for each in instructions}, is_revision=True)

    @classmethod
    def of_all(cls, changes: Sequence[Change]) -> Change:
        """Combines changes. Where two replace the same statement, the later one wins."""
        return cls(
            {start: statements for change in changes for start, statements in change.replacements.items()},
            [parameter for change in changes for parameter in change.parameters],
            next((change.launch for change in reversed(changes) if change.launch), None),
            all(change.is_revision for change in changes),
        )


def apply_change(testcase: TestCase, change: Change, *, removes_dead_code: bool) -> TestCase | None:
    """Returns the changed case, or None if its launch cannot be updated to match."""
    statements = _Rewriter(change.replacements, change.parameters).rewritten(testcase.program.module.statements)
    dead = _dead_after(
        testcase, statements, () if change.is_revision else change.replacements, removes_dead_code=removes_dead_code
    )
    statements = _Rewriter(dead).rewritten(statements)
    if (launch := change.launch or testcase.launch) is None:
        return TestCase.of(statements, None)
    arguments = _arguments_by_name(testcase.program, launch)
    arguments |= {new.declaration.declarators[0].name: new.argument for new in change.parameters}
    launch = _updated_launch(bind(Module(testcase.program.source, statements)), launch, arguments)
    return None if launch is None else TestCase.of(statements, launch)


def _dead_after(
    testcase: TestCase, statements: tuple[Statement, ...], replaced: Collection[int], *, removes_dead_code: bool
) -> Replacements:
    """Returns the edits that remove newly dead code. Code that was already dead stays: the condition may need it."""
    before, after = testcase.program, bind(Module(testcase.program.source, statements))
    dead: dict[int, Sequence[Statement]] = {}
    for name in after.routines:
        if after.functions[name] is before.functions[name]:
            continue
        kept = testcase.dead[name] if removes_dead_code else before.routines[name].operations
        starts = {operation.instruction.start for operation in kept}.difference(replaced)
        routine = after.routines[name]
        unneeded = set(dead_operations(Definitions(ControlFlow(routine)), starts))
        # The instructions that stand in for one statement share its start, and only some may be dead.
        survivors: dict[int, list[Statement]] = {operation.instruction.start: [] for operation in unneeded}
        for operation in routine.operations:
            if operation.instruction.start in survivors and operation not in unneeded:
                survivors[operation.instruction.start].append(operation.instruction)
        dead |= survivors
    return dead


class _Rewriter:
    """Makes replacements at any depth, each once. A function that has none stays the same object."""

    def __init__(self, replacements: Replacements, parameters: Sequence[NewParameter] = ()) -> None:
        self._pending = dict(replacements)
        self._starts = sorted(replacements)
        self._parameters = parameters

    def rewritten(self, statements: Iterable[_Statement]) -> tuple[_Statement, ...]:
        rewritten: list[Statement] = []
        for statement in statements:
            if statement.start in self._pending:
                replacement = self._pending.pop(statement.start)
                rewritten += self.rewritten(replacement)
                self._pending[statement.start] = ()
            else:
                rewritten.append(self._rewritten_inside(statement))
        return cast("tuple[_Statement, ...]", tuple(rewritten))

    def _rewritten_inside(self, statement: Statement) -> Statement:
        if isinstance(statement, Scope):
            return self._scope(statement)
        if isinstance(statement, Function) and self._has_replacement_in(statement):
            added = (new.declaration for new in self._parameters if new.kernel == statement.name)
            return replace(
                statement,
                parameters=(*self.rewritten(statement.parameters), *added),
                results=self.rewritten(statement.results),
                directives=self.rewritten(statement.directives),
                body=statement.body and self._scope(statement.body),
            )
        return statement

    def _scope(self, scope: Scope) -> Scope:
        return replace(scope, statements=self.rewritten(scope.statements))

    def _has_replacement_in(self, node: Node) -> bool:
        return bisect_left(self._starts, node.start) < bisect_left(self._starts, node.end)


_Argument = TypeVar("_Argument", bound=Argument)


def explicit_launch(program: PtxProgram, launch: Launch) -> Launch:
    """Returns the launch with its kernel's name and one argument for each parameter. Raises if it does not fit."""
    kernel = kernel_named(program, launch.kernel)
    check_shape(kernel, launch)
    fill_parameters(launch, slots_of(parameters_of(kernel)))
    fill_globals(launch, slots_of(settable_variables(program)))
    # A reduction moves arguments and cuts buffers, which would make their labels wrong.
    return replace(launch, kernel=kernel.name, args=tuple(_arguments_by_name(program, launch).values()), labels={})


def _arguments_by_name(program: PtxProgram, launch: Launch) -> dict[str, Argument]:
    return dict(zip(_parameter_names(program, launch), chain(launch.args, repeat(Scalar(0))), strict=False))


def _updated_launch(program: PtxProgram, launch: Launch, arguments: Mapping[str, Argument]) -> Launch | None:
    """Returns the launch for a changed program, given the former arguments in order and then any new ones.

    Returns None if a pointer has lost its buffer.
    """
    names = _parameter_names(program, launch)
    moved = {
        argument_name(old): argument_name(names.index(name)) for old, name in enumerate(arguments) if name in names
    }
    kept = {name: value for name, value in launch.globals.items() if name in program.variables}
    moved |= {name: name for name in kept}
    try:
        return replace(
            launch,
            args=tuple(_repointed(arguments[name], moved) for name in names),
            globals={name: _repointed(value, moved) for name, value in kept.items()},
        )
    except KeyError:
        return None


def _parameter_names(program: PtxProgram, launch: Launch) -> list[str]:
    return [parameter.name for parameter in parameters_of(kernel_named(program, launch.kernel))]


def _repointed(argument: _Argument, moved: Mapping[str, str]) -> _Argument:
    if isinstance(argument, Struct):
        return cast("_Argument", Struct(tuple(_repointed(part, moved) for part in argument.fields)))
    if isinstance(argument, TensorMap):
        return cast("_Argument", replace(argument, memory=_repointed(argument.memory, moved)))
    if isinstance(argument, Buffer):
        return cast("_Argument", replace(argument, maps=tuple(_repointed(each, moved) for each in argument.maps)))
    if isinstance(argument, Pointer):
        owner, dot, field = argument.buffer.partition(".")
        return cast("_Argument", Pointer(moved[owner] + dot + field, argument.byte_offset))
    return argument
