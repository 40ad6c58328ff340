"""`tcgen05`: the tensor cores that keep their accumulators in tensor memory. All are opaque."""

from collections.abc import Callable

from ptxrw.ir.effects import Effect, Trait
from ptxrw.isa.accesses import SHARED
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.targets import TENSOR_MEMORY
from ptxrw.isa.forms import Form, OperandShape, Spelling
from ptxrw.isa.lanes import WARP_EFFECTS
from ptxrw.isa.table import opaque, requires, trait
from ptxrw.terms.term import any_of

_EFFECTS = WARP_EFFECTS | Effect.READS_MEMORY | Effect.WRITES_MEMORY | Effect.OTHER
_COLUMN_COUNTS = (32, 64, 128, 256, 512)
_GROUP = "cta_group::1|cta_group::2"
_REPEATS = "x1|x2|x4|x8|x16|x32|x64|x128"
_REGISTERS_BY_SHAPE = {"16x64b": 1, "16x128b": 2, "16x256b": 4, "32x32b": 1, "16x32bx2": 1}
_SHAPE = f"sync aligned {'|'.join(_REGISTERS_BY_SHAPE)} {_REPEATS}"
_KINDS = "|".join(f"kind::{kind}" for kind in ("f16", "tf32", "f8f6f4", "i8", "ti16", "mxf8f6f4", "mxf4", "mxf4nvf4"))
_SCALES = "scale_vec::1X|scale_vec::2X|scale_vec::4X|scale_vec::8X|block16|block32"


def _collector(*buffers: str) -> str:
    uses = ("fill", "use", "lastuse", "discard")
    return "{" + "|".join(f"collector::{buffer}::{use}" for buffer in buffers for use in uses) + "}"


def _data(spelling: Spelling) -> str:
    repeats = int((spelling.choice(_REPEATS) or "x1")[1:])
    registers = next(count for shape, count in _REGISTERS_BY_SHAPE.items() if shape in spelling)
    return f"{{b32*{repeats * registers}}}"


def _load_operands(spelling: Spelling) -> str:
    data = "any, any" if "spcompress" in spelling else _data(spelling)
    reduced = ", any" if "red" in spelling else ""
    return f"{data}{reduced} = [], imm?"


def _form(modifiers: str, operands: str | Callable[[Spelling], str] = "") -> Form:
    return Form(f"tcgen05 {modifiers}", operands, TENSOR_MEMORY, effects=_EFFECTS, approximate=True)


opaque(
    _form(f"alloc {{exclusive}} {_GROUP} sync aligned {{{SHARED}}} b32", "[], u32"),
    _form(f"dealloc {{exclusive}} {_GROUP} sync aligned b32", "u32, u32"),
    _form(f"relinquish_alloc_permit {_GROUP} sync aligned"),
    _form(
        f"ld {{red}} {{spcompress}} {_SHAPE} {{pack::16b}} {{min|max}} {{sp::2:4}} {{abs}} {{NaN}} "
        "b32|u32|s32|f32 {b2}",
        _load_operands,
    ),
    _form(f"st {_SHAPE} {{unpack::16b}} b32", lambda spelling: f"[], imm?, {_data(spelling)}"),
    _form("wait::ld|wait::st sync aligned"),
    _form("fence::before_thread_sync|fence::after_thread_sync"),
    _form(
        f"cp {_GROUP} 128x256b|4x256b|128x128b|64x128b|32x128b {{warpx2::02_13|warpx2::01_23|warpx4}} "
        "{b8x16} {b6x16_p32|b4x16_p64}",
        "[], b64",
    ),
    _form(f"shift {_GROUP} down", "[]"),
    _form(
        f"commit {_GROUP} mbarrier::arrive::one {{{SHARED}}} {{sync_restrict::shared::read::mma::a}} "
        "{multicast::cluster|multicast::cluster::16b|multicast::cluster::32b} b64",
        "[], any?",
    ),
    _form(
        f"mma {{ws}} {{sp}} {_GROUP} {_KINDS} {{block_scale}} {{{_SCALES}}} {{ashift}} {{decompress::lut::b}} "
        f"{_collector('a')} {_collector('b', 'b0', 'b1', 'b2', 'b3')}",
        "[], any, any, any, any" + ", any?" * 5,
    ),
)


@requires("tcgen05", where=lambda spelling: spelling.choice("alloc|dealloc") and "exclusive" not in spelling)
def whole_columns(builder: StepBuilder) -> None:
    columns = builder.read(1)
    builder.require_uniform(columns, "the number of columns")
    builder.require(any_of(map(columns.equals, _COLUMN_COUNTS)), "the number of columns is a power of 2 from 32 to 512")


@requires("tcgen05", where=lambda spelling: spelling.choice("alloc|dealloc|ld|st"))
def whole_warp(builder: StepBuilder) -> None:
    builder.require_whole_warp()


@requires("tcgen05", where=lambda spelling: spelling.choice("ld|st"))
def uniform_address(builder: StepBuilder) -> None:
    index = next(index for index, role in enumerate(builder.roles) if role.shape is OperandShape.ADDRESS)
    builder.require_uniform(builder.address(index), "its address")


trait(Trait.HOLDS_REGISTERS | Trait.USES_DESCRIPTOR, "tcgen05")
