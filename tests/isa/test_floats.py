"""Float meanings: what is one term to a prover, and the corners that a reader might take for mistakes."""

import pytest
from support.programs import assignments_of, evaluate

from ptxrw.terms.operators import Operator
from ptxrw.terms.term import concat, symbol
from ptxrw.terms.walk import Substitution, subterms


def result_of(statement, *operands):
    """The one register that is written, given terms for those numbered from 1."""
    (value,) = assignments_of(statement).values()
    return Substitution(lambda register: operands[int(register.attribute.name[2:]) - 1])(value)


A, B, C = (symbol(name, 32) for name in "abc")
HALF_A, HALF_B = A.bits(0, 16), B.bits(0, 16)


def test_no_rounding_modifier_is_round_to_nearest():
    assert result_of("add.f32 %r0, %r1, %r2;", A, B) is result_of("add.rn.f32 %r0, %r1, %r2;", B, A)
    assert result_of("add.f32 %r0, %r1, %r2;", A, B) is not result_of("add.rz.f32 %r0, %r1, %r2;", A, B)


def test_mad_is_fma_and_its_factors_commute():
    fused = result_of("fma.rn.f32 %r0, %r1, %r2, %r3;", A, B, C)
    assert result_of("mad.rn.f32 %r0, %r1, %r2, %r3;", B, A, C) is fused
    assert result_of("mad.rn.f32 %r0, %r1, %r2, %r3;", A, C, B) is not fused


def test_subtracting_is_adding_the_negation():
    negated = result_of("neg.f32 %r0, %r1;", B)
    assert result_of("sub.f32 %r0, %r1, %r2;", A, B) is result_of("add.f32 %r0, %r1, %r2;", A, negated)


def test_arithmetic_does_not_see_how_an_operand_was_negated():
    difference = result_of("sub.f32 %r0, %r1, %r2;", A, B)
    assert result_of("add.f32 %r0, %r1, %r2;", A, B ^ 0x80000000) is difference
    assert result_of("fma.rn.f32 %r0, %r1, 0fBF800000, %r2;", B, A) is difference


@pytest.mark.parametrize("half", ["f16", "bf16"])
def test_halves_may_be_subtracted_in_f32(half):
    singles = [result_of(f"cvt.f32.{half} %r0, %h1;", each) for each in (HALF_A, HALF_B)]
    narrowed = result_of(f"cvt.rn.{half}.f32 %h0, %r1;", result_of("sub.f32 %r0, %r1, %r2;", *singles))
    assert narrowed is result_of(f"sub.{half} %h0, %h1, %h2;", HALF_A, HALF_B)


@pytest.mark.parametrize("opcode", ["add.ftz.sat", "mul", "min.NaN"])
def test_a_pair_of_halves_is_two_halves(opcode):
    halves = [result_of(f"{opcode}.f16 %h0, %h1, %h2;", *lane) for lane in zip(A.split(16), B.split(16), strict=True)]
    assert result_of(f"{opcode}.f16x2 %r0, %r1, %r2;", A, B) is concat(halves)


@pytest.mark.parametrize("half", ["f16", "bf16"])
def test_a_packed_conversion_puts_its_first_source_high(half):
    high, low = (result_of(f"cvt.rn.{half}.f32 %h0, %r1;", each) for each in (A, B))
    assert result_of(f"cvt.rn.{half}x2.f32 %r0, %r1, %r2;", A, B) is concat([low, high])


def test_an_unordered_comparison_is_the_negation_of_an_ordered_one():
    assert result_of("setp.geu.f32 %p0, %r1, %r2;", A, B) is ~result_of("setp.gt.f32 %p0, %r1, %r2;", B, A)


def test_an_integer_converts_as_its_extension_does():
    extended = HALF_A.resized(32)
    assert result_of("cvt.rz.f32.u16 %r0, %h1;", HALF_A) is result_of("cvt.rn.f32.u32 %r0, %r1;", extended)


def test_approximations_are_inexact_and_differ_with_ftz():
    def functions(statement):
        return {term.attribute for term in subterms([result_of(statement, A)]) if term.operator is Operator.APPLY}

    (plain,), (flushing,) = functions("ex2.approx.f32 %r0, %r1;"), functions("ex2.approx.ftz.f32 %r0, %r1;")
    assert plain != flushing
    assert not plain.exact


@pytest.mark.parametrize(
    ("statement", "operands", "result"),
    [
        # Just under the smallest normal number: it rounds up to it, but is flushed first.
        ("mul.f32 %r0, %r1, %r2;", (0x00800000, 0x3F7FFFFF), 0x00800000),
        ("mul.ftz.f32 %r0, %r1, %r2;", (0x00800000, 0x3F7FFFFF), 0),
        ("mul.ftz.f32 %r0, %r1, %r2;", (0x00800001, 0x3F7FFFFE), 0x00800000),
        ("cvt.rp.ftz.f32.f64 %r0, %d1;", (0x380FFFFFE0000000,), 0),
        ("cvt.rp.ftz.f32.f64 %r0, %d1;", (0x380FFFFFE0000001,), 0x00800000),
        ("cvt.rp.ftz.f16.f32 %h0, %r1;", (1,), 1),
        ("neg.f32 %r0, %r1;", (0x7FC00000,), 0x7FFFFFFF),
        ("neg.f64 %d0, %d1;", (0x7FF0000000000001,), 0x7FF8000000000001),
        ("fma.rz.bf16 %h0, %h1, %h2, %h3;", (0x3C00, 0x3C00, 0x3C00), 0x4000),
        ("tanh.approx.f32 %r0, %r1;", (0x7F800000,), 0x3F800000),
    ],
)
def test_corners_of_sm_90(statement, operands, result):
    assert evaluate(statement, [operands]) == [result]


ONE, TWO, THREE, MINUS_FOUR, NAN = 0x3F800000, 0x40000000, 0x40400000, 0xC0800000, 0x7FFFFFFF


@pytest.mark.parametrize(
    ("statement", "operands", "result"),
    [
        ("add.f32x2 %d0, %d1, %d2;", (TWO << 32 | ONE, ONE << 32 | ONE), THREE << 32 | TWO),
        ("max.f32 %r0, %r1, %r2, %r3;", (ONE, NAN, MINUS_FOUR), ONE),
        ("max.abs.f32 %r0, %r1, %r2, %r3;", (ONE, NAN, MINUS_FOUR), 0x40800000),
        ("min.NaN.f32 %r0, %r1, %r2, %r3;", (ONE, TWO, NAN), NAN),
        ("sub.f32.bf16 %r0, %h1, %r2;", (0x4040, ONE), TWO),
        ("fma.rn.sat.f32.f16 %r0, %h1, %h2, %r3;", (0x4000, 0x4000, ONE), ONE),
        ("add.f32x2.f16x2.f32x2 %d0, %r1, %d2;", (0x40003C00, ONE << 32 | ONE), THREE << 32 | TWO),
        ("add.rz.bf16x2.f32x2.f32x2 %r0, %d1, %d2;", (ONE << 32 | 0x3F80FFFF, TWO << 32), 0x40403F80),
        ("mul.bf16x2.bf16x2.f16x2 %r0, %r1, %r2;", (0x40003F80, 0x3C004200), 0x40004040),
        ("add.e4m3x4.e2m1x4 %r0, %h1, %r2;", (0x7A20, 0x7E383838), 0x7E004038),
        ("mul.e4m3x4.ue8m0x4.e2m1p4x4 %r0, %r1, %r2;", (0x7F80FE00, 0x02020202), 0x38407F00),
        ("mul.satfinite.e4m3x4.ue8m0x4.e2m1p4x4 %r0, %r1, %r2;", (0x7F80FE00, 0x02020202), 0x38407E00),
        ("set.lt.s8x4 %r0, %r1, %r2;", (0x80017F00, 0x00000001), 0xFF0000FF),
    ],
)
def test_instructions_after_sm_90_follow_the_isa(statement, operands, result):
    assert evaluate(statement, [operands]) == [result]
