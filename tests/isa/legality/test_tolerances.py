"""What ptxas lets through outside the ISA is a note. The nearest statement that it refuses stays an error."""

from support.kernels import kernel
from support.legality.verdicts import Machine, our_refusals, their_refusals
from support.rules import findings
from support.toolchain import new_ptxas

MACHINE = Machine("sm_107a", "9.4")
COUNTED = "mbarrier::complete_tx::bytes"
COPY = f"cp.async.bulk.shared::cluster.global.{COUNTED}"
TENSOR_COPY = f"cp.async.bulk.tensor.1d.shared::cluster.global.{COUNTED} [%r0], [%d0, {{%r1}}]"
STORE = f"st.async.shared::cluster.{COUNTED}"
FRAGMENTS = "{%r0, %r1}, {%r2}, {%r3}, {%r0, %r1};"
NIBBLES = "mma.sync.aligned.row.col.m8n8k32.s32.u4.s4.s32"
BYTES = "mma.sync.aligned.row.col.m8n8k16.s32.u8.s8.s32"
QUERY = "clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128"

# Each that ptxas takes, with a neighbour that it refuses.
PAIRS = {
    f"{BYTES}.s4 {FRAGMENTS}": f"{BYTES}.s8 {FRAGMENTS}",
    f"{NIBBLES}.xor {FRAGMENTS}": f"{BYTES}.xor {FRAGMENTS}",
    "fence.async.gpu;": "fence.async;",
    "fence.proxy.alias.sync_restrict::shared::cta;": "fence.proxy.alias.global;",
    "fence.proxy.tensormap::generic.release.gpu.global;": "fence.proxy.tensormap::generic.release.global;",
    "fence.proxy.tensormap::generic.acq_rel.gpu;": "fence.proxy.tensormap::generic.sc.gpu;",
    "mbarrier.check_layout.layout::v1.cta.b64 %p0, [%d1];": "mbarrier.inval.cta.b64 [%d1];",
    f"{COPY}.b128 [%r0], [%d1], 16, [%r1];": f"{COPY}.b64 [%r0], [%d1], 16, [%r1];",
    f"{COPY} [%r0], [%d1], 16, %d2;": f"{COPY}.L2::cache_hint [%r0], [%d1], 16, %d2;",
    f"{COPY} [%r0], [%d1], 16, 8;": f"{COPY} [%r0], [%d1], 16, %r1;",
    f"{TENSOR_COPY}, %h1;": f"{TENSOR_COPY}, 8;",
    f"{STORE}.u32 [%r0], %r1;": f"{STORE}.v2.u32 [%r0], {{%r1, %r2}};",
    f"{STORE}.u32 [%r0], {{%r1, %r2}}, [%r3];": f"{STORE}.b32 [%r0], {{%r1, %r2}}, [%r3];",
    f"{STORE}.v2.b64 [%r0], 0, [%r3];": f"{STORE}.v2.b64 [%r0], %r1, [%r3];",
    "st.async.shared::cta.u32 [%r0], %r1;": "st.async.shared::cluster.u32 [%r0], %r1;",
    f"red.async.relaxed.cluster.{COUNTED}.or.b32 [%d1], %r1;": "red.async.relaxed.cluster.or.b32 [%d1], %r1;",
    "red.async.release.gpu.min.u32 [%d1], %r1;": "red.async.release.gpu.min.u64 [%d1], %d2;",
    "mbarrier.arrive.b64 %d0, [%d1], {%r1};": "mbarrier.init.b64 [%d1], {%r1};",
    "cvt.rn.satfinite.e2m1x2.bf16x2 %b0, %u32_;": "cvt.rn.satfinite.e2m1x2.f16x2 %b0, %u32_;",
    "cvt.rz.satfinite.e2m1x2.bf16x2 %b0, %f32_;": "cvt.rz.e2m1x2.bf16x2 %b0, %r1;",
    "cvt.rn.ue5m3x2.f16x2 %h0, %r1, %b0;": "cvt.rn.satfinite.e4m3x2.f16x2 %h0, %r1, %b0;",
    f"{QUERY} %r0, {{%d0, %d1}};": f"{QUERY} %r0, {{%r1, %r2}};",
    "movmatrix.sync.aligned.m8n8.trans.b16 %p1, %r0;": "movmatrix.sync.aligned.m8n8.trans.b16 %h1, %r0;",
    "red.shared.add.u32 _, %r0;": "st.shared.u32 _, %r0;",
    "addc.sat.s32 %r0, %r1, %r2;": "addc.sat.u32 %r0, %r1, %r2;",
    "subc.sat.s32 %r0, %r1, %r2;": "subc.cc.sat.s32 %r0, %r1, %r2;",
    "not.pred %p0, %f16x2_;": "selp.b32 %r0, %r1, %r2, %f16x2_;",
}
STATEMENTS = [*PAIRS, *PAIRS.values()]


def test_ptxas_takes_one_of_each_pair():
    assert their_refusals(new_ptxas(), STATEMENTS, MACHINE).keys() == set(PAIRS.values())


def test_only_what_ptxas_refuses_is_an_error():
    judged = {statement: message is not None for statement, message in our_refusals(STATEMENTS, MACHINE).items()}
    assert judged == dict.fromkeys(PAIRS, False) | dict.fromkeys(PAIRS.values(), True)


def test_the_note_still_says_what_is_odd():
    (note,) = findings(kernel(f"{STORE}.u32 [%r0], %r1;"), "isa", notes=True)
    assert (note.rule, note.severity) == ("beyond-table", "note")
    assert note.message.endswith("takes 3 operands, not 2. ptxas is known to let such a statement through")


def test_a_wide_read_only_load_takes_an_eviction_priority():
    load = "ld.proxy::readonly.global.L2::evict_last.v4.u64 {%d0, %d1, %d2, %d3}, [%d4];"
    assert our_refusals([load], MACHINE) == their_refusals(new_ptxas(), [load], MACHINE) == {}
