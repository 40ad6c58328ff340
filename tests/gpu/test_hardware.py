"""The driver's own calls, on a real GPU."""

import numpy as np
import pytest
from support import tensor_kernels as tk
from support.kernels import CORPUS, kernel
from support.launches import buffer, launch
from support.programs import program_of

from ptxrw.api.fix_on_gpu import try_fix
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import GpuFailure
from ptxrw.gpu.runner import POISON
from ptxrw.launch import load_launch
from ptxrw.toolchain import require_ptxas

pytestmark = pytest.mark.gpu

STORE_PER_BLOCK = """
ld.param.u64 %d1, [out];
mov.u32 %r2, %ctaid.x;
mad.wide.u32 %d1, %r2, 4, %d1;
st.global.u32 [%d1], %r1;
"""


@pytest.fixture(params=["ptxas", "jit"])
def assembler(request):
    return Assembler(require_ptxas() if request.param == "ptxas" else None)


@pytest.fixture
def run(gpu, assembler):
    def run(body, *arguments, parameters="u64 out", before="", target="sm_75", **settings):
        text = kernel(body, parameters, before=before, target=target, version="8.0")
        return gpu.run(program_of(text), launch(*arguments, **settings), assembler)

    return run


def words(outcome):
    return outcome.buffers["arg0"].to_array().tolist()


@pytest.mark.parametrize("is_held", [False, True])
def test_a_tensor_map_is_encoded(gpu, assembler, is_held):
    if gpu.device.capability < 90:
        pytest.skip("tensor maps need sm_90")
    body = f"{tk.FILL} {tk.store()} {tk.DRAIN}"
    header = ("u64 map", tk.BY_ADDRESS) if is_held else ()
    given = tk.tensor_launch({"buffer": "u8", "holds": [tk.tensor_map()]} if is_held else None)
    outcome = gpu.run(program_of(tk.tensor_kernel(body, *header, target="sm_90")), given, assembler)
    tensor = outcome.buffers["arg0.0" if is_held else "arg0"].to_array().reshape(32, 32)
    assert tensor[:8, :16].ravel().tolist() == list(range(128))


def test_globals_and_a_struct(run):
    body = """
        ld.param.u64 %d2, [pair+8]; ld.global.u32 %r1, [%d2];
        ld.param.u8 %r2, [pair]; add.u32 %r1, %r1, %r2;
        ld.global.u32 %r2, [limit]; add.u32 %r1, %r1, %r2;
        ld.const.u32 %r2, [table+4]; add.u32 %r1, %r1, %r2;
    """
    outcome = run(
        body + STORE_PER_BLOCK,
        buffer("u32", 2, values=[0, 1000]),
        {"struct": [{"u8": 1}, {"pointer": "arg0", "byte_offset": 4}]},
        parameters="u64 out, align 8 .b8 pair[16]",
        before=".global .u32 limit; .const .u32 table[2];",
        globals={"limit": 20, "table": [0, 300]},
    )
    assert words(outcome) == [1321, 1000]


def test_large_shared_memory_starts_poisoned(run):
    body = "ld.volatile.shared.u32 %r1, [memory+60000];" + STORE_PER_BLOCK
    before = ".extern .shared .align 4 .b8 memory[];"
    outcome = run(body, buffer("u32", 64, fill=0), before=before, grid=64, shared=2**16)
    assert words(outcome) == [POISON] * 64


def test_clusters(gpu, run):
    if gpu.device.capability < 90:
        pytest.skip("clusters need sm_90")
    body = "mov.u32 %r1, %cluster_ctarank;" + STORE_PER_BLOCK
    assert words(run(body, buffer("u32", 8), target="sm_90", grid=8, cluster=4)) == [0, 1, 2, 3] * 2


def test_only_some_blocks(run):
    outcome = run("mov.u32 %r1, 9;" + STORE_PER_BLOCK, buffer("u32", 4, fill=0), grid=2**24, only_blocks=[1, 3])
    assert words(outcome) == [0, 9, 0, 9]


@pytest.mark.parametrize(
    ("body", "settings", "failure"),
    [
        ("mov.u32 %r1, 9;" + STORE_PER_BLOCK, {"grid": 2}, GpuFailure.OVERRUN),
        ("trap;", {}, GpuFailure.FAULT),
        ("add.u32 %r1, %r2;", {}, GpuFailure.REFUSED),
        ("", {"shared": 2**20}, GpuFailure.NOT_STARTED),
    ],
)
def test_failures(run, body, settings, failure):
    assert run(body, buffer("u32", 1), **settings).failure is failure


def test_a_slow_kernel_is_stopped_and_the_next_one_runs(gpu, assembler):
    one_second = """
        mov.u64 %d1, %globaltimer; add.u64 %d1, %d1, 1000000000;
        wait: mov.u64 %d2, %globaltimer; setp.lt.u64 %p1, %d2, %d1; @%p1 bra wait;
    """
    slow, empty = (program_of(kernel(body, "", target="sm_75", version="8.0")) for body in (one_second, ""))
    assert gpu.run(slow, launch(), assembler, seconds=0.1).failure is GpuFailure.HANG
    assert gpu.run(empty, launch(), assembler).buffers == {}


def test_the_leaking_pack_is_wrong_until_its_register_is_zeroed(gpu, assembler):
    text = (CORPUS / "masked_pack.ptx").read_text()
    original, zeroed = (program_of(each) for each in (text, text.replace("ld.param", "mov.b16 %rs2, 0; ld.param", 1)))
    arguments = load_launch(CORPUS / "masked_pack.json")
    values, halved = (each.to_array() for each in gpu.run(zeroed, arguments, assembler).buffers.values())
    np.testing.assert_array_equal(halved, values / 2)
    assert try_fix(gpu, original, zeroed, arguments, assembler).differs
