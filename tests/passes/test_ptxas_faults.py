import pytest
from support.kernels import kernel
from support.rules import findings, fixed
from support.toolchain import assemble, assert_assembles, old_ptxas

from ptxrw.toolchain import AssemblyOutcome, Release

THREE_WAY = "neg.s32 %r3, %r1; max.s32 %r4, %r1, %r3; max.s32 %r9, %r4, %r2;"
WIDENED = "neg.s16 %h3, %h1; cvt.s32.s16 %r9, %h3;"
PAIR = "mov.b32 %r3, 0x30003; add.s16x2 %r4, %r1, %r3;"
LOW_HALF = "cvt.u16.u32 %h3, %r4; cvt.u32.u16 %r9, %h3;"
BOTH_HALVES = "mov.b32 {%h3, %h4}, %r4; mul.wide.u16 %r9, %h3, %h4;"
PAIR_IN_A_LOOP = """mov.b32 %r3, 0x30003; mov.b32 %r4, %r1;
    again: add.s16x2 %r5, %r4, %r3; max.s16x2 %r4, %r5, %r1; sub.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 0;
    @%p1 bra again;"""
HIGH_HALF = "mov.b32 {%h3, %h4}, %r3; cvt.u32.u16 %r9, %h4;"
ATOMIC = "mov.b32 {%h3, %h4}, %r1; setp.gt.u32 %p1, %r2, 5; @%p1 atom.global.add.noftz.f16 %h5, [%d0], %h4;"


def around(body, target="sm_90"):
    start = "ld.param.u64 %d0, [src]; ld.global.v2.u32 {%r1, %r2}, [%d0]; ld.global.u16 %h1, [%d0+8]; mov.u32 %r9, 0;"
    return kernel(f"{start}\n{body}\nst.global.u32 [%d0+16], %r9;", target=target, version="8.0")


def found(text, release, arch=None):
    return findings(text, "ptxas", notes=True, ptxas_release=release and Release.parse(release), ptxas_arch=arch)


@pytest.mark.parametrize(
    ("rule", "release", "body"),
    [
        ("lost-negation", "13.0.88", THREE_WAY),
        (
            "lost-negation",
            "12.7",
            "sub.s32 %r3, 0, %r1; min.s32 %r4, %r2, %r3; mov.b32 %r5, %r4; min.s32 %r9, %r1, %r5;",
        ),
        ("wide-negation", "13.2.86", WIDENED),
        ("wide-negation", "12.9", "abs.s16 %h1, %h1; setp.lt.s16 %p1, %h1, 0; selp.u32 %r9, 1, 0, %p1;"),
        ("wide-negation", "13.3.73", "abs.s16 %h3, %h1; cvt.u32.u16 %r9, %h3;"),
        ("wide-negation", "14.0", "neg.s16 %h3, %h1; cvt.sat.s8.s16 %r9, %h3;"),
        ("narrowed-pair", "12.9.86", PAIR + LOW_HALF),
        ("narrowed-pair", "12.9.86", PAIR + "add.s16x2 %r4, %r4, %r2;" + LOW_HALF),
        ("narrowed-pair", "13.0", "mov.b16 %h2, 7; mov.b32 %r3, {%h2, %h1}; add.u16x2 %r4, %r1, %r3;" + LOW_HALF),
        ("narrowed-pair", "12.2", "mov.b32 %r3, 7; max.relu.s16x2 %r4, %r1, %r3;" + LOW_HALF),
        ("narrowed-pair", "13.0", PAIR + BOTH_HALVES),
        ("narrowed-pair", "13.0", PAIR + "st.global.b32 [%d0], %r4;" + LOW_HALF),
        ("narrowed-pair", "13.0", PAIR + "add.f16x2 %r4, %r4, %r2;" + LOW_HALF),
        ("narrowed-pair", "13.0", PAIR + "mov.b32 {%b0, %b1, %b2, %b3}, %r4; cvt.u32.u8 %r9, %b2;"),
        ("narrowed-pair", "13.0", PAIR + "setp.eq.u32 %p1, %r2, 5; @%p1 bra on; mov.b32 %r4, %r2; on:" + LOW_HALF),
        ("narrowed-pair", "13.0", PAIR_IN_A_LOOP + LOW_HALF),
        ("wrong-half", "13.5", "cvt.u32.u16 %r3, %h1;" + HIGH_HALF),
        ("wrong-half", "12.0", "ld.global.u8 %r3, [%d0];" + HIGH_HALF),
        ("half-atomic-crash", "12.0.76", ATOMIC),
        ("half-atomic-crash", "11.8", "ld.global.v2.b16 {%h3, %h4}, [%d0]; red.global.add.noftz.f16 [%d0], %h3;"),
    ],
)
def test_a_fault_is_found_and_worked_around(rule, release, body):
    assert [(each.rule, each.severity) for each in found(around(body), release)] == [(f"ptxas-{rule}", "warning")]
    repaired = fixed(around(body), "ptxas", ptxas_release=Release.parse(release))
    assert found(repaired, release) == []
    assert_assembles(repaired)


@pytest.mark.parametrize(
    ("release", "body"),
    [
        (None, THREE_WAY),
        ("12.5.82", THREE_WAY),
        ("13.4", THREE_WAY),
        ("13.0", THREE_WAY.replace("%r1, %r3", "%r3, %r1")),
        ("13.0", THREE_WAY.replace("%r4, %r2", "%r4, 6")),
        ("13.0", THREE_WAY + "st.global.u32 [%d0], %r4;"),
        ("13.0", "neg.s16 %h3, %h1; cvt.u32.u16 %r9, %h3;"),
        ("13.0", "shr.s16 %h1, %h1, 1;" + WIDENED),
        ("13.3.73", WIDENED),
        ("13.0", PAIR + "and.b32 %r9, %r4, 0xffff;"),
        ("13.0", PAIR + "shr.u32 %r5, %r4, 16; cvt.u16.u32 %h3, %r5; cvt.u32.u16 %r9, %h3;"),
        ("13.0", PAIR + "cvt.sat.u16.s32 %h3, %r4; cvt.u32.u16 %r9, %h3;"),
        ("13.0", "add.s16x2 %r4, %r1, %r2;" + BOTH_HALVES),
        ("13.0", PAIR_IN_A_LOOP + BOTH_HALVES),
        ("13.1.115", PAIR + LOW_HALF),
        ("12.0", ATOMIC + "cvt.u32.u16 %r9, %h5;"),
        ("12.0", "red.global.add.noftz.f16 [%d0], %h1;"),
        ("12.1.105", ATOMIC),
        ("13.5", "cvt.s32.s16 %r3, %h1;" + HIGH_HALF),
        ("13.5", "cvt.u32.u16 %r3, %h1;" + HIGH_HALF + "st.global.b16 [%d0], %h3;"),
    ],
)
def test_sound_releases_and_sound_neighbours_are_silent(release, body):
    assert found(around(body), release) == []


@pytest.mark.parametrize(
    ("text", "release", "caveat"),
    [
        (around(PAIR + LOW_HALF), "13.1.80", "13.1.80 was not tried"),
        (around(WIDENED), "11.4", "11.4 was not tried"),
    ],
)
def test_what_the_evidence_does_not_cover_is_a_note_and_stays(text, release, caveat):
    (finding,) = found(text, release)
    assert finding.severity == "note"
    assert caveat in finding.message
    assert fixed(text, "ptxas", ptxas_release=Release.parse(release)) == text


@pytest.mark.parametrize(
    ("body", "release", "target", "arch", "is_affected"),
    [
        (THREE_WAY, "13.0", "sm_80", "sm_90", True),
        (THREE_WAY, "13.0", "sm_80", "sm_90a", True),
        (THREE_WAY, "13.0", "sm_80", None, True),
        (THREE_WAY, "13.0", "sm_100f", None, True),
        (THREE_WAY, "13.0", "sm_80", "sm_89", False),
        (THREE_WAY, "13.0", "sm_90", "sm_120", False),
        (THREE_WAY, "13.0", "sm_120", None, False),
        (ATOMIC, "12.0", "sm_75", None, True),
        (ATOMIC, "12.0", "sm_80", "sm_86", False),
    ],
)
def test_a_fault_goes_by_the_architecture_that_is_assembled_for(body, release, target, arch, is_affected):
    assert [each.severity for each in found(around(body, target), release, arch)] == ["warning"] * is_affected


@pytest.mark.parametrize(("rounding", "count"), [("rz", 1), ("rn", 0)])
def test_directed_rounding_of_bf16_is_reported(rounding, count):
    assert len(found(around(f"fma.{rounding}.bf16 %h2, %h1, %h1, %h1; cvt.u32.u16 %r9, %h2;"), "13.5")) == count


def test_the_crashing_assembler_survives_the_fixed_kernel():
    ptxas, text = old_ptxas(), around(ATOMIC, "sm_80")
    # It dies in about half of all runs.
    assert any(assemble(text, ptxas, 3).outcome is AssemblyOutcome.CRASHED for _ in range(40))
    repaired = fixed(text, "ptxas", ptxas_release=ptxas.release)
    for _ in range(12):
        assert_assembles(repaired, ptxas, 3)
