"""What the rules that run a kernel report with no launch. A case is a correct kernel and its faulty twin."""

import json

import pytest
from support.cli import document, ptxrw
from support.kernels import kernel, line_of
from support.running import threaded
from support.twins import right_and_wrong

from ptxrw.findings import Severity, Verdict
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source

RULES = ("shared-race", "global-race", "out-of-bounds-access", "endless-loop", "uninitialised-read")
DYNAMIC = ".extern .shared .align 4 .b8 tile[];"
OWN_WORD = "mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10;"
TREE = f"""{OWN_WORD} ld.global.u32 %r4, [%d2]; st.shared.u32 [%r11], %r4; bar.sync 0; mov.u32 %r5, %ntid.x;
HALVE: shr.u32 %r5, %r5, 1; setp.lt.u32 %p0, %r0, %r5; mad.lo.u32 %r6, %r5, 4, %r11;
@%p0 ld.shared.u32 %r7, [%r6]; @%p0 add.u32 %r4, %r4, %r7; @%p0 st.shared.u32 [%r11], %r4;
SYNC setp.gt.u32 %p1, %r5, 1; @%p1 bra HALVE; st.global.u32 [%d3], %r4;"""
EXCHANGE = f"{OWN_WORD} xor.b32 %r12, %r11, 128; st.shared.u32 [%r11], %r0; <<bar.sync 0;>> ld.shared.u32 %r4, [%r12];"
CASES = {
    "a reduction with no barrier": (TREE.replace("SYNC", "<<bar.sync 0;>>"), DYNAMIC, ""),
    "a reduction that only its warps synchronise": (
        TREE.replace("SYNC", "<<bar.sync 0|bar.warp.sync -1>>;"),
        DYNAMIC,
        "",
    ),
    "a tile that only a long loop reuses": (
        f"NEXT: {EXCHANGE.replace('<<bar.sync 0;>>', 'bar.sync 0;')} <<bar.sync 0;>>"
        "sub.s32 %r2, %r2, 256; setp.gt.s32 %p0, %r2, 0; @%p0 bra NEXT;",
        ".shared .align 4 .b8 tile[256];",
        ".reqntid 64",
    ),
    "a path that only a large size takes": (
        f"setp.lt.u32 %p0, %r2, 1000; @%p0 ret; {EXCHANGE}",
        ".shared .align 4 .b8 tile[256];",
        ".reqntid 64",
    ),
    "a transposition in a square block": (
        """mov.u32 %r4, %tid.y; mov.u32 %r10, tile; mad.lo.u32 %r5, %r4, 8, %r0; mad.lo.u32 %r6, %r0, 8, %r4;
        mad.lo.u32 %r5, %r5, 4, %r10; mad.lo.u32 %r6, %r6, 4, %r10;
        st.shared.u32 [%r5], %r0; <<bar.sync 0;>> ld.shared.u32 %r7, [%r6];""",
        ".shared .align 4 .b8 tile[256];",
        "",
    ),
    "a histogram that is cleared too late": (
        f"""{OWN_WORD} st.shared.u32 [%r11], 0; <<bar.sync 0;>> ld.global.u32 %r4, [%d2]; not.b32 %r4, %r4;
        and.b32 %r4, %r4, 63; mad.lo.u32 %r5, %r4, 4, %r10; red.shared.add.u32 [%r5], 1;""",
        ".shared .align 4 .b8 tile[256];",
        ".reqntid 64",
    ),
    "a flag that nobody sets": (
        """setp.eq.u32 %p1, %r0, 0; @%p1 st.shared.u32 [tile], 0; bar.sync 0; <<@%p1 st.volatile.shared.u32 [tile], 1;>>
        SPIN: ld.volatile.shared.u32 %r4, [tile]; setp.eq.u32 %p0, %r4, 0; @%p0 bra SPIN;""",
        ".shared .align 4 .b8 tile[4];",
        ".reqntid 64",
    ),
}


def checked(text, **options):
    return inspect(Source("k.ptx", text), Options(select=RULES, **options))


def severities(report):
    return {found.severity for found in report.findings} - {Severity.NOTE}


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_a_warning_and_its_twin_is_clean(name):
    body, before, directives = CASES[name]
    right, wrong = (checked(threaded(each, before=before, directives=directives)) for each in right_and_wrong(body))
    assert (right.verdict, right.not_checked) == (Verdict.CLEAN, ())
    assert severities(wrong) == {Severity.WARNING}


@pytest.mark.parametrize(
    ("body", "before"),
    [
        (
            f"{OWN_WORD} and.b32 %r5, %r0, 31; mad.lo.u32 %r11, %r5, 4, %r10; st.shared.u32 [%r11], %r0;",
            ".shared .align 4 .b8 tile[128];",
        ),
        (
            f"{OWN_WORD} st.shared.u32 [%r11], %r0; bar.sync 0; ld.shared.u32 %r4, [tile+636]; st.u32 [%d3], %r4;",
            ".shared .align 4 .b8 tile[640];",
        ),
    ],
    ids=["for one warp", "for as many threads as its array has words"],
)
def test_a_kernel_for_another_block_than_the_first_guess_is_clean(body, before):
    assert checked(threaded(body, before=before)).verdict is Verdict.CLEAN


def test_equal_strides_are_not_held_against_a_kernel():
    body = """ld.param.u64 %d0, [out]; ld.param.u32 %r1, [across]; ld.param.u32 %r2, [down]; mov.u32 %r0, %tid.x;
    and.b32 %r3, %r0, 7; shr.u32 %r4, %r0, <<3|4>>; mul.lo.u32 %r5, %r3, %r1; mad.lo.u32 %r5, %r4, %r2, %r5;
    mad.wide.u32 %d1, %r5, 4, %d0; st.global.u32 [%d1], %r0;"""
    header = {"parameters": "u64 out, u32 across, u32 down", "directives": ".reqntid 64"}
    right, wrong = (checked(kernel(each, **header)) for each in right_and_wrong(body))
    assert (right.verdict, severities(wrong)) == (Verdict.CLEAN, {Severity.WARNING})


def test_an_index_is_tried_below_its_size():
    body = """ld.param.u64 %d0, [table]; ld.param.u32 %r1, [width]; ld.param.u32 %r2, [pivot];
    mov.u32 %r0, %tid.x; mov.u32 %r3, %ctaid.x; setp.ge.u32 %p0, %r0, %r1; setp.eq.u32 %p1, %r0, %r2;
    @%p0 ret; <<@%p1 ret;>> mad.lo.u32 %r4, %r3, %r1, <<%r2|1>>; mad.wide.u32 %d1, %r4, 4, %d0;
    mad.lo.u32 %r4, %r3, %r1, %r0; mad.wide.u32 %d2, %r4, 4, %d0; ld.global.u32 %r5, [%d1]; st.global.u32 [%d2], %r0;
    st.global.u32 [%d2+65536], %r5;"""
    header = {"parameters": "u64 table, u32 width, u32 pivot", "directives": ".reqntid 64"}
    right, wrong = (checked(kernel(each, **header)) for each in right_and_wrong(body))
    assert (right.verdict, severities(wrong)) == (Verdict.CLEAN, {Severity.WARNING})


def test_a_race_whose_addresses_are_loaded_asks_for_a_launch():
    body = "ld.global.u32 %r4, [%d2]; shr.u32 %r4, %r4, 26; mad.wide.u32 %d4, %r4, 4, %d1; st.global.u32 [%d4], %r0;"
    report = checked(threaded(body, directives=".reqntid 64"))
    assert (report.verdict, severities(report)) == (Verdict.UNKNOWN, set())


def test_cooperation_that_no_guess_reaches_is_not_checked():
    text = threaded("setp.ne.u32 %p0, %r2, 12345; @%p0 ret;\nbar.sync 0;")
    report = checked(text)
    assert (report.verdict, [gap.line for gap in report.undecided]) == (Verdict.UNKNOWN, [line_of(text, "bar.sync")])


def test_code_that_no_thread_of_the_block_can_reach_need_not_be():
    text = threaded("setp.lt.u32 %p0, %r0, 64; @%p0 bra OVER; bar.sync 0; OVER:", directives=".reqntid 64")
    assert checked(text).verdict is Verdict.CLEAN


def test_a_kernel_is_checked_however_many_share_its_module():
    padding = "mad.lo.u32 %r5, %r0, 3, %r5;" * 300
    racy = threaded(padding + right_and_wrong(EXCHANGE)[1], before=DYNAMIC, directives=".reqntid 64")
    others = "".join(f".entry idle{number}() {{ ret; }}\n" for number in range(400))
    assert severities(checked(racy + others, kernel="k")) == {Severity.WARNING}


def test_a_whole_cluster_is_launched():
    body = """mov.u32 %r4, %cluster_ctarank; xor.b32 %r5, %r4, 1; mov.u32 %r10, tile;
    mapa.shared::cluster.u32 %r11, %r10, %r5; st.shared.u32 [tile], %r4;
    <<barrier.cluster.arrive; barrier.cluster.wait;>> ld.shared::cluster.u32 %r6, [%r11];
    barrier.cluster.arrive; barrier.cluster.wait;"""
    header = {"before": ".shared .u32 tile;", "directives": ".reqntid 1"}
    right, wrong = (checked(kernel(each, **header)) for each in right_and_wrong(body))
    assert (right.verdict, severities(wrong)) == (Verdict.CLEAN, {Severity.WARNING})


def test_every_command_reads_tritons_metadata(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXRW_CACHE_DIR", str(tmp_path / "cache"))
    ptx, launch = tmp_path / "k.ptx", tmp_path / "launch.json"
    ptx.write_text(threaded(f"{OWN_WORD} st.shared.u32 [%r11], %r0; st.global.u32 [%d3], %r1;", before=DYNAMIC))
    buffer = {"buffer": "u32", "count": 64}
    launch.write_text(json.dumps({"grid": [1], "block": [64], "args": [buffer, buffer, 0]}))
    commands = (
        ("verify", ptx, "--ignore", "ptxas"),
        ("lint", "--deep", ptx, "--ignore", "ptxas"),
        ("verify", ptx, "--launch", launch, "--ignore", "ptxas"),
        ("run", ptx, "--launch", launch),
        ("confirm", ptx, "--launch", launch, "--device", "cpu"),
    )
    for shared, status in ((256, 0), (128, 1)):
        ptx.with_suffix(".json").write_text(json.dumps({"name": "k", "num_warps": 2, "shared": shared}))
        assert [ptxrw(*command).exit_code for command in commands] == [status] * len(commands)
    ptx.with_suffix(".json").write_text(json.dumps({"name": "another", "num_warps": 2, "shared": 128}))
    assert document(*commands[0])["verdict"] == "clean"


def test_an_mbarrier_that_a_smaller_block_suits_is_no_warning():
    body = """setp.eq.u32 %p1, %r0, 0; @%p1 mbarrier.init.shared.b64 [full], 64; bar.sync 0;
        <<mbarrier.arrive.shared.b64 _, [full];>>
        WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra WAIT; st.global.u32 [%d3], %r0;"""
    texts = (
        threaded(each, before=".shared .u64 full;", target="sm_90", version="8.0") for each in right_and_wrong(body)
    )
    reports = (inspect(Source("k.ptx", text), Options(select=("hazard",), deep=True)) for text in texts)
    assert [severities(report) for report in reports] == [set(), {Severity.WARNING}]


LOCKED = """setp.ne.u32 %p0, %r4, 0; @%p0 ret;
LOCK: atom.<<acquire|relaxed>>.gpu.cas.b32 %r5, [lock], 0, 1; setp.ne.u32 %p1, %r5, 0; @%p1 bra LOCK;
ld.global.u32 %r6, [total]; add.u32 %r6, %r6, 1; st.global.u32 [total], %r6; st.release.gpu.u32 [lock], 0;"""
SLOT = """mov.u32 %r5, %ctaid.x; <<|and.b32 %r5, %r5, 3;>> mad.lo.u32 %r5, %r5, %r3, %r0; mad.wide.u32 %d5, %r5, 4, %d1;
st.global.u32 [%d5], %r1;"""
MORE_BLOCKS = {
    "a lock in a kernel that reads no block index": (kernel, "mov.u32 %r4, %tid.x;" + LOCKED, Verdict.FINDINGS),
    "slots that wrap, in a grid of any size": (threaded, "mov.u32 %r9, %nctaid.x;" + SLOT, Verdict.FINDINGS),
    "slots that wrap, in a grid that may be small": (threaded, SLOT, Verdict.UNKNOWN),
}


@pytest.mark.parametrize(("wrap", "body", "verdict"), MORE_BLOCKS.values(), ids=MORE_BLOCKS)
def test_a_race_that_takes_more_blocks_is_not_called_clean(wrap, body, verdict):
    texts = (wrap(side, before=".global .u32 lock; .global .u32 total;") for side in right_and_wrong(body))
    assert [inspect(Source("k.ptx", text), Options(select=RULES)).verdict for text in texts] == [Verdict.CLEAN, verdict]


def test_a_kernel_for_one_block_is_not_run_in_several():
    body = """ld.param.u64 %d1, [dst]; mov.u32 %r0, %tid.x; mad.wide.u32 %d3, %r0, 4, %d1;
        ld.global.u32 %r4, [%d3]; add.u32 %r4, %r4, 1; st.global.u32 [%d3], %r4;"""
    assert inspect(Source("k.ptx", kernel(body)), Options(select=RULES)).verdict is Verdict.CLEAN
