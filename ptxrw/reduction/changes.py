"""What a move proposes, and the specimen that comes of it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import TypeAlias, TypeVar, cast

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.isa.binding import bind
from ptxrw.launch import Argument, Launch
from ptxrw.records import record
from ptxrw.reduction.arguments import arguments_by_name, following
from ptxrw.reduction.dead_code import dead_operations
from ptxrw.reduction.specimen import Specimen
from ptxrw.syntax.tree import Declaration, Function, Instruction, Module, Node, Scope, Statement

Replacements: TypeAlias = Mapping[int, Sequence[Statement]]
"""What takes the place of statements, parameters and directives, by where these start in the text."""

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
    is_revision: bool = False  # the instructions stay what they were, with other operands or no guard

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
        """Where two replace the same thing, the later one counts."""
        return cls(
            {start: statements for change in changes for start, statements in change.replacements.items()},
            [parameter for change in changes for parameter in change.parameters],
            next((change.launch for change in reversed(changes) if change.launch), None),
            all(change.is_revision for change in changes),
        )


def changed(specimen: Specimen, change: Change, *, sweeps: bool) -> Specimen | None:
    """With `sweeps`, code that only served what was replaced goes too. None if the launch cannot follow."""
    statements = _Rewriter(change.replacements, change.parameters).rewritten(specimen.program.module.statements)
    dead = _dead_after(specimen, statements, () if change.is_revision else change.replacements, sweeps=sweeps)
    statements = _Rewriter(dead).rewritten(statements)
    if (launch := change.launch or specimen.launch) is None:
        return Specimen.of(statements, None)
    arguments = arguments_by_name(specimen.program, launch)
    arguments |= {new.declaration.declarators[0].name: new.argument for new in change.parameters}
    launch = following(bind(Module(specimen.program.source, statements)), launch, arguments)
    return None if launch is None else Specimen.of(statements, launch)


def _dead_after(
    specimen: Specimen, statements: tuple[Statement, ...], replaced: Collection[int], *, sweeps: bool
) -> Replacements:
    """Code that was dead before is spared: the condition may need it, and a move of its own will ask."""
    before, after = specimen.program, bind(Module(specimen.program.source, statements))
    dead: dict[int, Sequence[Statement]] = {}
    for name in after.routines:
        if after.functions[name] is before.functions[name]:
            continue
        spared = specimen.dead[name] if sweeps else before.routines[name].operations
        starts = {operation.instruction.start for operation in spared}.difference(replaced)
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
                rewritten.append(self._entered(statement))
        return cast("tuple[_Statement, ...]", tuple(rewritten))

    def _entered(self, statement: Statement) -> Statement:
        if isinstance(statement, Scope):
            return self._scope(statement)
        if isinstance(statement, Function) and self._reaches_into(statement):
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

    def _reaches_into(self, node: Node) -> bool:
        return bisect_left(self._starts, node.start) < bisect_left(self._starts, node.end)
