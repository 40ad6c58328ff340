"""What the float families have in common: formats and rounding by spelling, and the modifiers around a result."""

from collections.abc import Callable
from functools import wraps

from ptxrw.ir.arithmetic import lanewise
from ptxrw.ir.types import Type, TypeKind, lane_type
from ptxrw.isa.forms import Spelling
from ptxrw.terms.floats import bits
from ptxrw.terms.floats.formats import FORMATS, Format, Rounding
from ptxrw.terms.term import Term

ROUNDINGS = "rn|rz|rm|rp"
INTEGER_ROUNDINGS = "rni|rzi|rmi|rpi"

BF16_STORAGE = "7.0 sm_80"
BF16_ARITHMETIC = "7.8 sm_90"
RUBIN = "9.4 sm_107f"


def format_of(packed: Type) -> Format:
    """Returns the format of each lane. The `p4` of a type says that its lanes are padded."""
    return FORMATS[lane_type(packed).name.removesuffix("p4")]


def gives_float(spelling: Spelling) -> bool:
    return bool(spelling.types) and spelling.type.kind is TypeKind.FLOAT


def rounding_of(spelling: Spelling) -> Rounding:
    modifier = spelling.choice(f"{ROUNDINGS}|{INTEGER_ROUNDINGS}") or "rn"
    return Rounding(modifier.removesuffix("i"))


def lanes_of(packed: Type, value: Term) -> list[Term]:
    return value.split(packed.lane_width)


def flushed(spelling: Spelling, form: Format, value: Term) -> Term:
    return bits.flush(form, value) if "ftz" in spelling else value


def clamped(spelling: Spelling, form: Format, value: Term) -> Term:
    if "sat" in spelling:
        return bits.saturate(form, value)
    if "relu" in spelling:
        return bits.rectify(form, value)
    return bits.without_negative_zero(form, value) if "pzo" in spelling else value


def lane_by_lane(on_lane: Callable[..., Term]) -> Callable[..., Term]:
    """Makes a formula of `on_lane(spelling, format, *operands)`, with `.ftz`, `.sat` and `.relu` done around it."""

    @wraps(on_lane)
    def formula(spelling: Spelling, *operands: Term) -> Term:
        form = format_of(spelling.type)

        def one_lane(*lane: Term) -> Term:
            result = on_lane(spelling, form, *(flushed(spelling, form, operand) for operand in lane))
            return clamped(spelling, form, flushed(spelling, form, result))

        return lanewise(spelling.type, one_lane, *operands)

    return formula
