"""Conversions that no sm_90 GPU runs, against ml_dtypes where it has the format and else against the ISA's text."""

import ml_dtypes
import numpy as np
import pytest
from support.programs import evaluate

from ptxrw.terms.floats import F32, FORMATS

MINIFLOATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:tests")


def bits_of(values):
    return values.view(f"u{values.itemsize}").tolist()


def single(value):
    return bits_of(np.float32(value))


def low_lanes(statement, name, rows):
    return [result % 2 ** FORMATS[name].width for result in evaluate(statement, rows)]


def pair_register(name):
    return "%b0" if name == "e2m1" else "%h0"


def numbers_of(name):
    """All that are finite and not negative, in order."""
    form = FORMATS[name]
    return np.array([form.decode(bits) for bits in range(form.largest + 1)], np.float32)


def around_every_tie(name):
    numbers = numbers_of(name)
    ties = (numbers[:-1] + numbers[1:]) / 2
    points = np.concatenate([numbers, ties, np.float32([1e-40, 1e-30, 1e30])])
    return np.concatenate([np.nextafter(points, np.float32(limit)) for limit in (0, np.inf)] + [points])


@pytest.mark.parametrize("name", MINIFLOATS)
def test_from_f32_to_nearest(name):
    values = np.concatenate([around_every_tie(name), -around_every_tie(name), np.float32([np.inf, -np.inf])])
    largest = float(ml_dtypes.finfo(MINIFLOATS[name]).max)
    wanted = np.clip(values, -largest, largest).astype(MINIFLOATS[name])
    statement = f"cvt.rn.satfinite.{name}x2.f32 {pair_register(name)}, %r1, %r2;"
    assert low_lanes(statement, name, [(0, value) for value in bits_of(values)]) == bits_of(wanted)


@pytest.mark.parametrize("name", MINIFLOATS)
@pytest.mark.parametrize("half", HALVES)
def test_from_halves_to_nearest(name, half):
    encodings = np.arange(0, 2**16, 8, dtype=np.uint16)
    halves = encodings[encodings & 0x7FFF <= FORMATS[half].infinity].view(HALVES[half])
    largest = float(ml_dtypes.finfo(MINIFLOATS[name]).max)
    wanted = np.clip(halves.astype(np.float32), -largest, largest).astype(MINIFLOATS[name])
    statement = f"cvt.rn.satfinite.{name}x2.{half}x2 {pair_register(name)}, %r1;"
    assert low_lanes(statement, name, [(value,) for value in bits_of(halves)]) == bits_of(wanted)


@pytest.mark.parametrize(
    ("name", "half"), [*((name, half) for name in MINIFLOATS for half in HALVES), ("ue8m0", "bf16")]
)
def test_to_halves(name, half):
    encodings = np.arange(2 ** FORMATS[name].width, dtype=np.uint8)
    values = encodings.view(MINIFLOATS.get(name, ml_dtypes.float8_e8m0fnu)).astype(np.float32)
    wanted = np.where(np.isnan(values), 0x7FFF, bits_of(values.astype(HALVES[half]))).tolist()
    statement = f"cvt.rn.{half}x2.{name}x2 %r1, {pair_register(name)};"
    assert low_lanes(statement, half, [(value,) for value in encodings.tolist()]) == wanted


@pytest.mark.parametrize(
    ("name", "rounding"),
    [*((name, "rz") for name in [*MINIFLOATS, "ue5m3", "ue8m0"]), ("ue5m3", "rp"), ("ue8m0", "rp")],
)
def test_directed_rounding_picks_the_neighbour(name, rounding):
    numbers = numbers_of(name)
    values = np.concatenate([numbers, *(np.nextafter(numbers, np.float32(limit)) for limit in (0, np.inf))])
    neighbours = np.searchsorted(numbers, values) if rounding == "rp" else np.searchsorted(numbers, values, "right") - 1
    statement = f"cvt.{rounding}.satfinite.{name}x2.f32 {pair_register(name)}, %r1, %r2;"
    wanted = np.clip(neighbours, 0, len(numbers) - 1).tolist()
    assert low_lanes(statement, name, [(0, value) for value in bits_of(values)]) == wanted


@pytest.mark.parametrize("name", MINIFLOATS)
def test_a_scale_divides_first(name):
    values = around_every_tie(name)
    values = values[(values > 1e-20) & (values < 1e20)]
    plain = f"cvt.rn.satfinite.{name}x2.f32 {pair_register(name)}, %r1, %r2;"
    scaled = f"cvt.rn.satfinite.scaled::n1::ue8m0.{name}x2.f32 {pair_register(name)}, %r1, %r2, %b3;"
    larger = [(value, value, 127 + 40) for value in bits_of(values * np.float32(2**40))]
    assert evaluate(scaled, larger) == evaluate(plain, [(value, value) for value in bits_of(values)])


def test_every_draw_of_four_lanes_gives_a_neighbour():
    values = tuple(map(single, (1.1, -2.5, 4.0, 100.0)))
    results = evaluate("cvt.rs.satfinite.e2m1x4.f32 %h0, {%r1, %r2, %r3, %r4}, %r5;", [(*values, 0), (*values, -1)])
    assert results == [0x2C67, 0x3D67]


NAN, INFINITY = F32.nan, F32.infinity


@pytest.mark.parametrize(
    ("statement", "operands", "result"),
    [
        ("cvt.rn.satfinite.e2m3x2.f32 %h0, %r1, %r2;", (NAN | F32.sign_bit, single(-100)), 0x1F3F),
        ("cvt.rn.satfinite.relu.e2m1x2.f32 %b0, %r1, %r2;", (single(1), single(-1)), 0x20),
        ("cvt.rn.satfinite.pzo.e4m3x2.f32 %h0, %r1, %r2;", (single(-1e-9), single(-1)), 0x00B8),
        ("cvt.rz.pzo.bf16x2.f32 %r0, %r1, %r2;", (0x80000001, single(-1)), 0x0000BF80),
        ("cvt.rn.satfinite.tf32.f32 %r0, %r1;", (INFINITY,), 0x7F7FE000),
        ("cvt.rp.ue8m0x2.f32 %h0, %r1, %r2;", (F32.largest, NAN), 0xFFFF),
        ("cvt.rp.satfinite.ue8m0x2.f32 %h0, %r1, %r2;", (INFINITY, 0), 0xFE00),
        ("cvt.rn.ue5m3x2.f32 %h0, %r1, %r2;", (single(2e5), single(1.0625)), 0xFF78),
        ("cvt.rn.f16x2.ue5m3x2 %r0, %h1;", (0xFE01,), 0x7C000080),
        ("cvt.rn.satfinite.scaled::n1::ue8m0.e4m3x2.f32 %h0, %r1, %r2, %b3;", (0x7FFFFF, 0x800000, 0), 0x0040),
        ("cvt.rn.scaled::n2::ue8m0.bf16x2.e2m1x2 %r0, %b1, %h2;", (0x72, 0xFE80), 0x7F804000),
        ("cvt.rn.satfinite.scaled::n2::ue8m0.bf16x2.e2m1x2 %r0, %b1, %h2;", (0x72, 0xFEFF), 0x7F7F7FFF),
        ("cvt.rn.satfinite.s2f6x2.f32 %h0, %r1, %r2;", (single(1.5), single(-3 / 128)), 0x60FE),
        ("cvt.rn.satfinite.s2f6x2.f32 %h0, %r1, %r2;", (NAN, single(9)), 0x7F7F),
        ("cvt.rn.satfinite.relu.scaled::n2::ue8m0.s2f6x2.bf16x2 %h0, %r1, %h2;", (0x4080BF80, 0x817F), 0x4000),
        ("cvt.rn.bf16x2.s2f6x2 %r0, %h1;", (0x8001,), 0xC0003C80),
        ("cvt.rs.bf16x2.f32 %r0, %r1, %r2, %r3;", (0x3F804000, 0xBF804000, 0xBFFFC000), 0x3F80BF81),
        ("cvt.rs.f16x2.f32 %r0, %r1, %r2, %r3;", (0x3F800800, 0x3F800800, 0x180017FF), 0x3C013C00),
    ],
)
def test_modifiers_follow_the_isa(statement, operands, result):
    assert hex(evaluate(statement, [operands])[0]) == hex(result)
