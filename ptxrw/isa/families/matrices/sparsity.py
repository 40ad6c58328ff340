"""The metadata of a sparse product, which says where the elements of A lie in its rows.

A register of it describes four words of two rows, eight apart, if the elements have 16 or 32 bits. Otherwise it
describes four words of one row. So one, two or all of a group's four lanes give theirs, and the selector says which.
"""

from ptxrw.ir.matrices import Fragment, FragmentLayout
from ptxrw.isa.builder import NoMeaningError, StepBuilder
from ptxrw.isa.families.matrices.fragments import GROUP_SIZE, TILE, MatrixShape, warp_strides
from ptxrw.isa.forms import Spelling
from ptxrw.isa.lanes import lane_id
from ptxrw.terms.term import Term, all_of

_DESCRIBED_BITS = 256  # of a dense row, by one cell


def _cells_in_row(spelling: Spelling) -> int:
    return MatrixShape.of(spelling).depth * spelling.types[1].width // _DESCRIBED_BITS


def _givers(spelling: Spelling, selector: int) -> range:
    """Returns the lanes of each group whose metadata counts."""
    count = _cells_in_row(spelling) * (1 if spelling.types[1].width >= 16 else 2)
    first = selector * count
    if not 0 <= first < first + count <= GROUP_SIZE:
        raise NoMeaningError
    return range(first, first + count)


def metadata_of(builder: StepBuilder, index: int, warps: int = 1) -> Fragment:
    """Reads the metadata at that operand, and the selector at the next."""
    return metadata_fragment(builder.spelling, builder.read(index), builder.constant(index + 1), warps)


def metadata_fragment(spelling: Spelling, metadata: Term, selector: int, warps: int) -> Fragment:
    cells = _cells_in_row(spelling)
    lower_band, further = TILE * cells, cells - 1
    has_two_rows = spelling.types[1].width >= 16
    members, offsets = ((further, 0), (0, lower_band)) if has_two_rows else ((lower_band, further), (0,))
    strides = (*members, cells, 2 * cells, 4 * cells, *warp_strides(warps, 2 * lower_band))
    layout = FragmentLayout(2 * TILE * warps, cells, strides, offsets, owner=_givers(spelling, selector).start)
    return Fragment(layout, tuple(metadata.split(32 // len(offsets))))


def require_valid_metadata(builder: StepBuilder, index: int) -> None:
    givers, member = _givers(builder.spelling, builder.constant(index + 1)), lane_id().bits(0, 2).resized(32)
    is_ordered, is_tf32 = "sp::ordered_metadata" in builder.spelling, "tf32" in builder.spelling

    def is_valid(pair: Term) -> Term:
        low, high = pair.split(2)
        if is_tf32:
            return pair.equals(0b0100) | pair.equals(0b1110)
        return low.less(high) if is_ordered else ~low.equals(high)

    rule = "0b0100 or 0b1110" if is_tf32 else "two ascending indices" if is_ordered else "two different indices"
    is_giver = (member - givers.start).less(len(givers))
    builder.require(
        ~is_giver | all_of(map(is_valid, builder.read(index).split(4))), f"each four bits of its metadata are {rule}"
    )
