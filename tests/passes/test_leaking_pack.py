import pytest
from support.kernels import CORPUS, kernel, line_of
from support.rules import findings, fixed
from support.toolchain import assert_assembles

from ptxrw.findings import Severity

START = """
    ld.param.u64 %d1, [src]; ld.param.u64 %d2, [dst]; ld.param.u32 %r1, [n];
    mov.u32 %r2, %tid.x;
    mad.wide.u32 %d1, %r2, 2, %d1; mad.wide.u32 %d2, %r2, 2, %d2;
    setp.lt.s32 %p1, %r2, %r1;
    ld.global.b16 %h1, [%d1];
    cvt.u32.u16 %r3, %h1;
"""
STORE_HALVES = """
    mov.b32 {%h3, %h4}, %r6;
    st.global.b16 [%d2], %h4;
    @%p1 st.global.b16 [%d2+256], %h3;
"""
SKIPPED_LOADS = {
    "predicate": "@%p1 ld.global.b16 %h2, [%d1+256]; cvt.u32.u16 %r4, %h2;",
    "branch": "@!%p1 bra SKIP; ld.global.b16 %h2, [%d1+256]; SKIP: cvt.u32.u16 %r4, %h2;",
    "copied in a branch": "@!%p1 bra SKIP; ld.global.b16 %h5, [%d1+256]; mov.b16 %h2, %h5; SKIP: cvt.u32.u16 %r4, %h2;",
    "masked": "@%p1 ld.global.b16 %h2, [%d1+256]; cvt.u32.u16 %r7, %h2; and.b32 %r4, %r7, 0xffff;",
    "wide register": "@%p1 ld.global.u16 %r7, [%d1+256]; and.b32 %r4, %r7, 0xffff;",
    "byte": "@%p1 ld.global.u8 %h2, [%d1+256]; cvt.u32.u8 %r4, %h2;",
    "byte register": "@%p1 ld.global.b8 %b2, [%d1+256]; cvt.u32.u8 %r4, %b2;",
    "skipped mask": "ld.global.b16 %h5, [%d1+256]; @%p1 and.b16 %h2, %h5, 0x7fff; cvt.u32.u16 %r4, %h2;",
    "shared": "@%p1 ld.shared.b16 %h2, [%r2]; cvt.u32.u16 %r4, %h2;",
}
LEAKING = [
    "shl.b32 %r5, %r3, 16;\nor.b32 %r6, %r5, %r4; // pack",
    "shl.b32 %r5, %r3, 16;\nadd.s32 %r6, %r4, %r5; // pack",
    "shl.b32 %r5, %r3, 16;\nxor.b32 %r6, %r5, %r4; // pack",
    "shl.b32 %r5, %r3, 16;\nlop3.b32 %r6, %r5, %r4, 0, 0xfc; // pack",
    "mad.lo.u32 %r6, %r3, 65536, %r4; // pack",
    "mov.u32 %r9, 65536; mul.lo.u32 %r5, %r3, %r9;\nor.b32 %r6, %r5, %r4; // pack",
]
LOAD, PACK = SKIPPED_LOADS["predicate"], LEAKING[0]


def packing(*lines):
    return kernel("\n".join([START, *lines]))


@pytest.mark.parametrize(
    ("load", "pack"), [*((load, PACK) for load in SKIPPED_LOADS.values()), *((LOAD, pack) for pack in LEAKING[1:])]
)
def test_a_leak_is_an_error_with_a_proved_fix(load, pack):
    text = packing(load, pack, STORE_HALVES)
    (leak,) = findings(text, "hazard", fixes=True)
    assert (leak.rule, leak.severity, leak.line) == ("leaking-pack", Severity.ERROR, line_of(text, "// pack"))
    assert leak.related[0].line == line_of(text, load)
    assert leak.fix.proved
    repaired = fixed(text)
    assert findings(repaired) == []
    assert_assembles(repaired)


@pytest.mark.parametrize(
    "lines",
    [
        [LOAD, "mov.b32 %r6, {%h2, %h1};"],
        [LOAD, "prmt.b32 %r6, %r4, %r3, 0x5410;"],
        [LOAD, "shl.b32 %r5, %r3, 16; lop3.b32 %r6, %r5, %r4, 0xffff, 0xd8;"],
        [LOAD, "cvt.u32.u8 %r4, %h2;", PACK],
        [LOAD, "bfi.b32 %r6, %r3, %r4, 16, 16;"],
        ["mov.b16 %h2, 0;", LOAD, PACK],
        ["@!%p1 mov.b16 %h2, 7;", LOAD, PACK],
        ["setp.ge.s32 %p2, %r2, %r1; @%p2 mov.b16 %h2, 7;", LOAD, PACK],
        [LOAD, "selp.b32 %r4, %r4, 0, %p1;", PACK],
        ["@%p1 ld.global.b32 %r7, [%d1+256]; and.b32 %r4, %r7, 0xffff;", PACK],
        ["@%p1 ld.global.b32 %r7, [%d1+256]; mov.b32 {%h2, %h9}, %r7; cvt.u32.u16 %r4, %h2;", PACK],
    ],
)
def test_safe_packs_are_left_alone(lines):
    assert findings(packing(*lines, STORE_HALVES), "leaking-pack", "undefined-value") == []


def test_a_way_on_which_no_leak_has_been_seen_is_a_warning():
    text = packing("@%p1 ld.global.s16 %r7, [%d1+256]; and.b32 %r4, %r7, 0xffff;", PACK, STORE_HALVES)
    assert [leak.severity for leak in findings(text, "leaking-pack")] == [Severity.WARNING]


ALSO_STORED = "st.global.b16 [%d2+512], %h2;"


@pytest.mark.parametrize("ignored", [(), ("undefined-value",)])
def test_the_fix_gives_no_value_to_a_register_that_reaches_a_result(ignored):
    repaired = fixed(packing(LOAD, PACK, STORE_HALVES, ALSO_STORED), ignore=ignored)
    assert "bfi.b32" in repaired
    assert [finding.rule for finding in findings(repaired)] == ["undefined-value"]


def test_a_leak_that_only_such_a_value_would_cure_has_no_safe_fix():
    text = packing(LOAD, LEAKING[4], STORE_HALVES, ALSO_STORED)
    assert fixed(text) == text
    assert {finding.fix.safe for finding in findings(text, fixes=True)} == {False}
    assert findings(fixed(text, unsafe_fixes=True)) == []


def test_a_leak_is_fixed_beside_another_register_that_stays_undefined():
    repaired = fixed(packing(LOAD, PACK, STORE_HALVES, "st.global.b16 [%d2+512], %h9;"))
    assert "mov.b16 %h2, 0;" in repaired
    assert [finding.rule for finding in findings(repaired)] == ["undefined-value"]


def test_stale_bits_of_the_high_half_are_shifted_out():
    pack = "shl.b32 %r5, %r4, 16; or.b32 %r6, %r5, %r3;"
    assert findings(packing(LOAD, pack, STORE_HALVES.replace("{%h3, %h4}", "{%h4, %h3}")), "leaking-pack") == []


def test_no_finding_where_the_neighbour_is_not_used():
    assert findings(packing(LOAD, PACK, "@%p1 st.global.b32 [%d2], %r6;"), "leaking-pack") == []


def test_no_finding_where_the_neighbour_is_undefined_too():
    both = "@%p1 ld.global.b16 %h6, [%d1+2]; cvt.u32.u16 %r3, %h6;"
    assert findings(packing(both, LOAD, PACK, "st.shared.b32 [%r2], %r6;"), "leaking-pack") == []


def test_a_valid_neighbour_is_harmed_in_shared_memory_too():
    assert len(findings(packing(LOAD, PACK, "st.shared.b32 [%r2], %r6;"), "leaking-pack")) == 1


def test_a_byte_in_the_middle_harms_the_bytes_above_it():
    text = packing(
        "@%p1 ld.global.u8 %h2, [%d1+1]; cvt.u32.u8 %r4, %h2; shl.b32 %r4, %r4, 8;",
        "ld.global.u8 %r8, [%d1]; or.b32 %r4, %r4, %r8;",
        PACK,
        "shr.u32 %r7, %r6, 16; st.global.b32 [%d2], %r7;",
    )
    assert [leak.line for leak in findings(text, "leaking-pack")] == [line_of(text, "// pack")]


@pytest.mark.parametrize("bound", ["%r1", "8"])
def test_in_a_loop_the_fix_keeps_what_an_earlier_iteration_left(bound):
    text = packing(
        "mov.u32 %r10, 0; mov.u32 %r11, 0;",
        "AGAIN:",
        LOAD,
        PACK,
        "shr.u32 %r7, %r6, 16; add.u32 %r11, %r11, %r7;",
        f"add.u32 %r10, %r10, 1; setp.lt.s32 %p2, %r10, {bound}; @%p2 bra AGAIN;",
        "st.global.b32 [%d2], %r11;",
    )
    assert [leak.severity for leak in findings(text, "leaking-pack")] == [Severity.ERROR]
    repaired = fixed(text)
    assert line_of(repaired, "mov.b16 %h2, 0;") < line_of(repaired, "AGAIN:")


def test_a_register_declared_inside_a_loop_is_fixed_all_the_same():
    text = packing(
        "AGAIN:",
        "{ .reg .b16 t; @%p1 ld.global.b16 t, [%d1+256]; cvt.u32.u16 %r4, t; }",
        PACK,
        STORE_HALVES,
        "add.u32 %r2, %r2, 32; setp.lt.s32 %p1, %r2, %r1; setp.lt.s32 %p2, %r2, 999; @%p2 bra AGAIN;",
    )
    assert len(findings(text, "leaking-pack")) == 1
    assert findings(fixed(text), "leaking-pack") == []


def test_the_diagnostic_names_the_source_line():
    (leak,) = findings((CORPUS / "masked_pack.ptx").read_text())
    source = (CORPUS / leak.origin.path).read_text().splitlines()
    assert "|" in source[leak.origin.line - 1]


@pytest.mark.parametrize(("staged", "is_zeroed"), [("%r6", False), ("%r7", True)])
def test_undefined_bits_that_pass_through_shared_memory_are_not_zeroed(staged, is_zeroed):
    text = packing(
        ".shared .b32 tile[1024]; mov.u32 %r8, tile; mad.lo.u32 %r8, %r2, 4, %r8;",
        LOAD,
        PACK,
        f"shr.u32 %r7, %r6, 16; st.shared.b32 [%r8], {staged};",
        "ld.shared.b16 %h7, [%r8]; st.global.b16 [%d2], %h7;",
    )
    repaired = fixed(text)
    assert ("mov.b16 %h2, 0;" in repaired) == is_zeroed
    assert findings(repaired, "leaking-pack") == []
