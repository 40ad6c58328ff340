"""Everything but the driver's own calls, through a real worker process."""

import os
import re

import pytest
from support.drivers import MockDriver, no_driver
from support.kernels import CORPUS, kernel, line_of
from support.launches import buffer, launch
from support.programs import program_of
from support.tensor_kernels import tensor_map
from support.toolchain import assert_assembles, new_ptxas, old_ptxas

from ptxrw.api.fix_on_gpu import try_fix
from ptxrw.budget import UNLIMITED
from ptxrw.deadline import Deadline
from ptxrw.errors import UnavailableError
from ptxrw.gpu.images import Assembler, architecture, confined_to
from ptxrw.gpu.outcomes import GpuFailure
from ptxrw.gpu.poison import poison_kernel
from ptxrw.gpu.runner import POISON, Gpu
from ptxrw.launch import Dimensions
from ptxrw.launch.tensor_maps import decode_layout
from ptxrw.undecided import OutOfBudgetError

JIT = Assembler()
COPY = "u64 from, u64 to, u32 size"


def program(name, parameters="", body="", **header):
    return program_of(kernel(body, parameters, **header).replace(".entry k(", f".entry {name}("))


@pytest.fixture(scope="module")
def mock():
    with Gpu(open_driver=MockDriver) as gpu:
        yield gpu


def observe(gpu, assembler=JIT, settings=None, **options):
    observer = program("observe", "u64 out", before=".global .u32 limit;")
    outcome = gpu.run(observer, launch(buffer("u32", 5), **(settings or {})), assembler, **options)
    names = ["poison", "is_cubin", "limit", "shared", "process"]
    return dict(zip(names, outcome.buffers["arg0"].to_array().tolist(), strict=True))


def test_no_driver_is_one_clear_line():
    with pytest.raises(UnavailableError, match=r"^no GPU can be used: the NVIDIA driver is not installed$"):
        Gpu(open_driver=no_driver)


def test_buffers_go_there_and_back(mock):
    arguments = launch(buffer("u32", 100_000), buffer("u32", 100_000, fill=7), 399_996)
    source, copy = mock.run(program("copy", COPY), arguments, JIT).buffers.values()
    assert not source.changed
    assert copy.to_array().tolist() == [*source.to_array()[:-1].tolist(), 7]


def test_the_driver_encodes_the_maps_that_a_buffer_holds(mock):
    holder = {"buffer": "u8", "holds": [tensor_map()]}
    outcome = mock.run(program("copy", COPY), launch(holder, buffer("u8", 128, fill=0), 128), JIT)
    assert not outcome.buffers["arg0"].changed
    seen = outcome.buffers["arg1"].to_array().tobytes()
    assert decode_layout(seen[::-1]) == launch(tensor_map()).args[0].layout


def test_the_kernel_sees_poison_globals_and_its_assembler(mock):
    first = observe(mock, settings={"globals": {"limit": 32}, "shared": 99})
    assert first | {"process": 0} == {"poison": POISON, "is_cubin": 0, "limit": 32, "shared": 99, "process": 0}
    second = observe(mock, Assembler(new_ptxas()), poison=5)
    assert (second["poison"], second["is_cubin"]) == (5, 1)
    assert first["process"] == second["process"] != os.getpid()


@pytest.mark.parametrize(
    ("name", "parameters", "body", "arguments", "failure", "cause"),
    [
        ("fault", "", "", [], GpuFailure.FAULT, "illegal memory access"),
        ("hang", "", "", [], GpuFailure.HANG, "stopped after 0.05 s"),
        ("copy", COPY, "", [buffer("u8", 9, fill=1), buffer("u8", 8), 9], GpuFailure.OVERRUN, "byte 8 of arg1"),
        ("copy", COPY, "", [buffer("u8", 2**30), 0, 0], GpuFailure.NOT_STARTED, "out of memory"),
        ("fault", "", "// refuse", [], GpuFailure.REFUSED, "JIT compilation failed"),
        ("fault", "", "// crash", [], GpuFailure.CRASHED, "status -9"),
    ],
)
def test_a_failure_is_a_value_and_ends_its_process(mock, name, parameters, body, arguments, failure, cause):
    process = observe(mock)["process"]
    outcome = mock.run(program(name, parameters, body), launch(*arguments), JIT, seconds=0.05)
    assert outcome.failure is failure
    assert cause in outcome.cause
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


def test_the_deadline_is_not_a_hang():
    with pytest.raises(OutOfBudgetError), Gpu(Deadline.after(0.5), MockDriver) as gpu:
        gpu.run(program("hang"), launch(), JIT, seconds=60)


def test_what_ptxas_refuses_is_not_launched(mock):
    illegal = program("fault", body="add.u32 %r1, %r2;")
    outcome = mock.run(illegal, launch(), Assembler(new_ptxas()))
    assert (outcome.failure, outcome.line) == (GpuFailure.REFUSED, line_of(illegal.source.text, "add.u32"))


@pytest.mark.parametrize("level", [0, 3])
def test_a_debug_build_assembles_at_any_level(level):
    text = (CORPUS / "cuda/digit_sum_debug.ptx").read_text()
    assert Assembler(new_ptxas(), level).build(text, "sm_90", UNLIMITED)[:4] == b"\x7fELF"


def test_a_trial_says_whether_the_fix_changed_anything(mock):
    copy, observer = program("copy", COPY), program("observe", "u64 out")
    same = try_fix(mock, observer, observer, launch(buffer("u32", 5)), JIT)
    assert not same.differs
    assert "the same results" in same.describe()[0]
    idle = program("poison", "u64 word")
    different = try_fix(mock, observer, idle, launch(buffer("u32", 5, fill=0)), JIT)
    assert different.differs
    assert different.describe()[1:3] == [
        "  arg0: 2 of 5 elements differ",
        "    [0] fixed 0x00000000 (0), original 0xdeadbeef (3735928559)",
    ]
    cured = try_fix(mock, program("fault"), copy, launch(0, 0, 0), JIT)
    assert cured.differs
    assert cured.to_json()["original_failure"].startswith("the kernel faulted")


@pytest.mark.parametrize(("target", "expected"), [("sm_52", "sm_90"), ("sm_90", "sm_90"), ("sm_90a", "sm_90a")])
def test_modules_are_assembled_for_the_device(target, expected):
    assert architecture(program("k", target=target), MockDriver.device) == expected


@pytest.mark.parametrize("target", ["sm_100", "sm_100a", "sm_100f"])
def test_a_module_for_another_gpu_is_named(target):
    with pytest.raises(UnavailableError, match=f"is for {target}, which Mock"):
        architecture(program("k", target=target), MockDriver.device)


def test_confining_a_kernel_to_some_blocks_keeps_its_lines():
    original = program("k", body="add.u32 %r1, %r2, 1;")
    confined = confined_to([Dimensions(5, 0, 0), Dimensions(1, 2, 3)], original, original.kernels[0])
    assert line_of(confined, "add.u32") == line_of(original.source.text, "add.u32")
    assert_assembles(confined)


@pytest.mark.parametrize("ptxas", [new_ptxas, old_ptxas])
def test_poison_reaches_nearly_every_register(ptxas):
    log = ptxas().assemble(poison_kernel(), "sm_90", options=["-v"]).log
    assert int(re.search(r"Used (\d+) registers", log)[1]) >= 248
    assert " 0 bytes spill stores" in log
