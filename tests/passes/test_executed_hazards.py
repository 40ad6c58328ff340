"""The rules that run a kernel.

A case is a correct kernel and its faulty twin, as `support.twins` writes them. `// here` is the line of the finding.
"""

import pytest
from support.kernels import kernel, line_of
from support.rules import findings, fixed
from support.running import launch_of, threaded
from support.toolchain import assert_assembles
from support.twins import right_and_wrong

from ptxrw.findings import Severity
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source

RULES = (
    *("shared-race", "global-race", "async-copy-race", "missing-proxy-fence", "divergent-barrier", "endless-loop"),
    *(
        "member-mask-mismatch",
        "mbarrier-count-mismatch",
        "wrong-mbarrier-parity",
        "index-overflow",
        "mixed-barrier-phases",
        "read-before-grid-wait",
    ),
    *("out-of-bounds-access", "misaligned-access", "wrong-state-space"),
)
# %r11 is the thread's word of the tile, %r12 one in the other warp, and %r13 its neighbour's. %p10 holds in thread 0.
SETUP = """
mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 4, %r10; xor.b32 %r12, %r11, 128; xor.b32 %r13, %r11, 4;
setp.eq.u32 %p10, %r0, 0; setp.lt.u32 %p11, %r0, 32; setp.lt.u32 %p12, %r0, 16;
"""
SHARED = ".shared .align 256 .b8 tile[512]; .shared .u64 full; .shared .u32 flag;"
BULK_LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
BULK_STORE = "cp.async.bulk.global.shared::cta.bulk_group [%d1], [tile], 256; cp.async.bulk.commit_group;"
STORED = "cp.async.bulk.wait_group.read 0;"
WAIT = "POLL: mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; @!%p0 bra POLL;"


def module(body, **options):
    return threaded(SETUP + body, before=SHARED, **options)


def twins(body, **options):
    return [module(side, **options) for side in right_and_wrong(body)]


CURABLE = {
    "read after write": (
        "shared-race",
        "st.shared.u32 [%r11], %r0; <<bar.sync 0;>>\nld.shared.u32 %r4, [%r12]; // here",
    ),
    "a byte of a word": (
        "shared-race",
        "st.shared.u32 [%r11], %r0; <<bar.sync 0;>>\nld.shared.u8 %r4, [%r12+3]; // here",
    ),
    "write after read, an iteration later": (
        "shared-race",
        """mov.u32 %r4, 0;
        AGAIN:
        st.shared.u32 [%r11], %r4; // here
        bar.sync 0; ld.shared.u32 %r5, [%r12]; <<bar.sync 0;>>
        add.u32 %r4, %r4, 1; setp.lt.u32 %p0, %r4, 3; @%p0 bra AGAIN;""",
    ),
    "a store that happens to change nothing": (
        "shared-race",
        """st.shared.u32 [%r11], 0; bar.sync 0; ld.shared.u32 %r5, [%r12]; <<bar.sync 0;>>
        st.shared.u32 [%r11], %r2; // here""",
    ),
    "an old read behind the writer's own": (
        "shared-race",
        """ld.shared.u32 %r4, [%r12]; <<bar.sync 0;>> ld.shared.u32 %r4, [%r11];
        st.shared.u32 [%r11], %r0; // here""",
    ),
    "a warp in step": (
        "shared-race",
        "st.volatile.shared.u32 [%r11], %r0; <<bar.warp.sync -1;>>\nld.volatile.shared.u32 %r4, [%r13]; // here",
    ),
    "a shuffle orders nothing": (
        "shared-race",
        """st.shared.u32 [%r11], %r0; <<bar.warp.sync -1;|shfl.sync.idx.b32 %r4, %r0, 0, 31, -1;>>
        ld.shared.u32 %r4, [%r13]; // here""",
    ),
    "a warp barrier between warps": (
        "shared-race",
        "st.shared.u32 [%r11], %r0; <<bar.sync 0|bar.warp.sync -1>>;\nld.shared.u32 %r4, [%r12]; // here",
    ),
    "a read under a branch": (
        "shared-race",
        """st.shared.u32 [%r11], %r0; <<bar.sync 0;>>
        @!%p12 bra END;
        ld.shared.u32 %r4, [%r12]; // here
        END: st.global.u32 [%d3], %r0;""",
    ),
    "atomics and a read of their sum": (
        "shared-race",
        "red.shared.add.u32 [flag], 1; <<bar.sync 0;>>\nld.shared.u32 %r4, [flag]; // here",
    ),
    "atomics on what is being cleared": (
        "shared-race",
        "@%p10 st.shared.u32 [flag], 0; <<bar.sync 0;>>\nred.shared.add.u32 [flag], 1; // here",
    ),
    "an mbarrier that is being initialised": (
        "shared-race",
        "@%p10 mbarrier.init.shared.b64 [full], 64; <<bar.sync 0;>>\nmbarrier.arrive.shared.b64 _, [full]; // here",
    ),
    "global memory": ("global-race", "st.global.u32 [%d3], %r0; <<bar.sync 0;>>\nld.global.u32 %r4, [%d1+8]; // here"),
    "a lock with no acquire": (
        "global-race",
        """and.b32 %r4, %r0, 31; setp.ne.u32 %p0, %r4, 0; @%p0 ret;
        TRY: atom.global.cas.b32 %r4, [%d1], 0, 1; setp.ne.u32 %p0, %r4, 0; @%p0 bra TRY; <<membar.gl;>>
        ld.global.u32 %r5, [%d1+4]; // here
        add.u32 %r5, %r5, 1; st.global.u32 [%d1+4], %r5; st.release.gpu.global.u32 [%d1], 0;""",
    ),
    "an index from the previous grid": (
        "read-before-grid-wait",
        """<<griddepcontrol.wait;>>
        ld.global.u32 %r4, [%d2]; // here
        griddepcontrol.wait; mad.wide.u32 %d4, %r4, 4, %d0; ld.global.u32 %r5, [%d4];""",
    ),
    "a copy that is not committed": (
        "async-copy-race",
        """cp.async.ca.shared.global [%r11], [%d2], 4;
        <<cp.async.commit_group;>> cp.async.wait_group 0;
        ld.shared.u32 %r4, [%r11]; // here""",
    ),
    "a wait that leaves the group in flight": (
        "async-copy-race",
        """cp.async.ca.shared.global [%r11], [%d2], 4;
        cp.async.commit_group; cp.async.ca.shared.global [%r11+256], [%d2], 4; cp.async.commit_group;
        cp.async.wait_group <<1|2>>; bar.sync 0;
        ld.shared.u32 %r4, [%r12]; // here""",
    ),
    "a wait after the barrier": (
        "shared-race",
        """cp.async.ca.shared.global [%r11], [%d2], 4;
        <<cp.async.wait_all; bar.sync 0;|bar.sync 0; cp.async.wait_all;>>
        ld.shared.u32 %r4, [%r12]; // here""",
    ),
    "the source of a bulk store": (
        "async-copy-race",
        f"""@!%p10 ret; {BULK_STORE} <<cp.async.bulk.wait_group.read 0;>>
        st.shared.u32 [%r11], 1; // here""",
    ),
    "no proxy fence": (
        "missing-proxy-fence",
        f"st.shared.u32 [%r11], %r0; <<fence.proxy.async;>> bar.sync 0; @!%p10 ret;\n{BULK_STORE} {STORED} // here",
    ),
    "a proxy fence before the stores": (
        "missing-proxy-fence",
        f"""fence.proxy.async; st.shared.u32 [%r11], %r0; bar.sync 0; @!%p10 ret; <<fence.proxy.async;>>
        {BULK_STORE} {STORED} // here""",
    ),
    "a proxy fence for the other space": (
        "missing-proxy-fence",
        f"""st.shared.u32 [%r11], %r0; fence.proxy.async.<<shared::cta|global>>; bar.sync 0; @!%p10 ret;
        {BULK_STORE} {STORED} // here""",
    ),
}
FLAG = """
    @%p11 st.shared.u32 [%r11], %r0; bar.warp.sync -1; @%p10 {} [flag], 7; @%p11 ret;
    POLL: {} %r4, [flag]; setp.ne.u32 %p0, %r4, 7; @%p0 bra POLL; {}
    ld.shared.u32 %r4, [%r12]; // here
"""
OTHERS = {
    "different values in one store": ("shared-race", "st.shared.u32 [flag], <<%r2|%r0>>; // here"),
    "no release": (
        "shared-race",
        FLAG.format("st.<<release|relaxed>>.cta.shared.u32", "ld.acquire.cta.shared.u32", ""),
    ),
    "no acquire": (
        "shared-race",
        FLAG.format("st.release.cta.shared.u32", "ld.relaxed.cta.shared.u32", "<<membar.cta;>>"),
    ),
    "no fence before a volatile flag": (
        "shared-race",
        FLAG.format("<<membar.cta; @%p10>> st.volatile.shared.u32", "ld.volatile.shared.u32", "membar.cta;"),
    ),
    "a store after the arrival": (
        "shared-race",
        """@!%p11 bra CONSUME;
        <<st.shared.u32 [%r11], %r0; bar.arrive 1, 64;|bar.arrive 1, 64; st.shared.u32 [%r11], %r0;>> ret;
        CONSUME: bar.sync 1, 64; bar.sync 2, 32;
        ld.shared.u32 %r4, [%r12]; // here""",
    ),
    "a relaxed arrival at an mbarrier": (
        "shared-race",
        f"""@%p10 mbarrier.init.shared.b64 [full], 64; bar.sync 0; st.shared.u32 [%r11], %r0;
        mbarrier.arrive.<<release|relaxed>>.cta.shared.b64 _, [full]; {WAIT}
        ld.shared.u32 %r4, [%r12]; // here""",
    ),
    "an arrival that does not follow the copies": (
        "async-copy-race",
        f"""@%p10 mbarrier.init.shared.b64 [full], 64; bar.sync 0; cp.async.ca.shared.global [%r11], [%d2], 4;
        <<cp.async.mbarrier.arrive.noinc.shared.b64|mbarrier.arrive.shared.b64 _,>> [full]; {WAIT}
        ld.shared.u32 %r4, [%r12]; // here""",
    ),
    "a wait for the wrong phase": (
        "wrong-mbarrier-parity",
        f"""@%p10 mbarrier.init.shared.b64 [full], 1; @%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 256;
        bar.sync 0; POLL: mbarrier.try_wait.parity.shared.b64 %p0, [full], <<0|1>>; // here
        @%p10 bra SEND; @!%p0 bra POLL; ld.shared.u32 %r4, [%r11]; ret;
        SEND: {BULK_LOAD} [tile], [%d0], 256, [full];""",
    ),
    **{
        f"{count} bytes expected": (
            "mbarrier-count-mismatch",
            f"""@%p10 mbarrier.init.shared.b64 [full], 1; bar.sync 0;
            @%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], <<256|{count}>>; // here
            @%p10 {BULK_LOAD} [tile], [%d0], 256, [full]; {WAIT} ld.shared.u32 %r4, [%r11];""",
        )
        for count in (64, 512)
    },
    "too many arrivals expected": (
        "mbarrier-count-mismatch",
        f"""@%p10 mbarrier.init.shared.b64 [full], <<1|64>>; bar.sync 0; @%p10 mbarrier.arrive.shared.b64 _, [full];
        {WAIT} // here""",
    ),
    "an arrival that is made twice": (
        "mixed-barrier-phases",
        """@%p11 bra LOW; bar.sync 1, 64; bar.sync 1, 64; ret;
        LOW: bar.<<sync|arrive>> 1, 64;
        bar.arrive 1, 64; // here""",
    ),
    "a barrier for one warp": ("divergent-barrier", "@%p11 bar.sync 1<<, 32>>; // here\nbar.sync 0;"),
    "a warp split between two barriers": (
        "divergent-barrier",
        "@%p12 bra LOW;\n<<barrier|bar>>.sync 0; ret; // here\nLOW: barrier.sync 0;",
    ),
    "lanes that go round a barrier": (
        "divergent-barrier",
        "@%p12 bra <<END|JOIN>>;\nbar.sync 0; // here\nJOIN: st.global.u32 [%d3], %r0; END:",
    ),
    "a warp that goes round a barrier": (
        "divergent-barrier",
        "@%p11 bra <<END|JOIN>>;\nbar.sync 0; // here\nJOIN: st.global.u32 [%d3], %r0; END:",
    ),
    "warps that make different numbers of rounds": (
        "divergent-barrier",
        """selp.u32 %r4, 2, <<2|3>>, %p11;
        AGAIN: setp.eq.u32 %p0, %r4, 0; @%p0 bra DONE;
        bar.sync 0; // here
        sub.u32 %r4, %r4, 1; bra AGAIN;
        DONE: bar.sync 0;""",
    ),
    "a full mask in half a warp": (
        "member-mask-mismatch",
        "@%p12 vote.sync.any.pred %p0, %p10, <<0xffff|-1>>; // here\nbar.sync 0;",
    ),
    "a full mask, where the others store and exit": (
        "member-mask-mismatch",
        "@%p12 vote.sync.any.pred %p0, %p10, <<0xffff|-1>>; // here\nst.global.u32 [%d3], %r0;",
    ),
    "a full mask that meets the next instruction": (
        "member-mask-mismatch",
        "@!%p12 bra JOIN;\nbar.warp.sync <<0xffff|-1>>; // here\nJOIN: bar.warp.sync -1;",
    ),
    "a lane outside its mask": ("member-mask-mismatch", "bar.warp.sync <<-1|0xffff>>; // here"),
    "a shuffle from a lane that has left": (
        "member-mask-mismatch",
        """@!%p12 ret;
        shfl.sync.down.b32 %r4, %r0, 8, 31, 0xffff; // here
        <<@%p10>> st.global.u32 [%d3], %r4;""",
    ),
    "a flag that nobody sets": (
        "endless-loop",
        "POLL: ld.relaxed.gpu.global.u32 %r4, [%d1]; setp.<<ne|eq>>.u32 %p0, %r4, 0;\n@%p0 bra POLL; // here",
    ),
    "past a variable": ("out-of-bounds-access", "st.shared.u32 [%r11+<<256|260>>], %r0; // here"),
    "past a local array": ("out-of-bounds-access", ".local .u32 own[2]; st.local.u32 [own+<<4|8>>], %r0; // here"),
    "a misaligned vector": ("misaligned-access", "ld.shared.v2.u32 {%r4, %r5}, [<<%r10|%r11>>]; // here"),
    "no cvta": ("wrong-state-space", "<<cvta.shared|mov>>.u64 %d4, tile; ld.u32 %r4, [%d4]; // here"),
}


@pytest.mark.parametrize("name", CURABLE | OTHERS)
def test_the_fault_is_found_and_its_twin_is_clean(name):
    rule, body = (CURABLE | OTHERS)[name]
    good, bad = twins(body)
    assert findings(good, *RULES, launch=launch_of(64), notes=True) == []
    assert [(found.rule, found.line) for found in findings(bad, *RULES, launch=launch_of(64))] == [
        (rule, line_of(bad, "// here"))
    ]


@pytest.mark.parametrize("name", CURABLE)
def test_the_unsafe_fix_cures_it(name):
    _, bad = twins(CURABLE[name][1])
    assert fixed(bad, *RULES, launch=launch_of(64)) == bad
    cured = fixed(bad, *RULES, launch=launch_of(64), unsafe_fixes=True)
    assert findings(cured, *RULES, launch=launch_of(64)) == []


def test_a_relaxed_cluster_barrier_is_named_and_released():
    good, bad = twins("""
        st.shared.u32 [%r11], %r1;
        barrier.cluster.arrive.<<release|relaxed>>;
        barrier.cluster.wait; mov.u32 %r4, %cluster_ctarank; xor.b32 %r4, %r4, 1;
        mapa.shared::cluster.u32 %r5, %r11, %r4; ld.shared::cluster.u32 %r6, [%r5];
        barrier.cluster.arrive; barrier.cluster.wait;
    """)
    launch = launch_of(32, grid=2, cluster=[2])
    (found,) = findings(bad, *RULES, launch=launch)
    assert "thread 0 of block 0 reads offset 0 of .shared tile, which thread 0 of block 1 writes" in found.message
    assert [related.line for related in found.related] == [line_of(bad, "st.shared"), line_of(bad, "relaxed")]
    assert fixed(bad, *RULES, launch=launch, unsafe_fixes=True) == good
    assert_assembles(good)
    fenced = bad.replace("barrier.cluster.arrive.relaxed", "fence.acq_rel.cluster; barrier.cluster.arrive.relaxed")
    assert findings(fenced, *RULES, launch=launch) == []
    (found,) = findings(good.replace("barrier.cluster.arrive; barrier.cluster.wait;", ""), *RULES, launch=launch)
    assert (found.line, "may have exited" in found.message) == (line_of(good, "mapa"), True)


@pytest.mark.parametrize(
    "body",
    [
        "st.shared.u32 [flag], %r2; ld.shared.u32 %r4, [flag]; st.shared.u32 [flag], %r2; ld.shared.u32 %r4, [flag];",
        "@%p10 st.shared.u32 [flag], 1; @!%p11 st.shared.u32 [flag], 1; bar.sync 0; ld.shared.u32 %r4, [flag];",
        "add.u32 %r4, %r10, %r0; st.shared.u8 [%r4], %r0; ld.shared.u8 %r5, [%r4];",
        "st.shared.u32 [%r11], %r0; @!%p11 ret; bar.sync 0; ld.shared.u32 %r4, [%r12];",
        """ld.global.u32 %r4, [%d1];
        AGAIN: add.u32 %r5, %r4, 1; atom.global.cas.b32 %r6, [%d1], %r4, %r5;
        setp.ne.u32 %p0, %r6, %r4; mov.u32 %r4, %r6; @%p0 bra AGAIN;""",
        """TRY: atom.global.cas.b32 %r4, [%d1], 0, 1; setp.ne.u32 %p0, %r4, 0; @%p0 bra TRY; membar.gl;
        ld.global.u32 %r5, [%d1+4]; add.u32 %r5, %r5, 1; st.global.u32 [%d1+4], %r5;
        membar.gl; atom.global.exch.b32 %r4, [%d1], 0;""",
        """mov.u32 %r4, 32;
        HALVE: setp.ge.u32 %p0, %r0, %r4; @%p0 st.shared.u32 [%r11], %r0; @%p0 ret;
        bar.sync 0; shr.u32 %r4, %r4, 1; bra HALVE;""",
        "@%p11 bra LOW; bar.sync 0; bra JOIN; LOW: bar.sync 0; JOIN: st.global.u32 [%d3], %r0;",
        "ld.global.u32 %r4, [%d1]; add.u32 %r4, %r4, 1; @%p10 st.global.u32 [%d1], %r4;",
    ],
    ids=[
        "one value twice",
        "one value from two lines",
        "bytes",
        "an exit arrives",
        "compare and swap",
        "a lock",
        "hand over and exit",
        "a barrier in each arm",
        "spare threads repeat a load",
    ],
)
def test_idioms_are_no_races(body):
    assert findings(module(body), *RULES, launch=launch_of(40), notes=True) == []


@pytest.mark.parametrize(
    ("widening", "count", "stride", "block"),
    [("cvt.s64.s32", 1 << 32, 1 << 25, 64), ("cvt.u64.u32", 1 << 33, 1 << 26, 99)],
)
def test_an_index_that_wraps_in_the_last_blocks(widening, count, stride, block):
    good, bad = twins(f"""
        mov.u32 %r4, %ctaid.x;
        <<mul.wide.u32 %d4, %r4, %r2;|mul.lo.s32 %r5, %r4, %r2; // here>>
        <<|add.s32 %r5, %r5, 1; {widening} %d4, %r5;>> add.u64 %d4, %d4, %d0; ld.global.u8 %r6, [%d4];
    """)
    launch = launch_of(1, grid=100, n=stride, src={"buffer": "u8", "count": count})
    assert findings(good, *RULES, launch=launch) == []
    (found,) = findings(bad, *RULES, launch=launch)
    assert (found.rule, found.line) == ("index-overflow", line_of(bad, "// here"))
    assert f"block {block} it should come to {block * stride + 1:,}" in found.message


@pytest.mark.parametrize(("stride", "notes"), [("%r2", 1), ("%r3", 0)])
def test_with_no_launch_an_index_that_grows_with_an_argument_is_a_note(stride, notes):
    text = threaded(f"mul.lo.s32 %r4, %r1, {stride}; mad.wide.s32 %d4, %r4, 4, %d0; ld.global.u32 %r5, [%d4];")
    assert [found.severity for found in findings(text, "index-overflow", notes=True)] == [Severity.NOTE] * notes


def test_a_kernel_that_never_asks_for_its_id_is_for_one_thread():
    text = kernel("ld.param.u64 %d1, [dst]; ld.u32 %r4, [%d1]; add.u32 %r4, %r4, 1; st.u32 [%d1], %r4;")
    assert findings(text, *RULES, notes=True) == []


def test_reserved_shared_memory_is_watched_too():
    text = module("mov.u32 %r4, %reserved_smem_offset_1; st.shared.u32 [%r4], %r0;")
    assert [found.rule for found in findings(text, *RULES, launch=launch_of())] == ["shared-race"]


@pytest.mark.parametrize(
    ("index", "overflows"),
    [
        ("shl.b32 %r4, %r2, 3;", True),
        ("mov.u32 %r5, 3; shl.b32 %r4, %r2, %r5;", True),
        ("mul.lo.s32 %r5, %r2, -4; sub.s32 %r4, %r2, %r5;", True),
        ("shl.b32 %r4, %r2, 3; and.b32 %r4, %r4, 0xffff;", False),
        ("shl.b32 %r4, %r2, 2; add.cc.u32 %r4, %r4, %r4;", False),
    ],
)
def test_only_plain_arithmetic_overflows(index, overflows):
    text = module(f"{index} cvt.s64.s32 %d4, %r4; shl.b64 %d4, %d4, 1; add.u64 %d4, %d4, %d0; ld.u8 %r6, [%d4];")
    launch = launch_of(1, n=(1 << 29) + 1, src={"buffer": "u8", "count": 1 << 33})
    assert [found.rule for found in findings(text, *RULES, launch=launch)] == ["index-overflow"] * overflows


def test_a_hash_may_wrap():
    body = "mul.lo.u32 %r4, %r0, 0x9e3779b9; shr.u32 %r4, %r4, 1; mad.wide.u32 %d4, %r4, 1, %d0; ld.u8 %r5, [%d4];"
    assert findings(module(body), *RULES, launch=launch_of(src={"buffer": "u8", "count": 1 << 32})) == []


def test_a_fault_in_a_block_that_is_not_watched_closely():
    text = module("setp.eq.u32 %p0, %r1, 37; @%p0 ld.global.u32 %r4, [%d0+-4];")
    (found,) = findings(text, *RULES, launch=launch_of(1, grid=100))
    assert "of block 37" in found.message


FREE = {"buffer": "u32", "count": 64}


@pytest.mark.parametrize(
    "use",
    [
        "mad.lo.u32 %r5, %r4, 4, %r10; ld.shared.u32 %r6, [%r5];",
        "and.b32 %r4, %r4, 63; mad.lo.u32 %r5, %r4, 4, %r10; st.shared.u32 [%r5], %r0;",
        "ld.global.u64 %d4, [%d0]; ld.u32 %r5, [%d4];",
    ],
    ids=["an index", "a permutation", "a pointer"],
)
def test_contents_that_the_launch_leaves_open_make_only_notes(use):
    options = Options(select=RULES, launch=launch_of(64, src=FREE))
    report = inspect(Source("k.ptx", module(f"ld.global.u32 %r4, [%d2]; {use}")), options)
    assert {found.severity for found in report.findings} == {Severity.NOTE}


def test_a_race_is_found_behind_an_index_that_random_contents_spoil():
    body = """
        ld.global.u32 %r4, [%d2]; mad.wide.u32 %d4, %r4, 4, %d0; ld.global.u32 %r4, [%d4];
        st.shared.u32 [%r11], %r4; ld.shared.u32 %r5, [%r12];
    """
    assert [found.rule for found in findings(module(body), *RULES, launch=launch_of(64, src=FREE))] == ["shared-race"]


@pytest.mark.parametrize(
    ("between", "directives", "severity"),
    [
        ("", ".reqntid 64", Severity.WARNING),
        ("", ".maxntid 64", Severity.WARNING),
        ("setp.gt.u32 %p0, %r2, 1000; @%p0 bar.sync 0;", ".reqntid 64", Severity.NOTE),
        ("setp.gt.u32 %p0, %r2, 1000; @%p0 ret;", ".reqntid 64", Severity.WARNING),
    ],
)
def test_with_no_launch_a_race_is_a_warning_unless_a_launch_like_it_is_free_of_it(between, directives, severity):
    text = module(f"st.shared.u32 [%r11], %r0; {between} ld.shared.u32 %r4, [%r12];", directives=directives)
    assert [found.severity for found in findings(text, *RULES, notes=True)] == [severity]


@pytest.mark.parametrize(
    ("body", "severity"),
    [
        ("st.shared.u32 [%r11], %r0; ld.shared.u32 %r4, [%r13];", Severity.WARNING),
        ("@%p12 bar.sync 0; st.global.u32 [%d3], %r0;", Severity.WARNING),
        ("@%p12 vote.sync.ballot.b32 %r4, %p10, -1; st.global.u32 [%d3], %r0;", Severity.WARNING),
        ("@%p11 bar.sync 0; st.global.u32 [%d3], %r0;", Severity.WARNING),
    ],
)
def test_a_block_that_is_too_small_to_show_a_fault_does_not_excuse_it(body, severity):
    assert [found.severity for found in findings(module(body), *RULES, notes=True)] == [severity]


@pytest.mark.parametrize("body", ["shfl.sync.idx.b32 %r4, %r0, 0, 31, 0xffff;", "bar.sync 1, 160;"])
def test_a_kernel_for_an_unusual_block_is_not_blamed_for_the_guess(body):
    assert findings(module(body), *RULES, notes=True) == []


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("global-race", "ld.global.u32 %r4, [%d1]; add.u32 %r4, %r4, 1; @%p12 st.global.u32 [%d3], %r4;"),
        ("global-race", "st.global.u32 [%d3], %r0; bar.sync 0; ld.global.nc.u32 %r4, [%d1];"),
        ("divergent-barrier", "@%p12 call meet; st.global.u32 [%d3], %r0;"),
        (
            "divergent-barrier",
            "ld.global.u32 %r4, [%d2]; and.b32 %r4, %r4, 1; setp.eq.u32 %p0, %r4, 0;@%p0 bar.sync 0; st.u32 [%d3], 1;",
        ),
        (
            "async-copy-race",
            f"""@%p10 mbarrier.init.shared.b64 [full], 1; bar.sync 0;
            @%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 256; @%p10 {BULK_LOAD} [tile], [%d0], 256, [full];
            mbarrier.try_wait.parity.shared.b64 %p0, [full], 0; ld.shared.u32 %r4, [%r11];""",
        ),
    ],
    ids=["a used load", "a non-coherent load", "in a function", "by the data", "a wait that is not heeded"],
)
def test_less_direct_faults(rule, body):
    text = threaded(SETUP + body, before=SHARED + ".func meet() { bar.sync 0; ret; }")
    assert [found.rule for found in findings(text, *RULES, launch=launch_of(64, src=FREE))] == [rule]


def test_the_first_read_of_a_swap_loop_may_stand_in_its_caller():
    swap = ".func swap(.reg .b64 place, .reg .b32 old) { atom.cas.b32 old, [place], old, 1; ret; }"
    text = threaded("ld.u32 %r4, [%d1]; call swap, (%d1, %r4);", before=swap)
    assert findings(text, *RULES, launch=launch_of(64)) == []


def test_what_the_executor_cannot_run_is_not_checked_and_what_came_before_is_kept():
    text = module("st.shared.u32 [flag], %r0; sust.b.1d.b32.trap [%d1, {%r0}], {%r0};")
    report = inspect(Source("k.ptx", text), Options(select=RULES, launch=launch_of()))
    assert [found.rule for found in report.findings] == ["shared-race"]
    assert "cannot run `sust" in report.not_checked[0]


@pytest.mark.parametrize(
    ("use", "severity"),
    [
        ("st.shared.u32 [flag], %r0;", Severity.ERROR),
        ("add.u32 %r4, %r4, %r10; st.shared.u32 [%r4], %r0;", Severity.NOTE),
    ],
)
def test_the_search_goes_on_past_an_instruction_that_only_computes_but_does_not_trust_its_result(use, severity):
    text = module(f"tex.1d.v4.u32.s32 {{%r4, %r5, %r6, %r7}}, [%d0, {{%r0}}]; {use}")
    report = inspect(Source("k.ptx", text), Options(select=RULES, launch=launch_of()))
    assert [found.severity for found in report.findings] == [severity]
    assert "` was passed over" in report.not_checked[0]
