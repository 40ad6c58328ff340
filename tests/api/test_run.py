import json
from functools import partial

import numpy as np
import pytest
from support import cli
from support.drivers import MockDriver, no_driver
from support.kernels import kernel, line_of
from support.launches import buffer

import ptxrw
from ptxrw.gpu import runner

DOUBLE = kernel(
    """
    ld.param.u64 %d1, [values];
    mov.u32 %r1, %ctaid.x;
    mad.wide.u32 %d1, %r1, 512, %d1;
    ld.global.b16 %h1, [%d1];
    add.f16 %h1, %h1, %h1;
    st.global.b16 [%d1], %h1;
    """,
    "u32 unused, u64 values",
)


def launch_of(values, blocks=2, **settings):
    return {"grid": [blocks], "block": [1], "args": [0, values], **settings}


TWO_BLOCKS = launch_of(buffer("f16", 512, fill=1.5))


@pytest.fixture
def run_command(tmp_path):
    def run(text, launch, *options):
        (tmp_path / "k.ptx").write_text(text)
        (tmp_path / "k.json").write_text(json.dumps(launch))
        return cli.ptxrw("run", tmp_path / "k.ptx", "--launch", tmp_path / "k.json", *options)

    return run


def test_arrays_are_named_by_position(tmp_path):
    result = ptxrw.run(DOUBLE, TWO_BLOCKS)
    assert list(result) == ["arg1"]
    assert (result["arg1"].dtype, result["arg1"][[0, 1, 256]].tolist()) == (np.float16, [3, 1.5, 3])
    result.save(tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["arg1"], result["arg1"])


def test_the_summary_shows_what_changed(run_command):
    outcome = run_command(DOUBLE, TWO_BLOCKS)
    assert (outcome.exit_code, outcome.stdout) == (
        0,
        "ran on the CPU\narg1: 512 x f16, 2 changed: [0] 3.0, [256] 3.0\n",
    )


def test_one_block_of_a_huge_launch_saves_small(run_command, tmp_path):
    block = 10_900_932
    launch = launch_of(buffer("f16", 2**32, at={str(256 * block): 7}), 2**24, only_blocks=[block])
    assert run_command(DOUBLE, launch, "-o", tmp_path / "out.npz").exit_code == 0
    saved = np.load(tmp_path / "out.npz")
    assert (saved["arg1.index"].tolist(), saved["arg1.value"].tolist()) == ([256 * block], [14])


def test_a_fault_names_line_and_thread_and_leaves_the_output(run_command, tmp_path):
    (tmp_path / "out.npz").write_text("earlier")
    outcome = run_command(DOUBLE, launch_of(buffer("f16", 512), 3), "-o", tmp_path / "out.npz")
    assert outcome.exit_code == 1
    assert f"k.ptx:{line_of(DOUBLE, 'ld.global')}: out-of-bounds access in thread 0 of block 2" in outcome.stderr
    assert (tmp_path / "out.npz").read_text() == "earlier"


def test_the_kernel_option_overrides_the_launch(run_command):
    launch = TWO_BLOCKS | {"kernel": "other"}
    assert run_command(DOUBLE, launch).exit_code == 2
    assert run_command(DOUBLE, launch, "--kernel", "k").exit_code == 0


@pytest.mark.parametrize("options", [["--jit"], ["--device", "gpu", "--jit", "--ptxas", "ptxas"]])
def test_an_assembler_that_would_be_ignored_is_refused(run_command, options):
    outcome = run_command(DOUBLE, TWO_BLOCKS, *options)
    assert (outcome.exit_code, "--jit and --ptxas" in outcome.stderr) == (2, True)


def test_running_out_of_time_is_undecided(run_command):
    endless = kernel("again: add.u32 %r1, %r1, 1; bra again;", "")
    assert run_command(endless, {"grid": [1], "block": [1], "args": []}, "--timeout", 0.1).exit_code == 3


def test_with_no_gpu_one_line_says_so(run_command, monkeypatch):
    monkeypatch.setattr(runner, "Gpu", partial(runner.Gpu, open_driver=no_driver))
    outcome = run_command(DOUBLE, TWO_BLOCKS, "--device", "gpu")
    assert (outcome.exit_code, outcome.stderr) == (
        2,
        "ptxrw: error: no GPU can be used: the NVIDIA driver is not installed\n",
    )


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("", 1, "the kernel faulted"),
        ("// refuse", 2, "the assembler refused"),
        ("// crash", 1, "the assembler crashed"),
    ],
)
def test_failures_on_the_gpu_have_their_exit_status(run_command, monkeypatch, body, status, message):
    monkeypatch.setattr(runner, "Gpu", partial(runner.Gpu, open_driver=MockDriver))
    text = kernel(body, "").replace(".entry k", ".entry fault")
    outcome = run_command(text, {"grid": [1], "block": [1], "args": []}, "--device", "gpu", "--jit", "-O1")
    assert outcome.exit_code == status
    assert f"with driver JIT -O1, {message}" in outcome.stderr
