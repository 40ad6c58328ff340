"""A rule gives ptxas no new freedom in floats, and a safe fix changes no float that a GPU gives."""

import pytest
from support.kernels import kernel
from support.programs import program_of
from support.rules import fixed

import ptxrw
from ptxrw.deadline import Deadline
from ptxrw.proof.edit import check_refinement
from ptxrw.proof.outcomes import Proved

PAIR = "mul.f32 %t, %a, %b; add.f32 %d, %t, %c;"
ROUNDED = "mul.rn.f32 %u, %a, %b; add.rn.f32 %d, %u, %c;"
FMA = "fma.rn.f32 %d, %a, %b, %c;"
SUM = "add.rn.f64 %t, %a, %b;"


@pytest.mark.parametrize(
    ("pattern", "replacement", "standing"),
    [
        (PAIR, FMA, "proved"),
        (PAIR, ROUNDED, "proved"),
        (PAIR, "add.f32 %d, %c, %t;", "proved"),
        (PAIR, "sub.f32 %d, %t, %c;", "refuted"),
        (ROUNDED, PAIR, "refuted"),
        (ROUNDED, FMA, "refuted"),
        (FMA, PAIR, "refuted"),
        ("mul.f32 %d, %a, %b;", "mul.rn.f32 %d, %a, %b;", "proved"),
        ("mul.rn.f32 %d, %a, %b;", "mul.f32 %d, %a, %b;", "unknown"),
        ("add.f32 %d, %a, %b;", "add.rn.f32 %d, %a, %b;", "proved"),
        ("add.rn.f32 %d, %a, %b;", "add.f32 %d, %a, %b;", "unknown"),
        ("add.rn.f64 %d, %a, %b;", "add.rn.f64 %d, %b, %a;", "proved"),
        ("add.rn.f32 %d, %a, 0f80000000;", "mov.b32 %d, %a;", "unknown"),
        ("cvt.f64.f32 %t, %a; cvt.rn.f32.f64 %d, %t;", "mov.b32 %d, %a;", "unknown"),
        ("mul.rn.f32 %d, %a, 0f3F800000;", "mov.b32 %d, %a;", "proved"),
        (SUM + "xor.b64 %d, %t, %t;", "add.rn.f64 %d, %b, %a; xor.b64 %d, %d, %t;", "refuted"),
        ("neg.f32 %d, %a;", "xor.b32 %d, %a, 0x80000000;", "proved"),
        ("xor.b32 %d, %a, 0x80000000;", "neg.f32 %d, %a;", "refuted"),
    ],
)
def test_a_rule_may_only_settle_what_is_open(pattern, replacement, standing, tmp_path):
    path = tmp_path / "mine.rules"
    path.write_text(f"/// A rule.\nrule mine\nmatch\n{pattern}\nreplace\n{replacement}\n")
    assert [proof.standing for proof in ptxrw.prove(path).rules] == [standing]


def computing(body):
    start = """ld.param.u64 %d0, [src]; ld.global.v4.b32 {%r1, %r2, %r3, %r4}, [%d0];
        mov.u32 %r0, %tid.x; setp.lt.u32 %p1, %r0, 100;"""
    return kernel(f"{start}\n{body}\nst.global.v4.b32 [%d0], {{%r6, %r0, %r3, %r4}};", directives=".maxntid 64")


MUL, ADD = "mul.f32 %r5, %r1, %r2;", "add.f32 %r6, %r5, %r3;"
GUARDED = {
    "the product": f"mov.b32 %r5, %r4; @%p1 {MUL} {ADD}",
    "the sum": f"mov.b32 %r6, %r4; {MUL} @%p1 {ADD}",
    "another reader": f"{MUL} @!%p1 st.global.b32 [%d0+16], %r5; {ADD}",
    "a branch between": f"{MUL} @!%p1 bra ON; st.global.b32 [%d0+16], %r4; ON: {ADD}",
    "a quotient": f"mov.b32 %r5, %r4; @%p1 div.full.f32 %r5, %r1, %r2; {ADD}",
    "a spill": f""".local .b32 spill; mov.b32 %r7, %r4; @%p1 mul.f32 %r7, %r1, %r2;
        st.local.b32 [spill], %r7; ld.local.b32 %r5, [spill]; {ADD}""",
}


@pytest.mark.parametrize("name", GUARDED)
def test_a_guard_stays_where_it_bears_on_fusion(name):
    text = computing(GUARDED[name])
    assert "@" in fixed(text, "redundant-guard")
    assert "@" not in fixed(text.replace("add.f32", "add.rn.f32"), "redundant-guard")


def test_moves_and_dead_code_go_from_between_a_product_and_a_sum():
    text = computing(f"mul.f32 %r7, %r1, %r2; mov.b32 %r5, %r7; sub.f32 %r8, %r7, %r4; {ADD}")
    cleaned = fixed(text, "redundant-move", "dead-code")
    assert "add.f32 %r6, %r7, %r3;" in cleaned
    assert "sub.f32" not in cleaned


HALVES = "mov.b32 {%h1, %h2}, %r7; mov.b32 %r5, {%h1, %h2};"
CHOSEN_NAN = "testp.number.f32 %p2, %r1; selp.b32 %r6, %r1, 0x7fffffff, %p2;"


@pytest.mark.parametrize(
    ("before", "after", "is_safe"),
    [
        (MUL + ADD, MUL + ADD.replace("add", "add.rn"), False),
        (f"mul.f32 %r7, %r1, %r2; {HALVES} {ADD}", f"mul.f32 %r7, %r1, %r2; mov.b32 %r5, %r7; {ADD}", False),
        (f"mul.rn.f32 %r7, %r1, %r2; {HALVES} {ADD}", f"mul.rn.f32 %r7, %r1, %r2; mov.b32 %r5, %r7; {ADD}", True),
        ("add.rn.f32 %r6, %r1, %r2;", "add.f32 %r6, %r1, %r2;", True),
        (CHOSEN_NAN, "mul.rn.f32 %r6, %r1, 0f3F800000;", False),
        ("mul.rn.f32 %r6, %r1, 0f3F800000;", CHOSEN_NAN, True),
    ],
)
def test_a_safe_edit_keeps_the_chances_to_fuse_and_opens_no_nan(before, after, is_safe):
    programs = (program_of(computing(body)) for body in (before, after))
    assert isinstance(check_refinement(*programs, "k", Deadline.after(None)), Proved) == is_safe
