"""A module with its launch: the thing that is reduced."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.isa.binding import bind
from ptxrw.isa.operands import Group, Immediate, atoms
from ptxrw.isa.program import PtxOperation, PtxProgram
from ptxrw.launch import Launch, format_launch
from ptxrw.reduction.dead_code import dead_operations
from ptxrw.reduction.flaws import flaws_of
from ptxrw.syntax.parser import parse_text
from ptxrw.syntax.printer import format_statement
from ptxrw.syntax.tree import Statement


class Size(NamedTuple):
    """Compared field by field. Every step makes it less, so a reduction ends."""

    instructions: int
    names: int  # that the instructions mention
    characters: int
    threads: int = 0
    buffer_bytes: int = 0
    launch_characters: int = 0


@dataclass(frozen=True)
class Specimen:
    """A launch names its kernel, and has one argument for each parameter."""

    text: str
    launch: Launch | None = None

    @classmethod
    def of(cls, statements: Iterable[Statement], launch: Launch | None) -> Specimen:
        return cls("".join(f"{format_statement(statement)}\n" for statement in statements), launch)

    @cached_property
    def program(self) -> PtxProgram:
        return bind(parse_text(self.text))

    @cached_property
    def definitions(self) -> Mapping[str, Definitions]:
        """Of each routine, by its name."""
        return {name: Definitions(ControlFlow(routine)) for name, routine in self.program.routines.items()}

    @cached_property
    def dead(self) -> Mapping[str, Sequence[PtxOperation]]:
        return {name: dead_operations(definitions) for name, definitions in self.definitions.items()}

    @cached_property
    def operations(self) -> list[PtxOperation]:
        return [operation for routine in self.program.routines.values() for operation in routine.operations]

    @cached_property
    def size(self) -> Size:
        mentioned = (atom for operation in self.operations for atom in atoms(Group(operation.operands)))
        guards = sum(operation.guard is not None for operation in self.operations)
        code = len(self.operations), guards + sum(not isinstance(atom, Immediate) for atom in mentioned), len(self.text)
        if (launch := self.launch) is None:
            return Size(*code)
        buffer_bytes = launch.shared + sum(buffer.size for buffer in launch.buffers.values())
        return Size(*code, launch.grid.volume * launch.block.volume, buffer_bytes, len(format_launch(launch)))

    @cached_property
    def flaws(self) -> frozenset[str]:
        return frozenset(flaws_of(self.program, self.definitions.values(), self.launch))

    def improves_on(self, other: Specimen) -> bool:
        """Whether it is smaller, and has no flaw of its own."""
        return self.size < other.size and self.flaws <= other.flaws
