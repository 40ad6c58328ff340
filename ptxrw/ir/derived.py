"""Operations that an engine makes up, and routines in which they stand for those of a front end."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Assign, Jump, MemoryLoad, Require, Step
from ptxrw.ir.structure import terms_in
from ptxrw.ir.symbols import Register, Symbol, Target
from ptxrw.ir.types import Type
from ptxrw.terms.term import TRUE, Term
from ptxrw.terms.walk import inputs

_EFFECTS = {Assign: Effect.NONE, MemoryLoad: Effect.READS_MEMORY, Jump: Effect.CONTROL}


@dataclass(slots=True, eq=False, repr=False)
class DerivedOperation(Operation):
    """Assigns, loads or jumps. Messages show it as its `origin`."""

    origin: Operation
    own_steps: Callable[[], tuple[Step, ...] | None]
    own_traits: Trait
    own_types: tuple[Type, ...]

    @property
    def kind(self) -> Hashable:
        return self.origin.kind

    @property
    def untyped_kind(self) -> Hashable:
        return self.origin.untyped_kind

    @property
    def is_known(self) -> bool:
        return True

    @property
    def traits(self) -> Trait:
        return self.own_traits

    @property
    def types(self) -> tuple[Type, ...]:
        return self.own_types

    @property
    def line(self) -> int:
        return self.origin.line

    @property
    def column(self) -> int:
        return self.origin.column

    @property
    def text(self) -> str:
        return self.origin.text

    @property
    def sources(self) -> tuple[Register, ...]:
        return _registers(_symbols_in(self.steps()))

    @property
    def held_registers(self) -> tuple[Register, ...]:
        return ()

    @property
    def unresolved(self) -> tuple[Hashable, ...]:
        return ()

    def symbols(self) -> Iterator[Symbol]:
        steps = self.steps() or ()
        jumps = (step for step in steps if isinstance(step, Jump))
        return iter([*self.writes, *_symbols_in(steps), *(Target("", at) for jump in jumps for at in jump.positions)])

    def condition(self) -> Term:
        return self.guard if isinstance(self.guard, Term) else TRUE

    def steps(self) -> tuple[Step, ...] | None:
        return self.own_steps()

    def with_steps(
        self, steps: Callable[[], tuple[Step, ...] | None], reads: tuple[Register, ...], writes: tuple[Register, ...]
    ) -> Operation:
        return replace(self, reads=(*reads, *self.reads), writes=(*self.writes, *writes), own_steps=steps)

    def requirements(self) -> tuple[Require, ...]:
        return () if self.guard is None else self.origin.requirements()


def derived(
    origin: Operation,
    steps: Sequence[Step],
    condition: Term = TRUE,
    traits: Trait = Trait.NONE,
    types: tuple[Type, ...] = (),
) -> DerivedOperation:
    """Returns an operation with those steps, for `spliced` to give a position."""
    own, effects = tuple(steps), Effect.NONE
    for step in own:
        effects |= _EFFECTS[type(step)]
    traits |= Trait.BRANCHES if Effect.CONTROL in effects else Trait.NONE
    return DerivedOperation(
        origin.position,
        None if condition is TRUE else condition,
        own,
        _registers(_symbols_in((own, condition))),
        tuple(step.register for step in own if isinstance(step, Assign)),
        effects,
        object(),
        origin,
        lambda: own,
        traits,
        types,
    )


def spliced(
    routine: Routine, replacements: Mapping[Operation, Sequence[Operation]], added: Sequence[Register] = ()
) -> Routine:
    """Puts several operations in the place of one. All jumps, new ones too, are given by the old positions."""
    groups = [replacements.get(operation, (operation,)) for operation in routine.operations]
    starts = list(accumulate(map(len, groups), initial=0))
    operations = (_retargeted(operation, starts) for group in groups for operation in group)
    placed = tuple(replace(operation, position=position) for position, operation in enumerate(operations))
    return replace(routine, operations=placed, registers=(*routine.registers, *added))


def _retargeted(operation: Operation, starts: Sequence[int]) -> Operation:
    if not operation.targets:
        return operation
    steps = [
        replace(step, positions=tuple(starts[at] for at in step.positions)) if isinstance(step, Jump) else step
        for step in operation.steps() or ()
    ]
    return derived(operation, steps, operation.condition(), operation.traits)


def _symbols_in(part: object) -> list[Symbol]:
    keys = (leaf.attribute for leaf in inputs(term for _, term in terms_in(part)))
    return [key for key in keys if isinstance(key, Symbol)]


def _registers(symbols: Sequence[Symbol]) -> tuple[Register, ...]:
    return tuple(each for each in symbols if isinstance(each, Register))
