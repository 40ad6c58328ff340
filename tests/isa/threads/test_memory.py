import numpy as np
import pytest

WORDS = np.arange(1, 257, dtype=np.uint32)
TILE = "mov.u32 %r5, tile; mov.u32 %r6, gate; setp.eq.u32 %p1, %r0, 0;"
CLUSTER_BARRIER = "barrier.cluster.arrive; barrier.cluster.wait;"
SUBNORMAL = 0x00000003


def await_phase(parity):
    return f"{{ again: mbarrier.try_wait.parity.shared.b64 %p2, [%r6], {parity}; @!%p2 bra again; }}"


def one_row(device, body, inputs, outputs):
    return device.on_registers(body, np.array([inputs], np.uint32), outputs)[0].tolist()


def test_packing_and_unpacking(device):
    body = """
        mov.b32 {%b0, %b1, %b2, %b3}, %r10; mov.b32 %r50, {%b3, %b2, %b1, %b0};
        mov.b32 {_, %h1}, %r10; mov.b64 %d5, {%h1, 7, %h1, 9}; mov.b64 {%r51, %r52}, %d5;
    """
    assert one_row(device, body, [0x11223344], 3) == [0x44332211, 0x00071122, 0x00091122]


def test_narrow_loads_extend_and_wide_stores_truncate(device):
    body = """
        ld.global.v2.s8 {%r50, %r51}, [%d2]; ld.global.u16 %r52, [%d2];
        st.shared.u32 [tile], 0; st.shared.u8 [tile+1], %r10; ld.u32 %r53, [tile];
    """
    assert one_row(device, body, [0x1234F07F], 4) == [0x7F, 0xFFFFFFF0, 0xF07F, 0x7F00]


def test_generic_addresses_know_their_space(device):
    body = ".local .b32 slot; cvta.shared.u64 %d5, tile; cvta.local.u64 %d6, slot;"
    for index, address in enumerate(["%d0", "%d5", "%d6"]):
        body += f"mov.b32 %r{50 + index}, 0;"
        for bit, space in enumerate(["global", "shared", "local"]):
            body += f"isspacep.{space} %p0, {address}; @%p0 or.b32 %r{50 + index}, %r{50 + index}, {1 << bit};"
    body += "st.u32 [%d5+4], %r10; cvta.to.shared.u64 %d5, %d5; ld.shared.u32 %r53, [%d5+4];"
    assert one_row(device, body, [9], 4) == [1, 2, 4, 9]


@pytest.mark.parametrize(
    ("operation", "held", "operands", "expected"),
    [
        ("add.u32", 0xFFFFFFFF, "3", 2),
        ("inc.u32", 4, "5", 5),
        ("inc.u32", 5, "5", 0),
        ("dec.u32", 0, "5", 5),
        ("dec.u32", 6, "5", 5),
        ("dec.u32", 5, "5", 4),
        ("min.s32", 1, "-1", 0xFFFFFFFF),
        ("min.u32", 1, "-1", 1),
        ("max.s32", 1, "-1", 1),
        ("and.b32", 6, "3", 2),
        ("or.b32", 6, "3", 7),
        ("xor.b32", 6, "3", 5),
        ("exch.b32", 6, "3", 3),
        ("cas.b32", 6, "6, 3", 3),
        ("cas.b32", 6, "5, 3", 6),
        ("add.noftz.f16x2", 0x3C000001, "%r10", 0x40000002),
        ("add.noftz.bf16x2", 0x3F800001, "%r10", 0x40000002),
    ],
)
def test_atomic_operations(device, operation, held, operands, expected):
    body = f"atom.global.{operation} %r50, [%d2], {operands}; ld.volatile.global.b32 %r51, [%d2];"
    assert one_row(device, body, [held], 2) == [held, expected]


@pytest.mark.parametrize(
    ("space", "address", "expected"),
    [(".global", "%d2", 0), ("", "%d2", 0), (".shared", "tile", 2 * SUBNORMAL), ("", "%d5", 2 * SUBNORMAL)],
)
def test_float_atomics_flush_in_global_memory_only(device, space, address, expected):
    body = "st.shared.b32 [tile], %r10; cvta.shared.u64 %d5, tile;"
    body += f"red{space}.add.f32 [{address}], %r10; ld.volatile{space}.b32 %r50, [{address}];"
    assert one_row(device, body, [SUBNORMAL], 1) == [expected]


def test_vector_atomics(device):
    body = "atom.global.max.noftz.v2.f16x2 {%r50, %r51}, [%d2], {%r11, %r10};"
    body += "ld.volatile.global.v2.b32 {%r52, %r53}, [%d2];"
    assert one_row(device, body, [0x3C007E00, 0x4000BC00], 4) == [0x3C007E00, 0x4000BC00, 0x4000BC00, 0x4000BC00]


def test_swapping_128_bits(device):
    body = """
        .reg .b128 %q<3>; mov.b128 %q0, {%r10, %r11, %r12, %r13}; mov.b128 %q1, {%r13, %r12, %r11, %r10};
        atom.global.cas.b128 %q2, [%d2], %q0, %q1; ld.volatile.global.v4.b32 {%r50, %r51, %r52, %r53}, [%d2];
    """
    assert one_row(device, body, [1, 2, 3, 4], 4) == [4, 3, 2, 1]


def test_every_thread_takes_its_own_ticket(device):
    found = device.on_memory("atom.global.add.u32 %r4, [%d0], 1; st.global.u32 [%d3], %r4;", WORDS, 96, block=96)
    assert sorted(found) == list(range(1, 97))


@pytest.mark.parametrize(("limit", "kept"), [("", 4), (", 8", 2), (", %p0", 0), (", !%p0", 4)])
def test_asynchronous_copies_fill_with_zeros(device, limit, kept):
    body = f"""
        {TILE} mad.lo.u32 %r5, %r0, 16, %r5; st.shared.v4.b32 [%r5], {{9, 9, 9, 9}}; setp.eq.u32 %p0, %r2, 0;
        cp.async.cg.shared.global [%r5], [%d2], 16{limit}; cp.async.commit_group; cp.async.wait_group 0;
        ld.shared.v4.b32 {{%r50, %r51, %r52, %r53}}, [%r5];
    """
    rows = WORDS[:128].reshape(32, 4)
    assert (device.on_registers(body, rows, 4) == rows * (np.arange(4) < kept)).all()


def test_mbarrier_phases(device):
    tests = [
        "mbarrier.arrive.shared.b64 %d5, [gate]; mbarrier.test_wait.shared.b64 %p0, [gate], %d5;",
        "mbarrier.arrive_drop.shared.b64 _, [gate]; mbarrier.test_wait.shared.b64 %p0, [gate], %d5;",
        "mbarrier.arrive.expect_tx.shared.b64 _, [gate], 8; mbarrier.test_wait.parity.shared.b64 %p0, [gate], 1;",
        "mbarrier.complete_tx.shared.b64 [gate], 8; mbarrier.test_wait.parity.shared.b64 %p0, [gate], 1;",
    ]
    body = "mbarrier.init.shared.b64 [gate], 2;"
    body += "".join(f"{test} selp.u32 %r{50 + index}, 1, 0, %p0;" for index, test in enumerate(tests))
    assert one_row(device, body, [0], 4) == [0, 1, 0, 1]


def test_the_pending_count_is_that_before_the_arrival(device):
    body = "mbarrier.init.shared.b64 [gate], 9;"
    for index in range(2):
        body += f"mbarrier.arrive.noComplete.shared.b64 %d5, [gate], 2; mbarrier.pending_count.b64 %r{50 + index}, %d5;"
    assert one_row(device, body, [0], 2) == [9, 7]


@pytest.mark.parametrize(("arrival", "expected"), [("", 32), (".noinc", 64)])
def test_an_mbarrier_tracks_copies(device, arrival, expected):
    body = f"""
        {TILE} @%p1 mbarrier.init.shared.b64 [%r6], {expected}; bar.sync 0; mad.lo.u32 %r7, %r0, 4, %r5;
        cp.async.ca.shared.global [%r7], [%d2], 4; cp.async.mbarrier.arrive{arrival}.shared.b64 [%r6];
        mbarrier.arrive.shared.b64 _, [%r6]; {await_phase(0)}
        xor.b32 %r7, %r7, 124; ld.shared.b32 %r50, [%r7];
    """
    assert device.on_registers(body, WORDS[:32], 1).ravel().tolist() == WORDS[31::-1].tolist()


def test_bulk_copies_in_and_out(device):
    body = f"""
        {TILE} mbarrier.init.shared.b64 [%r6], 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [%r6], 1024;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r5], [%d0], 1024, [%r6]; {await_phase(0)}
        cp.async.bulk.global.shared::cta.bulk_group [%d1], [%r5+16], 64;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
    """
    assert device.on_memory(body, WORDS, 17, block=1).tolist() == [*range(5, 21), 0]


def test_blocks_of_a_cluster_reach_each_other(device):
    body = f"""
        {TILE} mov.u32 %r7, %cluster_ctarank; xor.b32 %r7, %r7, 1; st.shared.b32 [%r5], %r10; {CLUSTER_BARRIER}
        mapa.shared::cluster.u32 %r8, %r5, %r7; ld.shared::cluster.b32 %r50, [%r8];
        getctarank.shared::cluster.u32 %r51, %r8;
        cvta.shared.u64 %d5, tile; mapa.u64 %d5, %d5, %r7; ld.b32 %r52, [%d5]; getctarank.u64 %r53, %d5;
        isspacep.shared %p2, %d5; selp.u32 %r54, 1, 0, %p2; isspacep.shared::cluster %p2, %d5; selp.u32 %r55, 1, 0, %p2;
        {CLUSTER_BARRIER}
    """
    found = device.on_registers(body, WORDS[:2], 6, block=1, grid=2, directives=".reqnctapercluster 2")
    assert found.tolist() == [[2, 1, 2, 1, 0, 1], [1, 0, 1, 0, 0, 1]]


def test_asynchronous_stores_signal_the_other_block(device):
    body = f"""
        {TILE} mov.u32 %r7, %cluster_ctarank; xor.b32 %r7, %r7, 1; st.shared.b32 [%r5+4], 100;
        mbarrier.init.shared.b64 [%r6], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%r6], 8; {CLUSTER_BARRIER}
        mapa.shared::cluster.u32 %r8, %r5, %r7; mapa.shared::cluster.u32 %r9, %r6, %r7;
        st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r8], %r10, [%r9];
        red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%r8+4], %r10, [%r9];
        {await_phase(0)} ld.shared.v2.b32 {{%r50, %r51}}, [%r5]; {CLUSTER_BARRIER}
    """
    found = device.on_registers(body, WORDS[:2], 2, block=1, grid=2, directives=".reqnctapercluster 2")
    assert found.tolist() == [[2, 102], [1, 101]]


def test_hints_change_no_value(device):
    body = """
        createpolicy.fractional.L2::evict_last.b64 %d5, 0.5; prefetch.global.L2 [%d2]; nanosleep.u32 1;
        griddepcontrol.wait; ld.global.L2::cache_hint.b32 %r50, [%d2], %d5;
    """
    assert one_row(device, body, [5], 1) == [5]
