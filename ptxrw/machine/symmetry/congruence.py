"""Sorts the clusters of a launch into classes that compute the same, which is what a proof needs.

Two clusters are *congruent* if they behave alike, and in addition:

- in every region that they access, be it only to read, their addresses differ by one constant;
- every value that passes from the slice to the data is equal in both, so the block's index reaches no data.

The slice may read only what the launch fixes. So each cluster of a class leaves the same function of what it reads,
counted from its own *origin* in each region.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ptxrw.analysis.address_flow import mixing_block_index, varies_by_block
from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.slicing import AccessSlice
from ptxrw.ir.program import Operation, Program, Routine, parameters_of
from ptxrw.ir.steps import Assign
from ptxrw.ir.structure import terms_in
from ptxrw.ir.symbols import Register, Special
from ptxrw.launch import AnyValue, Launch, Scalar
from ptxrw.launch.contents import Contents
from ptxrw.launch.parameters import Free
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.grid import Grid
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.regions import LaunchValue, Region
from ptxrw.machine.settings import Settings
from ptxrw.machine.symmetry.footprints import Footprints, OwnedIntervals
from ptxrw.machine.symmetry.interpreter import ClusterFaultError, GroupStep
from ptxrw.machine.symmetry.sliced import SlicedKernel
from ptxrw.machine.symmetry.walk import SliceWalk
from ptxrw.machine.threads import Geometry
from ptxrw.records import record
from ptxrw.terms.evaluation import WORD
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import is_input, subterms
from ptxrw.undecided import UndecidedError

NOT_ACCESSED = -1
_LEAST_GAIN = 4  # clusters in a group; fewer are run in lock step for less
_PLACES = ("address", "coordinate")  # the fields of steps whose values the origins account for


@record
class Congruence:
    """The arrays have a row for each of the geometry's `cluster_numbers`. No cluster faults, and no two conflict."""

    geometry: Geometry
    classes: Indices
    origins: Mapping[Region, Indices]  # or `NOT_ACCESSED`
    changes: Mapping[Region, list[OwnedIntervals]]  # the bytes that are written, each with the row of its cluster


def congruence_of(program: Program, kernel: Routine, launch: Launch, settings: Settings) -> Congruence:
    """Raises `UndecidedError` if clusters may conflict or fault, or the data may decide what they access."""
    grid = Grid(program, kernel, launch, settings, ConcreteDomain(settings))
    flow = grid.decoded_routine(kernel).flow
    access_slice = AccessSlice(flow)
    boundary = _SliceBoundary(flow, access_slice)
    written: set[Region] = set()
    while True:
        sliced = SlicedKernel(grid, access_slice, boundary.crossing, for_proof=True)
        sliced.written |= written
        try:
            if congruence := _attempt(sliced, boundary):
                return congruence
        except ClusterFaultError:
            raise UndecidedError("a block faults") from None
        written = sliced.written


def check_layout_is_immaterial(kernel: Routine, launch: Launch) -> None:
    """Raises `UndecidedError` unless the classes are the same wherever the buffers and variables lie."""
    flow = ControlFlow(kernel)
    sliced, passed = AccessSlice(flow).operations, zip(parameters_of(kernel), launch.args, strict=False)
    numbers = {parameter for parameter, argument in passed if isinstance(argument, Scalar | AnyValue)}
    if operation := mixing_block_index((each for each in flow.operations if each in sliced), numbers):
        raise UndecidedError("this combines the bits of an address with the block's index", operation.line)


class _SliceBoundary:
    """Knows the values that pass from the slice to the data, and has the clusters of a group agree on them."""

    def __init__(self, flow: ControlFlow, access_slice: AccessSlice) -> None:
        self._slice = access_slice
        self.crossing = {each: terms for each in flow.operations if (terms := self._crossing_at(each))}

    def follow(self, step: GroupStep) -> None:
        if terms := self.crossing.get(step.sliced.operation):
            step.require_alike(terms)

    def _crossing_at(self, operation: Operation) -> list[Term]:
        """The walk skips the arms of a branch on data, so what they use is taken at the branch."""
        is_skipped = operation.targets and operation not in self._slice.operations
        operations = [operation, *(self._slice.arms(operation) if is_skipped else ())]
        return self._sliced_parts([term for each in operations for term in self._data_terms(each)])

    def _data_terms(self, operation: Operation) -> Iterator[Term]:
        yield operation.condition()
        for step in operation.steps() or ():
            if not (isinstance(step, Assign) and step.register in self._slice.registers):
                yield from (term for name, term in terms_in(step) if name not in _PLACES)

    def _sliced_parts(self, roots: Iterable[Term]) -> list[Term]:
        """Returns the largest subterms that the slice can compute, and that may differ between clusters."""
        used, sliced, varying = list(roots), set[Term](), set[Term]()
        for term in subterms(used):
            if self._is_computable(term) and sliced.issuperset(term.operands):
                sliced.add(term)
                if isinstance(term.attribute, Register) or varies_by_block(term) or varying & set(term.operands):
                    varying.add(term)
            else:
                used += term.operands
        return [term for term in dict.fromkeys(used) if term in varying]

    def _is_computable(self, term: Term) -> bool:
        """A primitive is left to the data: two roundings may agree where the real numbers do not."""
        if isinstance(key := term.attribute, Register):
            return key in self._slice.registers
        if is_input(term):
            return isinstance(key, Special)
        return term.operator is not Operator.APPLY and term.width <= WORD


def _attempt(kernel: SlicedKernel, boundary: _SliceBoundary) -> Congruence | None:
    geometry = kernel.threads.geometry
    numbers = np.array(geometry.cluster_numbers, np.int64)
    classes, traces = np.zeros_like(numbers), dict[bytes, int]()
    origins: dict[Region, Indices] = defaultdict(lambda: np.full_like(numbers, NOT_ACCESSED))
    footprints: dict[Region, Footprints] = defaultdict(Footprints)
    for group in SliceWalk(kernel, boundary.follow, _LEAST_GAIN).finished_groups():
        if unknown := next((region for region in kernel.consulted if not _is_fixed(region)), None):
            raise UndecidedError(f"the kernel's accesses depend on what {unknown} holds")
        if kernel.lacks_reads:
            return None
        rows = np.searchsorted(numbers, group.clusters)
        classes[rows] = traces.setdefault(group.trace.digest(), len(traces))
        for region in group.origins:
            origins[region][rows] = group.origins_in(region)
        group.add_footprints_to(footprints)
    if met := next((each for each in footprints if footprints[each].meeting(kernel.state.settings.deadline)), None):
        raise UndecidedError(f"two blocks may conflict in {met}")
    changes = {
        region: [each._replace(owners=np.searchsorted(numbers, each.owners)) for each in own.changes]
        for region, own in footprints.items()
    }
    return Congruence(geometry, classes, dict(origins), changes)


def _is_fixed(region: Region) -> bool:
    """Says whether the region holds the same on every input. A variable with no initial value is the host's to set."""
    match region.initial:
        case Contents() as contents:
            return not contents.buffer.is_free
        case LaunchValue(filled):
            return not any(isinstance(piece.content, Free) for piece in filled.pieces)
        case image:
            return any(image or ())
