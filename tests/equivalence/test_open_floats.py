"""What the ISA leaves open in floats stays open in every prover, and in differences."""

from itertools import cycle, product

import pytest
from support.launched import open_launch, outcome_of, problem_of
from support.programs import program_of
from support.running import threaded
from support.verdicts import assert_unknown, report_on, verdict_on

from ptxrw.analysis.nan_flow import NanFlow
from ptxrw.findings import Verdict
from ptxrw.proof.counterexample.search import search_by_running
from ptxrw.proof.open_floats import with_open_floats
from ptxrw.proof.open_results import may_give_any_nan
from ptxrw.proof.per_launch.proof import prove_launched
from ptxrw.proof.per_thread.proof import prove_quickly
from ptxrw.proof.problem import Equivalent
from ptxrw.proof.syntactic import prove_edit

LOAD = """
    .local .align 4 .b32 spill; .shared .align 4 .b32 tile[1024];
    ld.param.u64 %d10, [src]; ld.param.u64 %d11, [dst];
    mad.wide.u32 %d10, %r0, 32, %d10; mad.wide.u32 %d11, %r0, 8, %d11;
    mov.u32 %r19, tile; mad.lo.u32 %r19, %r0, 4, %r19; setp.lt.u32 %p1, %r0, 2;
    ld.global.b32 %r21, [%d10]; ld.global.b32 %r22, [%d10+4];
    ld.global.b32 %r23, [%d10+8]; ld.global.b32 %r24, [%d10+12];
    mov.b64 %d21, {%r21, %r22}; mov.b64 %d22, {%r23, %r24}; mov.b64 %d23, {%r24, %r21};
"""
MUL, ADD = "mul.f32 %r25, %r21, %r22;", "add.f32 %r30, %r25, %r23;"
OTHER_MUL = "mul.f32 %r26, %r23, %r24;"
FMA = "fma.rn.f32 %r30, %r21, %r22, %r23;"
DOUBLE = "st.global.b64 [%d11], %d30;"
SPILL = "st.local.b32 [spill], %r25; ld.local.b32 %r25, [spill];"
STACK = "alloca.u64 %d9, 8; cvta.local.u64 %d9, %d9; st.b32 [%d9], %r25; ld.b32 %r25, [%d9];"
STAGE = "st.shared.b32 [%r19], %r25; ld.shared.b32 %r25, [%r19];"
SECOND_PAIR = "mul.f32 %r26, %r30, %r24; add.f32 %r30, %r26, %r21;"


def storing(body):
    return LOAD + body + ("" if DOUBLE in body else "st.global.b32 [%d11], %r30;")


def pinned(body):
    for opcode in ("mul", "add", "sub"):
        body = body.replace(f"{opcode}.f", f"{opcode}.rn.f").replace(f"{opcode}.bf", f"{opcode}.rn.bf")
    return body


# In each, B gives only what A could, and A may give more than B.
ONE_WAY = {
    "fma": (MUL + ADD, FMA),
    "rounded": (MUL + ADD, pinned(MUL + ADD)),
    "through a move": (MUL + "mov.b32 %r27, %r25; add.f32 %r30, %r23, %r27;", FMA),
    "an overwritten factor": ("mul.f32 %r21, %r21, %r22; add.f32 %r30, %r21, %r23;", FMA),
    "a negated product": (
        MUL + "sub.f32 %r30, %r23, %r25;",
        "neg.f32 %r27, %r22; fma.rn.f32 %r30, %r21, %r27, %r23;",
    ),
    "a negated addend": (MUL + "sub.f32 %r30, %r25, %r23;", "neg.f32 %r23, %r23;" + FMA),
    "flushed": ((MUL + ADD).replace(".f32", ".ftz.f32"), FMA.replace(".f32", ".ftz.f32")),
    "saturated": (MUL + ADD.replace(".f32", ".sat.f32"), FMA.replace(".f32", ".sat.f32")),
    "the second product": (
        MUL + OTHER_MUL + "add.f32 %r30, %r25, %r26;",
        MUL + "fma.rn.f32 %r30, %r23, %r24, %r25;",
    ),
    "one pair of two": (MUL + ADD + SECOND_PAIR, FMA + SECOND_PAIR),
    "f16x2": ((MUL + ADD).replace("f32", "f16x2"), FMA.replace("f32", "f16x2")),
    "bf16x2": ((MUL + ADD).replace("f32", "bf16x2"), FMA.replace("f32", "bf16x2")),
    "f64": (
        "mul.f64 %d25, %d21, %d22; add.f64 %d30, %d25, %d23;" + DOUBLE,
        "fma.rn.f64 %d30, %d21, %d22, %d23;" + DOUBLE,
    ),
    "through local memory": (MUL + SPILL + ADD, pinned(MUL) + SPILL + pinned(ADD)),
    "through a select": (
        MUL + "selp.b32 %r25, %r25, %r24, %p1;" + ADD,
        pinned(MUL) + "selp.b32 %r25, %r25, %r24, %p1;" + ADD,
    ),
    "through a factor of one": (
        MUL + "mov.f32 %r27, 0f3F800000; mul.rn.f32 %r25, %r25, %r27;" + ADD,
        pinned(MUL + ADD),
    ),
    "a quotient": ("div.full.f32 %r25, %r21, %r22;" + ADD, "div.full.f32 %r25, %r21, %r22;" + pinned(ADD)),
    "a factor of one": ("mul.f32 %r30, %r21, 0f3F800000;", "mov.b32 %r30, %r21;"),
    "two negations": ("neg.f32 %r25, %r21; neg.f32 %r30, %r25;", "mov.b32 %r30, %r21;"),
    "a chosen NaN": (
        "add.rn.f32 %r30, %r21, %r22;",
        "add.rn.f32 %r25, %r21, %r22; testp.number.f32 %p2, %r25; selp.b32 %r30, %r25, 0x7fffffff, %p2;",
    ),
}
IN_ALL = ("fma", "rounded", "two negations")
BOTH_WAYS = {
    "f64 commutes": ("add.rn.f64 %d30, %d21, %d22;" + DOUBLE, "add.rn.f64 %d30, %d22, %d21;" + DOUBLE),
    "a pair commutes": (MUL + ADD, "mul.f32 %r27, %r22, %r21; add.f32 %r30, %r23, %r27;"),
    "a lone sum": ("add.f32 %r30, %r21, %r22;", "add.rn.f32 %r30, %r21, %r22;"),
    "half a pair": (MUL + pinned(ADD), pinned(MUL) + ADD),
    "a conversion between": (
        MUL + "cvt.rni.f32.f32 %r25, %r25;" + ADD,
        pinned(MUL) + "cvt.rni.f32.f32 %r25, %r25;" + pinned(ADD),
    ),
    "a spilled product": (MUL + SPILL + ADD, MUL + SPILL + "add.f32 %r30, %r23, %r25;"),
}
PROVERS = {
    "edit": (prove_edit, ()),
    "thread": (prove_quickly, ()),
    "launch": (prove_launched, (open_launch(2, count=16),)),
}


def is_proved(prover, first, second):
    strategy, launches = PROVERS[prover]
    problem = problem_of(storing(first), storing(second), *launches)
    return any(isinstance(answer, Equivalent) for answer in with_open_floats(strategy)(problem))


@pytest.mark.parametrize(
    ("name", "prover"), sorted({*zip(ONE_WAY, cycle(["thread", "launch"])), *product(IN_ALL, PROVERS)})
)
def test_b_may_settle_what_a_leaves_open_and_not_the_reverse(name, prover):
    first, second = ONE_WAY[name]
    assert is_proved(prover, first, second)
    assert not is_proved(prover, second, first)


@pytest.mark.parametrize(("name", "prover"), list(zip(BOTH_WAYS, cycle(PROVERS))))
def test_kernels_that_leave_the_same_open_are_equivalent(name, prover):
    first, second = BOTH_WAYS[name]
    assert is_proved(prover, first, second)
    assert is_proved(prover, second, first)


@pytest.mark.parametrize("prover", ["thread", "launch"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (MUL + STAGE + ADD, MUL + ADD),
        (MUL + STAGE + ADD, FMA),
        (MUL + "add.rn.f32 %r25, %r25, 0f80000000;" + ADD, FMA),
        (MUL + "div.rn.f32 %r25, %r25, 0f3F800000;" + ADD, MUL + ADD),
        (MUL.replace(".f32", ".ftz.f32") + ADD, FMA),
        (MUL.replace(".f32", ".sat.f32") + ADD, FMA),
        (pinned(MUL) + OTHER_MUL + "add.f32 %r30, %r25, %r26;", MUL + OTHER_MUL + "add.f32 %r30, %r25, %r26;"),
        ("mov.b32 %r30, 0;", "abs.f32 %r25, %r21; shr.u32 %r30, %r25, 31;"),
    ],
)
def test_b_gets_no_freedom_that_a_lacks(first, second, prover):
    assert not is_proved(prover, first, second)


def test_a_product_is_followed_through_the_stack():
    assert is_proved("launch", MUL + STACK + ADD, pinned(MUL) + STACK + ADD)
    assert not is_proved("launch", pinned(MUL) + STACK + ADD, MUL + STACK + ADD)


@pytest.mark.parametrize("prover", ["thread", "launch"])
def test_two_nans_of_f64_do_not_cancel(prover):
    sums = "add.rn.f64 %d25, %d21, %d22; add.rn.f64 %d26, %d22, %d21;"
    combined = sums + "xor.b64 %d30, %d25, %d26;" + DOUBLE
    assert is_proved(prover, combined, sums + "xor.b64 %d30, %d26, %d25;" + DOUBLE)
    assert not is_proved(prover, "mov.b64 %d30, 0;" + DOUBLE, combined)


SUMS = "add.rn.f64 %d25, %d21, %d22; add.rn.f64 %d26, %d22, %d21; .local .align 8 .b64 slot;"
WIDE_XOR, ZERO = "xor.b64 %d30, %d25, %d26;" + DOUBLE, "mov.b64 %d30, 0;" + DOUBLE
# Each is zero if all NaNs of a format are alike.
CANCELLING = {
    "local memory": SUMS + "st.local.f64 [slot], %d25; ld.local.b64 %d25, [slot];" + WIDE_XOR,
    "global memory": SUMS + "st.global.f64 [%d11], %d25; ld.global.b64 %d25, [%d11];" + WIDE_XOR,
    "a generic address": SUMS + "cvta.local.u64 %d9, slot; st.f64 [%d9], %d25; ld.local.b64 %d25, [slot];" + WIDE_XOR,
    "f32": """mul.rn.f32 %r25, %r21, 0f3F800000; add.rn.f32 %r26, %r21, 0f80000000; sub.u32 %r27, %r25, %r26;
        cvt.u64.u32 %d30, %r27;"""
    + DOUBLE,
    "f16": """cvt.u16.u32 %h1, %r21; mov.b16 %h2, 0x3c00; mov.b16 %h3, 0x8000; mul.rn.f16 %h4, %h1, %h2;
        add.rn.f16 %h5, %h1, %h3; xor.b16 %h6, %h4, %h5; cvt.u64.u16 %d30, %h6;"""
    + DOUBLE,
}


@pytest.mark.parametrize("prover", ["thread", "launch"])
@pytest.mark.parametrize("body", CANCELLING.values(), ids=CANCELLING)
def test_no_two_nans_cancel_however_they_meet(body, prover):
    assert is_proved(prover, body, "mov.u32 %r28, 0;" + body)
    assert not is_proved(prover, ZERO, body)


def test_nans_that_meet_in_a_callee_do_not_cancel():
    combine = """.func (.param .b64 both) combine(.param .b64 one, .param .b64 other) { .reg .b64 %x<3>;
        ld.param.b64 %x0, [one]; ld.param.b64 %x1, [other]; xor.b64 %x2, %x0, %x1; st.param.b64 [both], %x2; ret; }"""
    call = """{ .param .b64 a; .param .b64 b; .param .b64 c; st.param.b64 [a], %d25; st.param.b64 [b], %d26;
        call (c), combine, (a, b); ld.param.b64 %d30, [c]; }"""
    first, second = (storing(body) for body in (ZERO, SUMS + call + DOUBLE))
    assert verdict_on(first, second, before=combine) is not Verdict.EQUIVALENT
    routines = list(program_of(threaded(second, before=combine)).routines.values())
    sums = [each for routine in routines for each in routine.operations_where(may_give_any_nan)]
    assert NanFlow(routines, sums, is_whole=True).meeting == set(sums)
    routines = list(program_of(threaded(second, before=combine.replace("xor.b64", "min.f64"))).routines.values())
    origins = [each for routine in routines for each in routine.operations_where(may_give_any_nan)]
    assert NanFlow(routines, origins, is_whole=True).meeting == set()
    assert verdict_on(second, "mov.u32 %r28, 0;" + second, before=combine) is Verdict.EQUIVALENT


TWO_NANS = "mov.b32 %r5, 0x7f800000; sub.f32 %r6, %r5, %r5; mul.f32 %r7, %r5, 0f00000000;"
PUT_NAN = "st.global.b32 [%d3], 0x7fc00001;"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (TWO_NANS + "xor.b32 %r6, %r6, %r7; st.global.b32 [%d3], %r6;", "st.global.b32 [%d3], 1;"),
        (PUT_NAN + "red.global.add.f32 [%d3], 0f00000000;", PUT_NAN),
    ],
    ids=["two results", "an atomic"],
)
def test_the_bits_of_a_nan_make_no_difference(first, second):
    assert "bits of a NaN" in outcome_of(search_by_running, problem_of(first, second, open_launch(2))).reason


def looping(start, body):
    return f"{start} mov.u32 %r18, 0; AGAIN: {body} add.u32 %r18, %r18, 1; setp.lt.u32 %p3, %r18, %r24; @%p3 bra AGAIN;"


def test_a_loop_is_contracted():
    start, step = "mov.b32 %r30, 0;", "mul.f32 %r25, %r30, %r22; add.f32 %r30, %r25, %r23;"
    assert is_proved("thread", looping(start, step), looping(start, "fma.rn.f32 %r30, %r30, %r22, %r23;"))


def test_a_product_is_followed_into_the_next_iteration():
    step = ADD + "mul.f32 %r25, %r30, %r22;"
    loose, renamed, rounded = (
        looping("mov.b32 %r25, 0;", each) for each in (step, step.replace("%r25, %r23", "%r23, %r25"), pinned(step))
    )
    assert is_proved("thread", loose, renamed)
    assert not is_proved("thread", rounded, loose)


def test_a_product_is_followed_out_of_a_function():
    def calling(multiply):
        function = f".func (.reg .b32 out) times(.reg .b32 a, .reg .b32 b) {{ {multiply} out, a, b; ret; }}"
        return threaded(storing("call (%r25), times, (%r21, %r22);" + ADD), before=function)

    assert verdict_on(calling("mul.f32"), calling("mul.rn.f32")) is Verdict.EQUIVALENT
    assert_unknown(report_on(calling("mul.rn.f32"), calling("mul.f32")), "ptxas may fuse this sum")


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (FMA, MUL + ADD, "may fuse"),
        (
            "mul.rn.f32 %r25, %r21, %r22; neg.f32 %r25, %r25; fma.rn.f32 %r30, %r21, %r22, %r25;",
            MUL + "mul.f32 %r26, %r21, %r22; sub.f32 %r30, %r25, %r26;",
            "may fuse",
        ),
        ("mov.b32 %r30, 0x7fc12345;", "mov.b32 %r25, 0x7fc12345; mul.f32 %r30, %r25, 0f3F800000;", "bits of a NaN"),
    ],
)
def test_kernels_that_ptxas_may_make_the_same_are_not_different(first, second, reason):
    problem = problem_of(storing(first), storing(second), open_launch(32, element="f32", count=256))
    assert reason in outcome_of(search_by_running, problem).reason


@pytest.mark.parametrize("element", ["f32", "u32"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (MUL + ADD, MUL + "sub.f32 %r30, %r25, %r23;"),
        (pinned(MUL + ADD), FMA),
        ("mov.b32 %r25, 0x7f800000; sub.f32 %r30, %r25, %r25;", "mov.b32 %r30, 0x7f800000;"),
    ],
)
def test_a_result_that_a_cannot_give_is_a_difference(first, second, element):
    launch = open_launch(16, element=element, count=128)
    assert verdict_on(storing(first), storing(second), launch) is Verdict.DIFFERENT


@pytest.mark.parametrize(("rounding", "verdict"), [(".rn", Verdict.UNKNOWN), ("", Verdict.EQUIVALENT)])
def test_a_rounded_factor_of_minus_one_forbids_the_fusion(rounding, verdict):
    negation = "mul.rn.f32 %r25, %r25, 0fBF800000;" if rounding else "neg.f32 %r25, %r25;"
    first = MUL + negation + "neg.f32 %r25, %r25;" + ADD
    assert verdict_on(storing(first), storing(FMA), open_launch(1, count=8)) is verdict


@pytest.mark.parametrize("launches", [(), (open_launch(1, count=8),)])
def test_the_nan_of_an_atomic_is_open(launches):
    def summing(body):
        return LOAD + f"st.shared.b32 [%r19], %r21; {body} ld.shared.b32 %r30, [%r19]; st.global.b32 [%d11], %r30;"

    atomic, plain = "red.shared.add.f32 [%r19], %r22;", "add.rn.f32 %r25, %r21, %r22;"
    canonical, store = (
        "testp.notanumber.f32 %p2, %r25; selp.b32 %r25, 0x7fffffff, %r25, %p2;",
        "st.shared.b32 [%r19], %r25;",
    )
    assert verdict_on(summing(plain + canonical + store), summing(atomic), *launches) is Verdict.UNKNOWN
    commuted = "st.shared.b32 [%r19], %r21; mov.b32 %r26, %r22;" + atomic.replace("%r22", "%r26")
    assert verdict_on(summing(atomic), summing(commuted), *launches) is Verdict.EQUIVALENT
