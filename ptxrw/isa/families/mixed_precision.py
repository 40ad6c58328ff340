"""Arithmetic whose operands and result differ in format."""

from collections.abc import Iterator, Sequence

from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.float_modifiers import ROUNDINGS, RUBIN, clamped, flushed, format_of, lanes_of, rounding_of
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import instruction, opaque
from ptxrw.terms.floats import arithmetic
from ptxrw.terms.floats.conversion import convert, narrow
from ptxrw.terms.floats.formats import F32, F64, Format
from ptxrw.terms.term import Term, concat

_HALVES_INTO_SINGLE = "8.6 sm_100"
_QUARTETS = "9.4 sm_100a | 9.4 sm_103a"

_FP8 = "e5m2x4|e4m3x4"
_MINIFLOATS = f"{_FP8}|e3m2x4|e2m3x4|e2m1x4|e2m1p4x4|ue8m0x4"


def _operate(spelling: Spelling, form: Format, operands: Sequence[Term]) -> Term:
    a, b, rounding = operands[0], operands[1], rounding_of(spelling)
    if spelling.opcode == "fma":
        return arithmetic.fma(form, a, b, operands[2], rounding)
    operation = {"add": arithmetic.add, "sub": arithmetic.subtract, "mul": arithmetic.multiply}[spelling.opcode]
    return operation(form, a, b, rounding)


def _results_in(form: Format, builder: StepBuilder) -> Iterator[Term]:
    """Each lane's result, with all sources converted to that format first."""
    sources = []
    for index in range(1, len(builder.operands)):
        source = builder.type_of(index)
        sources.append([convert(format_of(source), form, lane) for lane in lanes_of(source, builder.read(index))])
    return (_operate(builder.spelling, form, lane) for lane in zip(*sources, strict=True))


@instruction(
    *(
        Form(f"{name} {{{ROUNDINGS}}} {{sat}} f32 f16|bf16", "T = T1, T", _HALVES_INTO_SINGLE)
        for name in ("add", "sub")
    ),
    *(Form(f"{name} {{{ROUNDINGS}}} f32x2 f16x2|bf16x2 f32x2", "T = T1, T2", RUBIN) for name in ("add", "sub")),
    Form(f"fma {ROUNDINGS} {{sat}} f32 f16|bf16", "T = T1, T1, T", _HALVES_INTO_SINGLE),
    Form(f"fma {ROUNDINGS} f32x2 f16x2|bf16x2 f32x2 f32x2", "T = T1, T2, T3", RUBIN),
    Form("mul bf16x2 bf16x2 f16x2", "T = T1, T2", RUBIN),
    Form("mul f16x2 f16x2 bf16x2", "T = T1, T2", RUBIN),
)
def in_result_format(builder: StepBuilder) -> None:
    target = format_of(builder.spelling.type)
    builder.write(0, concat(clamped(builder.spelling, target, result) for result in _results_in(target, builder)))


@instruction(
    *(Form(f"{name} rz ftz f16x2 f32x2 f32x2", "T = T1, T2", RUBIN) for name in ("add", "sub", "mul")),
    *(Form(f"{name} rz bf16x2 f32x2 f32x2", "T = T1, T2", RUBIN) for name in ("add", "sub", "mul")),
)
def singles_to_halves(builder: StepBuilder) -> None:
    spelling, target = builder.spelling, format_of(builder.spelling.type)
    halves = (convert(F32, target, result, rounding_of(spelling)) for result in _results_in(F32, builder))
    builder.write(0, concat(flushed(spelling, target, half) for half in halves))


# ptxas takes these without `.rz`, and the ISA does not say how they round then.
opaque(
    *(Form(f"{name} ftz f16x2 f32x2 f32x2", "T = T1, T2", RUBIN) for name in ("add", "sub")),
    *(Form(f"{name} bf16x2 f32x2 f32x2", "T = T1, T2", RUBIN) for name in ("add", "sub")),
)


@instruction(
    *(Form(f"{name} {{rn}} {{satfinite}} {_FP8} {_MINIFLOATS}", "T = T1, T", _QUARTETS) for name in ("add", "sub")),
    Form(f"mul {{rn}} {{satfinite}} {_FP8} {_MINIFLOATS} {_MINIFLOATS}", "T = T1, T2", _QUARTETS),
    Form(f"fma {{rn}} {{satfinite}} {_FP8} {_MINIFLOATS} {_MINIFLOATS}", "T = T1, T2, T", _QUARTETS),
)
def on_minifloats(builder: StepBuilder) -> None:
    """An f64 holds the exact result, unless one term is too small to change how the other rounds."""
    spelling, target = builder.spelling, format_of(builder.spelling.type)
    rounding, finite = rounding_of(spelling), "satfinite" in spelling
    builder.write(0, concat(narrow(F64, target, exact, rounding, finite=finite) for exact in _results_in(F64, builder)))
