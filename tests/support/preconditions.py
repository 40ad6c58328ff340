"""Kernels that keep a precondition, each with a twin that breaks it and computes the same on the executor."""

from typing import NamedTuple

from support.running import threaded
from support.twins import right_and_wrong

SHARED = ".shared .align 128 .b8 tile[2048]; .shared .u64 full;"
FUNCTIONS = """
.func (.param .b32 y) narrow(.param .b32 x) { st.param.b32 [y], 1; ret; }
.func (.param .b32 y) other(.param .b32 x) { st.param.b32 [y], 1; ret; }
.func (.param .b32 y) wide(.param .b64 x) { st.param.b32 [y], 1; ret; }
"""
# %p11 holds in the first warp and %p12 in half of it. %d10 and %d11 are generic addresses: shared and local.
SETUP = """
.local .align 16 .b8 own[16]; mov.u32 %r10, tile; cvta.shared.u64 %d10, tile; cvta.local.u64 %d11, own;
setp.eq.u32 %p10, %r0, 0; setp.lt.u32 %p11, %r0, 32; setp.lt.u32 %p12, %r0, 16;
"""
FRAGMENT = "wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 {%r20, %r21, %r22, %r23, %r24, %r25, %r26, %r27}"
INIT = "@%p10 mbarrier.init.shared.b64 [full], 1; bar.sync 0;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
POLL = "POLL: mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p0, [full], 0; @!%p0 bra POLL;"
PARTNER = "mov.u32 %r5, %cluster_ctarank; xor.b32 %r6, %r5, 1; mov.u32 %r7, full;"
CALL = """{ .param .b32 x; .param .b32 y; st.param.b32 [x], 0;
    shape: .callprototype (.param .b32 _) _ (.param .b32 _); listed: .calltargets narrow;
    call (y), %d4, (x), TARGETS; // here
    }"""


class Case(NamedTuple):
    rule: str
    body: str


def twins(case):
    before = SHARED + FUNCTIONS * ("call" in case.body)
    return [threaded(SETUP + side, before=before) for side in right_and_wrong(case.body)]


CASES = {
    "a divergent .uni": Case("broken-precondition", "@%p12 bra<<|.uni>> ON; // here\nmov.u32 %r4, 1; ON:"),
    "a divergent ldu": Case("broken-precondition", "ld<<|u>>.global.u32 %r4, [%d2]; // here"),
    "half a warp at an aligned barrier": Case("divergent-barrier", "<<@!%p12 ret;|@%p12>> bar.sync 0; // here"),
    "an arrival with no count": Case("divergent-barrier", "mov.u32 %r4, <<256|0>>;\nbar.arrive 1, %r4; // here"),
    "a matrix move after lanes have exited": Case(
        "broken-precondition", "@<<%p11|%p12>> ret;\nmovmatrix.sync.aligned.m8n8.trans.b16 %r4, %r0; // here"
    ),
    "a padded stride": Case("broken-precondition", f"{FRAGMENT}, [tile], <<24|17>>; // here"),
    "a short stride": Case("broken-precondition", f"{FRAGMENT}, [tile], <<16|8>>; // here"),
    "a stride for each lane": Case(
        "broken-precondition", f"selp.u32 %r4, 16, 24, <<%p11|%p12>>;\n{FRAGMENT}, [tile], %r4; // here"
    ),
    "a misaligned matrix": Case("misaligned-access", f"{FRAGMENT}, [tile+<<32|2>>], 16; // here"),
    "a vector atomic on shared memory": Case(
        "wrong-state-space", "red.add<<|.v2>>.f32 [%d10], <<%f0|{%f0, %f0}>>; // here"
    ),
    "an atomic on local memory": Case("wrong-state-space", "red.add.u32 [<<%d10|%d11>>], 1; // here"),
    "an ordered load of local memory": Case("wrong-state-space", "ld<<|.relaxed.cta>>.u32 %r4, [%d11]; // here"),
    "a cache hint on shared memory": Case(
        "wrong-state-space", "mov.u64 %d4, 0;\nld<<|.L2::cache_hint>>.u32 %r4, [%d10]<<|, %d4>>; // here"
    ),
    "ldmatrix of global memory": Case(
        "wrong-state-space", "ldmatrix.sync.aligned.m8n8.x1.b16 {%r4}, [<<%d10|%d0>>]; // here"
    ),
    "a shared address taken for a global one": Case(
        "wrong-state-space", "<<mov|cvta.to.global>>.u64 %d4, %d10; // here\nld.u32 %r4, [%d4+4];"
    ),
    "a copy that reads too much": Case(
        "broken-precondition",
        "mov.u32 %r4, <<8|12>>;\n@%p10 cp.async.ca.shared.global [tile], [%d0], 8, %r4; // here\ncp.async.wait_all;",
    ),
    "too many bytes expected": Case(
        "broken-precondition",
        f"{INIT} mov.u32 %r4, <<0xfffff|0x100000>>;\n@%p10 mbarrier.expect_tx.shared.b64 [full], %r4; // here",
    ),
    "an arrival that must not complete": Case(
        "broken-precondition",
        """@%p10 mbarrier.init.shared.b64 [full], <<2|1>>; bar.sync 0;
        @%p10 mbarrier.arrive.noComplete.shared.b64 %d4, [full], 1; // here""",
    ),
    "an arrival at another block": Case(
        "broken-precondition",
        f"""{INIT} {MEET} {PARTNER} mapa.shared::cluster.u32 %r7, %r7, %r6;
        @%p10 mbarrier.arrive.shared<<::cluster>>.b64 _, [%r7]; // here
        {MEET}""",
    ),
    "a store that signals another block": Case(
        "broken-precondition",
        f"""{INIT} @%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 4; {MEET} {PARTNER}
        mapa.shared::cluster.u32 %r8, %r10, %r6; mapa.shared::cluster.u32 %r7, %r7, <<%r6|%r5>>;
        @%p10 st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r8], 1, [%r7]; // here
        {POLL} {MEET}""",
    ),
    "a reduction into its own block": Case(
        "broken-precondition",
        f"""{INIT} @%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 4; {MEET} {PARTNER}
        mov.u32 %r6, <<%r6|%r5>>; mapa.shared::cluster.u32 %r8, %r10, %r6; mapa.shared::cluster.u32 %r7, %r7, %r6;
        @%p10 red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%r8], 1, [%r7]; // here
        {POLL} {MEET}""",
    ),
    "a copy between blocks into its own": Case(
        "broken-precondition",
        f"""{INIT} @%p10 mbarrier.arrive.expect_tx.shared.b64 _, [full], 16; {MEET} {PARTNER} add.u32 %r9, %r10, 16;
        mov.u32 %r6, <<%r6|%r5>>; mapa.shared::cluster.u32 %r8, %r10, %r6; mapa.shared::cluster.u32 %r7, %r7, %r6;
        @%p10 cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r8], [%r9], 16, [%r7]; // here
        {POLL} {MEET}""",
    ),
    "a count from an ordinary arrival": Case(
        "broken-precondition",
        """@%p10 mbarrier.init.shared.b64 [full], 3; @%p10 mbarrier.arrive<<.noComplete>>.shared.b64 %d4, [full], 1;
        @%p10 mbarrier.pending_count.b64 %r4, %d4; // here""",
    ),
    "a policy for shared memory": Case(
        "wrong-state-space", "createpolicy.range.L2::evict_last.b64 %d4, [<<%d0|%d10>>], 64, 128; // here"
    ),
    "a policy whose part exceeds the whole": Case(
        "broken-precondition",
        "mov.u32 %r4, <<128|129>>;\ncreatepolicy.range.L2::evict_last.b64 %d4, [%d0], %r4, 128; // here",
    ),
    "a policy for no accesses": Case(
        "broken-precondition", "mov.f32 %f0, <<1.0|0.0>>;\ncreatepolicy.fractional.L2::evict_last.b64 %d4, %f0; // here"
    ),
    "a fence for a tensor map in shared memory": Case(
        "wrong-state-space", "fence.proxy.tensormap::generic.acquire.gpu [<<%d0|%d10>>], 128; // here"
    ),
    "a null function": Case("invalid-target", "mov.u64 %d4, <<narrow|0>>;" + CALL.replace("TARGETS", "shape")),
    "another prototype": Case("invalid-target", "mov.u64 %d4, <<narrow|wide>>;" + CALL.replace("TARGETS", "shape")),
    "an unlisted function": Case(
        "broken-precondition", "mov.u64 %d4, <<narrow|other>>;" + CALL.replace("TARGETS", "listed")
    ),
}
