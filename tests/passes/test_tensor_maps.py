"""Faults in the use of tensor maps, each beside its correct twin. `// here` is the line of the finding."""

import pytest
from support import tensor_kernels as tk
from support.kernels import line_of
from support.launches import buffer
from support.twins import right_and_wrong

from ptxrw.rewrite.inspection import inspect
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source

LOAD = f"{tk.expect()}\n{tk.load()} // here\n{tk.WAIT} {tk.SHOW}"
STORE = f"{tk.FILL}\n{tk.store()} // here\n{tk.DRAIN}"
ARRIVE = "@%p0 mbarrier.arrive.shared.b64 _, [full];"


def report_on(text, launch=None):
    return inspect(Source("k.ptx", text), Options(select=("isa", "hazard"), launch=launch, deep=True))


def assert_found(good, bad, rule, words):
    clean, faulty = report_on(*good), report_on(*bad)
    assert (clean.findings, clean.not_checked) == ((), ())
    assert [(each.rule, each.line) for each in faulty.findings] == [(rule, line_of(bad[0], "// here"))]
    assert words in faulty.findings[0].message


@pytest.mark.parametrize(
    ("body", "changes", "rule", "words"),
    [
        (LOAD, {"shape": [32, 8, 4], "strides": [128, 1024], "box": [16, 8, 1]}, "invalid-tensor-copy", "a rank of 3"),
        (LOAD, {"box": [32, 17]}, "out-of-bounds-access", "a tile of 2176 bytes"),
        (LOAD, {"buffer": buffer("u32", 200, fill=1)}, "out-of-bounds-access", "a tensor of 4096 bytes"),
        (STORE, {"shape": [13, 32]}, "tensor-store-overhang", "overwrites the 12 bytes that follow"),
        (STORE.replace(tk.store(), tk.store(reduction=".inc")), {"type": "f32"}, "invalid-tensor-copy", "holds f32"),
    ],
)
def test_a_map_that_does_not_fit_is_found(body, changes, rule, words):
    text = tk.tensor_kernel(body)
    assert_found((text, tk.tensor_launch()), (text, tk.tensor_launch(tk.tensor_map(**changes))), rule, words)


@pytest.mark.parametrize(("body", "shape"), [(LOAD, [13, 32]), (STORE, [21, 32])])
def test_a_ragged_width_is_harmless_where_no_store_reaches_it(body, shape):
    assert not report_on(tk.tensor_kernel(body), tk.tensor_launch(tk.tensor_map(shape=shape))).findings


@pytest.mark.parametrize(
    ("body", "rule", "words"),
    [
        (f"mov.u32 %r10, <<4|2>>; {LOAD}", "invalid-tensor-copy", "no multiple of 16 bytes"),
        (f"mov.u32 %r10, <<4|-4>>; {STORE}", "invalid-tensor-copy", "negative coordinate"),
        (f"<<{tk.expect()}|{ARRIVE}>>\n{tk.load()} // here\n{tk.WAIT}", "mbarrier-count-mismatch", "expect"),
        (f"add.u64 %d0, %d0, <<0|64>>; {LOAD}", "out-of-bounds-access", "reads 128 bytes at offset 64"),
        (
            f"add.u32 %r1, %r1, <<128|64>>; {tk.expect()}\n{tk.load(tile='%r1')} // here\n{tk.WAIT}",
            "misaligned-access",
            "128 bytes",
        ),
        (
            f"{tk.expect()} {tk.load()} <<{tk.WAIT}>>\nld.shared.u32 %r5, [tile+508]; // here\n"
            f"st.global.u32 [%d2], %r5; {tk.WAIT.replace('POLL', 'LAST')}",
            "async-copy-race",
            "",
        ),
    ],
)
def test_a_bad_operand_is_found(body, rule, words):
    good, bad = ((tk.tensor_kernel(side), tk.tensor_launch()) for side in right_and_wrong(body))
    assert_found(good, bad, rule, words)


@pytest.mark.parametrize("argument", [[0], [255] * 128])
def test_bytes_that_stand_in_for_a_map_are_no_fault_of_the_kernel(argument):
    report = report_on(tk.tensor_kernel(LOAD), tk.tensor_launch(argument))
    assert not report.findings
    assert ["give a `tensor_map`" in each for each in report.not_checked] == [True]


def building(fields=tk.PLAIN_FIELDS):
    return f"add.u64 %d3, %d0, 128; {tk.built_map(fields)}"


RELEASE = "@%p0 fence.proxy.tensormap::generic.release.gpu;"
MOVE = "@%p0 tensormap.replace.tile.global_dim.global.b1024.b32 [%d0], 1, 16;"
MADE = f"{building()} {tk.PUBLISH}"
IN_SHARED = "mov.u64 %d0, draft; cvta.shared.u64 %d0, %d0;"


@pytest.mark.parametrize(
    ("body", "rule", "words"),
    [
        (f"{MADE} <<{tk.ACQUIRE}>>", "missing-tensormap-fence", "acquire"),
        (f"{MADE} {MOVE} <<{RELEASE}>> {tk.ACQUIRE}", "missing-tensormap-fence", "release"),
        (f"{MADE} {tk.ACQUIRE} {MOVE} {RELEASE} <<{tk.ACQUIRE}>>", "missing-tensormap-fence", "acquire"),
        (f"{MADE} {tk.ACQUIRE} <<|{IN_SHARED}>>", "wrong-state-space", ".global"),
        (
            f"{building([*tk.PLAIN_FIELDS, ('global_stride', '0, <<128|132>>')])} {tk.PUBLISH} {tk.ACQUIRE}",
            "invalid-tensor-copy",
            "a stride of 132 bytes",
        ),
    ],
)
def test_a_fault_in_a_map_that_the_kernel_builds_is_found(body, rule, words):
    launch = tk.tensor_launch(buffer("u32", 1056, fill=3))
    good, bad = ((tk.tensor_kernel(side + LOAD, "u64 map", tk.BY_ADDRESS), launch) for side in right_and_wrong(body))
    assert_found(good, bad, rule, words)


@pytest.mark.parametrize(
    "use",
    [
        f"{tk.expect()} {tk.load()} <<{tk.WAIT}>>\n{MOVE} // here\n{tk.WAIT.replace('POLL', 'LAST')}",
        f"{tk.expect()} {tk.load()} <<{tk.DRAIN}>>\n{MOVE} // here\n{tk.WAIT}",
        f"{tk.FILL} {tk.store()} cp.async.bulk.commit_group; <<cp.async.bulk.wait_group.read 0;>>\n"
        f"{MOVE} // here\n{tk.DRAIN}",
    ],
    ids=["load", "drained load", "store"],
)
def test_a_map_must_not_change_while_a_copy_may_read_it(use):
    launch, body = tk.tensor_launch(buffer("u32", 1056, fill=3)), f"{MADE} {tk.ACQUIRE} {use}"
    good, bad = ((tk.tensor_kernel(side, "u64 map", tk.BY_ADDRESS), launch) for side in right_and_wrong(body))
    assert_found(good, bad, "async-copy-race", "a copy may still be reading")


TWO_LOADS = f"{tk.expect(1536)} {tk.load()} add.u64 %d3, %d0, 128; {tk.load(tile='tile+512', tensor='%d3')}"


@pytest.mark.parametrize(("parameter", "find"), [("align 64 .b8 map[256]", tk.BY_VALUE), ("u64 map", tk.BY_ADDRESS)])
def test_without_a_launch_the_sizes_of_tiles_are_inferred(parameter, find):
    body = f"{tk.expect()} {tk.load()} st.shared.u32 [%r2+<<512|384>>], 1; {tk.WAIT}"
    good, bad = (report_on(tk.tensor_kernel(side, parameter, find)) for side in right_and_wrong(body))
    assert (good.findings, good.not_checked) == ((), ())
    assert [(each.rule, each.severity.value) for each in bad.findings] == [("async-copy-race", "warning")]
    both = report_on(
        tk.tensor_kernel(f"{TWO_LOADS} {tk.WAIT} ld.shared.u32 %r5, [%r2+1024]; st.u32 [%d2], %r5;", parameter, find)
    )
    assert (both.findings, both.not_checked) == ((), ())


def test_without_a_launch_a_tile_may_fill_its_variable():
    loads = TWO_LOADS.replace("tile+512", "second").replace("1536", "2304")
    text = tk.tensor_kernel(f".shared .align 128 .b8 second[256]; {loads} {tk.WAIT}", "align 64 .b8 map[256]")
    report = report_on(text)
    assert (report.findings, report.not_checked) == ((), ())


def test_without_a_launch_a_store_is_said_to_be_checked_only_in_part():
    report = report_on(tk.tensor_kernel(f"shl.b32 %r10, %r3, 4; {STORE}"))
    assert not report.findings
    assert ["give a launch" in each for each in report.not_checked] == [True]
