"""The regions of both sides, and what the proof learns about them as it goes.

It begins with the most useful beliefs: that regions are distinct, unwritten, and read in words of one size. When one
that it has relied on turns out false, it starts again without it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator

from ptxrw.ir.program import Routine, parameters_of
from ptxrw.ir.spaces import ADDRESS_WIDTH, window
from ptxrw.ir.steps import Access
from ptxrw.ir.symbols import Variable
from ptxrw.isa.accesses import bypasses_writes, space_named
from ptxrw.isa.forms import Spelling
from ptxrw.isa.operands import Address
from ptxrw.machine.memory.layout import DYNAMIC_SHARED_ALIGNMENT
from ptxrw.machine.preconditions import stays_in_block
from ptxrw.proof.assumptions import BufferStart, Word
from ptxrw.proof.per_thread.origins import Origins
from ptxrw.proof.per_thread.regions import AbstractRegion
from ptxrw.proof.per_thread.variables import is_dynamic_shared, paired_variables, start_alike
from ptxrw.proof.problem import Problem
from ptxrw.records import record
from ptxrw.syntax import tree
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.undecided import UndecidedError

_WINDOWED_ADDRESS_BITS = 30
_SPACES = ("global", "shared", "const", "param", "local")
_ALL_WRITTEN = "all written"
_WINDOWS_IN_USE = "windows in use"


class StartAgainError(Exception):
    """A belief that the proof has relied on is false."""


@record
class _Base:
    variable: Variable

    def __repr__(self) -> str:
        return f"&{self.variable}"


class MemoryModel:
    def __init__(self, problem: Problem) -> None:
        self.origin_of = Origins(self._region_based_at)
        self.buffers: dict[
            AbstractRegion, int
        ] = {}  # those accessed as distinct, each with the alignment taken for granted
        self._learnt: set[Hashable] = {("merged", "global")} if problem.may_alias else set()
        self._relied_on: set[Hashable] = set()
        buffers = problem.first.launch.buffers if problem.first.launch else {}
        self._buffer_sizes = {name: buffer.size for name, buffer in buffers.items()}
        self._cell_sizes: dict[AbstractRegion, int] = {}
        self._regions: dict[Hashable, AbstractRegion] = {}
        self._wholes = {
            space: AbstractRegion(f"{space} memory", space, constant(0, ADDRESS_WIDTH)) for space in _SPACES
        }
        self._addresses = {word for side in problem.sides for word in _declared_addresses(side.kernel)}
        self._parameters = {parameter for side in problem.sides for parameter in parameters_of(side.kernel)}
        self._counterparts = paired_variables(problem.first, problem.second)
        ours, theirs = (parameters_of(side.kernel) for side in problem.sides)
        self._counterparts.update(zip(theirs, ours, strict=False))
        variables = [each for side in problem.sides for each in side.program.variables.values()]
        dynamic = list(filter(is_dynamic_shared, variables))
        self._counterparts.update((variable, dynamic[0]) for variable in dynamic[1:])
        texts = [side.program.source.text for side in problem.sides]
        self._has_remote_addresses = any(word in text for text in texts for word in ("mapa", "shared::cluster"))
        if _may_point_to_constants(variables):
            self.note_window()

    def start_again(self) -> None:
        self._relied_on.clear()
        self.buffers.clear()

    def _has_learnt(self, lesson: Hashable) -> bool:
        if lesson not in self._learnt:
            self._relied_on.add(lesson)
        return lesson in self._learnt

    def _learn(self, lesson: Hashable) -> None:
        self._learnt.add(lesson)
        if lesson in self._relied_on:
            raise StartAgainError

    def is_written(self, region: AbstractRegion) -> bool:
        """Whether any thread may change it while the kernel runs."""
        if region.space != "global":
            return not region.is_constant
        return self._has_learnt(_ALL_WRITTEN) or self._has_learnt(region)

    def promises(self, spelling: Spelling, region: AbstractRegion) -> frozenset[str]:
        """What an access takes for granted beyond its address, as far as that may be untrue."""
        made = {
            "read-only": bypasses_writes(spelling) and self.is_written(region),
            "within its own block": self._has_remote_addresses and stays_in_block(spelling),
        }
        return frozenset(promise for promise, is_made in made.items() if is_made)

    def note_write(self, region: AbstractRegion | None) -> None:
        """None is a write to anywhere."""
        if region is not None and region.is_constant:
            raise UndecidedError(f"{region} is read-only, and is written")
        self._learn(region or _ALL_WRITTEN)

    def note_window(self) -> None:
        """From now on a generic address of unknown origin need not be a global one."""
        self._learn(_WINDOWS_IN_USE)

    def surely_points_into(self, address: Term, space: str) -> bool:
        origin = self.origin_of(address)
        if isinstance(origin, AbstractRegion):
            return origin.space == space
        return space == "global" and not self._has_learnt(_WINDOWS_IN_USE)

    def merge(self, space: str) -> None:
        """Gives up telling the regions of a state space apart."""
        self._learn(("merged", space))

    def cell_size(self, region: AbstractRegion, wanted: int) -> int:
        """The size of the pieces in which the region's earlier contents are read."""
        if wanted < self._cell_sizes.setdefault(region, wanted):
            self._cell_sizes[region] = wanted
            raise StartAgainError
        return self._cell_sizes[region]

    def locate(self, access: Access) -> tuple[AbstractRegion, Term]:
        """The region of an access, and its offset there."""
        origin, space = self.origin_of(access.address), access.space
        region = origin if isinstance(origin, AbstractRegion) else None
        if (
            region is not None
            and space not in ("generic", region.space)
            and (space, region.space) != ("param", "local")
        ):
            region = None
        if region is None:
            region = self._whole(space)
        address = access.address - window(space_named(region.space)) if space == "generic" else access.address
        if region.space in ("global", "shared") and self._has_learnt(("merged", region.space)):
            region = self._wholes[region.space]
        if region.is_buffer:
            self.buffers[region] = max(self.buffers.get(region, 1), access.alignment)
        if not self.origin_of.taken_for_numbers.isdisjoint(self.buffers):
            self.merge("global")
        return region, address - region.base

    def _whole(self, space: str) -> AbstractRegion:
        if space == "generic" and not self._has_learnt(_WINDOWS_IN_USE):
            space = "global"
        if space not in ("global", "shared"):
            raise UndecidedError(f"it is not known what this {space} address points into")
        self.merge(space)
        return self._wholes[space]

    def region_of(self, variable: Variable) -> AbstractRegion:
        """Counterparts share one."""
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
            case BufferStart() | Word(may_be_address=True):
                is_certain = isinstance(key, BufferStart) or (key.position, key.offset) in self._addresses
                size = self._buffer_sizes.get(repr(key))
                return AbstractRegion(repr(key), "global", leaf, size, is_buffer=True, is_certain=is_certain)
        return None


def _check_counterparts(first: Variable, second: Variable) -> None:
    if not start_alike(first, second):
        raise UndecidedError(f"{second.name} starts with other contents in B than in A")
    if first is not second and _holds_addresses(first.declarator.initialiser):
        raise UndecidedError(f"the initialiser of {second.name} holds addresses")
    least = DYNAMIC_SHARED_ALIGNMENT if is_dynamic_shared(second) else 1
    if max(second.alignment, least) < first.alignment:
        raise UndecidedError(f"{second.name} is less strictly aligned in B than in A")


def _may_point_to_constants(variables: list[Variable]) -> bool:
    """An initialiser can make a generic address of constant memory, with no `cvta`."""
    has_constants = any(variable.space == "const" for variable in variables)
    return has_constants and any(_holds_addresses(variable.declarator.initialiser) for variable in variables)


def _holds_addresses(initialiser: tree.Expression | None) -> bool:
    if isinstance(initialiser, tree.Braces):
        return any(map(_holds_addresses, initialiser.items))
    return not isinstance(initialiser, tree.Integer | tree.Float | tree.Unary | None)


def _declared_addresses(kernel: Routine) -> Iterator[tuple[int, int]]:
    """The positions and offsets of the arguments that are marked `.ptr` or converted by `cvta`."""
    parameters = parameters_of(kernel)
    for position, parameter in enumerate(parameters):
        if any(attribute.name == "ptr" for attribute in parameter.declaration.attributes):
            yield position, 0
    converted = {register for each in kernel.operations if each.opcode == "cvta" for register in each.reads}
    writers = Counter(register for each in kernel.operations for register in each.writes if register in converted)
    for operation in kernel.operations:
        match operation.opcode, operation.operands, operation.writes:
            case "ld", (_, Address(Variable() as source, offset)), (register,) if writers[register] == 1:
                if source in parameters:
                    yield parameters.index(source), offset
