"""The operands of `wgmma` and of bulk copies, judged by ptxrw and by real ptxas."""

from support.legality.verdicts import Machine, our_refusals, their_refusals
from support.toolchain import new_ptxas

MACHINE = Machine("sm_90a", "8.7")
HALVES = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3},"
BYTES = "wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.u8 {%r0, %r1, %r2, %r3},"
ROUTE = "shared::cluster.global.mbarrier::complete_tx::bytes"

ACCEPTED = [
    f"{HALVES} %d0, %d1, %p0, -1, 1, 0, 1;",
    f"{HALVES} {{%r4, %r5, %r6, %r7}}, %d1, 1, 1, 1, 0;",
    f"{BYTES} %d0, %d1, 1;",
    f"cp.async.bulk.tensor.2d.{ROUTE}.multicast::cluster [%r0], [%d0, {{%r1, 0}}], [%r2], %h0;",
]
REFUSED = {
    f"{HALVES} %d0, %d1, 1, 1, 1;": "it takes 8 operands",
    f"{HALVES} {{%r4, %r5, %r6, %r7}}, %d1, 1, 1, 1, 0, 0;": "it takes 7 operands",
    f"{BYTES} %d0, %d1, 1, 1, 1;": "it takes 4 operands",
    f"{HALVES} {{%r4, %r5}}, %d1, 1, 1, 1, 0;": "has 4 registers",
    f"{HALVES} %r4, %d1, 1, 1, 1, 0, 0;": "has 64 bits",
    f"{HALVES} %d0, %d1, %r4, 1, 1, 0, 0;": "a predicate",
    f"{HALVES} %d0, %d1, 1, 0, 1, 0, 0;": "a scale must be 1 or -1",
    "wgmma.mma_async.sync.aligned.m64n8k16.f16.bf16.bf16 {%r0, %r1}, %d0, %d1, 1, 1, 1, 0, 0;": "summed as .f16",
    f"cp.async.bulk.tensor.2d.{ROUTE} [%r0], [%d0, {{%r1}}], [%r2];": "2 coordinates",
    f"cp.async.bulk.tensor.1d.{ROUTE} [%r0], [%d0, {{%d1}}], [%r2];": "32 bits",
    f"cp.async.bulk.tensor.1d.{ROUTE} [%r0], [%d0, {{%r1}}];": "the mbarrier",
    f"cp.async.bulk.tensor.1d.{ROUTE}.cta_group::1 [%r0], [%d0, {{%r1}}], [%r2];": "sm_100a",
    f"cp.async.bulk.{ROUTE}.multicast::cluster [%r0], [%d0], 16, [%r2], %r3;": "16-bit mask",
    "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f16 [%d0], [%r1], 16;": ".noftz",
    "st.async.shared::cluster.u32 [%r0], %r1, [%r2];": "complete_tx",
}


def test_ptxas_agrees():
    assert their_refusals(new_ptxas(), [*ACCEPTED, *REFUSED], MACHINE).keys() == REFUSED.keys()


def test_each_refusal_names_its_cause():
    refusals = our_refusals([*ACCEPTED, *REFUSED], MACHINE)
    assert refusals.keys() == REFUSED.keys()
    assert {each: refusals[each] for each, cause in REFUSED.items() if cause not in refusals[each]} == {}
