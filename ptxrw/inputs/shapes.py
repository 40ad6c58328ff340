"""Guesses the shapes of a kernel's blocks, clusters and grid from what it declares and which indices it reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from math import isqrt

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definitions
from ptxrw.dimensions import WARP_SIZE, Dimensions
from ptxrw.inputs.triton import TritonMetadata, metadata_beside
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.steps import Barrier
from ptxrw.ir.symbols import Callee, Special, Variable
from ptxrw.machine.memory.layout import WORKSPACE_HALVES
from ptxrw.machine.memory.regions import LARGEST_CLUSTER
from ptxrw.records import record
from ptxrw.undecided import UndecidedError

# By the number of axes along which the kernel reads its thread index, the likeliest first.
_USUAL_BLOCKS = {
    1: ((128,), (256,), (64,), (32,), (512,), (1024,)),
    2: ((16, 16), (32, 8), (32, 4), (32, 32), (8, 8), (32, 16), (64, 4), (16, 8), (32, 2), (128, 2), (4, 4)),
    3: ((8, 8, 4), (8, 8, 8), (4, 4, 4), (32, 4, 2), (16, 4, 4), (32, 2, 2), (16, 16, 4)),
}
_RARE_BLOCKS = (96, 192, 384, 16, 8)
_USUAL_CLUSTERS = (2, 4, 8, 1)
_ELEMENT_SIZES = (4, 8, 2, 16)
_MOST_HINTS = 6
_ACCESSES = Effect.READS_MEMORY | Effect.WRITES_MEMORY


@record
class ThreadLayout:
    block: Dimensions
    cluster: Dimensions | None = None  # None leaves it to the kernel's own directives


@dataclass(frozen=True)
class ShapeGuesser:
    program: Program
    kernel: Routine

    @cached_property
    def metadata(self) -> TritonMetadata:
        return metadata_beside(self.program.path, self.kernel.name)

    @cached_property
    def operations(self) -> list[Operation]:
        """The operations of the kernel, and of the functions that it may call."""
        return [each for routine in reachable([self.kernel], self._callees) for each in routine.operations]

    @cached_property
    def shapes(self) -> list[ThreadLayout]:
        """The shapes that the kernel may be written for, the likeliest first. There is at least one."""
        (block, *blocks), (cluster, *clusters) = dict.fromkeys(self._blocks()), self._clusters()
        return [
            *(ThreadLayout(block, each) for each in (cluster, *clusters)),
            *(ThreadLayout(each, cluster) for each in blocks),
        ]

    def grid(self, shape: ThreadLayout, width: int = 2) -> Dimensions:
        """Returns whole clusters, and several blocks only along axes whose index is read. Equal blocks would race."""
        sides = []
        for axis, wanted, step in zip("xyz", (width, 2, 2), self.cluster_of(shape), strict=True):
            blocks = (
                wanted * step if self.reads(f"%clusterid.{axis}") else wanted if self._indexes(f"%ctaid.{axis}") else 1
            )
            sides.append(blocks + -blocks % step)
        return Dimensions(*sides)

    def cluster_of(self, shape: ThreadLayout) -> Dimensions:
        return shape.cluster or self.kernel.bounds.required_cluster or Dimensions(1)

    def reads(self, *specials: str) -> bool:
        return any(isinstance(symbol, Special) and symbol.name in specials for symbol in self.symbols)

    def _indexes(self, special: str) -> bool:
        """The barrier of a cooperative grid reads every index, so there one counts only if it reaches an access."""
        if special.endswith(".x") or not self.reads(*WORKSPACE_HALVES):
            return self.reads(special)
        readers = (
            operation
            for operation in self.kernel.operations
            if any(isinstance(symbol, Special) and symbol.name == special for symbol in operation.symbols())
        )
        users = Definitions(ControlFlow(self.kernel)).downstream(readers)
        return any(each.effects & _ACCESSES and Trait.MAY_POLL not in each.traits for each in users)

    @cached_property
    def barriers(self) -> list[Barrier]:
        """The kernel's barriers among the threads of a block."""
        synchronising = (operation for operation in self.operations if Effect.SYNCHRONISES in operation.effects)
        steps = (step for operation in synchronising for step in operation.steps() or ())
        return [step for step in steps if isinstance(step, Barrier) and step.level == "block"]

    @cached_property
    def symbols(self) -> list[Special | Variable]:
        symbols = (symbol for operation in self.operations for symbol in operation.symbols())
        return list(dict.fromkeys(symbol for symbol in symbols if isinstance(symbol, Special | Variable)))

    def _callees(self, routine: Routine) -> Iterator[Routine]:
        for symbol in (symbol for operation in routine.operations for symbol in operation.symbols()):
            if isinstance(symbol, Callee) and (callee := self.program.routine_called(symbol.name)):
                yield callee

    def _blocks(self) -> Iterator[Dimensions]:
        bounds = self.kernel.bounds
        if bounds.required_block:
            if bounds.required_block.volume > bounds.most_threads:
                raise UndecidedError("no GPU runs a block of the shape that .reqntid asks for")
            yield bounds.required_block
        elif self.metadata.block and self.metadata.block.volume <= bounds.most_threads:
            yield self.metadata.block
        else:
            yield from (block for block in self._undeclared_blocks() if 0 < block.volume <= bounds.most_threads)
            yield Dimensions(min(bounds.most_threads, WARP_SIZE))

    def _undeclared_blocks(self) -> Iterator[Dimensions]:
        axes = 3 if self._indexes("%tid.z") else 2 if self._indexes("%tid.y") else 1
        usual = list(starmap(Dimensions, _USUAL_BLOCKS[axes]))
        if largest := self.kernel.bounds.largest_block:
            # `__launch_bounds__` gives only the number of threads, whatever their arrangement.
            if axes > 1 and largest.x == largest.volume:
                yield from (block for block in usual if block.volume == largest.volume)
            yield largest if largest.volume == self.kernel.bounds.most_threads else usual[0]
        if axes == 1 and not self.reads("%tid.x", "%warpid"):
            # Nothing tells its warps apart, and perhaps nothing tells its lanes apart either.
            needs_warp = self.reads("%laneid") or any(Effect.EXCHANGES in each.effects for each in self.operations)
            yield Dimensions(WARP_SIZE if needs_warp else 1)
        yield from usual
        counts = list(dict.fromkeys(self._thread_counts()))[:_MOST_HINTS]
        if axes == 2:
            yield from (Dimensions(isqrt(count), isqrt(count)) for count in counts)
        yield from map(Dimensions, (*counts, *_RARE_BLOCKS, *(() if axes == 1 else (128, 256, WARP_SIZE))))

    def _thread_counts(self) -> Iterator[int]:
        """Yields the counts of barriers, and the lengths that the shared arrays may have."""
        counts = (barrier.count.value for barrier in self.barriers if barrier.count is not None)
        yield from filter(None, counts)
        sizes = [each.size or 0 for each in self.symbols if isinstance(each, Variable) and each.space == "shared"]
        lengths = (size // element for element in _ELEMENT_SIZES for size in sizes if size % element == 0)
        yield from (length for length in lengths if _RARE_BLOCKS[-1] < length <= self.kernel.bounds.most_threads)

    def _clusters(self) -> list[Dimensions | None]:
        bounds = self.kernel.bounds
        if bounds.required_cluster:
            if bounds.required_cluster.volume > LARGEST_CLUSTER:
                raise UndecidedError("no GPU runs a cluster of the shape that .reqnctapercluster asks for")
            return [None]
        most = bounds.largest_cluster or LARGEST_CLUSTER
        if self.metadata.cluster and self.metadata.cluster.volume <= most:
            return [self.metadata.cluster]
        # Triton names the cluster window for a copy within one block, too.
        is_alone = self.metadata.kernel or all(Trait.USES_CLUSTER not in each.traits for each in self.operations)
        if is_alone and not bounds.needs_cluster:
            return [None]
        return [Dimensions(size) for size in _USUAL_CLUSTERS if size <= most]
