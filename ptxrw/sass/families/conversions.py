"""Conversions. A result that is narrower than its register is extended: by its sign if it has one, or by zeros."""

from dataclasses import replace

from ptxrw.ir.recorder import NoMeaningError
from ptxrw.ir.types import TYPES
from ptxrw.isa.families.cvt.packed import narrow_one, narrow_pair, widen_pair
from ptxrw.isa.families.cvt.scalar import convert, convert_and_pack
from ptxrw.isa.forms import Spelling
from ptxrw.sass.builder import REGISTER_WIDTH, SassBuilder
from ptxrw.sass.float_operands import (
    INTEGER_ROUNDINGS,
    ROUNDINGS,
    cousin,
    float_sources,
    integer_rounding,
    read_float,
    read_part,
)
from ptxrw.sass.forms import Mnemonic, SassForm
from ptxrw.sass.table import instruction
from ptxrw.terms.floats.formats import F16, F32, FORMATS
from ptxrw.terms.term import Term, concat

_FLOATS = "F16|BF16|F32|F64"
_INTEGERS = "[US](8|16|32|64)"
_MINIFLOATS = "E4M3|E5M2|E2M3|E3M2|E2M1"


def _types(mnemonic: Mnemonic) -> list[str]:
    """Returns the types that a mnemonic names, that of its result first."""
    return [each.lower() for each in mnemonic.modifiers if each.lower() in TYPES]


def _type(mnemonic: Mnemonic, choices: str, default: str = "") -> str:
    return (mnemonic.choice(choices) or default).lower()


def _write_converted(builder: SassBuilder, spelling: Spelling, value: Term) -> None:
    result, builder.types = convert(spelling, value), spelling.types
    builder.write(0, result.resized(max(result.width, REGISTER_WIDTH), signed=spelling.type.signed))


def _read_narrow(builder: SassBuilder, index: int, width: int) -> Term:
    if builder.operand(index).sign or builder.operand(index).is_absolute:
        raise NoMeaningError
    return read_part(builder, index, width)


@instruction(SassForm(f"F2F|UF2F {{FTZ}} {_FLOATS} {_FLOATS} {ROUNDINGS}", "r = v"))
def float_to_float(builder: SassBuilder) -> None:
    """ptxas puts `.FTZ` only between f32 and bf16."""
    target, source = types = _types(builder.mnemonic)
    if target == source or (builder.mnemonic.has("FTZ") and set(types) != {"f32", "bf16"}):
        raise NoMeaningError
    _write_converted(builder, cousin(builder.mnemonic, "cvt", *types), read_float(builder, 1, FORMATS[source]))


@instruction(SassForm("HADD2 F32 {SAT}", "r = v, v"))
def half_to_single(builder: SassBuilder) -> None:
    """It adds the low lanes in f32. ptxas makes one of them -0."""
    addends = [each.bits(0, F16.width) for each in float_sources(builder, 2)]
    if F16.sign_bit not in (each.value for each in addends):
        raise NoMeaningError
    half = addends[addends[0].value == F16.sign_bit]
    _write_converted(builder, cousin(builder.mnemonic, "cvt", "f32", "f16"), half)


@instruction(
    SassForm(f"FRND|UFRND {{FTZ}} {INTEGER_ROUNDINGS}", "r = v"),
    SassForm(f"FRND|UFRND F16|BF16|F64 {INTEGER_ROUNDINGS}", "r = v"),
)
def round_to_integral(builder: SassBuilder) -> None:
    name = _type(builder.mnemonic, _FLOATS, "f32")
    spelling = cousin(builder.mnemonic, "cvt", integer_rounding(builder.mnemonic), name, name)
    _write_converted(builder, spelling, read_float(builder, 1, FORMATS[name]))


@instruction(SassForm(f"F2I|UF2I {{FTZ}} {{{_INTEGERS}}} {{{_FLOATS}}} {INTEGER_ROUNDINGS} {{NTZ}}", "r = v"))
def float_to_integer(builder: SassBuilder) -> None:
    """`.NTZ` makes zero of a NaN. ptxas asks for that just where neither side has 64 bits."""
    mnemonic = builder.mnemonic
    target, source = _type(mnemonic, _INTEGERS, "s32"), _type(mnemonic, _FLOATS, "f32")
    if mnemonic.has("NTZ") == ("64" in target + source) or (mnemonic.has("FTZ") and source != "f32"):
        raise NoMeaningError
    spelling = cousin(mnemonic, "cvt", integer_rounding(mnemonic), target, source)
    _write_converted(builder, spelling, read_float(builder, 1, FORMATS[source]))


@instruction(SassForm("F2IP|UF2IP U8|S8 F32 {TRUNC} NTZ", "r = v, v, v"))
def floats_to_bytes(builder: SassBuilder) -> None:
    spelling = Spelling.of(f"cvt.{integer_rounding(builder.mnemonic)}.{_types(builder.mnemonic)[0]}.f32")
    low, high = (convert(spelling, read_float(builder, index, F32)) for index in (2, 1))
    builder.write(0, concat([low, high, _read_narrow(builder, 3, 16)]))


@instruction(SassForm(f"I2F|UI2F|I2FP|UI2FP {{{_FLOATS}}} {{{_INTEGERS}}} {ROUNDINGS}", "r = v"))
def integer_to_float(builder: SassBuilder) -> None:
    target, source = _type(builder.mnemonic, _FLOATS, "f32"), _type(builder.mnemonic, _INTEGERS, "s32")
    spelling = cousin(builder.mnemonic, "cvt", target, source)
    _write_converted(builder, spelling, _read_narrow(builder, 1, TYPES[source].width))


@instruction(SassForm("I2I|UI2I [US](8|16) S32 SAT", "r = v"))
def saturate_integer(builder: SassBuilder) -> None:
    spelling = cousin(builder.mnemonic, "cvt", *_types(builder.mnemonic))
    _write_converted(builder, spelling, _read_narrow(builder, 1, REGISTER_WIDTH))


@instruction(SassForm("I2IP|UI2IP [US](2|4|8|16) S32 SAT", "r = v, v, v"))
def saturate_and_pack(builder: SassBuilder) -> None:
    """The low bits of the last source fill the rest. Its suffix counts them, unless they are 16 or none."""
    spelling = cousin(builder.mnemonic, "cvt.pack", *_types(builder.mnemonic))
    rest, kept = builder.operand(3), REGISTER_WIDTH - 2 * spelling.type.width
    if rest.suffixes != ((str(kept),) if kept > 16 else ()) or not replace(rest, suffixes=()).is_plain:
        raise NoMeaningError
    a, b = (_read_narrow(builder, index, REGISTER_WIDTH) for index in (1, 2))
    builder.write(0, convert_and_pack(spelling, a, b, builder.bare(3)))


_CLAMPS = "{SATFINITE} {RELU}"


def _write_packed(builder: SassBuilder, spelling: Spelling, low: Term) -> None:
    """With `MERGE_C`, the low bits of the last source fill the rest of the register."""
    rest = [_read_narrow(builder, len(builder.operands) - 1, 16)] if "MERGE_C" in builder.mnemonic else []
    builder.types = spelling.types
    builder.write(0, concat([low, *rest, builder.undefined(8)]).bits(0, REGISTER_WIDTH))


@instruction(
    SassForm(f"F2FP|UF2FP {_CLAMPS} {{F16|BF16}} {{F32}} PACK_AB {{RZ}}", "r = v, v"),
    SassForm(f"F2FP|UF2FP {_CLAMPS} {_MINIFLOATS} F32 PACK_AB_MERGE_C", "r = v, v, v"),
)
def narrow_two_singles(builder: SassBuilder) -> None:
    spelling = cousin(builder.mnemonic, "cvt", _type(builder.mnemonic, f"BF16|{_MINIFLOATS}", "f16") + "x2", "f32")
    _write_packed(builder, spelling, narrow_pair(spelling, read_float(builder, 1, F32), read_float(builder, 2, F32)))


@instruction(
    SassForm(f"F2FP|UF2FP {_CLAMPS} {{F16|BF16}} {{F32}} MERGE_C {{RZ}}", "r = v, v"),
    SassForm(f"F2FP|UF2FP {_CLAMPS} TF32 F32 PACK_B {{RZ}}", "r = v"),
)
def narrow_one_single(builder: SassBuilder) -> None:
    spelling = cousin(builder.mnemonic, "cvt", _type(builder.mnemonic, "BF16|TF32", "f16"), "f32")
    _write_packed(builder, spelling, narrow_one(spelling, read_float(builder, 1, F32)))


@instruction(SassForm(f"F2FP|UF2FP {_CLAMPS} E4M3|E5M2 F16 UNPACK_B_MERGE_C", "r = v, v"))
def narrow_two_halves(builder: SassBuilder) -> None:
    spelling = cousin(builder.mnemonic, "cvt", _type(builder.mnemonic, _MINIFLOATS) + "x2", "f16x2")
    _write_packed(builder, spelling, narrow_pair(spelling, _read_narrow(builder, 1, REGISTER_WIDTH)))


@instruction(SassForm(f"F2FP|UF2FP {{RELU}} F16 {_MINIFLOATS} UNPACK_B", "r = v"))
def widen_two_minifloats(builder: SassBuilder) -> None:
    spelling = cousin(builder.mnemonic, "cvt", "f16x2", _type(builder.mnemonic, _MINIFLOATS) + "x2")
    _write_packed(builder, spelling, widen_pair(spelling, _read_narrow(builder, 1, spelling.types[1].width)))
