"""Divides the memory of both sides into regions, and pairs the variables of B with those of A.

The model starts optimistic: it believes that regions are distinct, unwritten, and read in words of one size. When a
belief that the proof has relied on turns out false, the proof restarts without it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import cast

from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Routine, parameters_of
from ptxrw.ir.spaces import ADDRESS_WIDTH, BLOCK_SHARED_STRIDE, Space, window
from ptxrw.ir.specials import special
from ptxrw.ir.steps import Access, Fence, MemoryLoad
from ptxrw.ir.symbols import Initialiser, Variable
from ptxrw.machine.memory.layout import DYNAMIC_SHARED_ALIGNMENT
from ptxrw.machine.symbolic.inputs import BufferAddress
from ptxrw.proof.assumptions import Word
from ptxrw.proof.machine_code.layout import shared_layout
from ptxrw.proof.model import Model
from ptxrw.proof.per_thread.regions import AbstractRegion, ProvenanceTracker
from ptxrw.proof.problem import Problem, Side
from ptxrw.records import record
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.terms.walk import inputs
from ptxrw.undecided import UndecidedError

_WINDOWED_ADDRESS_BITS = 30
_SPACES = ("global", "shared", "const", "param", "local")
_ALL_WRITTEN = "all written"
_WINDOWS_IN_USE = "windows in use"


class RestartError(Exception):
    """Restarts the proof, because a belief that it has relied on is false."""


@record
class _Base:
    """The key of a symbol for a variable's address."""

    variable: Variable

    def __repr__(self) -> str:
        return f"&{self.variable}"


class MemoryModel:
    def __init__(self, problem: Problem) -> None:
        self.provenance_of = ProvenanceTracker(self._region_based_at)
        self.buffers: dict[AbstractRegion, int] = {}  # those assumed distinct, each with its assumed alignment
        self._known: set[Hashable] = {("merged", "global")} if problem.may_alias else set()
        self._assumed_false: set[Hashable] = set()
        buffers = problem.first.launch.buffers if problem.first.launch else {}
        self._buffer_sizes = {name: buffer.size for name, buffer in buffers.items()}
        self._cell_sizes: dict[AbstractRegion, int] = {}
        self._regions: dict[Hashable, AbstractRegion] = {}
        self._whole_spaces = {
            space: AbstractRegion(f"{space} memory", space, constant(0, ADDRESS_WIDTH)) for space in _SPACES
        }
        self._addresses = {word for side in problem.sides for word in _declared_addresses(side.kernel)}
        self._parameters = {parameter for side in problem.sides for parameter in parameters_of(side.kernel)}
        self._counterparts = _paired_variables(problem.first, problem.second)
        ours, theirs = (parameters_of(side.kernel) for side in problem.sides)
        self._counterparts.update(zip(theirs, ours, strict=False))
        variables = [each for side in problem.sides for each in side.program.variables.values()]
        dynamic = [variable for variable in variables if variable.is_dynamic_shared]
        self._counterparts.update((variable, dynamic[0]) for variable in dynamic[1:])
        self._has_remote_addresses = problem.has_trait(Trait.CLUSTER_ADDRESS)
        self.has_fences = any(side.has_operation(_is_fence) for side in problem.sides)
        if _may_point_to_constants(variables):
            self.note_window()
        self.is_translation = problem.is_translation
        self._layout = shared_layout(problem) if problem.is_translation else {}
        if self._layout:
            self.merge("shared")

    @property
    def facts(self) -> Iterator[Term]:
        """The addresses that A's shared variables take to suit machine code."""
        for variable, address in self._layout.items():
            yield self.region_of(variable).base.equals(address.resized(ADDRESS_WIDTH))
        if self._layout:
            yield special("%cluster_ctarank").less((1 << _WINDOWED_ADDRESS_BITS) // BLOCK_SHARED_STRIDE)

    def restart(self) -> None:
        self._assumed_false.clear()
        self.buffers.clear()

    def _is_known(self, fact: Hashable) -> bool:
        if fact not in self._known:
            self._assumed_false.add(fact)
        return fact in self._known

    def _record(self, fact: Hashable) -> None:
        self._known.add(fact)
        if fact in self._assumed_false:
            raise RestartError

    def is_written(self, region: AbstractRegion) -> bool:
        """Says whether any thread may change the region while the kernel runs."""
        if region.space != "global":
            return not region.is_constant
        return self._is_known(_ALL_WRITTEN) or self._is_known(region)

    def preconditions(self, access: Access, region: AbstractRegion) -> frozenset[str]:
        """Names the preconditions of an access beyond a valid address, as far as they may be false."""
        conditions = {
            "read-only": not access.is_coherent and self.is_written(region),
            "within its own block": self._has_remote_addresses and access.within_block,
        }
        return frozenset(name for name, applies in conditions.items() if applies)

    def note_write(self, region: AbstractRegion | None) -> None:
        """Records that the region is written. None stands for a write to anywhere."""
        if region is not None and region.is_constant:
            raise UndecidedError(f"{region} is read-only, and is written")
        self._record(region or _ALL_WRITTEN)

    def note_window(self) -> None:
        """Records that a generic address of unknown provenance need not be a global one."""
        self._record(_WINDOWS_IN_USE)

    def surely_points_into(self, address: Term, space: str) -> bool:
        provenance = self.provenance_of(address)
        if isinstance(provenance, AbstractRegion):
            return provenance.space == space
        return space == "global" and not self._is_known(_WINDOWS_IN_USE)

    def merge(self, space: str) -> None:
        """Gives up telling the regions of a state space apart."""
        self._record(("merged", space))

    def cell_size(self, region: AbstractRegion, wanted: int) -> int:
        """Returns the size of the pieces in which the region's unknown contents are read."""
        if wanted < self._cell_sizes.setdefault(region, wanted):
            self._cell_sizes[region] = wanted
            raise RestartError
        return self._cell_sizes[region]

    def locate(self, access: Access) -> tuple[AbstractRegion, Term]:
        """Returns the region of an access, and its offset there."""
        provenance, space = self.provenance_of(access.address), access.space
        region = provenance if isinstance(provenance, AbstractRegion) else None
        if (
            region is not None
            and space not in ("generic", region.space)
            and (space, region.space) != ("param", "local")
        ):
            region = None
        if region is None:
            region = self._whole_space(space)
        address = access.address - window(cast("Space", region.space)) if space == "generic" else access.address
        if region.space in ("global", "shared") and self._is_known(("merged", region.space)):
            region = self._whole_spaces[region.space]
        if region.is_buffer:
            self.buffers[region] = max(self.buffers.get(region, 1), access.alignment)
        if not self.provenance_of.taken_for_numbers.isdisjoint(self.buffers):
            self.merge("global")
        if region.space == "shared" and self._layout:  # machine code has only the 32 bits that a valid address needs
            address = address.bits(0, ADDRESS_WIDTH // 2).resized(ADDRESS_WIDTH)
        return region, address - region.base

    def _whole_space(self, space: str) -> AbstractRegion:
        if space == "generic" and not self._is_known(_WINDOWS_IN_USE):
            space = "global"
        if space not in ("global", "shared"):
            raise UndecidedError(f"it is not known what this {space} address points into")
        self.merge(space)
        return self._whole_spaces[space]

    def region_of(self, variable: Variable) -> AbstractRegion:
        """Returns the region of a variable, which it shares with its counterpart on the other side."""
        if variable not in self._regions:
            first = self._counterparts.get(variable, variable)
            _check_counterparts(first, variable)
            self._regions[variable] = self._regions.setdefault(first, self._new_region(first))
        return self._regions[variable]

    def _new_region(self, variable: Variable) -> AbstractRegion:
        space = "local" if variable.space == "param" and variable not in self._parameters else variable.space
        aligned_bits = min((variable.alignment - 1).bit_length(), _WINDOWED_ADDRESS_BITS - 1)
        width = ADDRESS_WIDTH if space == "global" else _WINDOWED_ADDRESS_BITS
        base = concat([constant(0, aligned_bits), symbol(_Base(variable), width - aligned_bits)])
        return AbstractRegion(variable.name, space, base.resized(ADDRESS_WIDTH), variable.size or None)

    def _region_based_at(self, leaf: Term) -> AbstractRegion | None:
        match key := leaf.attribute:
            case _Base(variable):
                return self._regions[variable]
            case BufferAddress() | Word(may_be_address=True):
                is_certain = isinstance(key, BufferAddress) or (key.position, key.offset) in self._addresses
                size = self._buffer_sizes.get(repr(key))
                return AbstractRegion(repr(key), "global", leaf, size, is_buffer=True, is_certain=is_certain)
        return None


def _is_fence(operation: Operation) -> bool:
    return Effect.SYNCHRONISES in operation.effects and any(isinstance(step, Fence) for step in operation.steps() or ())


def _check_counterparts(first: Variable, second: Variable) -> None:
    if first.is_extern != second.is_extern or (first is not second and _contents(first) != _contents(second)):
        raise UndecidedError(f"{second.name} starts with other contents in B than in A")
    if first is not second and _holds_addresses(first):
        raise UndecidedError(f"the initialiser of {second.name} holds addresses")
    least = DYNAMIC_SHARED_ALIGNMENT if second.is_dynamic_shared else 1
    if max(second.alignment, least) < first.alignment:
        raise UndecidedError(f"{second.name} is less strictly aligned in B than in A")


def _contents(variable: Variable) -> Initialiser | None:
    """A cubin spells out the zeros at the end, and those of a constant that has no initialiser."""
    given = variable.initialiser
    if given is None or given.may_hold_addresses:
        return given
    return Initialiser(image) if (image := given.image.rstrip(b"\0")) else None


def _may_point_to_constants(variables: list[Variable]) -> bool:
    """Says whether an initialiser may make a generic address of constant memory, which needs no `cvta`."""
    has_constants = any(variable.space == "const" for variable in variables)
    return has_constants and any(map(_holds_addresses, variables))


def _holds_addresses(variable: Variable) -> bool:
    """Says whether the initialiser may hold an address, as an unreadable element may."""
    return variable.initialiser is not None and variable.initialiser.may_hold_addresses


def _declared_addresses(kernel: Routine) -> Iterator[tuple[int, int]]:
    """Yields the positions and offsets of the arguments that are marked `.ptr` or converted by `cvta`."""
    parameters = parameters_of(kernel)
    yield from ((position, 0) for position, parameter in enumerate(parameters) if parameter.is_pointer)
    converted = {register for each in kernel.address_conversions for register in each.reads}
    writers = Counter(register for each in kernel.operations for register in each.writes if register in converted)
    for operation in kernel.operations_where(lambda each: Effect.READS_MEMORY in each.effects):
        if len(operation.writes) == 1 and writers[operation.writes[0]] == 1:
            for address in (step.access.address for step in operation.steps() or () if isinstance(step, MemoryLoad)):
                bases = [leaf.attribute for leaf in inputs([address])]
                if len(bases) == 1 and bases[0] in parameters:
                    yield parameters.index(bases[0]), Model({}).value(address)


def _paired_variables(first: Side, second: Side) -> dict[Variable, Variable]:
    """Maps B's variables to A's: by name, and then in order for those whose names the host cannot see."""
    ours, theirs = list(_variables_of(first)), list(_variables_of(second))
    paired: dict[Variable, Variable] = {}
    keys: tuple[Callable[[Variable], Hashable], ...] = (_by_name, _by_shape)
    for key in keys:
        taken = set(paired.values())
        waiting: dict[Hashable, list[Variable]] = {}
        for variable in reversed(ours):
            if variable not in taken:
                waiting.setdefault(key(variable), []).append(variable)
        for variable in theirs:
            if variable not in paired and waiting.get(key(variable)):
                paired[variable] = waiting[key(variable)].pop()
    return paired


def _variables_of(side: Side) -> Iterator[Variable]:
    yield from (variable for variable in side.kernel.variables if variable.space != "param")
    yield from side.program.variables.values()


def _by_name(variable: Variable) -> Hashable:
    return _by_shape(variable) if variable.space == "local" else (variable.name, variable.space, variable.size)


def _by_shape(variable: Variable) -> Hashable:
    if variable.space == "local":
        return variable.space, variable.size, variable.alignment
    is_table = variable.space == "const" and variable.linkage is None and variable.initialiser is not None
    is_string = variable.name.startswith(("$str", "__unnamed_", "_$_str"))
    if variable.space == "shared" or is_table or is_string:
        return variable.space, variable.size, variable.initialiser
    return variable
