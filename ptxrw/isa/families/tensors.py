"""Copies through tensor maps, and the instructions that make maps.

The forms are wider than what ptxas accepts, so each meaning picks its operands out, and has none for the rest.
"""

from collections.abc import Iterator
from dataclasses import replace

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Trait
from ptxrw.ir.spaces import ADDRESS_WIDTH, BLOCK_SHARED_STRIDE, Space
from ptxrw.ir.steps import Access, Async, Exchange, Fence, MapUpdate, MemoryLoad, MemoryStore, Queue, TensorCopy
from ptxrw.ir.symbols import Special, content
from ptxrw.ir.tensors import MAP_PROXY, TILE_ALIGNMENT, TensorMode
from ptxrw.ir.types import TYPES
from ptxrw.isa.accesses import SCOPES, SHARED, access_at
from ptxrw.isa.builder import NoMeaningError, StepBuilder, value_of
from ptxrw.isa.families.copies import COUNTS_BYTES, in_each_block
from ptxrw.isa.families.mbarriers import bytes_landed, mbarrier_at
from ptxrw.isa.families.targets import BLACKWELL
from ptxrw.isa.families.transfers import CACHE, MULTICAST, RANKS, REDUCTION, ROUTE, SPACE, TENSOR, loose_form
from ptxrw.isa.forms import Spelling
from ptxrw.isa.operands import Address, Operand, Vector
from ptxrw.isa.table import instruction, requires, trait
from ptxrw.launch.tensor_maps import MAP_ALIGNMENT, MAP_FIELDS, MAP_SIZE, SIGNATURE, MapField
from ptxrw.syntax.tree import Integer
from ptxrw.terms.term import Term, constant

_MODES = {
    "tile": TensorMode.TILED,
    "tile::gather4": TensorMode.FOUR_ROWS,
    "tile::scatter4": TensorMode.FOUR_ROWS,
    "im2col": TensorMode.IM2COL,
    "im2col_no_offs": TensorMode.IM2COL,
    "im2col::w": TensorMode.WIDE,
    "im2col::w::128": TensorMode.WIDE_128,
}
_REPLACEABLE = (
    "global_address|rank|box_dim|global_dim|global_stride|element_stride|elemtype|interleave_layout|swizzle_mode"
    "|swizzle_atomicity|fill_mode"
)
_MULTICASTS = "multicast::cluster|multicast::cluster::16b"
_COMMON = f"async|bulk|tensor|{RANKS}|{SPACE}|tile|L2::cache_hint"
_OF_LOADS = f"{COUNTS_BYTES}|{_MULTICASTS}|cta_group::1|cta_group::2|tile::gather4|im2col|im2col::w|im2col::w::128"
_OF_STORES = f"bulk_group|reduce|{REDUCTION}|tile::scatter4|im2col_no_offs"


def _is_load(spelling: Spelling) -> bool:
    return "bulk_group" not in spelling


@instruction(
    loose_form(f"cp async bulk {TENSOR} {ROUTE} {MULTICAST}", "8.0 sm_90"),
    loose_form(f"cp reduce async bulk {TENSOR} {ROUTE} {REDUCTION}", "8.0 sm_90"),
)
def tensor_copy(builder: StepBuilder) -> None:
    spelling = builder.spelling
    is_load, spaces = _is_load(spelling), [each for each in spelling.modifiers if each in SPACE.split("|")]
    known = f"{_COMMON}|{_OF_LOADS if is_load else _OF_STORES}".split("|")
    is_routed = [each == "global" for each in spaces] == [not is_load, is_load]
    if not set(spelling.modifiers) <= set(known) or not is_routed or len(builder.operands) < 2 + is_load:
        raise NoMeaningError
    rank, mode = int((spelling.choice(RANKS) or "")[0]), _MODES[spelling.choice("|".join(_MODES)) or "tile"]
    if rank != 2 if mode is TensorMode.FOUR_ROWS else rank < 3 and mode is not TensorMode.TILED:
        raise NoMeaningError
    coordinates = _coordinates(builder.operands[is_load], 5 if mode is TensorMode.FOUR_ROWS else rank)
    tile = replace(access_at(builder, 0 if is_load else 1, 0, "shared"), alignment=TILE_ALIGNMENT)
    copy = TensorCopy(_fetched_map(builder, int(is_load)), rank, mode, coordinates, tile, is_load)
    if is_load:
        _load(builder, copy)
    else:
        builder.do(Async(Queue.BULK, (replace(copy, reduction=spelling.choice(REDUCTION)),)))


def _coordinates(operand: Operand, count: int) -> tuple[Term, ...]:
    if not isinstance(operand, Address) or len(operand.rest) != 1:
        raise NoMeaningError
    return _values(operand.rest[0], count, "s32")


def _values(operand: Operand | None, count: int, type_name: str) -> tuple[Term, ...]:
    items = operand.items if isinstance(operand, Vector) else (operand,)
    if operand is None or len(items) != count:
        raise NoMeaningError
    return tuple(value_of(item, TYPES[type_name]) for item in items if item is not None)


def _map_at(builder: StepBuilder, index: int, space: Space | None = None) -> Access:
    return replace(access_at(builder, index, MAP_SIZE, space), alignment=MAP_ALIGNMENT)


def _fetched_map(builder: StepBuilder, index: int) -> tuple[Term, ...]:
    words = tuple(builder.result(ADDRESS_WIDTH) for _ in range(8 * MAP_SIZE // ADDRESS_WIDTH))
    builder.do(MemoryLoad(replace(_map_at(builder, index, "generic"), within_block=False), words))
    return words


def _load(builder: StepBuilder, copy: TensorCopy) -> None:
    further = iter(builder.operands[3:])
    if copy.mode not in (TensorMode.TILED, TensorMode.FOUR_ROWS):
        count = copy.rank - 2 if copy.mode is TensorMode.IM2COL else 2
        copy = replace(copy, offsets=_values(next(further, None), count, "u16"))
    for tile, mbarrier in _receivers(builder, copy.tile, further):
        size = builder.result(32)
        builder.do(Async(Queue.BULK, (replace(copy, tile=tile, size=size),), bytes_landed(mbarrier, size)))


def _receivers(builder: StepBuilder, tile: Access, further: Iterator[Operand]) -> Iterator[tuple[Access, Access]]:
    """Yields each tile that a load fills, with the mbarrier that counts its bytes."""
    is_paired = "cta_group::2" in builder.spelling
    named = mbarrier_at(builder, 2, "shared")
    named = replace(named, within_block=named.within_block and not is_paired)
    if not builder.spelling.choice(_MULTICASTS):
        yield tile, named
        return
    (blocks,) = _values(next(further, None), 1, "b16")
    for there, mbarrier in in_each_block(blocks, tile, named):
        # In a pair, the signal goes to the block whose rank is odd or even as that of the named mbarrier is.
        paired = mbarrier.address & ~BLOCK_SHARED_STRIDE | named.address & BLOCK_SHARED_STRIDE
        yield there, replace(mbarrier, address=paired) if is_paired else mbarrier


@instruction(loose_form(f"cp async bulk prefetch {TENSOR} L2 global {CACHE}", "8.0 sm_90"))
def prefetch_box(builder: StepBuilder) -> None:
    """A prefetch changes nothing that a thread can see."""


@instruction(
    loose_form(f"tensormap replace tile {_REPLACEABLE} {{{SPACE}}} b1024 b32|b64", f"8.3 sm_90a | {BLACKWELL}")
)
def replace_field(builder: StepBuilder) -> None:
    field = MAP_FIELDS[builder.spelling.choice(_REPLACEABLE) or ""]
    match builder.operands:
        case (_, given) if field.count == 1:
            index = 0
        case (_, Integer(index), given) if field.count > 1 and 0 <= index < field.count:
            pass
        case _:
            raise NoMeaningError
    _set_field(builder, field, index, value_of(given, TYPES["b64" if field.size == 8 else "b32"]) - field.bias)
    _set_field(builder, MAP_FIELDS["signature"], 0, constant(SIGNATURE, 32))


def _set_field(builder: StepBuilder, field: MapField, index: int, value: Term) -> None:
    whole = _map_at(builder, 0)
    address = whole.address + field.offset + index * field.size
    access = replace(whole, address=address, size=field.size, alignment=field.size)
    builder.do(MapUpdate(MemoryStore(access, (value.resized(8 * field.size),))))


@instruction(
    loose_form(
        f"tensormap cp_fenceproxy global {SHARED} {MAP_PROXY} release {SCOPES} sync aligned", "8.3 sm_90", "[], [], imm"
    )
)
def publish_map(builder: StepBuilder) -> None:
    """The warp meets, each lane copies a word of the map, and the warp meets again to release all of them."""
    size, lane = MAP_SIZE // WARP_SIZE, content(Special("%laneid", TYPES["u32"])).resized(ADDRESS_WIDTH)
    target, source = (
        replace(whole, address=whole.address + lane * size, size=size, alignment=size)
        for whole in (_map_at(builder, 0, "global"), _map_at(builder, 1, "shared"))
    )
    word, everyone = builder.result(8 * size), constant(-1, WARP_SIZE)
    builder.do(Exchange(everyone, builder.result(WARP_SIZE), orders_memory=True, aligned=True))
    builder.do(MemoryLoad(source, (word,)))
    builder.do(MapUpdate(MemoryStore(replace(target, within_block=False), (word,))))
    builder.do(Exchange(everyone, builder.result(WARP_SIZE), orders_memory=True, aligned=True))
    builder.do(Fence("release", builder.spelling.choice(SCOPES), MAP_PROXY))


@requires("cp", where=lambda spelling: "tensor" in spelling and "prefetch" not in spelling)
def aligned_tile_and_visible_map(builder: StepBuilder) -> None:
    tile, tensor = (0, 1) if _is_load(builder.spelling) else (1, 0)
    if len(builder.operands) > 1:
        builder.require_alignment(access_at(builder, tile, 0, "shared"), TILE_ALIGNMENT, "its tile")
        builder.require_space(_map_at(builder, tensor, "generic"), "global", "const", "param")


@requires("tensormap", where=lambda spelling: "replace" in spelling)
def map_in_memory(builder: StepBuilder) -> None:
    builder.require_space(access_at(builder, 0, 0), "global", "shared")
    builder.require_alignment(access_at(builder, 0, 0), MAP_ALIGNMENT, "its map")


@requires("tensormap", where=lambda spelling: "cp_fenceproxy" in spelling)
def whole_warp_and_aligned_maps(builder: StepBuilder) -> None:
    builder.require_whole_warp()
    builder.require_alignment(_map_at(builder, 0, "global"), MAP_ALIGNMENT, "its target")


trait(Trait.USES_HANDLE, "tensormap")
trait(Trait.USES_HANDLE | Trait.USES_TENSOR_MAP, where=lambda spelling: "tensor" in spelling)
