"""The steps on tensor memory (TMEM), in which Blackwell's tensor cores keep their accumulators.

A block has 128 *lanes* by 512 *columns* of 32-bit cells, and allocates whole columns. An address has the lane in its
upper 16 bits and the column in the lower. Each warp of a warpgroup reaches one *quarter* of the lanes.

A step of two `blocks` acts on both blocks of a *pair*, whose ranks differ in the lowest bit, at the same addresses.
"""

from enum import Enum, auto
from typing import TypeAlias

from ptxrw.ir.matrices import Fragment
from ptxrw.records import record
from ptxrw.terms.term import Term

LANES, COLUMNS = 128, 512
QUARTERS = 4
QUARTER_LANES = LANES // QUARTERS
LANE_STRIDE = 1 << 16  # between the addresses of two cells of a column


@record
class TmemAllocate:
    """A warp, whose lanes have met, waits until so many columns are free and takes them."""

    columns: Term
    address: Term  # a result
    blocks: int


@record
class TmemFree:
    address: Term
    columns: Term


@record
class TmemRelinquish:
    """The block gives up its right to allocate."""


@record
class TmemLoad:
    """A warp, whose lanes have met, reads from its own quarter.

    The layout numbers the cells by their distance from the address. A value of 16 bits is the low half of its cell.
    """

    address: Term
    fragment: Fragment  # of results


@record
class TmemStore:
    """The reverse of a `TmemLoad`."""

    address: Term
    fragment: Fragment


@record
class TmemCopy:
    """One thread copies a tile from shared memory. Each row goes to consecutive columns of one or more lanes."""

    address: Term
    descriptor: Term
    row_size: int  # in bytes
    lanes: tuple[int, ...]  # the row `i` goes to `lanes[i]`, to `lanes[i + rows]`, and so on
    rows: int
    blocks: int
    packed_width: int | None = None  # of elements that lie close together in each unit, and get a byte each


@record
class TmemShift:
    """In eight columns, each lane takes the cells of the next one. The last lane of each quarter keeps its own."""

    address: Term
    blocks: int


class ProductKind(Enum):
    """Says which types the codes in an instruction descriptor stand for."""

    F16 = auto()
    TF32 = auto()
    I8 = auto()
    F8F6F4 = auto()
    MXF8F6F4 = auto()
    MXF4 = auto()
    MXF4NVF4 = auto()


@record
class BlockScales:
    """The addresses of the factors by which parts of each row of A, and of each column of B, are multiplied."""

    left: Term
    right: Term
    count: int  # for each row


@record
class TmemMatMul:
    """One thread computes `left * right + accumulator` in place. The shape and the types are known only at run time."""

    kind: ProductKind
    blocks: int
    descriptor: Term  # the instruction descriptor
    accumulator: Term  # its address
    left: Term  # a shared memory descriptor of 64 bits, or an address of 32
    right: Term  # a shared memory descriptor
    accumulates: Term
    metadata: Term | None = None  # its address, if the left factor is sparse
    scales: BlockScales | None = None
    disabled_lanes: tuple[Term, ...] = ()  # a mask for each quarter of each block
    halvings: int = 0  # of the accumulator, before it is added
    is_weight_stationary: bool = False  # which changes the layout of fewer than 128 rows
    zero_columns: Term | None = None  # the descriptor that masks and shifts the columns of the right factor


@record
class TmemFence:
    """Ties the thread's earlier work on tensor memory to its next signals, or else its later work to its past waits."""

    releases: bool


TmemAccess: TypeAlias = TmemLoad | TmemStore | TmemCopy | TmemShift | TmemMatMul
TmemStep: TypeAlias = TmemAllocate | TmemFree | TmemRelinquish | TmemAccess | TmemFence
