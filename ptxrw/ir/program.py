"""A module as the engines see it: flat lists of operations. A front end subclasses the three classes here."""

from __future__ import annotations

from abc import abstractmethod
from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self

from ptxrw.dimensions import MAX_BLOCK_THREADS, Dimensions
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.spaces import Space
from ptxrw.ir.steps import Require, Step
from ptxrw.ir.symbols import Callee, Formal, Register, Symbol, Target, Variable
from ptxrw.ir.types import Type
from ptxrw.terms.term import Term

if TYPE_CHECKING:  # type variables have defaults only from Python 3.13 on
    from typing_extensions import TypeVar

    Op = TypeVar("Op", bound="Operation", default="Operation", covariant=True)
    Fn = TypeVar("Fn", bound="Routine", default="Routine", covariant=True)
else:
    from typing import TypeVar

    Op, Fn = TypeVar("Op"), TypeVar("Fn")


# Not frozen only because a large module makes a million of them, and freezing triples that cost. No ABC either,
# since that makes `isinstance` slow.
@dataclass(slots=True, eq=False)
class Operation:
    """One instruction. If the front end does not know it, it has every effect, and reads and writes all it names."""

    position: int  # in its routine
    guard: object | None  # None if it always runs
    operands: tuple[object, ...]  # the front end's own; engines compare them only through `outline`
    reads: tuple[Register, ...]  # the carry too, and the guard last
    writes: tuple[Register, ...]
    effects: Effect
    signature: Hashable  # equal for operations of one kind whose operands are of the same kinds

    @property
    @abstractmethod
    def kind(self) -> Hashable:
        """Equal for operations that do the same when given the same operands. Messages show it, as in `add.u32`."""

    @property
    @abstractmethod
    def untyped_kind(self) -> Hashable:
        """Equal for operations whose kinds differ at most in their data types. Hints count, though no step has them."""

    @property
    @abstractmethod
    def is_known(self) -> bool:
        """Whether the front end knows its effects and operands, though perhaps not its meaning."""

    @property
    @abstractmethod
    def traits(self) -> Trait: ...

    @property
    @abstractmethod
    def types(self) -> tuple[Type, ...]:
        """The types of its data, as far as it has any: first that of the result, last that of the sources."""

    @property
    @abstractmethod
    def line(self) -> int: ...

    @property
    def ptx_line(self) -> int | None:
        """For machine code with line tables, the line of the PTX that it comes from."""
        return None

    @property
    @abstractmethod
    def column(self) -> int: ...

    @property
    @abstractmethod
    def text(self) -> str:
        """The instruction as its file has it."""

    @property
    @abstractmethod
    def sources(self) -> tuple[Register, ...]:
        """The registers that it reads, other than as its guard."""

    @property
    @abstractmethod
    def held_registers(self) -> tuple[Register, ...]:
        """The registers that it goes on using until a later operation waits for it."""

    @property
    @abstractmethod
    def unresolved(self) -> tuple[Hashable, ...]:
        """The operands that the front end cannot make sense of, as it spells them. `symbols` misses what they name."""

    @abstractmethod
    def symbols(self) -> Iterator[Symbol]:
        """All that its operands name, in their order."""

    @abstractmethod
    def condition(self) -> Term:
        """The value of its guard, over the state before it."""

    @abstractmethod
    def steps(self) -> tuple[Step, ...] | None:
        """What it does where its guard holds, or None if it is opaque. Each call works them out again."""

    @abstractmethod
    def with_steps(
        self, steps: Callable[[], tuple[Step, ...] | None], reads: tuple[Register, ...], writes: tuple[Register, ...]
    ) -> Operation:
        """A copy with other steps, which read and write those registers as well."""

    @abstractmethod
    def requirements(self) -> tuple[Require, ...]:
        """The preconditions without which its behaviour is undefined. An opaque operation may have some too."""

    @property
    def targets(self) -> list[int]:
        """The positions that it may branch to."""
        if Effect.CONTROL not in self.effects:
            return []
        return [symbol.position for symbol in self.symbols() if isinstance(symbol, Target)]

    @property
    def loads_its_results(self) -> bool:
        """Whether they come from memory. Machine code also reads memory for an operand that it computes with."""
        return Effect.READS_MEMORY in self.effects

    @property
    def falls_through(self) -> bool:
        return self.guard is not None or not self.traits & (Trait.BRANCHES | Trait.LEAVES)

    def __repr__(self) -> str:
        return f"<{self.kind} at line {self.line}>"


class LaunchBounds(NamedTuple):
    """What a kernel declares about its launches."""

    required_block: Dimensions | None = None
    largest_block: Dimensions | None = None  # it bounds the product of the dimensions, not each one
    required_cluster: Dimensions | None = None
    largest_cluster: int | None = None  # in blocks
    needs_cluster: bool = False  # the launch must name a cluster shape
    blocks_are_clusters: bool = False  # the launch's grid counts clusters
    registers_at_entry: int | None = None  # of each thread, if the bounds fix it for a kernel that resizes them

    @property
    def most_threads(self) -> int:
        block = self.required_block or self.largest_block
        return min(block.volume, MAX_BLOCK_THREADS) if block else MAX_BLOCK_THREADS


class Header(NamedTuple):
    """What a module declares about a variable or a routine, beyond its type and its contents."""

    line: int
    linkage: str | None
    is_exported: bool  # the host or another module may use it by name
    directives: frozenset[str]  # those that have no other trace in the IR, and are not known to be harmless
    is_incidental: bool = False  # it is exported for the linker to merge or for a debugger, so an optimiser may drop it
    register_limits: frozenset[str] = frozenset()  # the `directives` that matter only to the pool of registers


@dataclass(frozen=True, eq=False, repr=False)
class Routine(Generic[Op]):
    """A kernel or a function that has a body."""

    name: str
    is_kernel: bool
    parameters: tuple[Formal, ...]
    results: tuple[Formal, ...]
    variables: tuple[Variable, ...]  # declared in the body, at any depth
    registers: tuple[Register, ...]  # those in use, by index
    operations: tuple[Op, ...]
    bounds: LaunchBounds
    may_return: bool
    attributes: Hashable  # all else that its header says, for comparing two routines

    @property
    def reuses_registers(self) -> bool:
        """Whether its registers have been allocated, so that one holds many unrelated values in turn."""
        return False

    def signatures_where(self, test: Callable[[Op], object]) -> set[Hashable]:
        """`test` is asked of one operation for each signature, so it may look only at what a signature fixes."""
        return {signature for signature, alike in self._by_signature.items() if test(alike[0])}

    def operations_where(self, test: Callable[[Op], object]) -> list[Op]:
        """The operations with such a signature, in the order of the text."""
        passing = map(self._by_signature.__getitem__, self.signatures_where(test))
        return sorted(chain.from_iterable(passing), key=attrgetter("position"))

    @cached_property
    def signatures_reading_memory(self) -> set[Hashable]:
        return self.signatures_where(lambda operation: Effect.READS_MEMORY in operation.effects)

    @cached_property
    def held_registers(self) -> frozenset[Register]:
        """The registers that some operation goes on using after its issue."""
        return frozenset(register for operation in self.operations for register in operation.held_registers)

    @cached_property
    def address_conversions(self) -> Mapping[Operation, Space]:
        """The operations that require an address to lie in a state space, as `cvta` does, each with that space."""
        candidates = self.operations_where(lambda operation: any(each.space for each in operation.requirements()))
        return {operation: each.space for operation in candidates for each in operation.requirements() if each.space}

    @cached_property
    def _by_signature(self) -> Mapping[Hashable, list[Op]]:
        index = defaultdict(list)
        for operation in self.operations:
            index[operation.signature].append(operation)
        return index

    def __repr__(self) -> str:
        return f"<routine {self.name}>"


def parameters_of(kernel: Routine) -> list[Variable]:
    return [parameter for parameter in kernel.parameters if isinstance(parameter, Variable)]


@dataclass(frozen=True, eq=False)
class Program(Generic[Fn]):
    target: str  # such as "sm_90a"
    address_size: int
    variables: Mapping[str, Variable]  # declared at module scope
    callees: Mapping[str, Callee]  # every function, with or without a body; an alias leads to the one it stands for
    kernel_names: tuple[str, ...]  # of those that have a body
    routines: Mapping[str, Fn] = field(repr=False)

    @property
    @abstractmethod
    def path(self) -> str: ...

    @property
    def is_machine_code(self) -> bool:
        """Whether an assembler has made every choice that is open to it, and has dropped what only it needs."""
        return False

    @property
    @abstractmethod
    def has_legacy_floats(self) -> bool:
        """Whether it computes with floats for an `sm_1x` target, where ptxas flushes subnormals unasked."""

    @property
    @abstractmethod
    def directives(self) -> frozenset[str]:
        """Those at module scope, chosen as for a `Header`."""

    @abstractmethod
    def header_of(self, name: str) -> Header:
        """That of a variable, kernel, function or alias at module scope."""

    @abstractmethod
    def line_text(self, line: int) -> str: ...

    @abstractmethod
    def declaration_line(self, variable: Variable) -> int: ...

    @abstractmethod
    def changed_declarations(self, edited: Self, routine_name: str) -> str | None:
        """Says what an edit has changed beside the routine's operations, registers and labels, if anything."""

    @property
    def kernels(self) -> list[Fn]:
        return [self.routines[name] for name in self.kernel_names]

    def operations(self) -> Iterator[Operation]:
        """Those of every routine."""
        return (operation for routine in self.routines.values() for operation in routine.operations)

    def with_routines(self, changed: Mapping[str, Routine]) -> Program:
        """A copy in which those routines stand for their namesakes."""
        routines: Any = ChainMap(dict(changed), self.routines)  # type: ignore[arg-type]  # it is only read
        return replace(self, routines=routines)

    def routines_of(self, kernel: Routine) -> list[Routine]:
        """The kernel, and every function that it may call. It binds the functions only if there is a call."""
        has_calls = kernel.signatures_where(lambda operation: Trait.CALLS in operation.traits)
        return [kernel, *filter(None, map(self.routine_called, self.callees if has_calls else ()))]

    def routine_called(self, name: str) -> Fn | None:
        """The body that a call to that name runs, or None if the module has none."""
        return self.routines.get(self.callees[name].name if name in self.callees else name)
