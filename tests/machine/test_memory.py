"""State spaces, faults, sparse buffers and atomics."""

import numpy as np
import pytest
from support.kernels import line_of
from support.running import launch_of, run, threaded, words

from ptxrw.machine.faults import FaultKind
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.settings import Order

SPACES = """
.shared .align 16 .b8 tile[128]; .shared .u32 after; .extern .shared .b8 more[]; .const .u32 primes[3] = {2, 3, 5};
"""


def test_one_generic_load_reaches_another_space_in_each_lane():
    body = """
        .local .u32 own; st.local.u32 [own], 11; st.shared.u32 [tile], 22;
        cvta.local.u64 %d4, own; cvta.shared.u64 %d5, tile; cvta.const.u64 %d6, primes; cvta.param.u64 %d7, n;
        setp.eq.u32 %p1, %r0, 1; setp.eq.u32 %p2, %r0, 2; setp.eq.u32 %p3, %r0, 3; setp.eq.u32 %p4, %r0, 4;
        @%p1 mov.u64 %d4, %d5; @%p2 mov.u64 %d4, %d6; @%p3 mov.u64 %d4, %d7; @%p4 mov.u64 %d4, %d2;
        ld.u32 %r4, [%d4]; st.u32 [%d3], %r4;
    """
    assert words(run(threaded(body, before=SPACES), launch_of(6, n=33))) == [11, 22, 2, 33, 4, 11]


def test_each_block_has_its_own_shared_memory():
    body = "st.shared.u32 [more+4], %r1; bar.sync 0; ld.shared.u32 %r4, [more+4]; st.global.u32 [%d3], %r4;"
    assert words(run(threaded(body, before=SPACES), launch_of(1, grid=3, shared=8))) == [0, 1, 2]


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        (".global .u32 table[2][2] = {{1}, {3, -1}};", [1, 3, 0xFFFFFFFF, 0]),
        (".global .f32 table[] = {1.5, 0f7f800000, 0.0, -2.0};", [0x3FC00000, 0x7F800000, 0, 0xC0000000]),
        (".global .v2 .u16 table[4] = {{1, 2}, {1 << 3, 0}};", [0x20001, 8, 0, 0]),
        (
            ".global .f32 table[4] = {1e300, -1e300, 1e-300, 0d7FF8000000000001};",
            [0x7F800000, 0xFF800000, 0, 0x7FC00000],
        ),
        (".global .f64 table[2] = {0f3F800000, 1.0};", [0x3F800000, 0, 0, 0x3FF00000]),
        (".global .u32 table[4];", [0, 0, 0, 0]),
    ],
)
def test_initialisers(declaration, expected):
    body = "mov.u64 %d4, table; mad.wide.u32 %d4, %r0, 4, %d4; ld.global.u32 %r4, [%d4]; st.global.u32 [%d3], %r4;"
    assert words(run(threaded(body, before=declaration), launch_of(4))) == expected


@pytest.mark.parametrize(
    "pointer",
    [
        ".u64 at = generic(primes)+8",
        f".u8 at[8] = {{{', '.join(f'{0xFF << 8 * byte:#x}(generic(primes)+8)' for byte in range(8))}}}",
    ],
)
def test_an_initialiser_that_points_into_another_variable(pointer):
    body = "ld.global.u64 %d4, [at]; ld.u32 %r4, [%d4]; st.global.u32 [%d3], %r4;"
    assert words(run(threaded(body, before=f"{SPACES} .global .align 8 {pointer};"), launch_of(1))) == [5]


def test_the_launch_sets_variables_and_the_run_gives_them_back():
    text = threaded("red.global.add.u32 [total], %r0;", before=".global .u32 total = 5;")
    assert run(text, launch_of(4, globals={"total": 100})).variables["total"].read().tolist() == [106, 0, 0, 0]


@pytest.mark.parametrize(
    ("access", "kind", "thread", "message"),
    [
        ("ld.global.u32 %r4, [%d2+4];", FaultKind.OUT_OF_BOUNDS, 31, "reads 4 bytes at offset 128 of buffer arg0"),
        ("st.global.u32 [%d3+-4], 0;", FaultKind.OUT_OF_BOUNDS, 0, "writes 4 bytes at offset -4 of buffer arg1"),
        ("ld.shared.u32 %r4, [tile+128];", FaultKind.OUT_OF_BOUNDS, 0, "offset 128 of .shared tile"),
        ("ld.shared.u32 %r4, [more];", FaultKind.OUT_OF_BOUNDS, 0, ".shared more (0 bytes)"),
        ("mov.u64 %d4, 0; ld.u8 %r4, [%d4];", FaultKind.OUT_OF_BOUNDS, 0, "where nothing lies"),
        ("mov.u64 %d4, -8; ld.global.u8 %r4, [%d4];", FaultKind.OUT_OF_BOUNDS, 0, "where nothing lies"),
        ("mad.wide.u32 %d4, %r0, 2, %d0; ld.u32 %r4, [%d4];", FaultKind.MISALIGNED, 1, "no multiple of 4"),
        ("ld.global.v2.u32 {%r4, %r5}, [%d0+4];", FaultKind.MISALIGNED, 0, "no multiple of 8"),
        ("cp.async.ca.shared.global [tile], [%d0+4], 8;", FaultKind.MISALIGNED, 0, "no multiple of 8"),
        ("mov.u64 %d4, tile; ld.u32 %r4, [%d4];", FaultKind.WRONG_SPACE, 0, ".shared address of tile"),
        ("cvta.shared.u64 %d4, tile; ld.global.u32 %r4, [%d4];", FaultKind.WRONG_SPACE, 0, "generic address of tile"),
        ("cvta.const.u64 %d4, primes; st.u32 [%d4], 0;", FaultKind.WRONG_SPACE, 0, "read-only"),
    ],
)
def test_bad_accesses(access, kind, thread, message):
    text = threaded(access, before=SPACES)
    fault = run(text).fault
    assert (fault.kind, fault.line, fault.culprit.thread.x) == (kind, line_of(text, access), thread)
    assert message in fault.message


def test_the_local_memory_of_a_call_is_gone_after_it():
    before = ".func (.reg .b64 %at) leak() { .local .u32 own; cvta.local.u64 %at, own; }"
    assert run(threaded("call (%d4), leak; ld.u32 %r4, [%d4];", before=before)).fault.kind is FaultKind.OUT_OF_BOUNDS


def test_one_block_of_a_huge_launch_touches_one_page():
    huge = {"buffer": "u32", "count": 1 << 32}
    launch = launch_of(256, grid=1 << 24, src=huge, only_blocks=[10_900_932])
    outcome = run(threaded("ld.global.u32 %r4, [%d2]; st.global.u32 [%d3], %r1;"), launch)
    start = 10_900_932 * 1024
    (written,) = outcome.buffers["arg1"].written_ranges
    assert start in written
    assert len(written) <= 8192
    assert outcome.buffers["arg1"].read(start - 4, start + 4).view(np.uint32).tolist() == [0, start // 4]
    assert (outcome.extents["arg0"].read, outcome.extents["arg0"].written) == (range(start, start + 1024), range(0))


def test_pages_agree_with_a_plain_array():
    generator = np.random.default_rng(0)
    initial = generator.integers(0, 256, 100_003, np.uint8)
    expected = initial.copy()
    paged, untouched = (PagedBytes(len(initial), lambda start, stop: initial[start:stop]) for _ in range(2))
    for size in (1, 2, 4, 8) * 2:
        offsets, values = (
            generator.integers(0, len(initial) // size, 2) * size,
            generator.integers(0, 256, 2, np.uint64),
        )
        paged.store(offsets, size, values)
        expected[: len(initial) // size * size].view(f"u{size}")[offsets // size] = values
        assert paged.load(offsets, size).tolist() == values.tolist()
    assert paged.read().tobytes() == expected.tobytes()
    assert paged.read(4000, 90_001).tobytes() == expected[4000:90_001].tobytes()
    assert paged.differences(untouched).tolist() == np.flatnonzero(initial != expected).tolist()


@pytest.mark.parametrize("source", ["", "ld.shared.u32 %r9, [tile];", ".local .u32 own; ld.local.u32 %r9, [own];"])
def test_undefined_values_are_zero_or_seeded_junk(source):
    text = threaded(f"{source} st.global.u32 [%d3], %r9;", before=SPACES)
    assert words(run(text)) == [0] * 32
    assert words(run(text, junk=1)) == words(run(text, junk=1)) != words(run(text, junk=2))


def test_a_partial_write_leaves_a_copy_of_the_register_alone():
    body = """
        setp.lt.u32 %p0, %r0, 2; mov.u32 %r4, %r0; @%p0 mov.u32 %r4, 7; mov.u32 %r5, %r4; @%p0 mov.u32 %r4, 9;
        mov.u32 %r6, %tid.x; mad.lo.u32 %r5, %r5, 10, %r6; st.global.u32 [%d3], %r5;
    """
    assert words(run(threaded(body), launch_of(3))) == [70, 71, 22]


def test_the_order_shows_whether_a_result_rests_on_it():
    text = threaded("st.global.u32 [%d1], %r1;")
    results = [words(run(text, launch_of(64, grid=2), order=order))[0] for order in (Order.FORWARD, Order.BACKWARD)]
    assert results == [127, 0]


def signed(word):
    return word - (word >> 31 << 32)


def float_sum(old, operand):
    return int(np.array([old, operand], np.uint32).view(np.float32).sum().view(np.uint32))


@pytest.mark.parametrize("addresses", [1, 3, 256])
@pytest.mark.parametrize(
    ("operation", "operands", "update"),
    [
        ("add.u32", "%r4", lambda old, operand: (old + operand) % 2**32),
        ("add.f32", "%r4", float_sum),
        ("xor.b32", "%r4", lambda old, operand: old ^ operand),
        ("max.u32", "%r4", max),
        ("min.s32", "%r4", lambda old, operand: min(old, operand, key=signed)),
        ("exch.b32", "%r4", lambda old, operand: operand),
        ("inc.u32", "100", lambda old, operand: 0 if old >= 100 else old + 1),
        ("cas.b32", "0, %r4", lambda old, operand: old or operand),
    ],
)
def test_colliding_atomics_happen_one_after_another(operation, operands, update, addresses):
    values = np.random.default_rng(0).normal(size=512).astype(np.float32).view(np.uint32).tolist()
    body = f"""
        ld.global.u32 %r4, [%d2]; rem.u32 %r5, %r1, {addresses}; mad.wide.u32 %d4, %r5, 4, %d1;
        atom.global.{operation} %r6, [%d4], {operands}; st.global.u32 [%d2], %r6;
    """
    outcome = run(threaded(body), launch_of(256, grid=2, src={"buffer": "u32", "count": 512, "values": values}))
    memory, read = [0] * 512, []
    for thread, operand in enumerate(values):
        read.append(memory[thread % addresses])
        memory[thread % addresses] = update(read[-1], operand)
    assert (words(outcome), words(outcome, "arg0")) == (memory, read)


def test_128_bit_values_go_through_memory():
    body = """
        .reg .b128 %q<3>; ld.global.b128 %q0, [%d0]; atom.global.exch.b128 %q1, [%d1], %q0;
        mov.b128 {%d4, %d5}, %q0; st.global.u64 [%d1+16], %d5;
    """
    assert words(run(threaded(body), launch_of(6))) == [0, 1, 2, 3, 2, 3]


def test_an_asynchronous_copy_fills_with_zeros_what_it_does_not_read():
    body = """
        mov.u32 %r4, tile; mad.lo.u32 %r4, %r0, 4, %r4; min.u32 %r5, %r0, 4;
        cp.async.ca.shared.global [%r4], [%d2], 4, %r5; cp.async.wait_all;
        ld.shared.u32 %r6, [%r4]; st.global.u32 [%d3], %r6;
    """
    launch = launch_of(6, src={"buffer": "u32", "count": 6, "fill": 0x44332211})
    assert words(run(threaded(body, before=SPACES), launch, junk=0)) == [0, 0x11, 0x2211, 0x332211, *[0x44332211] * 2]


@pytest.mark.parametrize("space", ["local", "shared", "const"])
def test_a_large_alignment_is_kept(space):
    body = f".{space} .align 32768 .b8 wide; mov.u32 %r4, wide; and.b32 %r4, %r4, 32767; st.global.u32 [%d3], %r4;"
    assert words(run(threaded(body), launch_of(1))) == [0]
