"""`mov`: copies, and the packing and unpacking of vectors."""

from ptxrw.ir.effects import Trait
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.forms import Form
from ptxrw.isa.table import instruction, opaque, trait
from ptxrw.terms.term import concat

_WORDS = "b16|u16|s16|b32|u32|s32|f32"
_DOUBLE_WORDS = "b64|u64|s64|f64"
_MINIMUM_VERSIONS = {"b128": "8.3 sm_70"}
_PACKINGS = [(f"b{width}", f"{{b{width // count}*{count}}}") for count in (2, 4) for width in (32, 64, 128)]
_PACKINGS.append(("b16", "{b8*2}"))


@instruction(
    Form(f"mov pred|{_WORDS}|{_DOUBLE_WORDS}|b128", "{T} = {T}", minimum_versions=_MINIMUM_VERSIONS),
    Form(f"mov v2|v4 {_WORDS}", "{T} = {T}"),
    Form(f"mov v2 {_DOUBLE_WORDS}", "{T} = {T}"),
)
def move(builder: StepBuilder) -> None:
    builder.write_vector(0, builder.read_vector(1))


@instruction(*(Form(f"mov {whole}", f"T = {parts}", minimum_versions=_MINIMUM_VERSIONS) for whole, parts in _PACKINGS))
def pack(builder: StepBuilder) -> None:
    builder.write(0, concat(builder.read_vector(1)))


@instruction(*(Form(f"mov {whole}", f"{parts} = T", minimum_versions=_MINIMUM_VERSIONS) for whole, parts in _PACKINGS))
def unpack(builder: StepBuilder) -> None:
    builder.write_vector(0, builder.read(1).split(builder.type_of(0).width))


# ptxas takes one value for a whole vector, of which the ISA says nothing.
opaque(Form(f"mov v2|v4 {_WORDS}", "{T} = T"), Form(f"mov v2 {_DOUBLE_WORDS}", "{T} = T"))
trait(Trait.REPACKS, "mov|selp|prmt")
