"""Faults in the protocol of tensor memory, each beside its correct twin. `// here` is the line of the finding."""

import pytest
from support.kernels import line_of
from support.running import launch_of, threaded
from support.twins import right_and_wrong

from ptxrw.findings import Severity
from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source

# %p10 picks the first thread of a block, and %p11 its first warp. %d10 describes a tile of ones, whose rows coincide.
SETUP = """
.shared .align 128 .b8 tile[512]; .shared .u64 done; .shared .u64 empty; .shared .u32 slot;
setp.eq.u32 %p10, %r0, 0; setp.lt.u32 %p11, %r0, 32; setp.ne.u32 %p12, 0, 0; setp.eq.u32 %p13, 0, 0;
mov.u32 %r8, tile; mad.lo.u32 %r9, %r0, 4, %r8; bfe.u32 %r8, %r8, 4, 14; mov.b64 %d10, {%r8, 0x4000};
st.shared.u32 [%r9], 0x3c003c00; @%p10 mbarrier.init.shared.b64 [done], 1; @%p10 mbarrier.init.shared.b64 [empty], 128;
"""
PROXY, SYNC = "fence.proxy.async;", "bar.sync 0;"
ALLOC = "@%p11 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 32;"
FIND = f"{SYNC} ld.shared.u32 %r10, [slot]; and.b32 %r11, %r0, 96; mad.lo.u32 %r11, %r11, 65536, %r10;"
START = f"{PROXY} {ALLOC} {FIND}"
DEALLOC = "@%p11 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r10, 32;"
END = f"{SYNC} {DEALLOC}"
MMA = "@%p10 tcgen05.mma.cta_group::1.kind::f16 [%r10], %d10, %d10, 0x8040010, %p12;"
ACCUMULATE = MMA.replace("%p12", "%p13")
COMMIT = "@%p10 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [done];"
POLL = "POLL: mbarrier.try_wait.parity.shared.b64 %p0, [done], 0; @!%p0 bra POLL;"
FINISH = f"{COMMIT} {POLL}"
LD, WAIT_LD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r4}, [%r11];", "tcgen05.wait::ld.sync.aligned;"
ST, WAIT_ST = "tcgen05.st.sync.aligned.32x32b.x1.b32 [%r11], {%r0};", "tcgen05.wait::st.sync.aligned;"
SHOW = "st.global.u32 [%d3], %r4;"
READ, WRITE = f"{LD} {WAIT_LD} {SHOW}", f"{ST} {WAIT_ST}"
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
RELEASE = "mbarrier.arrive.relaxed.cluster.shared.b64 _, [empty];"
ACQUIRE = "FREE: mbarrier.try_wait.parity.relaxed.cluster.shared.b64 %p0, [empty], 0; @!%p0 bra FREE;"
MISUSE, RACE, FENCE = "tensor-memory-misuse", "tensor-memory-race", "missing-tcgen05-fence"

ERRORS = {
    "a leak": (MISUSE, "exits without freeing", f"\n{ALLOC} // here\n{FIND} <<{END}>>"),
    "a second free": (MISUSE, "was freed at line", f"{START} {END}\n<<|{DEALLOC}>> // here"),
    "a free of too much": (MISUSE, "frees 64 columns", f"{START}\n{END.replace('32;', '<<32|64>>;')} // here"),
    "a store beyond the allocation": (
        MISUSE,
        "column 32, which is not allocated",
        f"{START}\n{WRITE.replace('%r11', '%r11+<<31|32>>')} // here\n{END}",
    ),
    "a store after the free": (MISUSE, "was freed at line", f"{START} <<|{END} {SYNC}>>\n{WRITE} // here\n<<{END}>>"),
    "an allocation after relinquishing": (
        MISUSE,
        "given up that right",
        f"<<|@%p11 tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;>>\n{START} // here\n{END}",
    ),
    "more than 512 columns": (
        MISUSE,
        "waits for ever",
        f"{START.replace('], 32', '], 512')} <<{END.replace('32;', '512;')}|{SYNC}>>\n{START} // here\n{END}",
    ),
    "the lanes of another warp": (
        MISUSE,
        "names lane 32, and its warp has the lanes 0 to 31",
        f"{START} <<|xor.b32 %r11, %r11, 0x200000;>>\n{WRITE} // here\n{END}",
    ),
    "half a warp allocates": (
        "member-mask-mismatch",
        "lanes 16-31",
        f"<<|setp.lt.u32 %p11, %r0, 16;>>\n{START} // here\nsetp.lt.u32 %p11, %r0, 32; {END}",
    ),
    "an accumulator that was never written": (
        "uninitialised-read",
        "column 0 of tensor memory",
        f"{START}\n<<{MMA}|{ACCUMULATE}>> // here\n{FINISH} {READ} {END}",
    ),
    "what an earlier allocation left": (
        "uninitialised-read",
        "column 0 of tensor memory",
        f"{START} {WRITE} {END} {START} <<{WRITE}>>\n{READ} // here\n{END}",
    ),
    "no commit": (RACE, "no `tcgen05.commit`", f"{START} {MMA} <<{FINISH}|{SYNC}>>\n{READ} // here\n{END}"),
    "no wait for the commit": (
        RACE,
        "does not wait for the mbarrier",
        f"{START} {MMA} {COMMIT} <<{POLL}|{SYNC}>>\n{READ} // here\n{END}",
    ),
    "a commit too early": (
        RACE,
        "does not wait for the mbarrier",
        f"{START} {MMA} <<{ACCUMULATE} {COMMIT}|{COMMIT} {ACCUMULATE}>> {POLL}\n{READ} // here\n{END}",
    ),
    "no wait for a store": (
        RACE,
        "no `tcgen05.wait::st`",
        f"{START} {ST} <<{WAIT_ST}>> {SYNC}\n{MMA} // here\n{FINISH} {END}",
    ),
    "no barrier before the free": (
        RACE,
        "no barrier or mbarrier",
        f"{START} {WRITE} {READ} <<{SYNC}>>\n{DEALLOC} // here",
    ),
    "a product over what is still to be read": (
        RACE,
        "no barrier or mbarrier",
        f"{START} {WRITE} {READ} {BEFORE} {RELEASE} <<{ACQUIRE}>> {AFTER}\n{MMA} // here\n{FINISH} {END}",
    ),
    "no proxy fence": ("missing-proxy-fence", "", f"<<{PROXY}>> {ALLOC} {FIND}\n{MMA} // here\n{FINISH} {END}"),
    "a tile that is still being read": (
        "missing-async-wait",
        "",
        f"{START} {MMA} {COMMIT} <<{POLL}|{SYNC}>>\nst.shared.u32 [%r9], 0; // here\n<<|{POLL}>> {END}",
    ),
    "two sizes of group": (
        "illegal-spelling",
        "same .cta_group",
        f"{START}\n{END.replace('::1', '::<<1|2>>')} // here",
    ),
}
WARNINGS = {
    "no wait for a load": (
        RACE,
        "no `tcgen05.wait::ld`",
        f"{START} {WRITE} {LD} {SHOW} <<{WAIT_LD}>> {SYNC}\n{DEALLOC} // here",
    ),
    "every warp names the first lanes": (
        MISUSE,
        "names lane 0, and its warp has the lanes 32 to 63",
        f"{START}\n{WRITE.replace('%r11', '<<%r11|%r10>>')} // here\n{END}",
    ),
    "an allocation that grows": (
        MISUSE,
        "64 columns after 32",
        f"{START} {END}\n{START.replace('], 32', '], <<32|64>>')} // here\n{END.replace('32;', '<<32|64>>;')}",
    ),
    "no fence after a wait": (
        FENCE,
        "after_thread_sync",
        f"{START} {AFTER} {MMA} {FINISH} <<{AFTER}>>\n{READ} // here\n{END}",
    ),
    "no fence before a barrier": (
        FENCE,
        "before_thread_sync",
        f"{START} {BEFORE} {WRITE} <<{BEFORE}>> {SYNC} {AFTER}\n{MMA} // here\n{FINISH} {END}",
    ),
}

MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
LEAD = "setp.eq.u32 %p10, %r1, 0;"
PAIR_MMA = MMA.replace("0x8040010", "0x10040010")
TELL = COMMIT.replace(".b64 [done]", ".multicast::cluster.b64 [done], MASK")
PAIR_ERRORS = {
    "a commit that leaves the peer out": (
        "mbarrier-count-mismatch",
        "never ends",
        f"{START} {MEET} {LEAD} {PAIR_MMA} {TELL.replace('MASK', '<<3|1>>')}\n{POLL} // here\n{READ} {MEET} {DEALLOC}",
    ),
    "a peer that frees too soon": (
        RACE,
        "does not wait for the mbarrier",
        f"""{START} {MEET} {LEAD} {PAIR_MMA} {TELL.replace("MASK", "3")} <<{POLL}>> {MEET}
        {DEALLOC} // here\n<<|{POLL}>>""",
    ),
    "a peer that does not allocate": (
        MISUSE,
        "its peer does not",
        f"{MEET} <<|setp.lt.u32 %p11, %r1, 32;>>\n{ALLOC} // here\n{SYNC} @%p11 ld.shared.u32 %r10, [slot]; {END}",
    ),
}


def check(rule, words, body, severity, launch):
    good, bad = (threaded(SETUP + side, target="sm_100a", version="8.8") for side in right_and_wrong(body))
    options = Options(select=("hazard", "isa"), launch=launch, deep=True)
    report = inspect(Source("k.ptx", good), options)
    assert ([finding.message for finding in report.findings], report.not_checked) == ([], ())
    findings = inspect(Source("k.ptx", bad), options).findings
    found = [(each.rule, each.line, each.severity) for each in findings if words in each.message]
    assert (rule, line_of(bad, "// here"), severity) in found, [each.message for each in findings]
    assert {each.rule for each in findings} == {rule}


@pytest.mark.parametrize("name", ERRORS)
def test_an_error(name):
    check(*ERRORS[name], Severity.ERROR, launch_of(128))


@pytest.mark.parametrize("name", WARNINGS)
def test_a_warning(name):
    check(*WARNINGS[name], Severity.WARNING, launch_of(128))


@pytest.mark.parametrize("name", PAIR_ERRORS)
def test_an_error_in_a_pair_of_blocks(name):
    rule, words, body = PAIR_ERRORS[name]
    check(rule, words, body.replace("group::1", "group::2"), Severity.ERROR, launch_of(128, 2, cluster=[2]))
