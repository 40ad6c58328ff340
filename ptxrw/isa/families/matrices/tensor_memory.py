"""`tcgen05`: the tensor cores that keep their accumulators in tensor memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.matrices import Fragment, FragmentLayout
from ptxrw.ir.steps import Async, Commit, Exchange, MbarrierUpdate, MemoryStore, Queue, Wait
from ptxrw.ir.tensor_memory import (
    LANE_STRIDE,
    LANES,
    QUARTER_LANES,
    QUARTERS,
    BlockScales,
    ProductKind,
    TmemAllocate,
    TmemCopy,
    TmemFence,
    TmemFree,
    TmemLoad,
    TmemMatMul,
    TmemRelinquish,
    TmemShift,
    TmemStore,
)
from ptxrw.ir.types import TYPES
from ptxrw.isa.accesses import SHARED, access_at
from ptxrw.isa.builder import NoMeaningError, StepBuilder, value_of
from ptxrw.isa.families.copies import in_each_block
from ptxrw.isa.families.mbarriers import mbarrier_at
from ptxrw.isa.families.targets import TENSOR_MEMORY
from ptxrw.isa.forms import Form, OperandShape, Spelling
from ptxrw.isa.lanes import WARP_EFFECTS
from ptxrw.isa.operands import Address, Vector
from ptxrw.isa.table import instruction, requires, trait
from ptxrw.terms import floats
from ptxrw.terms.term import Term, any_of, concat, constant, select

_EFFECTS = WARP_EFFECTS | Effect.READS_MEMORY | Effect.WRITES_MEMORY | Effect.OTHER
_COLUMN_COUNTS = (32, 64, 128, 256, 512)
_GROUP = "cta_group::1|cta_group::2"
_REPEATS = "x1|x2|x4|x8|x16|x32|x64|x128"
_DOWN = LANE_STRIDE
# What each bit of a thread's number adds to its address, the offsets of its registers, and the columns of one repeat.
_FRAGMENTS = {
    "32x32b": ((_DOWN, 2 * _DOWN, 4 * _DOWN, 8 * _DOWN, 16 * _DOWN), (0,), 1),
    "16x32bx2": ((_DOWN, 2 * _DOWN, 4 * _DOWN, 8 * _DOWN), (0,), 1),  # an operand gives the last stride
    "16x64b": ((8 * _DOWN, 1, _DOWN, 2 * _DOWN, 4 * _DOWN), (0,), 2),
    "16x128b": ((1, 2, _DOWN, 2 * _DOWN, 4 * _DOWN), (0, 8 * _DOWN), 4),
    "16x256b": ((2, 4, _DOWN, 2 * _DOWN, 4 * _DOWN), (0, 1, 8 * _DOWN, 8 * _DOWN + 1), 8),
}
_SHAPES = "|".join(_FRAGMENTS)
_SHAPE = f"sync aligned {_SHAPES} {_REPEATS}"
_COPY_SHAPES = "128x256b|4x256b|128x128b|64x128b|32x128b"
_SPREADS = "warpx2::02_13|warpx2::01_23|warpx4"
_KINDS = "|".join(f"kind::{kind}" for kind in ("f16", "tf32", "f8f6f4", "i8", "ti16", "mxf8f6f4", "mxf4", "mxf4nvf4"))
_SCALES = "scale_vec::1X|scale_vec::2X|scale_vec::4X|scale_vec::8X|block16|block32"
_SCALE_COUNTS: dict[ProductKind, dict[str | None, int]] = {
    ProductKind.MXF8F6F4: {None: 1, "scale_vec::1X": 1, "block32": 1},
    ProductKind.MXF4: {None: 2, "scale_vec::2X": 2, "block32": 2},
    ProductKind.MXF4NVF4: {"scale_vec::2X": 2, "block32": 2, "scale_vec::4X": 4, "block16": 4},
}
_FENCES = "fence::before_thread_sync|fence::after_thread_sync"
_MOST_HALVINGS = 15
_WITHOUT_MEANING = "exclusive|spcompress|kind::ti16|decompress::lut::b|sync_restrict::shared::read::mma::a"


def _form(modifiers: str, operands: str | Callable[[Spelling], str] = "") -> Form:
    return Form(f"tcgen05 {modifiers}", operands, TENSOR_MEMORY, effects=_EFFECTS, approximate=True)


def _blocks(builder: StepBuilder) -> int:
    return 2 if "cta_group::2" in builder.spelling else 1


def _refuse_later_forms(builder: StepBuilder) -> None:
    if builder.spelling.choice(_WITHOUT_MEANING):
        raise NoMeaningError


def _address(builder: StepBuilder, index: int) -> Term:
    return builder.address(index).resized(32)


def _meet(builder: StepBuilder) -> None:
    """A warp acts as one, so what one of its lanes has waited for holds for all."""
    builder.do(Exchange(constant(-1, WARP_SIZE), builder.result(WARP_SIZE), orders_memory=True, aligned=True))


@instruction(_form(f"alloc {{exclusive}} {_GROUP} sync aligned {{{SHARED}}} b32", "[], u32"))
def allocate(builder: StepBuilder) -> None:
    _refuse_later_forms(builder)
    address = builder.result(32)
    _meet(builder)
    builder.do(TmemAllocate(builder.read(1), address, _blocks(builder)))
    builder.do(MemoryStore(replace(access_at(builder, 0, 4), within_block=True), (address,)))


@instruction(_form(f"dealloc {{exclusive}} {_GROUP} sync aligned b32", "u32, u32"))
def free(builder: StepBuilder) -> None:
    _refuse_later_forms(builder)
    _meet(builder)
    builder.do(TmemFree(builder.read(0), builder.read(1)))


@instruction(_form(f"relinquish_alloc_permit {_GROUP} sync aligned"))
def relinquish(builder: StepBuilder) -> None:
    _meet(builder)
    builder.do(TmemRelinquish())


def _repeats(spelling: Spelling) -> int:
    return int((spelling.choice(_REPEATS) or "x1")[1:])


def _data(spelling: Spelling) -> str:
    return f"{{b32*{_repeats(spelling) * len(_FRAGMENTS[spelling.choice(_SHAPES) or '32x32b'][1])}}}"


def _load_operands(spelling: Spelling) -> str:
    data = "any, any" if "spcompress" in spelling else _data(spelling)
    reduced = ", any" if "red" in spelling else ""
    return f"{data}{reduced} = [], imm?"


def _layout(builder: StepBuilder, *, in_halves: bool) -> FragmentLayout:
    """Where a register is the low halves of two neighbouring cells, every distance in columns is doubled."""
    strides, firsts, columns = _FRAGMENTS[builder.spelling.choice(_SHAPES) or "32x32b"]
    offsets = tuple(first + repeat * columns for repeat in range(_repeats(builder.spelling)) for first in firsts)
    if in_halves:
        strides = tuple(stride + stride % LANE_STRIDE for stride in strides)
        offsets = tuple(offset + offset % LANE_STRIDE + half for offset in offsets for half in range(2))
    constants = [index for index, role in enumerate(builder.roles) if role.shape is OperandShape.CONSTANT]
    layout = FragmentLayout(QUARTER_LANES, LANE_STRIDE, (*strides, *map(builder.constant, constants)), offsets)
    if layout.threads != WARP_SIZE or min(layout.strides) < 0:
        raise NoMeaningError
    return layout


@instruction(
    _form(
        f"ld {{red}} {{spcompress}} {_SHAPE} {{pack::16b}} {{min|max}} {{sp::2:4}} {{abs}} {{NaN}} "
        "b32|u32|s32|f32 {b2}",
        _load_operands,
    )
)
def load(builder: StepBuilder) -> None:
    """The ISA respects a true dependency on the results, so they are assigned at once."""
    _refuse_later_forms(builder)
    packs, reduces = "pack::16b" in builder.spelling, "red" in builder.spelling
    layout = _layout(builder, in_halves=packs)
    cells = tuple(builder.result(16 if packs else 32) for _ in layout.offsets)
    _meet(builder)
    builder.do(Async(Queue.TMEM_LOAD, (TmemLoad(_address(builder, 1 + reduces), Fragment(layout, cells)),)))
    words = [concat(cells[low : low + 2]) for low in range(0, len(cells), 2)] if packs else list(cells)
    builder.write_vector(0, words)
    if reduces:
        builder.write(1, _extreme(builder.spelling, words))


def _extreme(spelling: Spelling, words: list[Term]) -> Term:
    if not spelling.choice("min|max"):
        raise NoMeaningError
    if not spelling.is_float:
        precedes = partial(Term.less if "min" in spelling else Term.greater, signed=spelling.type.signed)
        return reduce(lambda a, b: select(precedes(a, b), a, b), words)
    choose = partial(floats.minimum if "min" in spelling else floats.maximum, floats.F32)
    chosen = reduce(choose, (floats.absolute(floats.F32, word) if "abs" in spelling else word for word in words))
    if "NaN" in spelling:
        return select(~any_of(floats.is_nan(floats.F32, word) for word in words), chosen, floats.F32.nan)
    return chosen


@instruction(_form(f"st {_SHAPE} {{unpack::16b}} b32", lambda spelling: f"[], imm?, {_data(spelling)}"))
def store(builder: StepBuilder) -> None:
    unpacks, words = "unpack::16b" in builder.spelling, builder.read_vector(len(builder.operands) - 1)
    cells = tuple(cell for word in words for cell in word.split(16 if unpacks else 32))
    fragment = Fragment(_layout(builder, in_halves=unpacks), cells)
    _meet(builder)
    builder.do(Async(Queue.TMEM_STORE, (TmemStore(_address(builder, 0), fragment),)))


@instruction(_form("wait::ld|wait::st sync aligned"))
def wait(builder: StepBuilder) -> None:
    queue = Queue.TMEM_LOAD if "wait::ld" in builder.spelling else Queue.TMEM_STORE
    builder.do(Commit(queue))
    builder.do(Wait(queue, pending=0))
    _meet(builder)


@instruction(_form(_FENCES))
def fence(builder: StepBuilder) -> None:
    builder.do(TmemFence(releases="fence::before_thread_sync" in builder.spelling))


@instruction(_form(f"cp {_GROUP} {_COPY_SHAPES} {{{_SPREADS}}} {{b8x16}} {{b6x16_p32|b4x16_p64}}", "[], b64"))
def copy(builder: StepBuilder) -> None:
    spelling = builder.spelling
    rows, bits = map(int, (spelling.choice(_COPY_SHAPES) or "").removesuffix("b").split("x"))
    packed_width = 6 if "b6x16_p32" in spelling else 4 if "b4x16_p64" in spelling else None
    lanes = _lanes_of_rows(rows, spelling.choice(_SPREADS))
    step = TmemCopy(_address(builder, 0), builder.read(1), bits // 8, lanes, rows, _blocks(builder), packed_width)
    builder.do(Async(Queue.TENSOR_CORE, (step,)))


def _lanes_of_rows(rows: int, spread: str | None) -> tuple[int, ...]:
    match rows, spread:
        case 4, None:
            return tuple(range(0, LANES, QUARTER_LANES))
        case 64, "warpx2::01_23":
            return tuple(quarter * QUARTER_LANES + lane for quarter in (0, 2, 1, 3) for lane in range(QUARTER_LANES))
        case (128, None) | (64, "warpx2::02_13") | (32, "warpx4"):
            return tuple(range(LANES))
    raise NoMeaningError


@instruction(_form(f"shift {_GROUP} down", "[]"))
def shift(builder: StepBuilder) -> None:
    builder.do(Async(Queue.TENSOR_CORE, (TmemShift(_address(builder, 0), _blocks(builder)),)))


@instruction(
    _form(
        f"commit {_GROUP} mbarrier::arrive::one {{{SHARED}}} {{sync_restrict::shared::read::mma::a}} "
        "{multicast::cluster|multicast::cluster::16b|multicast::cluster::32b} b64",
        "[], any?",
    )
)
def commit(builder: StepBuilder) -> None:
    _refuse_later_forms(builder)
    mbarriers = [replace(mbarrier_at(builder, 0), order="release", scope="cluster", within_block=False)]
    if len(builder.operands) > 1:
        blocks = value_of(builder.operands[1], TYPES["b32" if "multicast::cluster::32b" in builder.spelling else "b16"])
        mbarriers = [there for (there,) in in_each_block(blocks, *mbarriers)]
    zero, one = constant(0, 32), constant(1, 32)
    for mbarrier in mbarriers:
        builder.do(Commit(Queue.TENSOR_CORE, MbarrierUpdate(mbarrier, zero, zero, arrivals=one)))


def _collector(*buffers: str) -> str:
    uses = ("fill", "use", "lastuse", "discard")
    return "{" + "|".join(f"collector::{buffer}::{use}" for buffer in buffers for use in uses) + "}"


class _ProductOperands:
    """Takes the operands of a product one after another. Which there are depends on the modifiers and on each other."""

    def __init__(self, builder: StepBuilder) -> None:
        self._builder, self._index = builder, 0

    @property
    def are_left(self) -> bool:
        return self._index < len(self._builder.operands)

    def next_is(self, kind: type) -> bool:
        return self.are_left and isinstance(self._builder.operands[self._index], kind)

    def _take(self) -> int:
        if not self.are_left:
            raise NoMeaningError
        self._index += 1
        return self._index - 1

    def address(self) -> Term:
        return _address(self._builder, self._take())

    def value(self, type_name: str) -> Term:
        return value_of(self._builder.operands[self._take()], TYPES[type_name])

    def words(self) -> tuple[Term, ...]:
        return tuple(value_of(element, TYPES["b32"]) for element in self._builder.elements(self._take()))

    def constant(self) -> int:
        return self._builder.constant(self._take())


@instruction(
    _form(
        f"mma {{ws}} {{sp}} {_GROUP} {_KINDS} {{block_scale}} {{{_SCALES}}} {{ashift}} {{decompress::lut::b}} "
        f"{_collector('a')} {_collector('b', 'b0', 'b1', 'b2', 'b3')}",
        "[], any, any, any, any" + ", any?" * 5,
    )
)
def multiply(builder: StepBuilder) -> None:
    """A collector only permits the hardware to reuse a factor, so each is read anew."""
    _refuse_later_forms(builder)
    spelling, operands, blocks = builder.spelling, _ProductOperands(builder), _blocks(builder)
    kind, is_stationary = ProductKind[(spelling.choice(_KINDS) or "").removeprefix("kind::").upper()], "ws" in spelling
    accumulator = operands.address()
    left = operands.address() if operands.next_is(Address) else operands.value("b64")
    right = operands.value("b64")
    metadata = operands.address() if "sp" in spelling else None
    descriptor = operands.value("b32")
    scales = _block_scales(spelling, kind, operands) if kind in _SCALE_COUNTS else None
    disabled = operands.words() if operands.next_is(Vector) else ()
    accumulates = operands.value("pred")
    zero_columns = operands.value("b64") if is_stationary and operands.are_left else None
    halvings = operands.constant() if kind in (ProductKind.F16, ProductKind.TF32) and operands.are_left else 0
    if operands.are_left or len(disabled) not in (0, QUARTERS * blocks) or not 0 <= halvings <= _MOST_HALVINGS:
        raise NoMeaningError
    if (is_stationary and (blocks == 2 or scales)) or ("ashift" in spelling and left.width != 32):
        raise NoMeaningError
    product = TmemMatMul(
        kind, blocks, descriptor, accumulator, left, right, accumulates, metadata, scales, disabled, halvings
    )
    product = replace(product, is_weight_stationary=is_stationary, zero_columns=zero_columns)
    builder.do(Async(Queue.TENSOR_CORE, (product, TmemShift(left, blocks)) if "ashift" in spelling else (product,)))


def _block_scales(spelling: Spelling, kind: ProductKind, operands: _ProductOperands) -> BlockScales:
    if (count := _SCALE_COUNTS[kind].get(spelling.choice(_SCALES))) is None:
        raise NoMeaningError
    return BlockScales(operands.address(), operands.address(), count)


@requires("tcgen05", where=lambda spelling: spelling.choice("alloc|dealloc") and "exclusive" not in spelling)
def whole_columns(builder: StepBuilder) -> None:
    columns = builder.read(1)
    builder.require_uniform(columns, "the number of columns")
    builder.require(any_of(map(columns.equals, _COLUMN_COUNTS)), "the number of columns is a power of 2 from 32 to 512")


@requires("tcgen05", where=lambda spelling: "alloc" in spelling)
def result_in_shared_memory(builder: StepBuilder) -> None:
    builder.require_space(access_at(builder, 0, 4), "shared")


@requires("tcgen05", where=lambda spelling: spelling.choice("alloc|dealloc|ld|st"))
def whole_warp(builder: StepBuilder) -> None:
    builder.require_whole_warp()


@requires("tcgen05", where=lambda spelling: spelling.choice("ld|st"))
def uniform_address(builder: StepBuilder) -> None:
    index = next(index for index, role in enumerate(builder.roles) if role.shape is OperandShape.ADDRESS)
    builder.require_uniform(builder.address(index), "its address")


@requires("tcgen05", where=lambda spelling: "shift" in spelling)
def whole_quarter(builder: StepBuilder) -> None:
    builder.require(_address(builder, 0).bits(16, 5).equals(0), "the lane of its address is a multiple of 32")


trait(Trait.HOLDS_REGISTERS | Trait.USES_DESCRIPTOR | Trait.USES_TMEM, "tcgen05")
trait(Trait.FENCES_TMEM, "tcgen05", where=lambda spelling: spelling.choice(_FENCES))
trait(Trait.USES_CLUSTER, "tcgen05", where=lambda spelling: "cta_group::2" in spelling)
