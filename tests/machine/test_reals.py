"""The domain of real numbers: what it finds equal, the faulty twins that it must not, and what it refuses."""

import math
from fractions import Fraction
from random import Random

import numpy as np
import pytest
from support.kernels import kernel

from ptxrw.isa.binding import bind
from ptxrw.launch import launch_from_json
from ptxrw.machine.reals import execution
from ptxrw.machine.reals.field import Trial
from ptxrw.machine.reals.fingerprints import GREATEST_CHANCE, chance_of_error, run_over_reals, trials_needed
from ptxrw.syntax.parser import parse_text
from ptxrw.terms.floats import BF16, F16, F32
from ptxrw.undecided import UndecidedError

TRIAL = Trial("tests")

# %f1 to %f4 are four inputs of the thread, and %r1 is a free integer. %f0 goes to the thread's element of dst.
PROLOGUE = """
ld.param.u64 %d0, [src]; ld.param.u64 %d1, [dst]; ld.param.u32 %r1, [n]; mov.u32 %r0, %tid.x;
mad.wide.u32 %d2, %r0, 16, %d0; mad.wide.u32 %d3, %r0, 4, %d1; ld.global.v4.f32 {%f1, %f2, %f3, %f4}, [%d2];
"""
MINUS_INFINITY, LOG2E = "0fFF800000", "0f3FB8AA3B"


def run(body, *, stores=True, threads=32, **options):
    text = kernel(PROLOGUE + body + "\nst.global.f32 [%d3], %f0;" * stores)
    arguments = [{"buffer": "f32", "count": 128}, {"buffer": "f32", "count": 32}, None]
    program, launch = bind(parse_text(text)), launch_from_json({"grid": [1], "block": [threads], "args": arguments})
    return run_over_reals(program, program.kernels[0], launch, TRIAL, **options)


def agree(first, second, **options):
    ours, theirs = (run(body, **options).buffers["arg1"] for body in (first, second))
    assert len(ours.written)
    return not len(ours.differences(theirs))


def expf(result, operand, scaled="%f27"):
    """The expansion of `expf`, with its range reduction."""
    return f"""fma.rn.f32 %f20, {operand}, 0f3BBB989D, 0f3F000000; cvt.sat.f32.f32 %f21, %f20;
        fma.rm.f32 %f22, %f21, 0f437C0000, 0f4B400001; add.f32 %f23, %f22, 0fCB40007F; neg.f32 %f24, %f23;
        fma.rn.f32 %f25, {operand}, {LOG2E}, %f24; fma.rn.f32 %f25, {operand}, 0f32A57060, %f25;
        mov.b32 %r20, %f22; shl.b32 %r20, %r20, 23; mov.b32 %f27, %r20; ex2.approx.ftz.f32 %f26, %f25;
        mul.f32 {result}, %f26, {scaled};"""


SOFTMAX = """ex2.approx.f32 %f5, %f1; ex2.approx.f32 %f6, %f2; add.f32 %f6, %f5, %f6; div.rn.f32 %f0, %f5, %f6;"""


def online_softmax(moves, rescale="mul.f32 %f6, %f6, %f7;"):
    """%f5 is the reference, and %f6 the sum. `moves` gives the next reference in %f8, with the factor in %f7."""
    steps = "".join(
        f"""{moves.format(x=x)} {rescale} mov.f32 %f5, %f8;
        sub.f32 %f9, {x}, %f5; ex2.approx.ftz.f32 %f9, %f9; add.f32 %f6, %f6, %f9;"""
        for x in ("%f1", "%f2")
    )
    return f"""mov.f32 %f5, {MINUS_INFINITY}; mov.f32 %f6, 0f00000000; {steps}
        sub.f32 %f9, %f1, %f5; ex2.approx.f32 %f9, %f9; div.full.f32 %f0, %f9, %f6;"""


FACTOR = "sub.f32 %f7, %f5, %f8; ex2.approx.f32 %f7, %f7;"
EAGER = "max.f32 %f8, %f5, {x};" + FACTOR
LAZY = "add.f32 %f8, %f5, 0f41000000; setp.gt.f32 %p0, {x}, %f8; selp.f32 %f8, {x}, %f5, %p0;" + FACTOR
SUM = "add.f32 %f5, %f1, %f2; add.f32 %f0, %f5, %f3;"
CHOICE = "setp.lt.f32 %p0, %f1, %f2; selp.f32 %f0, %f3, %f4, %p0;"
SIGNIFICAND = """add.f32 %f5, %f1, %f2; mov.b32 %r5, %f5; mov.b32 %r6, %f2; add.s32 %r7, {of}, -1059760811;
    and.b32 %r7, %r7, -8388608; sub.s32 %r7, %r5, %r7; mov.b32 %f6, %r7; testp.notanumber.f32 %p0, %f6;
    selp.f32 %f0, %f4, %f3, %p0;"""
MASKED = f"setp.eq.u32 %p0, %r1, 0; selp.f32 %f5, {MINUS_INFINITY}, %f1, %p0;"

# Each has a reference, a body that is equal to it, and a twin that is not.
TWINS = {
    "order of a sum": (SUM, "add.rz.ftz.f32 %f5, %f3, %f2; add.f32 %f0, %f1, %f5;", SUM.replace("%f3", "%f2")),
    "distribution": (
        "sub.f32 %f5, %f1, %f2; mul.f32 %f0, %f5, %f3;",
        "mul.f32 %f5, %f2, %f3; neg.f32 %f5, %f5; fma.rn.f32 %f0, %f1, %f3, %f5;",
        "mul.f32 %f5, %f2, %f3; abs.f32 %f5, %f5; fma.rn.f32 %f0, %f1, %f3, %f5;",
    ),
    "reciprocal constant": (
        "div.rn.f32 %f0, %f1, 0f447A0000;",
        "mul.f32 %f0, %f1, 0f3A83126F;",
        "mul.f32 %f0, %f1, 0f3A831270;",
    ),
    "constants are not rounded": (
        "div.rn.f32 %f5, %f1, 0f40E00000; mul.f32 %f0, %f5, 0f40400000;",
        "mov.f32 %f5, 0f40400000; div.rn.f32 %f5, %f5, 0f40E00000; mul.f32 %f0, %f1, %f5;",
        "mul.f32 %f0, %f1, 0f3EDB6DB7;",
    ),
    "roots": (
        "rsqrt.approx.f32 %f5, %f1; mul.f32 %f0, %f5, %f2;",
        "sqrt.rn.f32 %f5, %f1; div.approx.f32 %f0, %f2, %f5;",
        "sqrt.rn.f32 %f5, %f1; mul.f32 %f0, %f2, %f5;",
    ),
    "order of maxima": (
        "max.f32 %f5, %f1, %f2; max.f32 %f0, %f5, %f3;",
        f"max.f32 %f5, %f3, {MINUS_INFINITY}; max.f32 %f5, %f5, %f1; max.NaN.f32 %f0, %f2, %f5;",
        "max.f32 %f5, %f3, 0f00000000; max.f32 %f5, %f5, %f1; max.f32 %f0, %f2, %f5;",
    ),
    "sums of maxima": (
        "max.f32 %f5, %f1, %f2; min.f32 %f6, %f3, %f4; sub.f32 %f0, %f5, %f6;",
        "neg.f32 %f3, %f3; neg.f32 %f4, %f4; max.f32 %f5, %f1, %f2; max.f32 %f6, %f3, %f4; add.f32 %f0, %f5, %f6;",
        "neg.f32 %f3, %f3; neg.f32 %f4, %f4; max.f32 %f5, %f1, %f3; max.f32 %f6, %f2, %f4; add.f32 %f0, %f5, %f6;",
    ),
    "maximum as a select": (
        "max.f32 %f0, %f1, %f2;",
        "setp.ge.f32 %p0, %f1, %f2; selp.f32 %f0, %f1, %f2, %p0;",
        "setp.le.f32 %p0, %f1, %f2; selp.f32 %f0, %f1, %f2, %p0;",
    ),
    "sign masks": (
        "abs.f32 %f5, %f1; neg.f32 %f0, %f5;",
        "mov.b32 %r2, %f1; and.b32 %r2, %r2, 0x7fffffff; xor.b32 %r2, %r2, 0x80000000; mov.b32 %f0, %r2;",
        "mov.b32 %r2, %f1; and.b32 %r2, %r2, 0x3fffffff; xor.b32 %r2, %r2, 0x80000000; mov.b32 %f0, %r2;",
    ),
    "packed halves": (
        "mul.f32 %f0, %f1, %f3;",
        *(
            f"""cvt.rn.f16x2.f32 %r2, %f1, %f2; cvt.rn.f16x2.f32 %r3, %f4, %f3; prmt.b32 %r3, %r3, %r3, {selector};
            mul.f16x2 %r2, %r2, %r3; mov.b32 {{%h0, %h1}}, %r2; cvt.f32.f16 %f0, %h1;"""
            for selector in ("0x1032", "0x0132")
        ),
    ),
    "bf16 by shifts": (
        "mov.f32 %f0, %f1;",
        "cvt.rn.bf16x2.f32 %r2, %f2, %f1; shl.b32 %r2, %r2, 16; mov.b32 %f0, %r2;",
        "cvt.rn.f16x2.f32 %r2, %f2, %f1; shl.b32 %r2, %r2, 16; mov.b32 %f0, %r2;",
    ),
    "fp8 and tf32": (
        "mov.f32 %f0, %f1;",
        *(
            f"""cvt.rna.tf32.f32 %r2, %f1; mov.b32 %f1, %r2; cvt.rn.satfinite.e4m3x2.f32 %h0, %f2, %f1;
            cvt.rn.f16x2.{name}x2 %r2, %h0; mov.b32 {{%h0, %h1}}, %r2; cvt.f32.f16 %f0, %h0;"""
            for name in ("e4m3", "e5m2")
        ),
    ),
    "a double in two shuffles": (
        "mov.b32 %r2, %f1; shfl.sync.bfly.b32 %r2, %r2, 1, 31, -1; mov.b32 %f0, %r2;",
        *(
            f"""cvt.f64.f32 %d4, %f1; mov.b64 {{%r2, %r3}}, %d4; shfl.sync.bfly.b32 %r2, %r2, {low}, 31, -1;
            shfl.sync.bfly.b32 %r3, %r3, 1, 31, -1; mov.b64 %d4, {{%r2, %r3}}; cvt.rn.f32.f64 %f0, %d4;"""
            for low in (1, 2)
        ),
    ),
    "expf": (
        f"mul.f32 %f5, %f1, {LOG2E}; ex2.approx.f32 %f0, %f5;",
        expf("%f0", "%f1"),
        expf("%f0", "%f1", scaled="0f3F800000"),
    ),
    "range scaling": (
        "ex2.approx.f32 %f0, %f1;",
        *(
            f"""setp.lt.f32 %p0, %f1, 0fC2FC0000; @%p0 mul.f32 %f1, %f1, {half}; ex2.approx.ftz.f32 %f0, %f1;
            @%p0 mul.f32 %f0, %f0, %f0;"""
            for half in ("0f3F000000", "0f3E800000")
        ),
    ),
    "online softmax": (SOFTMAX, online_softmax(EAGER), online_softmax(EAGER, rescale="")),
    "lazy reference": (SOFTMAX, online_softmax(LAZY), online_softmax(LAZY, rescale="@!%p0 mul.f32 %f6, %f6, %f7;")),
    "rescaling under a guard": (
        SOFTMAX,
        *(
            online_softmax(
                f"setp.gt.f32 %p0, {{x}}, %f5; mov.f32 %f8, {{x}}; {FACTOR} @!%p0 mov.f32 %f8, %f5;",
                rescale=f"@{guard} mul.f32 %f6, %f6, %f7;",
            )
            for guard in ("%p0", "!%p0")
        ),
    ),
    "a tie": (
        CHOICE,
        "setp.ge.f32 %p0, %f1, %f2; selp.f32 %f0, %f4, %f3, %p0;",
        "setp.gt.f32 %p0, %f1, %f2; selp.f32 %f0, %f4, %f3, %p0;",
    ),
    "a branch": (
        CHOICE,
        *(
            f"setp.gt.f32 %p0, %f2, %f1; @%p0 bra THEN; mov.f32 %f0, %f4; bra END; THEN: mov.f32 %f0, {value}; END:"
            for value in ("%f3", "%f4")
        ),
    ),
    "a rare value": (
        "mov.f32 %f0, %f1;",
        "setp.neu.f32 %p0, %f2, %f2; selp.f32 %f0, %f3, %f1, %p0;",
        "setp.eq.f32 %p0, %f2, 0f42280000; selp.f32 %f0, %f3, %f1, %p0;",
    ),
    "a rare integer": (
        "cvt.rn.f32.u32 %f5, %r1; add.f32 %f0, %f5, %f1;",
        "cvt.rn.f32.u32 %f5, %r1; add.f32 %f5, %f5, %f2; sub.f32 %f5, %f5, %f2; add.f32 %f0, %f1, %f5;",
        "cvt.rn.f32.u32 %f5, %r1; add.f32 %f0, %f5, %f1; setp.eq.u32 %p0, %r1, 12345; @%p0 mov.f32 %f0, %f1;",
    ),
    "an infinity does not cancel": (
        MASKED + "add.f32 %f0, %f5, %f2;",
        MASKED + "add.f32 %f0, %f2, %f5;",
        MASKED + "add.f32 %f6, %f5, %f2; add.f32 %f6, %f6, %f5; sub.f32 %f0, %f6, %f5;",
    ),
    "the sign of an infinity": (
        f"mov.f32 %f5, {MINUS_INFINITY}; copysign.f32 %f0, %f5, %f1;",
        f"add.f32 %f5, %f2, {MINUS_INFINITY}; copysign.f32 %f0, %f5, %f1;",
        "mov.f32 %f0, 0fBF800000;",
    ),
    "zero times undefined bits": (
        "mov.f32 %f0, %f1;",
        "fma.rn.f32 %f0, %f2, 0f00000000, %f1;",
        "fma.rn.f32 %f0, %f9, 0f00000000, %f1;",
    ),
    "only the significand that logf takes is finite": (
        "mov.f32 %f0, %f3;",
        SIGNIFICAND.format(of="%r5"),
        SIGNIFICAND.format(of="%r6"),
    ),
    "uninterpreted functions": (
        "add.f32 %f5, %f1, %f2; tanh.approx.f32 %f5, %f5; add.f32 %f0, %f5, %f5;",
        "add.f32 %f5, %f2, %f1; tanh.approx.f32 %f5, %f5; mul.f32 %f0, %f5, 0f40000000;",
        "add.f32 %f5, %f2, %f1; sin.approx.f32 %f5, %f5; mul.f32 %f0, %f5, 0f40000000;",
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_law_holds_and_its_faulty_twin_does_not(name):
    reference, equal, faulty = TWINS[name]
    assert agree(reference, equal)
    assert not agree(reference, faulty)


@pytest.mark.parametrize("body", ["mov.f32 %f0, %f9;", "sub.f32 %f5, %f1, %f1; div.rn.f32 %f0, %f2, %f5;"])
def test_an_undefined_result_is_not_even_equal_to_itself(body):
    assert not agree(body, body)


def test_atomic_sums_have_no_order():
    def summed(first):
        return f"red.global.add.f32 [%d1], {first}; red.global.add.f32 [%d1], %f2;"

    once = "add.f32 %f5, %f1, %f2; atom.global.add.f32 %f6, [%d1], %f5;"
    assert agree(once, summed("%f1"), stores=False)
    assert not agree(once, summed("%f3"), stores=False)


def test_a_tensor_core_sums_products():
    """Each row of the result takes the first two inputs of four threads, and every column is the same."""
    product = """cvt.rn.f16x2.f32 %r2, %f2, %f1; mov.b32 %r3, 0x40003c00; mov.f32 %f5, 0f00000000;
        mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
            {%f0, %f6, %f7, %f8}, {%r2, %r2}, {%r3}, {%f3, %f5, %f5, %f5};"""

    def by_shuffles(weight):
        steps = "".join(f"shfl.sync.bfly.b32 %f6, %f5, {step}, 31, -1; add.f32 %f5, %f5, %f6;" for step in (1, 2))
        return f"fma.rn.f32 %f5, %f2, {weight}, %f1; {steps} add.f32 %f0, %f5, %f3;"

    assert agree(product, by_shuffles("0f40000000"))
    assert not agree(product, by_shuffles("0f3F800000"))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("and.b32 %r2, %r1, 4; cvt.u64.u32 %d4, %r2; add.u64 %d4, %d4, %d0; ld.global.f32 %f0, [%d4];", "address"),
        ("mov.f32 %f0, %f1; AGAIN: add.f32 %f0, %f0, %f2; setp.lt.f32 %p0, %f0, %f3; @%p0 bra AGAIN;", "loop"),
        ("setp.lt.f32 %p0, %f1, %f2; @%p0 st.global.f32 [%d2], %f3; mov.f32 %f0, %f1;", "more than compute"),
        ("mov.f32 %f0, %f1; setp.lt.f32 %p0, %f1, %f2; @%p0 ld.global.f32 %f0, [%d1];", "race"),
        ("atom.global.exch.b32 %r2, [%d1], %r0; mov.f32 %f0, %f1;", "order of the threads"),
        ("mov.u32 %r2, %clock; cvt.rn.f32.u32 %f0, %r2;", "clock"),
        ("ld.acquire.gpu.global.f32 %f0, [%d1];", "schedule"),
    ],
)
def test_what_one_run_cannot_stand_for_is_refused(body, reason):
    with pytest.raises(UndecidedError, match=reason):
        run(body)


def test_bit_exact_runs_know_no_law_of_floats():
    assert agree(SUM, "add.f32 %f5, %f2, %f1; add.f32 %f0, %f3, %f5;", bit_exact=True)
    assert not agree(SUM, "add.f32 %f5, %f3, %f2; add.f32 %f0, %f1, %f5;", bit_exact=True)
    assert not agree("mov.f32 %f0, %f1;", "cvt.rn.f16.f32 %h0, %f1; cvt.f32.f16 %f0, %h0;", bit_exact=True)


def test_a_run_names_its_narrowest_intermediate_format():
    assert run(SUM).narrowest is F32
    assert run(SUM + "cvt.rn.f16.f32 %h0, %f0; cvt.f32.f16 %f0, %h0;").narrowest is F16
    assert run("cvt.rn.bf16.f32 %h0, %f1; cvt.f32.bf16 %f1, %h0;" + SUM).narrowest is BF16


@pytest.mark.parametrize(
    ("threads", "body", "expected"),
    [(1, SUM, True), (2, SUM, False), (1, SUM + "st.global.f32 [%d0], %f0;", False), (1, SUM + "bar.sync 0;", False)],
)
def test_only_one_thread_of_plain_code_is_sequential(threads, body, expected):
    assert run(body, threads=threads).is_sequential is expected


@pytest.mark.parametrize("seed", range(8))
def test_packed_instructions_give_what_single_ones_do(seed, monkeypatch):
    random, lines = Random(seed), [f"ld.global.f32 %f{each}, [%d0+{4 * each}];" for each in range(5, 16)]
    for _ in range(3):
        for target in range(5, 16):
            operands = (f"%f{random.randrange(1, 5)}", random.choice(("0f40400000", "%f4", "0f00000000")))
            lines += [f"fma.rn.f32 %f{target}, {', '.join(operands)}, %f{target};"] * random.randrange(1, 3)
        lines.append(f"mul.f32 %f{random.randrange(1, 5)}, %f1, %f{random.randrange(5, 16)};")
    body = "\n".join([*lines, "mov.f32 %f0, %f1;", *(f"sub.f32 %f0, %f{each}, %f0;" for each in range(5, 16))])
    monkeypatch.setattr("ptxrw.machine.reals.superwords._PACK_COST", 0)
    packed = run(body).buffers["arg1"]
    monkeypatch.setattr(execution, "_MOST_PACKED_LANES", 0)
    assert len(packed.written) == 32
    assert not len(packed.differences(run(body).buffers["arg1"]))


@pytest.mark.parametrize(("offset", "expected"), [(0, "%f2"), (64, "%f1")])
def test_a_packed_load_does_not_overtake_a_store(offset, expected, monkeypatch):
    monkeypatch.setattr("ptxrw.machine.reals.superwords._PACK_COST", 0)
    body = f""".local .align 4 .b8 slots[128]; st.local.f32 [slots], %f1; bra NEXT;
        NEXT: st.local.f32 [slots+{offset}], %f2; ld.local.f32 %f0, [slots]; st.local.f32 [slots], %f3;"""
    assert agree(body, f"mov.f32 %f0, {expected};")


def test_the_chance_of_error_grows_with_the_degree_until_no_proof_is_left():
    def chance(squarings):
        outcome = run("mov.f32 %f0, %f1;" + "mul.f32 %f0, %f0, %f0;" * squarings)
        outcome.buffers["arg1"].differences(outcome.buffers["arg1"])
        return chance_of_error([outcome, outcome])

    assert trials_needed(chance(1)) == 1
    assert chance(30) >= 2.0**30 / TRIAL.values.prime
    assert chance(30) ** trials_needed(chance(30)) < GREATEST_CHANCE
    with pytest.raises(UndecidedError):
        trials_needed(chance(60))


def test_the_field_agrees_with_integers():
    field, random = TRIAL.values, np.random.default_rng(0)
    prime = field.prime
    a, b = random.integers(0, prime, (2, 2, 16, 128))
    a[0, 0], b[0, 0] = prime - 1, prime - 1
    big_a, big_b, addend = a.astype(object), b.astype(object), a[:, :, :16]
    assert (field.multiply(a, b, a) == (big_a * big_b + big_a) % prime).all()
    assert (field.multiply(a, field.inverse(a)) == 1).all()
    assert (field.matmul(a, b, addend) == (big_a @ big_b.swapaxes(1, 2) + addend) % prime).all()
    assert (field.dot(a, b, a[:, 0]) == ((big_a * big_b).sum(axis=1) + a[:, 0]) % prime).all()
    numbers = [0.1, -3.0, 5e-324, math.ldexp(-0.75, 1024)]
    fractions = [each.numerator * pow(each.denominator, -1, prime) % prime for each in map(Fraction, numbers)]
    assert field.of_doubles(np.array(numbers)).tolist() == fractions
