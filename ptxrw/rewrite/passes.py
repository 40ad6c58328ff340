"""The pass interface. A pass proposes; the driver proves.

A pass is a module with one or more functions under `@rule`. The docstring is the rule's page, and its first line
the summary:

    @rule("self-move", Category.CLEANUP)
    def self_move(subject: Subject) -> Iterator[Diagnosis]:
        '''A register is moved to itself.'''
        for operation in subject.flow.operations:
            if operation.opcode == "mov" and operation.operands[0] == operation.operands[1]:
                removal = Remedy("remove the move", (delete(subject.source, operation.instruction),))
                yield Diagnosis(Severity.NOTE, operation, "this move changes nothing", remedies=(removal,))

A rule that cannot finish raises `UndecidedError`; what it has yielded by then is kept.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias, TypeVar

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.analysis.liveness import Liveness
from ptxrw.analysis.values import Values
from ptxrw.budget import Budget
from ptxrw.findings import Category, Severity
from ptxrw.ir.program import Operation
from ptxrw.isa.program import PtxOperation, PtxProgram, PtxRoutine, as_ptx
from ptxrw.records import record
from ptxrw.rewrite.options import Options
from ptxrw.syntax.edits import Edit
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import Node
from ptxrw.undecided import Undecided, UndecidedError

Place: TypeAlias = Operation | Node
Fact = TypeVar("Fact")


@record
class Remedy:
    """A set of edits in one function. A safe remedy claims to keep behaviour, and is used only once that is proved."""

    description: str
    edits: tuple[Edit, ...]
    safe: bool = True


@record
class Diagnosis:
    """What a rule reports. The first sentence of the message is its headline, and the rest its cause."""

    severity: Severity
    place: Place
    message: str
    related: tuple[tuple[Place, str], ...] = ()
    remedies: tuple[Remedy, ...] = ()  # alternatives, the best first
    witness: tuple[tuple[str, int], ...] = ()  # ids and arguments, by name, on which the fault shows


@dataclass(eq=False)
class ModuleSubject:
    """What a rule about a whole module is given."""

    program: PtxProgram
    options: Options
    deadline: Budget
    gaps: list[Undecided | str] = field(default_factory=list, kw_only=True)  # what a rule left unchecked, and why
    _facts: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)

    @property
    def source(self) -> Source:
        return self.program.source

    def shared(self, analysis: Callable[[Self], Fact]) -> Fact:
        """Returns `analysis(self)`, which is computed once for all the rules that ask."""
        if analysis not in self._facts:
            try:
                self._facts[analysis] = analysis(self)
            except UndecidedError as error:
                self._facts[analysis] = error
        fact: Fact = self._facts[analysis]
        if isinstance(fact, UndecidedError):
            raise fact
        return fact


@dataclass(eq=False)
class Subject(ModuleSubject):
    """What a rule about one kernel or function is given."""

    routine: PtxRoutine

    @cached_property
    def flow(self) -> ControlFlow[PtxOperation]:
        return ControlFlow(self.routine)

    @cached_property
    def definitions(self) -> Definitions[PtxOperation]:
        return Definitions(self.flow)

    @cached_property
    def liveness(self) -> Liveness[PtxOperation]:
        return Liveness(self.flow)

    @cached_property
    def values(self) -> Values[PtxOperation]:
        return Values(self.definitions)


FunctionCheck: TypeAlias = Callable[[Subject], Iterable[Diagnosis]]
ModuleCheck: TypeAlias = Callable[[ModuleSubject], Iterable[Diagnosis]]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    category: Category
    page: str  # Markdown
    deep: bool = False
    check_function: FunctionCheck = lambda _: ()
    check_module: ModuleCheck = lambda _: ()

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]


def rule(name: str, category: Category, *, deep: bool = False) -> Callable[[FunctionCheck], Rule]:
    """Makes a rule of a check that is run on each function."""
    return lambda check: Rule(name, category, inspect.getdoc(check) or name, deep, check_function=check)


def module_rule(name: str, category: Category, *, deep: bool = False) -> Callable[[ModuleCheck], Rule]:
    """Makes a rule of a check that is run once on the module."""
    return lambda check: Rule(name, category, inspect.getdoc(check) or name, deep, check_module=check)


def node_at(place: Place) -> Node:
    return as_ptx(place).instruction if isinstance(place, Operation) else place
