import pytest
from support.kernels import kernel, line_of
from support.rules import findings, fixed
from support.running import launch_of, threaded
from support.toolchain import assert_assembles

from ptxrw.api.config import Config
from ptxrw.api.exec import build_options
from ptxrw.findings import Severity
from ptxrw.launch import launch_from_json
from ptxrw.rewrite.repair import repair
from ptxrw.syntax.source import Source

START = """
    ld.param.u64 %d1, [src]; ld.param.u64 %d2, [dst]; ld.param.u32 %r1, [n];
    mov.u32 %r2, %tid.x;
    mad.wide.u32 %d1, %r2, 4, %d1;
    setp.lt.s32 %p1, %r2, %r1;
"""
LOAD = "@%p1 ld.global.u32 %r3, [%d1];"
COUNTED_LOOP = "mov.u32 %r9, 0; AGAIN: add.u32 %r9, %r9, 1; setp.lt.u32 %p9, %r9, 8; @%p9 bra AGAIN;"


def using(*lines, **options):
    return kernel("\n".join([START, *lines]), **options)


@pytest.mark.parametrize(
    ("lines", "use"),
    [
        ([LOAD, "st.global.u32 [%d2], %r3;"], "stored to global"),
        ([LOAD, "st.u32 [%d2], %r3;"], "stored to global"),
        ([LOAD, "red.global.add.u32 [%d2], %r3;"], "stored to global"),
        (["st.global.u32 [%d2], %r3;"], "stored to global"),
        (["@!%p1 bra SKIP; ld.global.u32 %r3, [%d1]; SKIP:", "st.global.u32 [%d2], %r3;"], "stored to global"),
        ([LOAD, "setp.le.s32 %p2, %r2, %r1;", "@%p2 st.global.u32 [%d2], %r3;"], "stored to global"),
        ([LOAD, "mul.f32 %r4, %r3, %r3;", COUNTED_LOOP, "st.global.u32 [%d2], %r4;"], "stored to global"),
        ([LOAD, "redux.sync.add.u32 %r4, %r3, -1;", "@%p1 st.global.u32 [%d2], %r4;"], "stored to global"),
        ([LOAD, "shfl.sync.down.b32 %r4, %r3, 1, 31, -1;", "@%p1 st.global.u32 [%d2], %r4;"], "stored to global"),
        ([LOAD, "ld.shared.u32 %r4, [%r3];"], "an address"),
        ([LOAD, "setp.eq.u32 %p2, %r3, 0;", "@%p2 ret;"], "a branch"),
    ],
)
def test_undefined_bits_that_show_are_an_error(lines, use):
    text = using(*lines)
    (finding,) = findings(text, "undefined-value", fixes=True)
    assert (finding.severity, finding.line) == (Severity.ERROR, line_of(text, lines[-1]))
    assert use in finding.message
    assert (finding.fix.safe, finding.fix.proved) == (False, False)
    assert fixed(text) == text


@pytest.mark.parametrize(
    "lines",
    [
        [LOAD, "@%p1 st.global.u32 [%d2], %r3;"],
        [LOAD, "@!%p1 ret;", "st.global.u32 [%d2], %r3;"],
        [LOAD, "add.s32 %r4, %r2, 1; setp.lt.s32 %p2, %r4, %r1;", "@%p2 st.global.u32 [%d2], %r3;"],
        [LOAD, "ld.param.u32 %r5, [n]; setp.gt.s32 %p2, %r5, %r2;", "@%p2 st.global.u32 [%d2], %r3;"],
        [LOAD, "selp.u32 %r4, %r3, 0, %p1;", "st.global.u32 [%d2], %r4;"],
        [LOAD, "selp.u32 %r4, -1, 0, %p1; and.b32 %r4, %r4, %r3;", "st.global.u32 [%d2], %r4;"],
        [LOAD, "st.shared.u32 [%r2], %r3;"],
        [LOAD, "shfl.sync.up.b32 %r4, %r3, 1, 0, -1;", "@%p1 st.global.u32 [%d2], %r4;"],
        [LOAD, "@!%p1 exit;", "redux.sync.add.u32 %r4, %r3, -1;", "st.global.u32 [%d2], %r4;"],
        [
            "mov.b32 %r3, {%h1, %h2}; mov.b32 {%h3, _}, %r2; prmt.b32 %r4, %r2, %r3, 0x1010;",
            "st.global.u32 [%d2], %r4;",
        ],
        [
            "mov.u32 %r9, 0; AGAIN: setp.eq.u32 %p2, %r9, 3; @%p2 mov.u32 %r3, 1;",
            "add.u32 %r9, %r9, 1; setp.lt.u32 %p9, %r9, 8; @%p9 bra AGAIN;",
            "st.global.u32 [%d2], %r3;",
        ],
    ],
)
def test_undefined_bits_that_stay_hidden_are_not(lines):
    assert findings(using(*lines), "undefined-value") == []


def test_the_block_size_can_rule_a_thread_out():
    lines = ["setp.lt.u32 %p1, %r2, 64;", LOAD, "st.global.u32 [%d2], %r3;"]
    assert findings(using(*lines, directives=".maxntid 64"), "undefined-value") == []
    assert len(findings(using(*lines, directives=".maxntid 128"), "undefined-value")) == 1


def test_a_fault_in_later_blocks_needs_the_launch():
    text = using("mov.u32 %r5, %ctaid.x; setp.lt.u32 %p1, %r5, %r1;", LOAD, "st.global.u32 [%d2], %r3;")

    def under(blocks):
        launch = {"grid": [blocks], "block": [32], "args": [{"buffer": "u32", "count": 32}] * 2 + [4]}
        return findings(text, "undefined-value", launch=launch_from_json(launch))

    assert findings(text, "undefined-value") == under(blocks=4) == []
    (finding,) = under(blocks=5)
    assert "%ctaid.x = 4" in finding.message


def test_flags_that_shared_memory_may_keep_in_step_give_only_a_note():
    text = using(
        "ld.shared.u32 %r5, [0]; setp.ne.u32 %p1, %r5, 0;",
        LOAD,
        "ld.shared.u32 %r6, [0]; setp.ne.u32 %p2, %r6, 0;",
        "@%p2 st.global.u32 [%d2], %r3;",
    )
    assert [finding.severity for finding in findings(text, "undefined-value", notes=True)] == [Severity.NOTE]
    assert fixed(text) == text


@pytest.mark.parametrize(
    "use",
    [
        "@%p5 st.global.u32 [%d2], 1;",
        "st.global.b8 [%d2], %b1;",
        "st.global.f32 [%d2], %f1;",
        ".reg .b128 wide; st.global.b128 [%d2], wide;",
        ".reg .v2 .f32 pair; st.global.v2.f32 [%d2], pair;",
        ".reg .f16 half; st.global.b16 [%d2], half;",
    ],
)
def test_registers_of_every_kind_can_be_zeroed(use):
    repaired = fixed(using(use), unsafe_fixes=True)
    assert repaired != using(use)
    assert findings(repaired) == []
    assert_assembles(repaired)


@pytest.mark.parametrize(
    "route",
    [
        """mov.u32 %r10, tile; mad.lo.u32 %r10, %r0, 4, %r10; st.shared.u32 [%r10], %r4; bar.sync 0;
        xor.b32 %r10, %r10, 64; ld.shared.u32 %r6, [%r10]; setp.lt.u32 %p2, %r0, 8;""",
        "red.shared.add.u32 [tile], %r4; bar.sync 0; ld.shared.u32 %r6, [tile]; setp.eq.u32 %p2, %r0, 0;",
    ],
    ids=["a tile", "an atomic"],
)
def test_a_run_follows_the_bits_through_shared_memory(route):
    text = threaded(
        f"""setp.lt.u32 %p1, %r0, %r2; @%p1 ld.global.u32 %r5, [%d2];
        @%p1 ld.global.u32 %r4, [%d2];
        {route} @%p1 st.global.u32 [%d2], %r5;
        @%p2 st.global.u32 [%d3], %r6;""",
        before=".shared .align 128 .b8 tile[128];",
    )
    assert findings(text, "undefined-value", launch=launch_of(n=32)) == []
    (found,) = findings(text, "undefined-value", launch=launch_of(n=19))
    assert (found.line, found.related[0].line) == (line_of(text, "[%d3], %r6"), line_of(text, "%r4, [%d2]"))


def test_a_kernel_that_ends_in_a_branch_to_nowhere_is_still_checked():
    text = kernel("ld.param.u64 %d1, [dst]; st.global.u32 [%d1], %r1;").replace("ret;", "bra MISSING;")
    (finding,) = findings(text, "undefined-value")
    assert "%r1 is never written" in finding.message


@pytest.mark.parametrize("shape", ["x1", "x1.trans"])
def test_the_address_of_a_load_that_a_warp_shares_out_is_followed(shape):
    lines = [f"ldmatrix.sync.aligned.m8n8.{shape}.shared.b16 {{%r4}}, [%r3];", "st.global.u32 [%d2], %r4;"]
    text = using(*lines)
    (finding,) = findings(text, "undefined-value")
    assert finding.line == line_of(text, lines[0])
    assert "an address" in finding.message
    assert findings(using("shl.b32 %r3, %r2, 4;", *lines), "undefined-value") == []


def test_a_build_keeps_the_error_even_where_unsafe_fixes_are_configured():
    text = using(LOAD, "redux.sync.max.s32 %r4, %r3, -1;", "st.global.u32 [%d2], %r4;")
    done = repair(Source("k.ptx", text), build_options(Config(unsafe_fixes=True)))
    assert done.source.text == text
    assert [finding.rule for finding in done.remaining.findings] == ["undefined-value"]
