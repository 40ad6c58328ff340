"""Moves and selections, between registers, predicates and the constant banks."""

from ptxrw.ir.effects import Trait
from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.steps import Assign
from ptxrw.ir.symbols import Register, content
from ptxrw.sass.accesses import data_width, extended
from ptxrw.sass.builder import SassBuilder
from ptxrw.sass.forms import SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.term import concat, select

_PREDICATES = 7
_BYTES = {(): 0, ("B1",): 8, ("B2",): 16, ("B3",): 24}


@instruction(SassForm("MOV|UMOV {64}", "r = v"), traits=Trait.REPACKS)
def move(builder: SassBuilder) -> None:
    builder.write(0, builder.read(1, 64 if builder.mnemonic.has("64") else 32))


@instruction(SassForm("SEL|USEL {64}", "r = v, v, p"), traits=Trait.REPACKS)
def choose(builder: SassBuilder) -> None:
    width = 64 if builder.mnemonic.has("64") else 32
    builder.write(0, select(builder.read(3), builder.read(1, width), builder.read(2, width)))


@instruction(SassForm("LDC|ULDC|LDCU {U8|S8|U16|S16|64|128}", "r = v"))
def load_constant(builder: SassBuilder) -> None:
    builder.write(0, extended(builder.mnemonic, builder.read(1, data_width(builder.mnemonic))))


@instruction(SassForm("R2UR", "r = r"), traits=Trait.REPACKS)
def make_uniform(builder: SassBuilder) -> None:
    """The warp has one uniform register, which holds every thread's value only if they agree."""
    builder.require_uniform(builder.read(1), "the value for a uniform register")
    builder.write(0, builder.read(1))


def _predicates(builder: SassBuilder, bits: int) -> dict[int, Register]:
    """Returns the predicates that a mask names, by their numbers."""
    if bits >> _PREDICATES:
        raise NoMeaningError
    file = "UP" if builder.mnemonic.startswith("U") else "P"
    numbers = (number for number in range(_PREDICATES) if bits >> number & 1)
    return {number: builder.scope.register(f"{file}{number}", "pred") for number in numbers}


@instruction(SassForm("P2R {B1|B2|B3}", "r = PR, r, i"), SassForm("UP2UR {B1|B2|B3}", "r = UPR, r, i"))
def pack_predicates(builder: SassBuilder) -> None:
    bits, start = builder.read(2).split(1), _BYTES[builder.mnemonic.modifiers]
    for number, predicate in _predicates(builder, builder.constant(3)).items():
        bits[start + number] = content(predicate)
    builder.write(0, concat(bits))


@instruction(SassForm("R2P", "PR = r, i"), SassForm("UR2UP", "UPR = r, i"))
def unpack_predicates(builder: SassBuilder) -> None:
    source = builder.operand(1)
    if source.sign or source.is_absolute or source.suffixes not in _BYTES:
        raise NoMeaningError
    for number, predicate in _predicates(builder, builder.constant(2)).items():
        builder.do(Assign(predicate, builder.bare(1).bit(_BYTES[source.suffixes] + number)))
