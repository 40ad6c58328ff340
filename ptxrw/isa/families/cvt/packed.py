"""Conversions to and from pairs and quartets of narrow floats, and those of f32 with the modifiers that came with them.

The first source always lands in the highest lane.
"""

from collections.abc import Sequence
from functools import partial

from ptxrw.ir.symbols import Register
from ptxrw.ir.types import TypeKind
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.families.cvt import packed as lanes
from ptxrw.isa.families.targets import BLACKWELL
from ptxrw.isa.float_modifiers import BF16_ARITHMETIC, BF16_STORAGE, RUBIN, clamped, format_of, lanes_of, rounding_of
from ptxrw.isa.forms import BoundInstruction, Form, Spelling
from ptxrw.isa.table import computes, instruction, opaque
from ptxrw.terms.floats import arithmetic, bits
from ptxrw.terms.floats.conversion import convert, from_integer, narrow, round_to_tf32, to_integer
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, TF32, UE8M0, Format, Integers
from ptxrw.terms.floats.stochastic import shared_random_bits
from ptxrw.terms.term import Term, concat, constant, select

# An s2f6 is a signed byte that counts sixty-fourths.
_FIXED_POINT_TYPE = "s2f6x2"
_BYTE = Integers(8, signed=True)
_FIXED_POINT_PLACES = 6


def narrowed(spelling: Spelling, value: Term, scale: Term | None = None) -> Term:
    source = format_of(spelling.types[1])
    if spelling.type.name == _FIXED_POINT_TYPE:
        return _to_fixed_point(spelling, _divided(source, value, scale))
    target, rounding, finite = format_of(spelling.type), rounding_of(spelling), "satfinite" in spelling
    if target is TF32 and "relu" not in spelling and "pzo" not in spelling:
        return round_to_tf32(value, None if "rna" in spelling else rounding, finite=finite)
    if target is F16 or target is BF16:
        result = convert(source, target, value, rounding)
        result = bits.clamp_to_finite(target, result) if finite else result
    elif scale is None:
        result = narrow(F32, target, convert(source, F32, value), rounding, finite=finite)
    else:
        result = narrow(F64, target, _divided(source, bits.flush(source, value), scale), rounding, finite=finite)
    return _filling_lane(spelling, result)


def narrowed_at_random(spelling: Spelling, value: Term, random: Term) -> Term:
    return _filling_lane(spelling, narrow(F32, format_of(spelling.type), value, random, finite="satfinite" in spelling))


def _filling_lane(spelling: Spelling, result: Term) -> Term:
    """A tf32 stands in the high bits of its lane, and all other formats in the low ones."""
    target = format_of(spelling.type)
    lane = clamped(spelling, target, result).resized(spelling.type.lane_width)
    return lane << lane.width - target.width if target is TF32 else lane


def _divided(source: Format, value: Term, scale: Term | None) -> Term:
    """Divides in f64, where the quotient is exact."""
    double = convert(source, F64, value)
    return double if scale is None else arithmetic.divide(F64, double, convert(UE8M0, F64, scale))


def _times_power_of_two(form: Format, value: Term, exponent: int) -> Term:
    return arithmetic.multiply(form, value, constant(form.power_of_two(exponent), form.width))


def _to_fixed_point(spelling: Spelling, double: Term) -> Term:
    units = to_integer(F64, _BYTE, _times_power_of_two(F64, double, _FIXED_POINT_PLACES), rounding_of(spelling))
    lowest = 0 if "relu" in spelling else -_BYTE.highest
    in_range = select(units.greater(lowest, signed=True), units, lowest)
    return select(~bits.is_nan(F64, double), in_range, _BYTE.highest)


def widened(spelling: Spelling, value: Term, scale: Term | None) -> Term:
    target, source = format_of(spelling.type), spelling.types[1]
    if source.name == _FIXED_POINT_TYPE:
        result = _times_power_of_two(target, from_integer(target, value, signed=True), -_FIXED_POINT_PLACES)
    else:
        result = convert(format_of(source), target, value)
    if scale is not None:
        result = arithmetic.multiply(target, result, convert(UE8M0, target, scale))
    if "satfinite" in spelling:
        result = bits.clamp_to_finite(target, result)
    return clamped(spelling, target, result)


_ONE_SCALE = "scaled::n1::ue8m0"
_TWO_SCALES = "scaled::n2::ue8m0"

_FP8 = "e4m3x2|e5m2x2"
_FP6_FP4 = "e2m3x2|e3m2x2|e2m1x2"


def _blackwell_families(version: str) -> str:
    return f"{version} sm_100f | {version} sm_110f | {version} sm_120f"


_ADA = "7.8 sm_90 | 8.1 sm_89"
_STOCHASTIC = "8.7 sm_100a | 8.8 sm_103a | 9.4 sm_107a"
_FIXED_POINT = " | ".join(f"9.1 sm_{number}a" for number in (100, 103, 107, 110, 120, 121))

_HALF_MINIMUM_VERSIONS = {"satfinite": "8.1", "relu": BF16_STORAGE, "pzo": RUBIN}
_MINIFLOAT_MINIMUM_VERSIONS = {f"rz|pzo|{_ONE_SCALE}": RUBIN}


def _last_operand_constraint(operation: BoundInstruction) -> str | None:
    last = operation.operands[-1]
    if isinstance(last, Register) and last.type.kind is TypeKind.BITS:
        return None
    meaning = "the random bits" if "rs" in operation.spelling else "the scale"
    return f"{meaning} must come in a .{operation.roles[-1].type_name} register"


_ending_in_bits = partial(Form, check=_last_operand_constraint)


def _scalable(
    pattern: str, operands: str, since: str, scale: str, minimum_versions: dict[str, str] | None = None
) -> list[Form]:
    """Returns the forms without and with a scale, which is one more operand."""
    modifiers, target, source = pattern.rsplit(" ", 2)
    scale_type = "b8" if scale == _ONE_SCALE else "b16"
    scaled = f"{modifiers} {scale} {target} {source}"
    return [
        Form(pattern, operands, since, minimum_versions or {}),
        _ending_in_bits(scaled, f"{operands}, {scale_type}", since, minimum_versions or {}),
    ]


def _to_minifloats(targets: str, sources: str, since: str) -> list[Form]:
    operands = "T = T1, T1" if sources == "f32" else "T = T1"
    pattern = f"cvt rn|rz satfinite {{relu}} {{pzo}} {targets} {sources}"
    return _scalable(pattern, operands, since, _ONE_SCALE, _MINIFLOAT_MINIMUM_VERSIONS)


def _scales(spelling: Spelling, last_operand: Term) -> Sequence[Term | None]:
    """Returns the scale of each lane."""
    if _TWO_SCALES in spelling:
        return last_operand.split(8)
    return [last_operand if _ONE_SCALE in spelling else None] * 2


@computes(
    Form("cvt rn|rz {relu} {satfinite} {pzo} f16 f32", "~T = ~T1", minimum_versions=_HALF_MINIMUM_VERSIONS),
    Form("cvt rn|rz {relu} {satfinite} {pzo} bf16 f32", "T = T1", BF16_STORAGE, _HALF_MINIMUM_VERSIONS),
    Form(
        "cvt rn|rz {relu} {satfinite} {pzo} tf32 f32",
        "T = T1",
        BF16_ARITHMETIC,
        {"satfinite": "8.6 sm_100", "pzo": RUBIN},
    ),
    Form("cvt rna {satfinite} tf32 f32", "T = T1", BF16_STORAGE, _HALF_MINIMUM_VERSIONS),
)
def narrow_one(spelling: Spelling, a: Term) -> Term:
    return lanes.narrowed(spelling, a)


# The ISA has none of these. ptxas takes them, and then drops `.pzo` or crashes.
opaque(
    Form("cvt rm|rp pzo f16 f32", "~T = ~T1", RUBIN),
    Form("cvt rm|rp {ftz} pzo bf16 f32", "T = T1", RUBIN),
    Form("cvt rn|rz ftz pzo bf16 f32", "T = T1", RUBIN),
)


@computes(
    Form("cvt rn|rz {relu} {satfinite} {pzo} f16x2 f32", "~T = ~T1, ~T1", BF16_STORAGE, _HALF_MINIMUM_VERSIONS),
    Form("cvt rn|rz {relu} {satfinite} {pzo} bf16x2 f32", "T = T1, T1", BF16_STORAGE, _HALF_MINIMUM_VERSIONS),
    *_to_minifloats(_FP8, "f32", _ADA),
    *_to_minifloats(_FP8, "f16x2", _ADA),
    *_to_minifloats(_FP8, "bf16x2", _blackwell_families("9.1")),
    *_to_minifloats(_FP6_FP4, "f32", BLACKWELL),
    *_to_minifloats(_FP6_FP4, "f16x2|bf16x2", _blackwell_families("9.1")),
    Form("cvt rz|rp {satfinite} ue8m0x2 f32", "T = T1, T1", BLACKWELL),
    Form("cvt rz|rp {satfinite} ue8m0x2 bf16x2", "T = T1", BLACKWELL),
    *_scalable("cvt rn|rz {satfinite} ue5m3x2 f32", "T = T1, T1", RUBIN, _ONE_SCALE),
    *_scalable("cvt rn|rz {satfinite} ue5m3x2 f16x2|bf16x2", "T = T1", RUBIN, _ONE_SCALE),
    Form("cvt rp {satfinite} ue5m3x2 f32", "T = T1, T1", RUBIN),
    Form("cvt rp {satfinite} ue5m3x2 f16x2|bf16x2", "T = T1", RUBIN),
    *_scalable("cvt rn|rz satfinite {relu} s2f6x2 f32", "b16 = T1, T1", _FIXED_POINT, _TWO_SCALES, {"rz": RUBIN}),
    *_scalable("cvt rn|rz satfinite {relu} s2f6x2 bf16x2", "b16 = T1", _FIXED_POINT, _TWO_SCALES, {"rz": RUBIN}),
)
def narrow_pair(spelling: Spelling, *operands: Term) -> Term:
    source = spelling.types[1]
    values = lanes_of(source, operands[0]) if source.lanes == 2 else [operands[1], operands[0]]
    return concat(map(partial(lanes.narrowed, spelling), values, _scales(spelling, operands[-1])))


@computes(
    Form(f"cvt rn {{relu}} f16x2 {_FP8}", "T = T1", _ADA),
    Form(f"cvt rn {{relu}} f16x2 {_FP6_FP4}", "T = T1", BLACKWELL),
    Form("cvt rn f16x2 ue5m3x2", "T = T1", RUBIN),
    Form("cvt rn bf16x2 ue8m0x2", "T = T1", BLACKWELL),
    *_scalable(
        f"cvt rn {{relu}} {{satfinite}} bf16x2 {_FP8}|{_FP6_FP4}", "T = T1", _blackwell_families("9.2"), _TWO_SCALES
    ),
    *_scalable("cvt rn {relu} {satfinite} bf16x2 s2f6x2", "T = T1", _FIXED_POINT, _TWO_SCALES),
    *_scalable("cvt rn {satfinite} bf16x2 ue5m3x2", "T = T1", RUBIN, _TWO_SCALES),
)
def widen_pair(spelling: Spelling, *operands: Term) -> Term:
    values = lanes_of(spelling.types[1], operands[0])
    return concat(map(partial(lanes.widened, spelling), values, _scales(spelling, operands[-1])))


@computes(
    _ending_in_bits("cvt rs {relu} {satfinite} f16x2 f32", "~T = ~T1, ~T1, b32", _STOCHASTIC),
    _ending_in_bits("cvt rs {relu} {satfinite} bf16x2 f32", "T = T1, T1, b32", _STOCHASTIC),
)
def narrow_pair_at_random(spelling: Spelling, a: Term, b: Term, random: Term) -> Term:
    dropped_bits = F32.fraction_bits - format_of(spelling.type).fraction_bits
    low, high = (half.bits(0, dropped_bits) for half in random.split(16))
    return concat([lanes.narrowed_at_random(spelling, b, low), lanes.narrowed_at_random(spelling, a, high)])


@instruction(
    _ending_in_bits("cvt rs {relu} satfinite e4m3x4|e5m2x4|e2m3x4|e3m2x4|e2m1x4 f32", "T = {f32*4}, b32", _STOCHASTIC)
)
def narrow_quartet_at_random(builder: StepBuilder) -> None:
    spelling, random = builder.spelling, builder.read(2)
    if spelling.type.name == "e2m1x4":
        random_bytes = random.split(8)
        random = concat(random_bytes[0::2] + random_bytes[1::2])
    shares = [share for half in random.split(16) for share in shared_random_bits(format_of(spelling.type), half)]
    values = reversed(builder.read_vector(1))
    builder.write(0, concat(map(partial(lanes.narrowed_at_random, spelling), values, shares)))
