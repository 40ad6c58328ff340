"""Copies through tensor maps. ptxas changes a map with ordinary stores, so maps are in the hardware's encoding."""

from dataclasses import replace

from ptxrw.ir.effects import Trait
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Access, Async, Fence, MemoryLoad, Queue, TensorCopy
from ptxrw.ir.tensors import MAP_PROXY, TILE_ALIGNMENT, TensorMode
from ptxrw.isa.families.mbarriers import bytes_landed
from ptxrw.launch.tensor_maps import MAP_ALIGNMENT, MAP_SIZE
from ptxrw.sass.active_lanes import is_first_lane, uniform_words
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.families.copies import REDUCTIONS, receivers
from ptxrw.sass.families.mbarriers import mbarrier_at
from ptxrw.sass.forms import SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.term import Term, concat, constant

_RANKS = "1D|2D|3D|4D|5D"
_MODES = f"{_RANKS} {{IM2COL}}"
_OFFSET_BITS = 16  # of all the offsets of im2col together
_TRAITS = Trait.USES_HANDLE | Trait.USES_TENSOR_MAP


def _rank(builder: SassBuilder) -> int:
    return int((builder.mnemonic.choice(_RANKS) or "")[0])


def _copy(builder: SassBuilder, tile: Term, coordinates: list[Term], *, is_load: bool) -> TensorCopy:
    """Fetches the map, whose address is the second operand."""
    mode = TensorMode.IM2COL if builder.mnemonic.has("IM2COL") else TensorMode.TILED
    if mode is TensorMode.IM2COL and _rank(builder) < 3:
        raise NoMeaningError
    issues, words = is_first_lane(builder), tuple(builder.result(ADDRESS_WIDTH) for _ in range(MAP_SIZE // 8))
    whole_map = Access("generic", concat(uniform_words(builder, 1, 2)), MAP_SIZE, MAP_ALIGNMENT, when=issues)
    builder.do(MemoryLoad(whole_map, words))
    access = Access("shared", tile.resized(ADDRESS_WIDTH), 0, TILE_ALIGNMENT, when=issues, within_block=not is_load)
    return TensorCopy(words, _rank(builder), mode, tuple(coordinates), access, is_load, is_native=True)


@instruction(SassForm(f"UTMALDG {_MODES} {{MULTICAST}}", "[], [], r?, []?"), traits=_TRAITS)
def load_box(builder: SassBuilder) -> None:
    """The third operand holds the offsets of im2col, and above them the mask of a multicast."""
    tile, mbarrier, *coordinates = uniform_words(builder, 0, 2 + _rank(builder))
    copy = _copy(builder, tile, coordinates, is_load=True)
    has_extras = builder.mnemonic.choice("IM2COL|MULTICAST")
    offsets, blocks = (builder.read(2) if has_extras else constant(0, 32)).split(_OFFSET_BITS)
    if copy.mode is TensorMode.IM2COL:
        count = copy.rank - 2
        width = _OFFSET_BITS // count
        copy = replace(copy, offsets=tuple(offsets.bits(width * each, width).resized(16) for each in range(count)))
    for there, signalled in receivers(builder, blocks, copy.tile, replace(mbarrier_at(mbarrier), when=copy.tile.when)):
        size = builder.result(32)
        builder.do(Async(Queue.BULK, (replace(copy, tile=there, size=size),), bytes_landed(signalled, size)))


@instruction(
    SassForm(f"UTMASTG {_MODES}", "[], [], []?"),
    SassForm(f"UTMAREDG {_MODES} {REDUCTIONS}", "[], [], []?"),
    traits=_TRAITS,
)
def store_box(builder: SassBuilder) -> None:
    tile, *coordinates = uniform_words(builder, 0, 1 + _rank(builder))
    copy, reduction = _copy(builder, tile, coordinates, is_load=False), builder.mnemonic.choice(REDUCTIONS)
    builder.do(Async(Queue.BULK, (replace(copy, reduction=reduction and reduction.lower()),)))


@instruction(SassForm(f"UTMAPF L2 {_MODES}", "[], [], r?, []?"), SassForm("UTMACCTL PF", "[]"))
def prefetch_box_or_map(builder: SassBuilder) -> None:
    """A prefetch changes nothing that a thread can see."""


@instruction(SassForm("CCTL E C LDCU IV DEEP", "[]"))
def invalidate_constants(builder: SassBuilder) -> None:
    """From sm_100 on it comes before `UTMACCTL.IV`, which stands for both."""


@instruction(SassForm("UTMACCTL IV", "[]"))
def invalidate_map(builder: SassBuilder) -> None:
    """It drops a map from the cache. The release of a map has no instruction of its own, so this stands for both."""
    builder.do(Fence("release", "gpu", MAP_PROXY))
    builder.do(Fence("acquire", "gpu", MAP_PROXY, address=concat(uniform_words(builder, 0, 2))))
