"""Records how much of a kernel a run exercises, which tells a launch that does real work from one that idles."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from enum import Flag, auto
from typing import Self

import numpy as np

from ptxrw.analysis.control_flow import Block, ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Async, Barrier, MemoryStep, Step
from ptxrw.machine.happens_before.messages import FlagReads
from ptxrw.machine.lanes import Flags, Indices, broadcast, run_starts
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import Threads
from ptxrw.records import record


class Exercise(Flag):
    """The ways in which a run has exercised one operation."""

    NONE = 0
    RUN = auto()
    SKIPPED = auto()  # its guard was false in some thread
    IN_THREADS = auto()  # more than one thread ran it
    IN_WARPS = auto()  # more than one warp of a block did
    IN_BLOCKS = auto()
    REPEATED = auto()  # a thread ran it again
    REUSED = auto()  # it came back to shared memory that it had accessed before, as a loop over tiles does


_WIDESPREAD = Exercise.REPEATED | Exercise.IN_WARPS | Exercise.IN_BLOCKS


class Coverage(Observer):
    """It follows the operations that have a guard or an effect."""

    def __init__(self) -> None:
        self.exercised: dict[Operation, Exercise] = defaultdict(lambda: Exercise.NONE)
        self.spaces: dict[Operation, set[str]] = defaultdict(set)  # those that it accessed
        self.shared_ends: Counter[Hashable] = Counter()  # for each shared region, where its last used byte ends
        self.checksums: Counter[Operation] = Counter()  # of the addresses of each operation
        self.heeded: set[Operation] = set()  # the strong reads whose values can have an effect
        self.writes_global_memory = False
        self._reads = FlagReads()
        self._lanes: dict[tuple[Operation, Threads], Flags] = {}  # those that have run it
        self._offsets: dict[Operation, set[int]] = defaultdict(set)

    def started(self, threads: Threads) -> None:
        self._lanes.clear()
        self._offsets.clear()

    def issued(self, view: InstructionView) -> None:
        operation = view.operation
        if operation.guard is None and operation.effects is Effect.NONE:
            return
        lanes, found = view.lanes, self.exercised[operation]
        if operation.guard is not None:
            lanes = lanes[broadcast(view.holds(view.decoded.guard), len(lanes))]
            found |= Exercise.SKIPPED if len(lanes) < len(view.lanes) else Exercise.NONE
        if len(lanes):
            found |= Exercise.RUN
            if _WIDESPREAD not in found:
                found |= self._spread(view, lanes)
        self.exercised[operation] = found

    def _spread(self, view: InstructionView, lanes: Indices) -> Exercise:
        threads = view.threads
        if (key := (view.operation, threads)) not in self._lanes:
            self._lanes[key] = np.zeros(threads.count, np.bool_)
        is_seen = self._lanes[key]
        repeats = np.count_nonzero(is_seen[lanes])
        found = Exercise.REPEATED if repeats else Exercise.NONE
        if repeats < len(lanes):
            is_seen[lanes] = True
            blocks, warps = (np.count_nonzero(run_starts(group[is_seen])) for group in (threads.block, threads.warp))
            found |= Exercise.IN_THREADS if np.count_nonzero(is_seen) > 1 else Exercise.NONE
            found |= Exercise.IN_WARPS if warps > blocks else Exercise.NONE
            found |= Exercise.IN_BLOCKS if blocks > 1 else Exercise.NONE
        return found

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        operation, region = view.operation, access.region
        self.spaces[operation].add(region.space)
        self.checksums[operation] += int(access.offsets.sum()) + len(access.offsets)
        self.writes_global_memory |= region.space == "global" and bool(access.written)
        if access.read and Trait.MAY_POLL in operation.traits and self._reads.heeds(view.flow, operation):
            self.heeded.add(operation)
        if region.space != "shared" or not len(access.offsets):
            return
        self.shared_ends[region.name] = max(self.shared_ends[region.name], access.span.stop)
        if Exercise.REUSED not in self.exercised[operation]:
            offsets = access.offsets.tolist()
            if Exercise.REPEATED in self.exercised[operation] and not self._offsets[operation].isdisjoint(offsets):
                self.exercised[operation] |= Exercise.REUSED
            self._offsets[operation].update(offsets)

    def of(self, operation: Operation) -> Exercise:
        """Repeating a shared access says little unless it reuses memory, so it is left out for those."""
        found = self.exercised.get(operation, Exercise.NONE)
        return found & ~Exercise.REPEATED if "shared" in self.spaces.get(operation, ()) else found


@record
class CoverageGoals:
    """What runs must exercise before their silence says something about a kernel."""

    cooperating: tuple[Operation, ...]  # each is to be reached
    looping: tuple[Operation, ...]  # each is to be repeated
    store: Operation | None  # it stands for all the stores to global memory, of which one is to be run

    @classmethod
    def of(cls, kernel: Routine) -> Self:
        flow = ControlFlow(kernel)
        cooperating = tuple(filter(_cooperates, flow.operations))
        looping = tuple(each for each in cooperating if flow.is_reducible and flow.loops_around(flow.block_of(each)))
        stores = (
            each
            for each in flow.operations
            if Effect.WRITES_MEMORY in each.effects and _accesses(each.steps(), "global")
        )
        return cls(cooperating, looping, next(stores, None))

    def left_by(self, coverage: Coverage) -> Self:
        return type(self)(
            tuple(each for each in self.cooperating if each not in coverage.exercised),
            tuple(each for each in self.looping if not coverage.of(each) & (Exercise.REPEATED | Exercise.REUSED)),
            None if coverage.writes_global_memory else self.store,
        )

    @property
    def unreached(self) -> tuple[Operation, ...]:
        """A loop may be unable to go round again, so only these goals must be met."""
        return (*self.cooperating, self.store) if self.store else self.cooperating

    def __bool__(self) -> bool:
        return bool(self.unreached or self.looping)


def live_operations(kernel: Routine, coverage: Coverage, is_fixed: Callable[[Operation], bool]) -> set[Operation]:
    """Leaves out the code behind a branch that went only one way, and that `is_fixed` whatever the arguments are."""
    flow = ControlFlow(kernel)

    def successors(block: Block[Operation]) -> Iterable[Block[Operation]]:
        for last in block.operations[-1:]:
            ways = coverage.of(last) & (Exercise.RUN | Exercise.SKIPPED)
            if len(last.targets) == 1 and ways in (Exercise.RUN, Exercise.SKIPPED) and is_fixed(last):
                return [flow.block_at(last.targets[0] if ways is Exercise.RUN else last.position + 1)]
        return flow.graph[block]

    return {operation for block in reachable([flow.entry], successors) for operation in block.operations}


def _accesses(steps: Iterable[Step] | None, space: str) -> bool:
    return any(isinstance(step, MemoryStep) and step.access.space == space for step in steps or ())


def _cooperates(operation: Operation) -> bool:
    """Whether threads work together through it. An opaque operation that has any effect may be such a one."""
    if operation.effects is Effect.NONE:
        return False
    steps = operation.steps()
    return steps is None or any(isinstance(step, Barrier | Async) for step in steps) or _accesses(steps, "shared")
