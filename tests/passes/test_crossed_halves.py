import pytest
from support.kernels import kernel, line_of
from support.rules import findings, fixed
from support.toolchain import assert_assembles

from ptxrw.findings import Severity

START = """
    ld.param.u64 %d1, [src]; ld.param.u64 %d2, [dst]; ld.param.u32 %r1, [n];
    mov.u32 %r2, %tid.x;
    mad.wide.u32 %d1, %r2, 16, %d1; mad.wide.u32 %d2, %r2, 16, %d2;
"""
TWO_HALVES = "ld.global.b16 %h1, [%d1]; ld.global.b16 %h2, [%d1+2]; add.f16 %h3, %h1, %h1; add.f16 %h4, %h2, %h2;"
WIDENED = f"{TWO_HALVES} cvt.u32.u16 %r3, %h3; cvt.u32.u16 %r4, %h4;"
TWO_FLOATS = "ld.global.v2.f32 {%f1, %f2}, [%d1];"
WORD = "ld.global.b32 %r3, [%d1];"
STORE = "st.global.b32 [%d2], %r6;"
STORE_FLOATS = "cvt.f32.f16 %f1, %h1; cvt.f32.f16 %f2, %h2; st.global.f32 [%d2], %f1; st.global.f32 [%d2+4], %f2;"

# What comes before, the crossed line, the straight line, what comes after.
CASES = [
    (TWO_HALVES, "mov.b32 %r6, {%h4, %h3};", "mov.b32 %r6, {%h3, %h4};", STORE),
    (TWO_FLOATS, "cvt.rn.f16x2.f32 %r6, %f1, %f2;", "cvt.rn.f16x2.f32 %r6, %f2, %f1;", STORE),
    (WIDENED, "prmt.b32 %r6, %r3, %r4, 0x1054;", "prmt.b32 %r6, %r3, %r4, 0x5410;", STORE),
    (WIDENED, "bfi.b32 %r6, %r3, %r4, 16, 16;", "bfi.b32 %r6, %r4, %r3, 16, 16;", STORE),
    (WIDENED, "mad.lo.u32 %r6, %r3, 65536, %r4;", "mad.lo.u32 %r6, %r4, 65536, %r3;", STORE),
    (WIDENED, "shl.b32 %r5, %r3, 16; or.b32 %r6, %r5, %r4;", "shl.b32 %r5, %r4, 16; or.b32 %r6, %r5, %r3;", STORE),
    (WORD, "mov.b32 {%h2, %h1}, %r3;", "mov.b32 {%h1, %h2}, %r3;", STORE_FLOATS),
    (WORD, "prmt.b32 %r4, %r3, 0, 0x1032;", "prmt.b32 %r4, %r3, 0, 0x3210;", f"mul.f16x2 %r6, %r4, %r1; {STORE}"),
    (TWO_HALVES, "st.global.v2.b16 [%d2], {%h4, %h3};", "st.global.v2.b16 [%d2], {%h3, %h4};", ""),
    (
        TWO_FLOATS,
        "cvt.rn.satfinite.e4m3x2.f32 %h1, %f1, %f2;",
        "cvt.rn.satfinite.e4m3x2.f32 %h1, %f2, %f1;",
        "st.global.b16 [%d2], %h1;",
    ),
    (
        "ld.global.v4.f32 {%f1, %f2, %f3, %f4}, [%d1]; cvt.rn.bf16x2.f32 %r5, %f2, %f1;",
        "cvt.rn.bf16x2.f32 %r6, %f3, %f4;",
        "cvt.rn.bf16x2.f32 %r6, %f4, %f3;",
        "st.global.v2.b32 [%d2], {%r5, %r6};",
    ),
    (
        f"{TWO_HALVES} ld.global.b16 %h9, [%d1+4096]; mul.f16 %h3, %h3, %h9; mul.f16 %h4, %h4, %h9;",
        "mov.b32 %r6, {%h4, %h3};",
        "mov.b32 %r6, {%h3, %h4};",
        STORE,
    ),
]


def moving(*lines):
    return kernel("\n".join([START, *lines]))


@pytest.mark.parametrize(("before", "crossed", "straight", "after"), CASES)
def test_crossed_lanes_are_a_warning_with_an_unsafe_fix(before, crossed, straight, after):
    assert findings(moving(before, straight, after), "crossed-halves") == []
    text = moving(before, crossed, after)
    (finding,) = findings(text, "crossed-halves", fixes=True)
    assert (finding.severity, finding.line) == (Severity.WARNING, line_of(text, crossed))
    assert (finding.fix.safe, finding.fix.proved) == (False, False)
    assert fixed(text) == text
    swapped_back = fixed(text, unsafe_fixes=True)
    assert findings(swapped_back, "crossed-halves") == []
    assert_assembles(swapped_back)


def test_swapping_back_restores_the_straight_kernel():
    before, crossed, straight, after = CASES[0]
    assert fixed(moving(before, crossed, after), unsafe_fixes=True) == moving(before, straight, after)


def test_lanes_that_an_atomic_adds_crossed():
    text = moving(TWO_FLOATS, "cvt.rn.f16x2.f32 %r6, %f1, %f2;", "red.global.add.noftz.f16x2 [%d2], %r6;")
    assert [finding.line for finding in findings(text, "crossed-halves")] == [line_of(text, "cvt")]


def test_lanes_crossed_into_an_atomic_that_overwrites_its_data():
    text = moving(WORD, "prmt.b32 %r6, %r3, 0, 0x1032;", "atom.global.exch.b32 %r6, [%d2], %r6;")
    assert [finding.line for finding in findings(text, "crossed-halves")] == [line_of(text, "prmt")]


@pytest.mark.parametrize(("second", "count"), [("", 0), ("neg.f16 %h4, %h4;", 1)])
def test_a_swap_that_negates_one_lane_is_a_rotation(second, count):
    text = moving(TWO_HALVES, "neg.f16 %h3, %h3;", second, "mov.b32 %r6, {%h4, %h3};", STORE)
    assert len(findings(text, "crossed-halves")) == count


def test_lanes_under_each_others_mask():
    def masked(unpack):
        return moving(
            "setp.lt.s32 %p1, %r2, %r1; add.s32 %r3, %r2, 32; setp.lt.s32 %p2, %r3, %r1;",
            "mov.b16 %h1, 0; mov.b16 %h2, 0; mad.wide.u32 %d3, %r1, 2, %d1; mad.wide.u32 %d4, %r1, 2, %d2;",
            "@%p1 ld.global.b16 %h1, [%d1]; @%p2 ld.global.b16 %h2, [%d3];",
            "mov.b32 %r4, {%h1, %h2}; add.f16x2 %r5, %r4, %r4;",
            unpack,
            "@%p1 st.global.b16 [%d2], %h3; @%p2 st.global.b16 [%d4], %h4;",
        )

    assert findings(masked("mov.b32 {%h3, %h4}, %r5;"), "crossed-halves") == []
    (finding,) = findings(masked("mov.b32 {%h4, %h3}, %r5;"), "crossed-halves")
    assert "mask" in finding.message


@pytest.mark.parametrize(
    "lines",
    [
        [TWO_HALVES, "add.f16 %h5, %h3, %h4; sub.f16 %h6, %h3, %h4; mov.b32 %r6, {%h6, %h5};", STORE],
        [WORD, "ld.global.b32 %r4, [%d2]; prmt.b32 %r4, %r4, 0, 0x1032; mul.f16x2 %r6, %r3, %r4;", STORE],
        [WORD, "prmt.b32 %r6, %r3, 0, 0x0123;", STORE],
        [WORD, "shf.l.wrap.b32 %r6, %r3, %r3, 13;", STORE],
        [TWO_HALVES, "st.global.b16 [%d2], %h4; st.global.b16 [%d2+2], %h3;"],
        [TWO_FLOATS, "st.global.v2.f32 [%d2], {%f2, %f1};"],
        ["ld.global.v4.b16 {%h1, %h2, %h3, %h4}, [%d1];", "st.global.v4.b16 [%d2], {%h4, %h3, %h2, %h1};"],
        [WORD, "prmt.b32 %r6, %r3, 0, 0x1032; mad.wide.s32 %d2, %r2, -32, %d2;", STORE],
    ],
    ids=["butterfly", "one factor", "byte order", "hash", "never packed", "words", "reversed", "reversed array"],
)
def test_moves_that_are_meant_are_left_alone(lines):
    assert findings(moving(*lines), "crossed-halves") == []
