"""`mov`: copies, and the packing and unpacking of vectors."""

from ptxrw.isa.forms import Form
from ptxrw.isa.state import StepBuilder
from ptxrw.isa.table import instruction, opaque
from ptxrw.terms.term import concat

_WORDS = "b16|u16|s16|b32|u32|s32|f32"
_DOUBLE_WORDS = "b64|u64|s64|f64"
_FLOORS = {"b128": "8.3 sm_70"}
_PACKINGS = [(f"b{width}", f"{{b{width // count}*{count}}}") for count in (2, 4) for width in (32, 64, 128)]
_PACKINGS.append(("b16", "{b8*2}"))


@instruction(
    Form(f"mov pred|{_WORDS}|{_DOUBLE_WORDS}|b128", "{T} = {T}", floors=_FLOORS),
    Form(f"mov v2|v4 {_WORDS}", "{T} = {T}"),
    Form(f"mov v2 {_DOUBLE_WORDS}", "{T} = {T}"),
)
def move(state: StepBuilder) -> None:
    state.write_vector(0, state.read_vector(1))


@instruction(*(Form(f"mov {whole}", f"T = {parts}", floors=_FLOORS) for whole, parts in _PACKINGS))
def pack(state: StepBuilder) -> None:
    state.write(0, concat(state.read_vector(1)))


@instruction(*(Form(f"mov {whole}", f"{parts} = T", floors=_FLOORS) for whole, parts in _PACKINGS))
def unpack(state: StepBuilder) -> None:
    state.write_vector(0, state.read(1).split(state.type_of(0).width))


# ptxas takes one value for a whole vector, of which the ISA says nothing.
opaque(Form(f"mov v2|v4 {_WORDS}", "{T} = T"), Form(f"mov v2 {_DOUBLE_WORDS}", "{T} = T"))
