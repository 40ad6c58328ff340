"""Integer arithmetic, on whole registers and on packed lanes."""

import operator
from collections.abc import Callable
from functools import reduce

from ptxrw.ir.arithmetic import absolute, distance, lane_products, lanewise, maximum, minimum, saturated
from ptxrw.isa.builder import StepBuilder
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes, instruction
from ptxrw.terms.term import Term, constant, select

_SIGNED = "s16|s32|s64"
_INTEGERS = f"u16|u32|u64|{_SIGNED}"
_HALVES = "u16x2|s16x2"
_BYTES = "u8x4|s8x4"

_HALVES_MINIMUM_VERSION = "8.0 sm_90"
_BYTES_MINIMUM_VERSION = "9.2 sm_107f | 9.2 sm_120f"


def _sum(spelling: Spelling, combine: Callable[[Term, Term], Term], a: Term, b: Term) -> Term:
    """Returns the sum in one lane, with saturation if the spelling asks for it."""
    if "sat" not in spelling:
        return combine(a, b)
    signed = spelling.type.signed
    exact = combine(a.resized(a.width + 2, signed=signed), b.resized(b.width + 2, signed=signed))
    return saturated(exact, a.width, signed=signed)


@computes(
    Form(f"add {_INTEGERS}|{_HALVES}", "T = T, T", minimum_versions={_HALVES: _HALVES_MINIMUM_VERSION}),
    Form("add sat s32", "T = T, T"),
    Form(f"add sat u32|{_HALVES}", "T = T, T", _BYTES_MINIMUM_VERSION),
    Form(f"add {{sat}} {_BYTES}", "T = T, T", _BYTES_MINIMUM_VERSION),
)
def add(spelling: Spelling, a: Term, b: Term) -> Term:
    return lanewise(spelling.type, lambda a, b: _sum(spelling, operator.add, a, b), a, b)


@computes(
    Form(f"sub {_INTEGERS}", "T = T, T"),
    Form("sub sat s32", "T = T, T"),
    Form(f"sub {{sat}} {_BYTES}", "T = T, T", _BYTES_MINIMUM_VERSION),
)
def subtract(spelling: Spelling, a: Term, b: Term) -> Term:
    return lanewise(spelling.type, lambda a, b: _sum(spelling, operator.sub, a, b), a, b)


@computes(Form(f"mul lo|hi {_INTEGERS}", "T = T, T"), Form("mul wide u16|u32|s16|s32", "W = T, T"))
def multiply(spelling: Spelling, a: Term, b: Term) -> Term:
    if "lo" in spelling:
        return a * b
    signed = spelling.type.signed
    whole = a.resized(2 * a.width, signed=signed) * b.resized(2 * b.width, signed=signed)
    return whole.bits(a.width, a.width) if "hi" in spelling else whole


@computes(
    Form(f"mad lo|hi {_INTEGERS}", "T = T, T, T"),
    Form("mad hi sat s32", "T = T, T, T"),
    Form("mad wide u16|u32|s16|s32", "W = T, T, W"),
)
def multiply_add(spelling: Spelling, a: Term, b: Term, c: Term) -> Term:
    return _sum(spelling, operator.add, multiply(spelling, a, b), c)


@computes(Form("mul24 lo|hi u32|s32", "T = T, T"))
def multiply_24_bits(spelling: Spelling, a: Term, b: Term) -> Term:
    a, b = (operand.bits(0, 24).resized(48, signed=spelling.type.signed) for operand in (a, b))
    return (a * b).bits(16 if "hi" in spelling else 0, 32)


@computes(Form("mad24 lo|hi u32|s32", "T = T, T, T"), Form("mad24 hi sat s32", "T = T, T, T"))
def multiply_add_24_bits(spelling: Spelling, a: Term, b: Term, c: Term) -> Term:
    return _sum(spelling, operator.add, multiply_24_bits(spelling, a, b), c)


@computes(Form("clmad lo|hi u64", "T = T, T, T", "9.3 sm_80"))
def carryless_multiply_add(spelling: Spelling, a: Term, b: Term, c: Term) -> Term:
    rows = (b << place if "lo" in spelling else b >> b.width - place for place in range(b.width))
    return reduce(operator.xor, (select(bit, row, 0) for bit, row in zip(a.split(1), rows, strict=True)), c)


@computes(Form(f"sad {_INTEGERS}", "T = T, T, T"))
def add_distance(spelling: Spelling, a: Term, b: Term, c: Term) -> Term:
    return c + distance(a, b, signed=spelling.type.signed)


@instruction(Form(f"div {_INTEGERS}", "T = T, T"), Form(f"rem {_INTEGERS}", "T = T, T"))
def divide(builder: StepBuilder) -> None:
    """The ISA leaves a division by zero to the machine."""
    a, b = builder.sources()
    part = a.quotient if builder.spelling.opcode == "div" else a.remainder
    builder.write(0, select(b.equals(0), builder.undefined(a.width), part(b, signed=builder.spelling.type.signed)))


@computes(Form(f"abs {_SIGNED}", "T = T"))
def magnitude(_: Spelling, a: Term) -> Term:
    return absolute(a)


@computes(Form(f"neg {_SIGNED}|s8x4", "T = T", minimum_versions={"s8x4": _BYTES_MINIMUM_VERSION}))
def negate(spelling: Spelling, a: Term) -> Term:
    return lanewise(spelling.type, operator.neg, a)


@computes(
    *(
        Form(
            f"{opcode} {rest}",
            "T = T, T",
            minimum_versions={f"{_HALVES}|relu": _HALVES_MINIMUM_VERSION, _BYTES: _BYTES_MINIMUM_VERSION},
        )
        for opcode in ("min", "max")
        for rest in (f"{_INTEGERS}|{_HALVES}|{_BYTES}", "relu s32|s16x2|s8x4")
    )
)
def extreme(spelling: Spelling, a: Term, b: Term) -> Term:
    pick = minimum if spelling.opcode == "min" else maximum

    def of_lane(a: Term, b: Term) -> Term:
        picked = pick(a, b, signed=spelling.type.signed)
        return maximum(picked, constant(0, picked.width), signed=True) if "relu" in spelling else picked

    return lanewise(spelling.type, of_lane, a, b)


@computes(
    Form("dp4a u32|s32 u32|s32", "u32 = T, T1, u32", "5.0 sm_61"),
    Form("dp2a lo|hi u32|s32 u32|s32", "u32 = T, T1, u32", "5.0 sm_61"),
)
def dot_product(spelling: Spelling, a: Term, b: Term, c: Term) -> Term:
    a_type, b_type = spelling.types
    a_lanes = a.split(8 if spelling.opcode == "dp4a" else 16)
    b_lanes = b.split(8)[2 if "hi" in spelling else 0 :]
    return lane_products(a_lanes, b_lanes, c, signed=(a_type.signed, b_type.signed))
