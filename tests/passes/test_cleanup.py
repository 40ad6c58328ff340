import pytest
from support.kernels import CORPUS, kernel
from support.rules import findings, fixed
from support.toolchain import assert_assembles

import ptxrw

INPUTS = """\
ld.param.u64 %d0, [src]; ld.global.v2.u32 {%r1, %r2}, [%d0]; ld.global.v2.u16 {%h1, %h2}, [%d0+8];
setp.gt.u32 %p1, %r1, 5; st.global.u32 [%d0], %r1; @%p1 st.global.u32 [%d0], %r2;"""


def around(body, **options):
    return kernel("\n".join([INPUTS, *filter(None, body.split("|")), "st.global.u32 [%d0], %r9;"]), **options)


NARROWED = "cvt.rn.f16.f32 %h3, %r1;|cvt.rn.f16.f32 %h4, %r2;|mov.b32 %r9, {%h3, %h4};"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "cvt.u32.u16 %r3, %h1;|cvt.u32.u16 %r4, %h2;|shl.b32 %r5, %r4, 16;|or.b32 %r9, %r3, %r5;",
            "mov.b32 %r9, {%h1, %h2};",
        ),
        (
            "mov.b32 %r3, {%h1, %h2};|mov.b32 {%h3, %h4}, %r3;|mul.wide.u16 %r9, %h4, %h3;",
            "mul.wide.u16 %r9, %h2, %h1;",
        ),
        ("mov.b32 {%h3, %h4}, %r1;|mov.b32 %r3, {%h3, %h4};|not.b32 %r9, %r3;", "not.b32 %r9, %r1;"),
        (NARROWED, "cvt.rn.f16x2.f32 %r9, %r2, %r1;"),
        ("shr.u32 %r3, %r1, 5;|and.b32 %r9, %r3, 0x3f;", "bfe.u32 %r9, %r1, 5, 6;"),
        ("shl.b32 %r3, %r1, 8;|shr.s32 %r9, %r3, 20;", "bfe.s32 %r9, %r1, 12, 12;"),
        ("shr.u32 %r3, %r1, 8;|shl.b32 %r4, %r2, 24;|or.b32 %r9, %r4, %r3;", "prmt.b32 %r9, %r1, %r2, 0x4321;"),
        ("cvt.s32.s16 %r3, %h1;|cvt.u16.u32 %h3, %r3;|mul.wide.s16 %r9, %h3, %h2;", "mul.wide.s16 %r9, %h1, %h2;"),
        ("mov.b32 %r3, %r1;|mov.b32 %r30, %r2;|mov.b32 %r4, %r3;|sub.s32 %r9, %r4, %r30;", "sub.s32 %r9, %r1, %r2;"),
        ("not.b32 %r9, %r1;|@%p1 mov.b32 %r9, %r9;", "not.b32 %r9, %r1;"),
        ("mov.pred %p2, -1;|@%p2 not.b32 %r9, %r1;|@!%p2 st.global.u32 [%d0], %r1;", "not.b32 %r9, %r1;"),
        (
            "mov.u32 %r3, %tid.x;|setp.lt.u32 %p2, %r3, 1024;|@%p2 bra L;|trap;|L:|not.b32 %r9, %r1;",
            "bra L;|L:|not.b32 %r9, %r1;",
        ),
        (
            "not.b32 %r9, %r1;|mov.u32 %r3, 0;|L:|add.u32 %r3, %r3, 1;|ld.volatile.global.u32 %r4, [%d0];|@%p1 bra L;",
            "not.b32 %r9, %r1;|L:|ld.volatile.global.u32 %r4, [%d0];|@%p1 bra L;",
        ),
    ],
)
def test_cleanup_shortens(before, after):
    assert fixed(around(before), "cleanup") == around(after)
    assert fixed(around(before)) == around(before)


@pytest.mark.parametrize(
    "body",
    [
        "shr.u32 %r3, %r1, 5;|and.b32 %r9, %r3, 0x3e;",
        "shr.u32 %r3, %r1, 5;|and.b32 %r9, %r3, 0x3f;|st.global.u32 [%d0], %r3;",
        "mov.b32 %r3, %r1;|not.b32 %r1, %r1;|sub.s32 %r9, %r3, %r1;",
        "mov.b32 %r9, %r1;|@%p1 not.b32 %r9, %r2;",
        "add.f32 %f1, %r1, %r2;|mov.b32 %r3, %f1;|add.s32 %r9, %r3, 1;",
        "mov.b32 %r3, {%h1, %h2};|mov.b32 {%h2, %h1}, %r3;|mul.wide.u16 %r9, %h1, %h2;",
        "add.cc.u32 %r3, %r1, %r2;|addc.u32 %r9, 0, 0;",
        "atom.global.add.u32 %r3, [%d0], 1;|not.b32 %r9, %r1;",
    ],
)
def test_cleanup_offers_nothing_that_would_be_wrong_or_longer(body):
    assert findings(around(body), "cleanup", notes=True) == []


def test_a_replacement_needs_no_newer_target():
    assert findings(around(NARROWED, target="sm_75"), "cleanup", notes=True) == []


def test_a_cleanup_brings_in_no_fault_of_ptxas():
    body = "mov.b32 {%h3, %h4}, %r1;|red.global.add.noftz.f16 [%d0], %h4;|not.b32 %r9, %r1;"
    release = ptxrw.Release.parse("12.0.76")
    cleaned = fixed(fixed(around(body), ptxas_release=release), "cleanup", ptxas_release=release)
    assert findings(cleaned, "ptxas", ptxas_release=release) == []


def test_compiled_kernels_are_cleaned_to_the_end_and_assemble():
    repair = ptxrw.fix(CORPUS / "masked_pack.ptx", options=ptxrw.Options(select=("hazard", "cleanup")))
    assert "shift-or-pack" in {finding.rule for finding in repair.applied}
    assert all(finding.fix.proved for finding in repair.applied)
    assert repair.remaining.findings == ()
    assert_assembles(repair.source.text)


@pytest.mark.parametrize(("directives", "count"), [("", 0), (".maxntid 128", 1)])
def test_a_computed_guard_that_is_constant_is_a_note(directives, count):
    body = "mov.u32 %r3, %tid.x;|setp.ge.u32 %p2, %r3, 128;|mov.pred %p3, -1;|@%p3 not.b32 %r9, %r1;|@%p2 exit;"
    found = findings(around(body, directives=directives), "constant-guard", notes=True)
    assert [(finding.severity, finding.excerpt) for finding in found] == [("note", "@%p2 exit;")] * count
