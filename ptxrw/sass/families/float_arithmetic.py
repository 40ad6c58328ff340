"""Float arithmetic. An opcode begins with F for f32, D for f64, and H for pairs of f16 or bf16."""

from collections.abc import Callable
from dataclasses import replace

from ptxrw.ir.recorder import NoMeaningError
from ptxrw.isa.families import float_arithmetic, float_logic
from ptxrw.isa.families.transcendental import approximate
from ptxrw.isa.forms import Spelling
from ptxrw.sass.builder import REGISTER_WIDTH, SassBuilder
from ptxrw.sass.float_operands import ROUNDINGS, cousin, float_sources, float_type, read_bits, read_float
from ptxrw.sass.forms import SassForm
from ptxrw.sass.operands import Decimal, SassOperand
from ptxrw.sass.table import instruction
from ptxrw.terms.floats import bits
from ptxrw.terms.floats.cores import Approximation
from ptxrw.terms.floats.formats import F32, F64, FORMATS
from ptxrw.terms.term import Term, any_of, concat, constant, select

_OF_SINGLES = f"{{FTZ}} {ROUNDINGS} {{SAT}}"
_OF_HALVES = "{BF16_V2} {FTZ} {SAT}"


def _compute(builder: SassBuilder, opcode: str, formula: Callable[..., Term], count: int) -> None:
    spelling = cousin(builder.mnemonic, opcode, float_type(builder.mnemonic))
    builder.types = spelling.types
    builder.write(0, formula(spelling, *float_sources(builder, count)))


def _binary_forms(name: str) -> list[SassForm]:
    return [
        SassForm(f"F{name}|UF{name} {_OF_SINGLES}", "r = v, v"),
        SassForm(f"F{name}2 {{FTZ}} {ROUNDINGS}", "r = v, v"),
        SassForm(f"D{name} {ROUNDINGS}", "r = v, v"),
        SassForm(f"H{name}2 {_OF_HALVES}", "r = v, v, i?"),
    ]


@instruction(*_binary_forms("ADD"))
def add(builder: SassBuilder) -> None:
    _compute(builder, "add", float_arithmetic.add, 2)


@instruction(*_binary_forms("MUL"))
def multiply(builder: SassBuilder) -> None:
    _compute(builder, "mul", float_arithmetic.multiply, 2)


@instruction(
    SassForm(f"FFMA|UFFMA {_OF_SINGLES}", "r = v, v, v"),
    SassForm(f"FFMA2 {{FTZ}} {ROUNDINGS}", "r = v, v, v"),
    SassForm(f"DFMA {ROUNDINGS}", "r = v, v, v"),
    SassForm(f"HFMA2 {{MMA}} {_OF_HALVES} {{OOB}} {{RELU}}", "r = v, v, v, v?"),
)
def fused_multiply_add(builder: SassBuilder) -> None:
    """`.MMA` only picks the unit. With `-RZ, RZ` as factors, HFMA2 is how ptxas moves a constant."""
    _compute(builder, "fma", float_arithmetic.fused_multiply_add, 3)


@instruction(
    SassForm("FMNMX|UFMNMX {FTZ} {NAN} {XORSIGN}", "r = v, v, p"),
    SassForm("FMNMX3 {FTZ} {NAN}", "r = v, v, v, p"),
    SassForm("HMNMX2 {BF16_V2} {FTZ} {NAN} {XORSIGN}", "r = v, v, i?, p"),
)
def extreme(builder: SassBuilder) -> None:
    """The predicate picks the minimum. `.XORSIGN` takes the signs from inside the bars."""
    mnemonic, more = builder.mnemonic, [float_type(builder.mnemonic)]
    if mnemonic.has("XORSIGN"):
        builder.operands = [_without_bars(each) if at in (1, 2) else each for at, each in enumerate(builder.operands)]
        more.append("abs")
    values = float_sources(builder, 3 if mnemonic.opcode == "FMNMX3" else 2)
    least, greatest = (float_logic.extreme(cousin(mnemonic, opcode, *more), *values) for opcode in ("min", "max"))
    builder.types = cousin(mnemonic, "min", *more).types
    builder.write(0, select(builder.read(len(builder.operands) - 1), least, greatest))


def _without_bars(operand: SassOperand | None) -> SassOperand:
    if operand is None or operand.sign or not operand.is_absolute:
        raise NoMeaningError
    return replace(operand, is_absolute=False)


_APPROXIMATED = {"RCP": "rcp", "RSQ": "rsqrt", "SQRT": "sqrt", "EX2": "ex2", "LG2": "lg2", "TANH": "tanh"}


@instruction(SassForm("MUFU RCP|RSQ|SQRT|LG2", "r = v"), SassForm("MUFU EX2|TANH {F16|BF16}", "r = v"))
def approximate_function(builder: SassBuilder) -> None:
    """The unit flushes subnormals, but not for `tanh` or in f16."""
    opcode = _APPROXIMATED[builder.mnemonic.choice("|".join(_APPROXIMATED)) or ""]
    name = (builder.mnemonic.choice("F16|BF16") or "F32").lower()
    spelling = Spelling.of(f"{opcode}.approx{'.ftz' * (opcode != 'tanh' and name != 'f16')}.{name}")
    builder.types = spelling.types
    builder.write(0, approximate(spelling, read_float(builder, 1, FORMATS[name])).resized(REGISTER_WIDTH))


@instruction(SassForm("MUFU SIN|COS", "r = v"))
def approximate_sine(builder: SassBuilder) -> None:
    """The angle is in whole turns."""
    operation = "sin.2pi" if builder.mnemonic.has("SIN") else "cos.2pi"
    turns = bits.flush(F32, read_float(builder, 1, F32))
    builder.write(0, bits.flush(F32, Approximation(operation, F32, flushes=True)(turns)))


@instruction(SassForm("MUFU RCP64H|RSQ64H", "r = v"))
def approximate_high_word(builder: SassBuilder) -> None:
    """The source and the result are the high words of doubles."""
    if isinstance(builder.operand(1).core, Decimal):
        double = read_float(builder, 1, F64)
    else:
        double = concat([constant(0, REGISTER_WIDTH), read_bits(builder, 1)])
    spelling = Spelling.of(f"{'rcp' if builder.mnemonic.has('RCP64H') else 'rsqrt'}.approx.ftz.f64")
    builder.write(0, approximate(spelling, double).bits(REGISTER_WIDTH, REGISTER_WIDTH))


# The exponents with which ptxas's short division neither overflows nor underflows on its way.
_DIVIDENDS, _DIVISORS, _QUOTIENTS = range(-102, 128), range(-125, 125), range(-124, 127)


@instruction(SassForm("FCHK", "p = v, v"))
def needs_long_division(builder: SassBuilder) -> None:
    """Both of the paths that it chooses between round correctly, so no result depends on its exact bounds."""
    a, b = (bits.exponent(F32, each).resized(REGISTER_WIDTH) - F32.bias for each in float_sources(builder, 2))
    checks = (a, _DIVIDENDS), (b, _DIVISORS), (a - b, _QUOTIENTS)
    builder.write(0, any_of(~(exponent - safe.start).less(len(safe)) for exponent, safe in checks))
