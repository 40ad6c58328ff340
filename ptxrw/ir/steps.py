"""What an instruction does, as data: the few kinds of step that executors, provers and analyses interpret.

The steps of an operation happen in order, in the threads whose guard holds. Their terms speak of the state *before*
the operation, through symbols whose keys are:

    Register            its content
    Special             its content, if that stays the same while the thread runs
    Variable, Callee    its 64-bit address within its own state space
    Window              the generic address at which a state space begins
    Result              what an earlier step of the same operation gave

An undefined term stands for new bits each time that the operation runs.
"""

from dataclasses import field
from enum import Enum, auto
from typing import Literal, TypeAlias

from ptxrw.ir.matrices import MatMul, Redistribute
from ptxrw.ir.spaces import ADDRESS_WIDTH, Space, lies_in
from ptxrw.ir.symbols import Callee, Register, Special, Variable
from ptxrw.ir.tensor_memory import TmemStep
from ptxrw.ir.tensors import TensorMode
from ptxrw.records import record
from ptxrw.terms.term import TRUE, Term, any_of


@record
class Result:
    number: int


@record
class Access:
    space: Space
    address: Term  # 64 bits
    size: int  # in bytes
    alignment: int
    order: str = "weak"  # or volatile, relaxed, acquire, release, acq_rel
    scope: str | None = None  # cta, cluster, gpu or sys, for an order that has one
    when: Term = TRUE  # where this is false, nothing is accessed
    is_coherent: bool = True  # if not, the load may miss what the kernel has stored
    within_block: bool = False  # it is undefined if it reaches the shared memory of another block
    is_mmio: bool = False
    is_order_implied: bool = field(default=False, compare=False)  # the instruction names none, and this is its default


@record
class Assign:
    register: Register
    value: Term


@record
class Sample:
    """Reads a special register that changes, such as a clock. The result is defined, and new each time."""

    special: Special
    result: Term


@record
class CancelCluster:
    """Tries to keep a cluster from starting. Both fields are results."""

    first_block: tuple[Term, ...]  # the index of that cluster's first block
    succeeds: Term  # one or zero


@record
class MemoryLoad:
    access: Access
    results: tuple[Term, ...]  # equally wide, from the lowest address up


@record
class MemoryStore:
    access: Access
    values: tuple[Term, ...]


@record
class Atomic:
    """Reads `old` and writes `new`, a term over it, as one indivisible step."""

    access: Access
    old: Term
    new: Term
    operation: str  # add, min, cas, ...


@record
class LaneRead:
    """`result` is `value` as that lane of the warp computes it; undefined if the lane takes no part."""

    result: Term
    value: Term
    lane: Term  # 5 bits


@record
class Exchange:
    """The lanes in `members` that have not exited meet; `present` is their mask. With None, nobody waits.

    The lanes that then take part are those that happen to be together, unless it is aligned: then the code itself has
    brought them together, as machine code does.
    """

    members: Term | None
    present: Term
    reads: tuple[LaneRead, ...] = ()
    orders_memory: bool = False
    aligned: bool = False  # all lanes must run this very operation, and not just one of the same kind
    spans_warpgroup: bool = False  # they also wait for the other warps of their warpgroup

    @property
    def depends_on_schedule(self) -> bool:
        return self.members is None and not self.aligned


@record
class BarrierReduction:
    """Of the threads at a barrier: for how many `vote` holds, and how many there are."""

    vote: Term
    ayes: Term
    voters: Term


@record
class Barrier:
    level: Literal["block", "cluster"]
    number: Term
    count: Term | None  # of threads; None for all
    arrives: bool
    waits: bool
    aligned: bool  # every lane of the warp must run this very instruction
    orders_memory: bool = True
    tally: BarrierReduction | None = None


@record
class Fence:
    order: str
    scope: str | None
    proxy: str | None = None
    limit: str | None = None  # the modifier that narrows it to one state space or one kind of operation
    address: Term | None = None  # of the tensor map that it acquires


@record
class ElementUpdate:
    """How a copy combines each element with the one in its target, in place of overwriting that."""

    element: Term  # a result that stands for the element of the source
    atomic: Atomic  # on the first element of the target. Its new value is a term over `old` and `element` alone


@record
class Copy:
    """Copies `copied` bytes, with zeros after them up to `filled` bytes.

    The sizes of the two accesses are zero, as these terms give them.
    """

    target: Access
    source: Access
    copied: Term
    filled: Term
    update: ElementUpdate | None = None
    byte_mask: Term | None = None  # with n bits, it says which of every n bytes are written
    ignored: tuple[Term, Term] | None = None  # so many bytes at each end are not read, and become undefined


@record
class TensorCopy:
    """Moves a box of a tensor in global memory to or from a tile in shared memory, as a map describes them."""

    map: tuple[Term, ...]  # its 64-bit words. The first is the tensor's address
    rank: int  # that the map must have
    mode: TensorMode
    coordinates: tuple[Term, ...]  # signed, innermost first
    tile: Access  # its size is zero, as the map gives it
    is_load: bool
    offsets: tuple[Term, ...] = ()  # for im2col, the place in the filter; for its wide forms, the halo and the offset
    reduction: str | None = None  # add, min, ...: a store combines each element atomically with the tensor's
    size: Term | None = None  # a result: the bytes that a load counts towards its mbarrier
    is_native: bool = False  # the map may be in the hardware's encoding


@record
class MapUpdate:
    """Changes a field of a map. The store is no ordinary one, since it holds only in the executor's encoding."""

    store: MemoryStore


@record
class MbarrierInit:
    access: Access
    count: Term | None  # None invalidates it


@record
class MbarrierUpdate:
    """Changes the counts, in the order of the fields, and completes the phase if nothing is left pending.

    The results are parts of an opaque state. They come either as they are, or both inverted.
    """

    access: Access
    expected_bytes: Term  # signed: negative for bytes that have landed
    dropped: Term  # arrivals no longer expected in later phases
    arrivals: Term  # signed
    phase: Term | None = None  # a 64-bit result: the number of the phase that this arrives in
    pending: Term | None = None  # a 32-bit result: the arrivals still awaited before this, which must leave some


@record
class MbarrierTest:
    """`done` is whether the phase with this parity (one bit) has completed."""

    access: Access
    parity: Term
    done: Term
    state: Term | None = None  # that the parity is taken from. It is opaque, so any of its bits may matter


class Queue(Enum):
    """The kinds of asynchronous work. Each has its own groups, which a thread commits and waits for."""

    COPY = auto()
    BULK = auto()  # bulk and tensor copies
    REMOTE = auto()  # single stores and reductions
    MATRIX = auto()  # products by a warpgroup
    TENSOR_CORE = auto()  # products and copies into tensor memory
    TMEM_LOAD = auto()
    TMEM_STORE = auto()

    @property
    def uses_async_proxy(self) -> bool:
        """Whether only a proxy fence shows ordinary stores to its work."""
        return self in (Queue.BULK, Queue.MATRIX, Queue.TENSOR_CORE)

    @property
    def is_ordered(self) -> bool:
        """Whether its work takes effect in the order of issue, so that one piece need not wait for another."""
        return self is Queue.TENSOR_CORE


@record
class Async:
    """Starts work. Its steps take their operands now, and take effect at some moment before the work completes.

    The work completes at a `Wait` for its group, or with the mbarrier phase that its signal counts towards. Until then
    it owns the bytes that it accesses. The steps may be any that never wait for other lanes.

    The signal may use their results, such as a number of bytes. Where the `when` of its access is false there is no
    work, so a multicast is one `Async` for each block that may receive it.
    """

    queue: Queue
    steps: tuple["Step", ...]
    signal: MbarrierUpdate | None = None  # happens when the work is complete; without one it joins the open group


@record
class Commit:
    """Closes the open group. With a signal it closes none, and sends that once all earlier work is complete."""

    queue: Queue
    signal: MbarrierUpdate | None = None


@record
class Wait:
    """Waits until the thread's closed groups are complete."""

    queue: Queue
    pending: int  # how many of the newest groups may stay in flight
    reads_only: bool = False  # waits only until their sources have been read


@record
class RegisterFence:
    """Orders the thread's earlier accesses to registers before those of the products that it starts later."""


@record
class ResizeRegisters:
    """Gives registers back to the block's pool, or waits for more from it, until each thread has `count`."""

    count: int
    grows: bool


@record
class Allocate:
    """Gives the local address of new memory, which lasts until the function returns or the stack is restored."""

    size: Term
    alignment: int
    address: Term


@record
class SaveStack:
    mark: Term  # a result


@record
class RestoreStack:
    """Frees what has been allocated since the mark was saved."""

    mark: Term


@record
class Jump:
    """Goes to `positions[index]`."""

    positions: tuple[int, ...]
    index: Term


@record
class Call:
    """A `.param` Variable is passed and returned by its content."""

    callee: Callee | Term
    arguments: tuple[Variable | Term, ...]
    results: tuple[Variable | Term, ...]


@record
class Leave:
    how: Literal["ret", "exit", "trap"]


class Precondition(Enum):
    UNIFORM_GUARD = auto()  # the lanes of a warp that reach the operation agree on the subject, which is its guard
    UNIFORM = auto()  # those whose guard holds agree on the subject
    WHOLE_WARP = auto()  # the warp has all 32 lanes, and none has exited
    STATE_SPACE = auto()  # the subject, which is converted, is a generic address within `space`
    ACCESSED_SPACE = auto()  # the generic address of `access` lies in one of the `spaces`
    ALIGNMENT = auto()  # the address of `access` is a multiple of its alignment
    OPERAND = auto()  # the subject holds: an operand lies in its range


@record
class Require:
    """The operation is undefined unless this holds before it. Only checkers and provers look at these.

    A `STATE_SPACE` that fails leaves only the result undefined, so a compiler may convert an address speculatively.
    """

    kind: Precondition
    subject: Term
    demand: str  # completes "the instruction requires that"
    space: Space | None = None
    access: Access | None = None  # whose address the subject is. Where its `when` is false, nothing is required
    spaces: tuple[Space, ...] = ()

    @property
    def is_about_lanes(self) -> bool:
        return self.kind in (Precondition.UNIFORM_GUARD, Precondition.UNIFORM, Precondition.WHOLE_WARP)

    @property
    def condition(self) -> Term:
        """What must be true in each thread, for a precondition that is not about lanes."""
        if self.space is not None:
            return lies_in(self.subject.resized(ADDRESS_WIDTH), self.space)
        if self.access is None:
            return self.subject
        if self.kind is Precondition.ALIGNMENT:
            return ~self.access.when | (self.subject & self.access.alignment - 1).equals(0)
        return ~self.access.when | any_of(lies_in(self.subject, space) for space in self.spaces)


MemoryStep: TypeAlias = MemoryLoad | MemoryStore | Atomic
AsynchronousStep: TypeAlias = Async | Commit | Wait | Copy | MbarrierInit | MbarrierUpdate | MbarrierTest
StackStep: TypeAlias = Allocate | SaveStack | RestoreStack
ControlStep: TypeAlias = Jump | Call | Leave
TileStep: TypeAlias = MatMul | Redistribute | RegisterFence | ResizeRegisters | TensorCopy | MapUpdate
Step: TypeAlias = (
    Assign
    | Sample
    | CancelCluster
    | MemoryStep
    | AsynchronousStep
    | StackStep
    | ControlStep
    | Exchange
    | Barrier
    | Fence
    | TileStep
    | TmemStep
)
