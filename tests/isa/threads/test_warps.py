import numpy as np
import pytest

LANES = np.arange(32, dtype=np.uint32)
SOME = 0x00F0FF06
MEMBERS = [lane for lane in range(32) if SOME >> lane & 1]
ONLY_MEMBERS = (
    f"mov.b32 %r50, 0; mov.b32 %r51, 0; shr.u32 %r4, {SOME}, %r0; and.b32 %r4, %r4, 1; setp.eq.u32 %p1, %r4, 1;"
)


def mask_of(lanes):
    return sum(1 << lane for lane in lanes)


def shuffle_source(mode, lane, distance, width):
    """As CUDA describes its shuffles: None where the lane keeps its own value."""
    first = lane - lane % width
    if mode == "idx":
        return first + distance % width
    if mode == "bfly":
        return lane ^ distance if lane ^ distance < first + width else None
    source = lane - distance if mode == "up" else lane + distance
    return source if first <= source < first + width else None


@pytest.mark.parametrize("width", [32, 8, 2])
@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
def test_shuffles_within_segments(device, random, mode, width):
    distances = random.integers(0, 32 if mode == "idx" else 12, 32).astype(np.uint32)
    control = (32 - width) << 8 | (0 if mode == "up" else 31)
    body = f"shfl.sync.{mode}.b32 %r50|%p0, %r10, %r11, {control}, -1; selp.u32 %r51, 1, 0, %p0;"
    found = device.on_registers(body, np.stack([LANES + 100, distances + 64], 1), 2)
    sources = [shuffle_source(mode, lane, int(distances[lane]), width) for lane in range(32)]
    assert found.tolist() == [[100 + (lane if at is None else at), at is not None] for lane, at in enumerate(sources)]


@pytest.mark.parametrize("voters", [0, SOME, SOME ^ 0xFFFFFFFF, 0x55555555])
def test_votes_count_members_only(device, voters):
    body = f"{ONLY_MEMBERS} setp.eq.u32 %p2, %r10, 0; @%p1 vote.sync.ballot.b32 %r50, !%p2, {SOME};"
    for bit, mode in enumerate(["all", "any", "uni"]):
        body += f"mov.pred %p3, 0; @%p1 vote.sync.{mode}.pred %p3, !%p2, {SOME}; @%p3 or.b32 %r51, %r51, {1 << bit};"
    found = device.on_registers(body, np.uint32(voters) >> LANES & 1, 2)
    ayes = voters & SOME
    assert found[MEMBERS].tolist() == [[ayes, (ayes == SOME) | (ayes != 0) << 1 | (ayes in (0, SOME)) << 2]] * len(
        MEMBERS
    )


def test_match_any(device):
    found = device.on_registers(f"{ONLY_MEMBERS} @%p1 match.any.sync.b32 %r50, %r10, {SOME};", LANES % 3, 1)
    assert found[MEMBERS, 0].tolist() == [mask_of(each for each in MEMBERS if each % 3 == lane % 3) for lane in MEMBERS]


@pytest.mark.parametrize(("odd_lane", "expected"), [(0, [SOME, 1]), (1, [0, 0])])
def test_match_all(device, odd_lane, expected):
    body = f"{ONLY_MEMBERS} mov.pred %p0, 0; mov.b64 %d5, {{%r2, %r10}};"
    body += f"@%p1 match.all.sync.b64 %r50|%p0, %d5, {SOME}; selp.u32 %r51, 1, 0, %p0;"
    found = device.on_registers(body, (odd_lane == LANES).astype(np.uint32), 2)
    assert found[MEMBERS].tolist() == [expected] * len(MEMBERS)


@pytest.mark.parametrize(
    ("operation", "reduction", "element"),
    [
        ("add.u32", np.add, np.uint32),
        ("min.u32", np.minimum, np.uint32),
        ("max.u32", np.maximum, np.uint32),
        ("min.s32", np.minimum, np.int32),
        ("max.s32", np.maximum, np.int32),
        ("and.b32", np.bitwise_and, np.uint32),
        ("or.b32", np.bitwise_or, np.uint32),
        ("xor.b32", np.bitwise_xor, np.uint32),
    ],
)
@pytest.mark.parametrize("top", [0x40000000, 0xC0000000])
def test_reductions_leave_out_other_lanes(device, random, operation, reduction, element, top):
    values = (random.integers(0, 1 << 20, 32).astype(np.uint32) | np.uint32(top)).view(element)
    found = device.on_registers(f"{ONLY_MEMBERS} @%p1 redux.sync.{operation} %r50, %r10, {SOME};", values, 1)
    assert set(found[MEMBERS, 0].view(element)) == {reduction.reduce(values[MEMBERS], dtype=element)}


def test_one_member_is_elected(device):
    body = f"{ONLY_MEMBERS} mov.pred %p0, 0; @%p1 elect.sync %r50|%p0, {SOME}; selp.u32 %r51, 1, 0, %p0;"
    found = device.on_registers(body, LANES, 2)
    assert found[MEMBERS].tolist() == [[MEMBERS[0], lane == MEMBERS[0]] for lane in MEMBERS]


def test_a_partial_warp_is_partly_active(device):
    assert device.on_registers("activemask.b32 %r50;", LANES[:5], 1).ravel().tolist() == [0b11111] * 5


def test_reducing_barriers(device):
    body = """
        setp.lt.u32 %p0, %r10, 40; bar.red.popc.u32 %r50, 0, %p0;
        bar.red.and.pred %p1, 1, 64, %p0; selp.u32 %r51, 1, 0, %p1;
        barrier.red.or.pred %p1, 2, !%p0; selp.u32 %r52, 1, 0, %p1;
    """
    assert device.on_registers(body, np.arange(64, dtype=np.uint32), 3).tolist() == [[40, 0, 1]] * 64
