"""The IR as the front end for machine code makes it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Header, Operation, Program, Routine
from ptxrw.ir.steps import Require, Step
from ptxrw.ir.symbols import Register, Symbol, Variable
from ptxrw.ir.types import Type
from ptxrw.sass.disassembly import Listing, MachineInstruction
from ptxrw.sass.operands import Location, parse_operands
from ptxrw.terms.term import TRUE, Term


class Semantics(NamedTuple):
    """What an instruction does where its guard holds. Instructions that are spelt alike share one."""

    steps: tuple[Step, ...] | None
    requirements: tuple[Require, ...]
    symbols: tuple[Symbol, ...]
    sources: tuple[Register, ...]
    writes: tuple[Register, ...]
    effects: Effect
    traits: Trait = Trait.NONE
    types: tuple[Type, ...] = ()
    held_registers: tuple[Register, ...] = ()
    condition: Term = TRUE


@dataclass(slots=True, eq=False, repr=False)
class SassOperation(Operation):
    guard: Term | None
    instruction: MachineInstruction
    function: str  # the kernel, or the function of which this is a copy
    semantics: Semantics
    guard_term: Term
    new_steps: Callable[[], tuple[Step, ...] | None] | None = None

    @property
    def kind(self) -> str:
        """An opaque instruction is named in full, since the cause may lie in an operand."""
        return self.instruction.mnemonic if self.is_known else self.text

    @property
    def untyped_kind(self) -> str:
        return self.kind

    @property
    def is_known(self) -> bool:
        return self.semantics.steps is not None

    @property
    def traits(self) -> Trait:
        return self.semantics.traits

    @property
    def types(self) -> tuple[Type, ...]:
        return self.semantics.types

    @property
    def line(self) -> int:
        return self.instruction.line

    @property
    def column(self) -> int:
        return 1

    @property
    def text(self) -> str:
        return self.instruction.text

    @property
    def ptx_line(self) -> int | None:
        """The line of the PTX that it comes from, if ptxas had `-lineinfo`."""
        return self.instruction.ptx_line

    @property
    def loads_its_results(self) -> bool:
        cores = (each.core for each in parse_operands(self.instruction.operands))
        has_constant_operand = any(isinstance(core, Location) and core.prefix == "c" for core in cores)
        is_constant_load = self.instruction.mnemonic.startswith(("LDC", "ULDC"))
        return Effect.READS_MEMORY in self.effects and (is_constant_load or not has_constant_operand)

    @property
    def sources(self) -> tuple[Register, ...]:
        return self.semantics.sources

    @property
    def held_registers(self) -> tuple[Register, ...]:
        return self.semantics.held_registers

    @property
    def unresolved(self) -> tuple[Hashable, ...]:
        return () if self.is_known else (self.instruction.operands,)

    def symbols(self) -> Iterator[Symbol]:
        return iter(self.semantics.symbols)

    def condition(self) -> Term:
        return self.guard_term

    def steps(self) -> tuple[Step, ...] | None:
        return self.new_steps() if self.new_steps else self.semantics.steps

    def with_steps(
        self, steps: Callable[[], tuple[Step, ...] | None], reads: tuple[Register, ...], writes: tuple[Register, ...]
    ) -> Operation:
        return replace(self, reads=(*reads, *self.reads), writes=(*self.writes, *writes), new_steps=steps)

    def requirements(self) -> tuple[Require, ...]:
        return self.semantics.requirements


@dataclass(frozen=True, eq=False, repr=False)
class SassRoutine(Routine[SassOperation]):
    """A kernel, with the functions that it calls."""

    @property
    def reuses_registers(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class SassProgram(Program[SassRoutine]):
    """Its lines are those of the listing that `nvdisasm -c` prints."""

    name: str
    image: bytes = field(repr=False)
    listing: Listing = field(repr=False)

    @property
    def path(self) -> str:
        return self.name

    @property
    def is_machine_code(self) -> bool:
        return True

    @property
    def has_legacy_floats(self) -> bool:
        return False

    @property
    def directives(self) -> frozenset[str]:
        return frozenset()

    def header_of(self, name: str) -> Header:
        if variable := self.variables.get(name):
            return Header(1, variable.linkage, is_exported=True, directives=frozenset())
        section = self.listing.sections.get(f".text.{name}")
        line = section.instructions[0].line if section and section.instructions else 1
        is_kernel = name in self.kernel_names
        return Header(line, "visible" if is_kernel else "extern", is_kernel, frozenset())

    def line_text(self, line: int) -> str:
        return " ".join(self.listing.lines[line - 1].split()) if 0 < line <= len(self.listing.lines) else ""

    def declaration_line(self, variable: Variable) -> int:
        return 1

    def changed_declarations(self, edited: Self, routine_name: str) -> str | None:
        return None if edited.image == self.image else "machine code cannot be edited"
