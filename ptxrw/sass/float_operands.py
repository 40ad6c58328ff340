"""Reads the operands and modifiers of float instructions, and names the PTX instruction that computes the same.

A float entry hands its operands to the formula of that PTX cousin. So the arithmetic is written once, and both front
ends build the same terms.
"""

import math
from collections.abc import Iterator

from ptxrw.ir.recorder import NoMeaningError
from ptxrw.isa.forms import Spelling
from ptxrw.sass.builder import REGISTER_WIDTH, SassBuilder
from ptxrw.sass.forms import Mnemonic
from ptxrw.sass.operands import Decimal, Immediate, RegisterName, SassOperand
from ptxrw.terms.floats import bits
from ptxrw.terms.floats.formats import F32, FORMATS, Format
from ptxrw.terms.term import FALSE, Term, concat, constant

ROUNDINGS = "{RZ|RM|RP}"
INTEGER_ROUNDINGS = "{TRUNC|FLOOR|CEIL}"

_INTEGER_ROUNDINGS = {None: "rni", "TRUNC": "rzi", "FLOOR": "rmi", "CEIL": "rpi"}
_SHARED_MODIFIERS = {
    **{name: name.lower() for name in ("RZ", "RM", "RP", "FTZ", "SAT", "RELU", "OOB", "SATFINITE", "XORSIGN")},
    "NAN": "NaN",
}
_SWIZZLES = {(): (0, 1), ("H1_H0",): (0, 1), ("H0_H0",): (0, 0), ("H1_H1",): (1, 1)}
_SINGLE_SWIZZLES = {("F32x2", "HI_LO"): (0, 1), ("F32x2", "LO_HI"): (1, 0), ("F32",): (0, 0)}
_PARTS = {8: ("B0", "B1", "B2", "B3"), 16: ("H0", "H1")}


def cousin(mnemonic: Mnemonic, opcode: str, *more: str) -> Spelling:
    """Returns the PTX spelling that has those of the mnemonic's modifiers which both languages know, and more."""
    shared = (_SHARED_MODIFIERS[each] for each in mnemonic.modifiers if each in _SHARED_MODIFIERS)
    return Spelling.of(".".join((opcode, *shared, *more)))


def integer_rounding(mnemonic: Mnemonic) -> str:
    return _INTEGER_ROUNDINGS[mnemonic.choice("TRUNC|FLOOR|CEIL")]


def float_type(mnemonic: Mnemonic) -> str:
    """Returns the PTX type of an instruction's operands, which the first letter of its opcode gives."""
    match mnemonic.opcode.removeprefix("U"):
        case half if half.startswith("H"):
            return "bf16x2" if mnemonic.has("BF16_V2") else "f16x2"
        case single if single.startswith("F"):
            return "f32x2" if single.endswith("2") else "f32"
    return "f64"


def float_sources(builder: SassBuilder, count: int) -> list[Term]:
    """Reads the sources that are no predicates, in the instruction's own type."""
    name = float_type(builder.mnemonic)
    form = FORMATS[name.removesuffix("x2")]
    indices = iter(
        index for index in range(builder.form.destinations, len(builder.operands)) if _is_data(builder, index)
    )
    values = [
        _read_pair(builder, index, form, indices) if name.endswith("x2") else read_float(builder, index, form)
        for index in indices
    ]
    if len(values) != count:
        raise NoMeaningError
    return values


def _is_data(builder: SassBuilder, index: int) -> bool:
    operand = builder.operands[index]
    return operand is not None and not (isinstance(operand.core, RegisterName) and operand.core.is_predicate)


def read_float(builder: SassBuilder, index: int, form: Format) -> Term:
    """Reads one float, with its bars and sign."""
    operand = builder.operand(index)
    if isinstance(operand.core, Decimal):
        field = builder.immediate_field
        padded = concat([constant(0, form.width - field.width), field]) if form.width > field.width else field
        return _checked(operand, form, padded.bits(0, form.width))
    if isinstance(operand.core, Immediate):
        raise NoMeaningError
    return _signed(operand, form, read_part(builder, index, form.width))


def read_bits(builder: SassBuilder, index: int) -> Term:
    """Reads a word that need not be an f32. Its bars and sign change the top bit alone, even of a NaN."""
    operand = builder.operand(index)
    if isinstance(operand.core, Decimal):
        return read_float(builder, index, F32)
    if operand.sign not in ("", "-"):
        raise NoMeaningError
    word = read_part(builder, index, REGISTER_WIDTH)
    word = bits.with_sign(FALSE, word) if operand.is_absolute else word
    return word ^ F32.sign_bit if operand.sign else word


def read_part(builder: SassBuilder, index: int, width: int) -> Term:
    """Reads the byte or half that a suffix such as `.H1` picks. The caller applies or refuses the bars and sign."""
    whole, names = builder.bare(index, max(width, REGISTER_WIDTH)), _PARTS.get(width, ())
    match builder.operand(index).suffixes:
        case ():
            return whole.bits(0, width)
        case (name,) if name in names:
            return whole.split(width)[names.index(name)]
    raise NoMeaningError


def _read_pair(builder: SassBuilder, index: int, form: Format, later: Iterator[int]) -> Term:
    """An immediate pair of halves is spelt as two operands, the high one first."""
    operand = builder.operand(index)
    if isinstance(operand.core, Decimal):
        if form is F32:
            return concat([read_float(builder, index, form)] * 2)
        spelt = builder.operand(next(later, 0)), operand
        return concat(map(_checked, spelt, (form, form), builder.immediate_field.split(form.width)))
    swizzle = (_SINGLE_SWIZZLES if form is F32 else _SWIZZLES).get(operand.suffixes)
    if swizzle is None or isinstance(operand.core, Immediate):
        raise NoMeaningError
    lanes = builder.bare(index, form.width * (max(swizzle) + 1) if form is F32 else REGISTER_WIDTH).split(form.width)
    return concat(_signed(operand, form, lanes[lane]) for lane in swizzle)


def _signed(operand: SassOperand, form: Format, value: Term) -> Term:
    if operand.sign not in ("", "-"):
        raise NoMeaningError
    value = bits.absolute(form, value) if operand.is_absolute else value
    return bits.negate(form, value) if operand.sign else value


def _checked(operand: SassOperand, form: Format, encoded: Term) -> Term:
    """Returns the bits from the encoding if the text agrees with them, in case a target keeps them elsewhere."""
    if not isinstance(operand.core, Decimal) or encoded.value is None:
        raise NoMeaningError
    number, text = form.decode(encoded.value), operand.core.text
    if not (math.isnan(number) if text.endswith("NAN") else math.isclose(number, float(text), rel_tol=1e-12)):
        raise NoMeaningError
    return encoded
