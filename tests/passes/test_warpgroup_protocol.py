"""What a run shows of the protocols of `wgmma` and `setmaxnreg`. `// here` is the line of the finding.

Each fault lies on only one of several paths, so that `lint` alone cannot report it.
"""

import pytest
from support.kernels import line_of
from support.rules import findings
from support.running import launch_of, threaded
from support.twins import right_and_wrong

from ptxrw.findings import Severity

# %p1 holds and %p2 does not, but only the launch says so. %p3 holds in the first warp.
SETUP = """
.shared .align 1024 .b8 tile[4096];
mov.u32 %r10, tile; mad.lo.u32 %r11, %r0, 32, %r10;
st.shared.v4.b32 [%r11], {%r0, %r0, %r0, %r0}; st.shared.v4.b32 [%r11+16], {%r0, %r0, %r0, %r0};
fence.proxy.async; bar.sync 0;
bfe.u32 %r12, %r10, 4, 14; or.b32 %r12, %r12, 0x80000; mov.b64 %d10, {%r12, 16};
setp.eq.u32 %p1, %r2, 0; setp.ne.u32 %p2, %r2, 0; setp.lt.u32 %p3, %r0, 32;
mov.f32 %f0, 0.0; mov.f32 %f1, 0.0; mov.f32 %f2, 0.0; mov.f32 %f3, 0.0; mov.f32 %f4, 0.0; mov.f32 %f5, 0.0;
mov.f32 %f6, 0.0; mov.f32 %f7, 0.0; mov.b32 %r20, 0; mov.b32 %r21, 0; mov.b32 %r22, 0; mov.b32 %r23, 0;
"""
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
WAIT, KEEP_ONE = "wgmma.wait_group.sync.aligned 0;", "wgmma.wait_group.sync.aligned 1;"
STORE = "st.global.f32 [%d3], %f0;"


def product(first=0, columns=8, left="%d10", right="%d10", accumulates="1"):
    sums = ", ".join(f"%f{first + index}" for index in range(columns // 2))
    flags = "0" if left.startswith("{") else "0, 0"
    operands = f"{{{sums}}}, {left}, {right}, {accumulates}, 1, 1, {flags}"
    return f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {operands};"


def sometimes(statement, label="SKIP"):
    """The faulty twin branches around the statement."""
    return f"@<<%p2|%p1>> bra {label}; {statement} {label}:"


START = f"{FENCE} {product()} {COMMIT}"
FROM_REGISTERS = product(left="{%r20, %r21, %r22, %r23}")
CASES = {
    "a read before the wait": ("missing-async-wait", f"{START} {sometimes(WAIT)}\n{STORE} // here\n{WAIT}"),
    "a read through a copy": (
        "missing-async-wait",
        f"{START} mov.f32 %f8, %f0; {sometimes(WAIT)}\nst.global.f32 [%d3], %f8; // here\n{WAIT}",
    ),
    "a write before the wait": ("missing-async-wait", f"{START} {sometimes(WAIT)}\nmov.f32 %f1, 1.0; // here\n{WAIT}"),
    "a write of a factor": (
        "missing-async-wait",
        f"{FENCE} {FROM_REGISTERS} {COMMIT} {sometimes(WAIT)}\nadd.u32 %r21, %r0, 1; // here\n{WAIT}",
    ),
    "no commit": ("missing-async-wait", f"{FENCE} {product()} {sometimes(COMMIT)} {WAIT}\n{STORE} // here\n"),
    "a wait that leaves the group in flight": (
        "missing-async-wait",
        f"{START} {sometimes(product(4) + COMMIT)} {KEEP_ONE}\n{STORE} // here\n{WAIT}",
    ),
    "no first fence": ("missing-wgmma-fence", f"{sometimes(FENCE)}\n{product()} // here\n{COMMIT} {WAIT}"),
    "no fence after scaling": (
        "missing-wgmma-fence",
        f"{START} {WAIT} add.f32 %f0, %f0, %f0; {sometimes(FENCE)}\n{product()} // here\n{COMMIT} {WAIT}",
    ),
    "no fence between two shapes": (
        "missing-wgmma-fence",
        f"{FENCE} {product()} <<{FENCE}>>\n{product(columns=16)} // here\n{COMMIT} {WAIT}",
    ),
    "a warp that skips a product": (
        "divergent-barrier",
        f"{FENCE} @<<%p2|%p3>> bra SKIP;\n{product()} // here\nSKIP: {COMMIT} {WAIT}",
    ),
    "a warp that waits elsewhere": (
        "divergent-barrier",
        f"{FENCE} @<<%p2|%p3>> bra SKIP;\n{product()} // here\nSKIP: {COMMIT} {WAIT} bar.sync 0;",
    ),
    "a warp that skips a commit": (
        "divergent-barrier",
        f"{START} @<<%p2|%p3>> bra SKIP; {COMMIT} SKIP: {WAIT}".replace(COMMIT, f"\n{COMMIT} // here\n", 1),
    ),
    "warps with different descriptors": (
        "broken-precondition",
        f"selp.b64 %d11, 16, 0, <<%p1|%p3>>; add.u64 %d11, %d11, %d10; {FENCE}\n"
        f"{product(right='%d11')} // here\n{COMMIT} {WAIT}",
    ),
    "warps that disagree on accumulating": (
        "broken-precondition",
        f"{FENCE}\n{product(accumulates='<<%p1|%p3>>')} // here\n{COMMIT} {WAIT}",
    ),
    "a tile that leaves its variable": (
        "out-of-bounds-access",
        f"add.u64 %d11, %d10, <<128|129>>; {FENCE}\n{product(left='%d11')} // here\n{COMMIT} {WAIT}",
    ),
    "bad metadata": (
        "broken-precondition",
        f"""mov.b32 %r24, <<0x4444eeee|0x44445eee>>; {FENCE}
        wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16 // here
            {{%f0, %f1, %f2, %f3}}, %d10, %d10, %r24, 0, 1, 1, 1, 0, 0;
        {COMMIT} {WAIT}""",
    ),
}


def found_in(text, threads=128):
    return [
        (each.rule, each.line, each.severity) for each in findings(text, "hazard", launch=launch_of(threads), deep=True)
    ]


def twins(body, **options):
    return [threaded(side, target="sm_90a", **options) for side in right_and_wrong(body)]


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_an_error_and_its_twin_is_clean(name):
    rule, body = CASES[name]
    good, bad = twins(SETUP + body)
    assert found_in(good) == []
    assert found_in(bad) == [(rule, line_of(bad, "// here"), Severity.ERROR)]


def test_an_exit_with_a_product_in_flight_is_a_warning():
    good, bad = twins(f"{SETUP} {FENCE}\n{product()} // here\n{COMMIT} <<{WAIT}>>")
    assert found_in(good) == []
    assert found_in(bad) == [("missing-async-wait", line_of(bad, "// here"), Severity.WARNING)]


def test_an_accumulator_that_was_never_written_is_found():
    good, bad = twins(
        f"{SETUP} {FENCE} {product(8, accumulates='<<%p2|%p1>>')} {COMMIT} {WAIT} st.global.f32 [%d3], %f8;"
    )
    assert found_in(good) == []
    assert [rule for rule, _, _ in found_in(bad)] in (["undefined-value"], ["undefined-accumulator"])


def test_what_compilers_write_is_clean():
    """They carry accumulators through copies, and chain products of one shape."""
    carried = f"mov.f32 %f8, %f0; mov.f32 %f0, %f8; {product()} {product()} {COMMIT} {KEEP_ONE}"
    loop = f"mov.u32 %r9, 0; AGAIN: {FENCE} {carried} add.u32 %r9, %r9, 1; setp.lt.u32 %p9, %r9, 3; @%p9 bra AGAIN;"
    assert found_in(threaded(f"{SETUP} {loop} {WAIT} {STORE}", target="sm_90a")) == []


def test_a_copy_of_an_accumulator_may_be_overwritten_while_the_product_runs():
    second = f"mov.f32 %f4, %f0; mov.f32 %f4, 0.0; {FENCE} {product(4)} {COMMIT}"
    assert found_in(threaded(f"{SETUP} {START} @%p2 bra SKIP; {second} SKIP: {WAIT} {STORE}", target="sm_90a")) == []


def roles(producer, consumers):
    """The first warpgroup does one thing, and the other two another. Then all meet."""
    branch = "setp.lt.u32 %p0, %r0, 128; @%p0 bra PRODUCER;"
    return f"{branch}\n{consumers}\nbra END; PRODUCER:\n{producer}\nEND: barrier.sync 0;"


def resize(direction, count):
    return f"setmaxnreg.{direction}.sync.aligned.u32 {count};"


BOUNDS = ".maxntid 384 .minnctapersm 1"
POOLS = {
    "too many are wanted": roles(resize("dec", 40), resize("inc", "<<232|240>>") + " // here"),
    "they are given too late": roles(
        f"<<|barrier.sync 1;>> {resize('dec', 40)} <<barrier.sync 1;>>",
        f"{resize('inc', 232)} // here\nbarrier.sync 1;",
    ),
    "a decrease that grows": roles(resize("dec", "<<168|176>>") + " // here", ""),
    "an increase that shrinks": roles(resize("inc", "<<168|160>>") + " // here", ""),
}


@pytest.mark.parametrize(("name", "directives"), list(zip(POOLS, [BOUNDS, ".maxnreg 168"] * 2, strict=True)))
def test_a_pool_that_does_not_add_up_is_an_error(name, directives):
    good, bad = twins(POOLS[name], directives=directives)
    assert found_in(good, 384) == []
    assert found_in(bad, 384) == [("register-pool-mismatch", line_of(bad, "// here"), Severity.ERROR)]


def test_there_is_no_pool_where_ptxas_drops_the_instruction():
    _, greedy = twins(POOLS["too many are wanted"], directives=".maxntid 384")
    assert found_in(greedy, 384) == []


def test_the_warps_of_a_warpgroup_resize_alike_though_at_different_places():
    body = (
        f"setp.lt.u32 %p0, %r0, 32; @%p0 bra OTHER;\n{resize('dec', 40)} // here\nret; OTHER: <<{resize('dec', 40)}>>"
    )
    good, bad = twins(body, directives=".maxnreg 168")
    assert found_in(good) == []
    assert found_in(bad) == [("divergent-barrier", line_of(bad, "// here"), Severity.ERROR)]
