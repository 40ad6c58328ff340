"""Memory and accumulators that nothing wrote, and loads of which only some bytes are used."""

import pytest
from support.kernels import line_of
from support.rules import findings
from support.running import launch_of, run, threaded, words
from support.twins import right_and_wrong
from support.verdicts import WARP, verdict_on

from ptxrw.findings import Severity, Verdict
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source

SHARED = ".shared .align 16 .u32 tile[64]; .shared .align 16 .u32 three[3];"
SETUP = (
    """.local .align 8 .u32 own[2]; mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10; setp.lt.u32 %p1, %r0, 16;\n"""
)
HALF = "@%p1 st.shared.u32 [%r11], %r0;\nld.shared.u32 %r4, [%r11]; // here\n"
STORE = "st.global.u32 [%d3], %r4;"
MARK = "@%p2 st.global.u32 [%d3], 1;"

READS = {
    "a store": HALF + "<<@%p1>> " + STORE,
    "a choice": HALF + "selp.u32 %r4, <<%r4, 0|0, %r4>>, %p1;" + STORE,
    "an address": HALF + "<<and.b32 %r4, %r4, 15;>> mad.wide.u32 %d4, %r4, 4, %d0; ld.global.u32 %r5, [%d4];",
    "a branch": HALF + "setp.eq.u32 %p2, %r4, 0; @%p2 bra ON; <<mov.u32 %r5, 1;|st.global.u32 [%d3], 1;>> ON:",
    "a test for one value": HALF + "setp.eq.u32 %p2, %r4, 0x12345678; <<and.pred %p2, %p2, %p1;>>" + MARK,
    "a test for a narrow range": HALF
    + "add.u32 %r4, %r4, -1000; setp.lt.u32 %p2, %r4, 3; <<and.pred %p2, %p2, %p1;>>"
    + MARK,
    "a test for an argument": HALF
    + "add.u32 %r5, %r2, 77; setp.eq.u32 %p2, %r4, %r5; <<and.pred %p2, %p2, %p1;>>"
    + MARK,
    "a test for one float": HALF + "setp.eq.f32 %p2, %r4, 2.5; <<and.pred %p2, %p2, %p1;>>" + MARK,
    "a product with zero": HALF + "selp.f32 %f0, 1.0, 0.0, %p1; mul.f32 %r4, %r4, %f0; <<@%p1>> " + STORE,
    "a maximum": HALF + "<<selp.b32 %r4, %r4, 0, %p1;>> max.f32 %r4, %r4, 1.0;" + STORE,
    "a counter": "<<st.shared.u32 [%r11], 0;>>\nred.shared.add.u32 [%r11], 1; // here\nld.shared.u32 %r4, [%r11];"
    + STORE,
    "one byte of a word": "st.local.u16 [own], 1; st.local.u8 [own+2], 1;\nld.local.u32 %r4, [own]; // here\n"
    "<<and.b32 %r4, %r4, 0xffffff;>>" + STORE,
    "a copy of a copy": HALF + "st.local.u32 [own], %r4; ld.local.u32 %r4, [own]; <<@%p1>> " + STORE,
}


def twins(body, **options):
    return [threaded(SETUP + side, before=SHARED, **options) for side in right_and_wrong(body)]


@pytest.mark.parametrize("name", READS)
def test_unwritten_bytes_are_an_error_only_where_they_matter(name):
    right, wrong = twins(READS[name])
    assert findings(right, "uninitialised-read", notes=True, launch=launch_of()) == []
    (found,) = findings(wrong, "uninitialised-read", launch=launch_of())
    assert (found.severity, found.line) == (Severity.ERROR, line_of(wrong, "// here"))


def test_a_test_that_no_junk_passes_leaves_the_kernel_unchecked():
    body = HALF + "<<selp.u32 %r4, %r4, 0, %p1;>> mul.lo.u32 %r4, %r4, %r4; setp.eq.u32 %p2, %r4, 1234321;" + MARK
    options = Options(select=("uninitialised-read",), launch=launch_of())
    right, wrong = (inspect(Source("k.ptx", side), options) for side in twins(body))
    assert (right.verdict, wrong.verdict) == (Verdict.CLEAN, Verdict.UNKNOWN)
    assert "no junk that was tried passes the test" in wrong.not_checked[0]


def test_each_block_has_its_own_memory_to_fill():
    body = "setp.lt.u32 %p2, %r1, <<64|32>>; @%p2 st.shared.u32 [%r11], 1; ld.shared.u32 %r4, [%r11];" + STORE
    assert [len(findings(side, "uninitialised-read", launch=launch_of(grid=2))) for side in twins(body)] == [0, 1]


WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d4, %d4, SCALE, 1, 1, 0, 0; // here\n"
MMA = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f4, %f5, %f6, %f7}, {%r0, %r0}, {%r0}, {%f0, %f1, %f2, %f3};"
LOOP = """mov.u32 %r5, 0; AGAIN: setp.ne.u32 %p2, %r5, FIRST;
    BODY add.u32 %r5, %r5, 1; setp.lt.u32 %p3, %r5, %r2; @%p3 bra AGAIN;"""
RESTART, CONTINUE = WGMMA.replace("SCALE", "0").replace("// here", ""), WGMMA.replace("SCALE", "1")
KEEP = "st.global.f32 [%d3], %f0;"
ACCUMULATORS = {
    "a constant scale": WGMMA.replace("SCALE", "<<0|1>>") + KEEP,
    "a scale by iteration": LOOP.replace("FIRST", "<<0|1>>").replace("BODY", WGMMA.replace("SCALE", "%p2")) + KEEP,
    "a peeled iteration": LOOP.replace("FIRST", "<<0|1>>").replace(
        "BODY",
        f"@%p2 bra ADD; {RESTART} bra ON; ADD: {CONTINUE} ON:",
    )
    + KEEP,
    "a sum that is dropped": f"mov.f32 %f0, 0.0;\n{MMA} // here\nst.global.f32 [%d3], <<%f4|%f5>>;",
}


@pytest.mark.parametrize("name", ACCUMULATORS)
def test_an_accumulator_must_be_written_first(name):
    right, wrong = twins("mov.u64 %d4, 0;" + ACCUMULATORS[name], target="sm_90a")
    assert findings(right, "undefined-accumulator") == []
    assert [found.line for found in findings(wrong, "undefined-accumulator")] == [line_of(wrong, "// here")]


FILL = """setp.lt.u32 %p2, %r0, 3; mov.u32 %r5, three; mad.lo.u32 %r5, %r0, 4, %r5;
    @%p2 st.shared.u32 [%r5], %r0; bar.sync 0;"""
MASK = '.pragma "used_bytes_mask 0xfff";'
WIDE = "ld.shared.v4.u32 {%r4, %r5, %r6, %r7}, [three];"


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (f"{FILL} <<{MASK}>> {WIDE} {STORE}", "out-of-bounds-access"),
        (f"{FILL} {MASK} <<|mov.u32 %r4, 0;>> {WIDE} {STORE}", "out-of-bounds-access"),
        (
            f"setp.eq.u32 %p2, %r0, 3; @%p2 st.shared.u32 [%r11], 1; <<{MASK}>> {WIDE.replace('three', 'tile')}",
            "shared-race",
        ),
        ('.pragma "used_bytes_mask 0xf0"; ld.shared.v2.u32 {%r4, %r5}, [tile+<<8|4>>];', "misaligned-access"),
    ],
)
def test_only_the_used_bytes_are_accessed(body, rule):
    right, wrong = twins(body)
    assert findings(right, "hazard", launch=launch_of(), deep=True) == []
    assert [found.rule for found in findings(wrong, "hazard", launch=launch_of(), deep=True)] == [rule]


def test_a_mask_may_cut_through_an_element():
    body = 'st.local.u64 [own], 0x0807060504030201; .pragma "used_bytes_mask 7"; ld.local.v2.u32 {%r4, %r5}, [own];'
    assert words(run(threaded(SETUP + body + "and.b32 %r4, %r4, 0xffffff;" + STORE, before=SHARED)))[0] == 0x030201


def test_a_mask_is_part_of_a_load():
    load = "ld.global.v4.u32 {%r5, %r6, %r7, %r4}, [%d0];" + STORE
    assert verdict_on(load, MASK + load, WARP) is not Verdict.EQUIVALENT
    assert (
        verdict_on(MASK + load.replace("%r7, %r4", "%r4, %r7"), "ld.global.u32 %r4, [%d0+8];" + STORE)
        is Verdict.EQUIVALENT
    )
