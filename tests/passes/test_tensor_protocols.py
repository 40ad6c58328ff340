import pytest
from support.kernels import kernel, line_of
from support.rules import findings, fixed
from support.toolchain import assert_assembles

START = """
    .shared .align 1024 .b8 tile[2048];
    ld.param.u64 %d1, [src]; ld.param.u32 %r1, [n]; mov.u32 %r2, %tid.x;
    mov.u32 %r3, tile; mad.lo.u32 %r4, %r2, 4, %r3;
    bfe.u32 %r5, %r3, 4, 14; cvt.u64.u32 %d2, %r5;
    setp.eq.u32 %p1, %r1, 0;
"""
CLEAR = "mov.f32 %f0, 0.0; mov.f32 %f1, 0.0; mov.f32 %f2, 0.0; mov.f32 %f3, 0.0;"
FENCE = "wgmma.fence.sync.aligned;"
MULTIPLY = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %d2, %d2, 1, 1, 1, 0, 0;"
COMMIT = "wgmma.commit_group.sync.aligned;"
WAIT, WAIT_FOR_OLDER = "wgmma.wait_group.sync.aligned 0;", "wgmma.wait_group.sync.aligned 1;"
USE, SCALE = "st.global.f32 [%d1], %f0;", "mul.f32 %f1, %f1, %f1;"
FILL, PROXY_FENCE = "st.shared.u32 [%r4], %r1;", "fence.proxy.async;"
TENSOR_STORE = "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%d1, {%r1}], [%r3];"
REPEAT = "sub.u32 %r1, %r1, 1; setp.ne.u32 %p2, %r1, 0; @%p2 bra AGAIN;"
RULES = ("missing-wgmma-fence", "missing-async-wait", "missing-proxy-fence")


def hopper(lines):
    return kernel("\n".join([START, CLEAR, *lines]), target="sm_90a")


@pytest.mark.parametrize(
    ("rule", "place", "lines"),
    [
        ("missing-wgmma-fence", MULTIPLY, [MULTIPLY, COMMIT, WAIT, USE]),
        ("missing-wgmma-fence", MULTIPLY, [FENCE, "AGAIN:", MULTIPLY, COMMIT, WAIT, SCALE, REPEAT, USE]),
        ("missing-wgmma-fence", MULTIPLY, [FENCE, SCALE, MULTIPLY, COMMIT, WAIT, USE]),
        ("missing-wgmma-fence", MULTIPLY, ["// begin inline asm", FENCE, "ld.f32 %f0, [%d1];", MULTIPLY, COMMIT, WAIT]),
        ("missing-async-wait", USE, [FENCE, MULTIPLY, COMMIT, USE]),
        ("missing-async-wait", "%r9;", [FENCE, MULTIPLY, COMMIT, "mov.b32 %r9, %f0;", "st.u32 [%d1], %r9;", WAIT]),
        ("missing-async-wait", USE, [FENCE, MULTIPLY, WAIT, USE]),
        ("missing-async-wait", USE, ["AGAIN:", FENCE, MULTIPLY, COMMIT, WAIT_FOR_OLDER, REPEAT, USE]),
        ("missing-async-wait", FILL, [FENCE, MULTIPLY, COMMIT, "bar.sync 0;", FILL, WAIT, USE]),
        ("missing-async-wait", FILL, [TENSOR_STORE, "cp.async.bulk.commit_group;", "bar.sync 0;", FILL]),
        ("missing-proxy-fence", MULTIPLY, [FILL, "bar.sync 0;", FENCE, MULTIPLY, COMMIT, WAIT, USE]),
        ("missing-proxy-fence", TENSOR_STORE, [FILL, "bar.sync 0;", TENSOR_STORE]),
    ],
)
def test_a_broken_protocol_is_found_and_can_be_mended(rule, place, lines):
    text = hopper(lines)
    assert [(each.rule, each.line) for each in findings(text, "hazard")] == [(rule, line_of(text, place))]
    assert fixed(text) == text
    mended = fixed(text, unsafe_fixes=True)
    assert findings(mended, "hazard") == []
    assert_assembles(mended)


@pytest.mark.parametrize(
    "lines",
    [
        [FILL, PROXY_FENCE, "bar.sync 0;", FENCE, MULTIPLY, MULTIPLY, COMMIT, WAIT, USE],
        ["AGAIN:", FENCE, MULTIPLY, COMMIT, WAIT_FOR_OLDER, REPEAT, WAIT, USE],
        [FENCE, "AGAIN:", MULTIPLY, COMMIT, WAIT, REPEAT, USE],
        ["AGAIN:", "// begin inline asm", FENCE, SCALE, MULTIPLY, COMMIT, WAIT, REPEAT, USE],
        ["@%p1 bra A;", FENCE, MULTIPLY, COMMIT, "A: @%p1 bra B;", WAIT, "B:", USE],
        [FENCE, MULTIPLY, COMMIT, "mov.f32 %f9, %f0;", COMMIT, WAIT_FOR_OLDER, USE],
        [FENCE, MULTIPLY, COMMIT, "st.shared.u32 [%r4+1024], %r1;", WAIT, USE],
    ],
    ids=["plain", "pipelined", "one fence", "sunk arithmetic", "skipped together", "older group", "other stage"],
)
def test_a_kept_protocol_is_left_alone(lines):
    assert findings(hopper(lines), "hazard") == []
