"""The interface through which a run is watched. An observer overrides the events that it wants, and changes nothing."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Protocol, Self

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.ir.program import Operation, Program
from ptxrw.ir.steps import Access, Barrier, Exchange, Queue, Step
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import Term


class InstructionView(Protocol):
    """An operation that is under way in some lanes, as an observer sees it.

    The methods that evaluate terms return one entry for each of `lanes`, or a single entry if all agree.
    """

    @property
    def operation(self) -> Operation: ...

    @property
    def decoded(self) -> DecodedOperation: ...

    @property
    def current_step(self) -> Step | None:
        """The last step that has begun, other than an assignment or an inner step of an `Async`."""

    @property
    def lanes(self) -> Indices: ...

    @property
    def threads(self) -> Threads:
        """The batch's threads. The object also identifies the batch."""

    @property
    def time(self) -> int:
        """The number of instructions that the batch has issued."""

    @property
    def program(self) -> Program: ...

    @property
    def flow(self) -> ControlFlow: ...

    @property
    def frame(self) -> Hashable:
        """Identifies this call of the routine. It can be weakly referenced."""

    @property
    def caller(self) -> "InstructionView | None": ...

    def where(self, holds: Flags) -> Self | None: ...

    def value(self, term: Term) -> Lanes: ...

    def integers(self, term: Term, purpose: Purpose) -> Indices: ...

    def holds(self, condition: Term) -> Flags: ...


@record
class MemoryAccess:
    """Accesses of one size to one region. A copy is cut into such pieces, so it names a lane many times."""

    step: Step
    access: Access
    region: Region
    lanes: Indices
    offsets: Indices  # in the region's storage: the owning block or lane times `region.stride`, plus the offset in it
    span: range  # covers the bytes that are accessed, counted from the start of any one copy of the region
    size: int
    queue: Queue | None  # of the asynchronous work that makes the access
    read: tuple[Lanes, ...] = ()  # for each element of the access, from the lowest address, each lane's value
    written: tuple[Lanes, ...] = ()
    overwritten: tuple[Lanes, ...] = ()  # what a strong store has replaced, in a run with stale loads


class Observer:
    """Lanes are numbered within their batch, and `view.threads.identify(lane)` names one."""

    access_price = 1.0  # the work of watching an access, as a multiple of the usual

    def started(self, threads: Threads) -> None:
        """A batch is about to run. If it waits for later blocks, it is resumed after them."""

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        """All threads of a batch have exited, and have left these mbarriers."""

    def issued(self, view: InstructionView) -> None:
        """Lanes have reached an operation, whether or not its guard holds for them."""

    def stepping(self, view: InstructionView, step: Step) -> None:
        """Lanes begin a step other than an assignment. The inner steps of an `Async` follow it."""

    def completed(self, view: InstructionView) -> None:
        """Lanes have written the operation's results, and are about to go on to the next one."""

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        """Memory has been read or written."""

    def exchanged(self, views: Sequence[InstructionView], step: Exchange) -> None:
        """Lanes have exchanged values. In each view, the step's `present` is the mask of those that took part."""

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        """A barrier has completed, once in each block or cluster that has lanes here.

        For a block barrier the views include the lanes that only arrived, and for a cluster barrier they do not.
        """

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Lanes are about to change the counts of an mbarrier's current phase."""

    def awaited(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Lanes have seen that an mbarrier's previous phase is complete."""

    def retired(self, view: InstructionView, mbarrier: Mbarrier, lane: int) -> None:
        """A lane is about to invalidate an mbarrier, or to initialise another in its place."""

    def exited(self, view: InstructionView) -> None:
        """Lanes have exited."""


class Listeners:
    """The observers' methods for the events of every instruction, less those that are not overridden."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self.issued = _overriding(observers, Observer.issued)
        self.stepping = _overriding(observers, Observer.stepping)
        self.completed = _overriding(observers, Observer.completed)
        self.accessed = _overriding(observers, Observer.accessed)
        self.access_price = max((observer.access_price for observer in observers), default=0.0)


def _overriding(observers: Sequence[Observer], event: Callable[..., None]) -> list[Callable[..., None]]:
    methods: list[Any] = [getattr(observer, event.__name__) for observer in observers]
    return [method for method in methods if getattr(method, "__func__", None) is not event]
