import pickle
import subprocess
import sys
from collections import namedtuple
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support import triton_calls as kernels
from support.cli import document
from support.cli import ptxrw as command
from support.triton_calls import captured, numbers, private_triton_cache, tl, triton  # noqa: F401

import ptxrw
from ptxrw import Verdict
from ptxrw.launch import ArgumentLabel, Pointer, TensorMap


def scaled(x, out, **meta):
    strides = (each.strides[0] // each.itemsize for each in (x, out))
    return captured(kernels.scale, x.shape[:1], x, out, 2.0, *x.shape, *strides, block=32, **meta)


def by_blocks(named):
    return (triton.cdiv(named["n"], named["block"]),)


def test_a_call_runs_on_its_own_data_and_leaves_the_arrays_alone():
    x, out = numbers(4, 17), np.zeros((4, 17), np.float32)
    call = scaled(x, out)
    x[0, 0] = 99
    assert np.array_equal(ptxrw.run(pickle.loads(pickle.dumps(call)))["out"], 2 * numbers(4, 17))
    assert not out.any()
    assert call.launch.labels["arg0"] == ArgumentLabel("x", (4, 17), (17, 1))
    assert call.assembler.archs == ("sm_90a",)
    assert ptxrw.verify(call).verdict is Verdict.CLEAN


def test_views_of_one_storage_stay_aliased():
    both = numbers(4, 40)
    call = scaled(both[:, 21:38], both[:, 1:18])
    assert (call.launch.args[0].byte_offset, call.launch.args[1]) == (84, Pointer("arg0", 4))
    both[:, 1:18] = 2 * both[:, 21:38]
    assert np.array_equal(ptxrw.run(call)["arg0"], both.ravel())
    assert ptxrw.verify(call).verdict is Verdict.CLEAN
    shifted = ptxrw.verify(scaled(both[:3, :17], both[1:, :17]))
    assert [finding.rule for finding in shifted.findings] == ["global-race"]


def test_negative_strides():
    x = numbers(4, 17)[::-1]
    assert np.array_equal(ptxrw.run(scaled(x, np.zeros((4, 17), np.float32)))["out"], 2 * x)


def test_numbers_are_specialised_and_narrowed_as_triton_does():
    pair = namedtuple("pair", "array number")(numbers(1), 2)
    call = captured(kernels.scalars, (1,), numbers(1), pair, True, 2**33, 1, None, 0.5, np.float32(0.2519))
    names = [label.name for label in call.launch.labels.values()]
    assert names == ["out", "pair.array", "pair.number", "flag", "wide", "half", "brain"]
    assert ptxrw.run(call)["out"] == [1 + 2 + 1 + 2 + 1 + 0.5 + 0.25]


def test_floats_are_free_in_a_proof_and_indices_are_not():
    x, out = np.zeros(32, np.float32), np.zeros(32, np.float32)
    one, other = (captured(kernels.scale, (1,), x, out, 2.0, 1, 17, 0, 0, block) for block in (32, 16))
    assert ptxrw.compare(one, other).verdict is Verdict.DIFFERENT
    indices = np.arange(31, -1, -1, dtype=np.int32)
    whole, halves = (
        captured(kernels.gather, (32 // block,), x, indices, out, 32, block, num_warps=1) for block in (32, 16)
    )
    report = ptxrw.compare(whole, halves, outputs=["out"])
    assert report.verdict is Verdict.EQUIVALENT
    assert "x has 32 x f32; indices has 32 x s32, with the contents given" in " ".join(report.assumptions)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_tensor_descriptors(target):
    both = numbers(2, 12, 32, dtype=np.float16)
    source, destination = (ptxrw.tensor_descriptor(each, [8, 32]) for each in both[::-1])
    call = ptxrw.capture(kernels.copy_tiles, (2,), source, destination, 8, target=target)
    assert isinstance(call.launch.args[0], TensorMap) == (target == "sm_90")
    assert np.array_equal(ptxrw.run(call)["destination"], both[1] + 1)


def test_a_kernel_that_builds_its_descriptors_gets_scratch_memory():
    call = captured(kernels.copy_through_own_descriptor, (2,), numbers(16, 32), np.zeros((16, 32), np.float32))
    assert call.launch.args[-2].size == 2 * 128
    assert np.array_equal(ptxrw.run(call)["out"], numbers(16, 32))


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class DeviceArray:
    """Has what a CuPy array has. Its address is none of this process."""

    def __init__(self, array, base=None):
        self.get, self.base, self.dtype = array.copy, base, array.dtype
        address, _ = array.__array_interface__["data"]
        self.__cuda_array_interface__ = array.__array_interface__ | {"data": (address + 2**60, False)}


@pytest.mark.parametrize(
    "wrapped", [OnlyDlpack, DeviceArray, lambda view: DeviceArray(view, DeviceArray(view.base))], ids=range(3)
)
def test_arrays_of_other_libraries(wrapped):
    x = np.asfortranarray(numbers(40, 4)).T[:, 21:38]
    call = captured(kernels.scale, (4,), wrapped(x), numbers(4, 17), 2.0, 4, 17, 40, 17, 32)
    assert np.array_equal(ptxrw.run(call)["out"], 2 * x)


def test_bfloat16():
    x = numbers(4, 17, dtype=ml_dtypes.bfloat16)
    call = captured(kernels.scale, (4,), x, x.copy(), 2.0, 4, 17, 17, 17, 32)
    assert np.array_equal(ptxrw.run(call)["out"].view(x.dtype), x + x)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    from triton.tools.tensor_descriptor import TensorDescriptor

    both = torch.arange(160, dtype=torch.bfloat16).reshape(4, 40).requires_grad_()
    call = captured(kernels.scale, (4,), both[:, 21:38], both[:, 1:18], 2.0, 4, 17, 40, 40, 32)
    assert call.launch.args[1] == Pointer("arg0", 2)
    assert ptxrw.run(call)["out"].view(ml_dtypes.bfloat16).tolist() == (2 * both[:, 21:38]).tolist()
    bits = triton.reinterpret(torch.ones(4, 17).view(torch.int32), tl.float32)
    assert (ptxrw.run(captured(kernels.scale, (4,), bits, bits, 2.0, 4, 17, 17, 17, 32))["out"] == 2).all()
    tiles = TensorDescriptor.from_tensor(torch.ones(8, 32), [8, 32])
    assert (ptxrw.run(captured(kernels.copy_tiles, (1,), tiles, tiles, 8))["source"] == 2).all()


def test_an_autotuned_kernel_has_its_first_usable_configuration_or_the_tuned_one():
    kernel, x = kernels.tuned(kernels.with_heuristic(kernels.increment), 2048, 32, 64), numbers(96)
    call = captured(kernel, by_blocks, x, x, n=96)
    assert call.launch.grid.x == 3
    assert np.array_equal(ptxrw.run(call)["out"], x + 1)
    kernel.cache[96, "float32", "float32"] = kernel.configs[2]
    assert captured(kernel, by_blocks, x, x, n=96).launch.grid.x == 2


def test_a_hook_fills_the_copy_and_not_the_array():
    kernel = kernels.tuned(kernels.with_heuristic(kernels.increment), 32, pre_hook=lambda named: named["x"].zero_())
    x = numbers(96)
    call = captured(kernel, by_blocks, x, numbers(96), 96)
    assert (ptxrw.run(call)["out"] == 1).all()
    assert [buffer.is_sample for buffer in call.launch.buffers.values()] == [False, True]
    assert x.all()


def compared_configs(kernel, **meta):
    return ptxrw.compare_configs(kernel, by_blocks, numbers(96), numbers(96), 96, target="sm_90", **meta)


def test_configurations_that_agree():
    report = compared_configs(kernels.tuned(kernels.with_heuristic(kernels.increment), 32, 64, 2048))
    assert (report.verdict, report.reals) == (Verdict.EQUIVALENT, False)
    assert [name.partition(",")[0] for name in (report.reference, *report.reports, *report.skipped)] == [
        f"block={size}" for size in (32, 64, 2048)
    ]
    assert "CompileTimeAssertionFailure" in str(report)


def test_a_configuration_that_drops_elements():
    report = compared_configs(kernels.tuned(kernels.with_heuristic(kernels.increment), 32, 16, 64), most=32)
    assert [each.verdict for each in report.reports.values()] == [Verdict.EQUIVALENT, Verdict.DIFFERENT]
    assert report.verdict is Verdict.DIFFERENT
    assert "in out[" in report.counterexample.summary


def test_configurations_that_round_differently():
    kernel = kernels.tuned(kernels.sum_in_steps, 32, 64)
    report = ptxrw.compare_configs(kernel, (1,), numbers(128), numbers(1), 128, target="sm_90")
    assert (report.verdict, report.reals) == (Verdict.EQUIVALENT, True)


def test_a_hook_that_one_configuration_lacks_is_not_passed_over():
    kernel = kernels.tuned(kernels.with_heuristic(kernels.increment), 32, 64)
    kernel.configs[1].pre_hook = lambda named: named["x"].zero_()
    report = compared_configs(kernel)
    assert report.verdict is Verdict.UNKNOWN
    assert "start with x as one's pre_hook leaves it" in report.not_checked[0]


def test_saved_calls_are_ordinary_files(tmp_path):
    both = numbers(4, 40)
    good = scaled(both[:, 21:38], both[:, 1:18])
    bad = scaled(numbers(4, 17), numbers(4, 17), masked=False)
    path = good.save(tmp_path / "calls")
    assert good.save(tmp_path / "calls") == path
    loaded = ptxrw.Call.load(path)
    assert (loaded.ptx, loaded.cubin, loaded.assembler) == (good.ptx, good.cubin, good.assembler)
    assert np.array_equal(ptxrw.run(path, path.with_suffix(".json"))["out"], ptxrw.run(good)["out"])
    assert command("verify", path.parent).exit_code == 0
    paths = [str(each) for each in (path, bad.save(path.parent), replace(bad, ptx=None).save(path.parent))]
    report = document("verify", path.parent)
    assert sorted(report["launched"]) == sorted(paths)
    assert {each["path"] for each in report["findings"] if "x[3, 17]" in each["message"]} == set(paths[1:])


def test_a_call_of_machine_code_alone():
    call = replace(scaled(numbers(4, 17), numbers(4, 17)), ptx=None)
    assert np.array_equal(ptxrw.run(call)["out"], 2 * numbers(4, 17))
    with pytest.raises(ptxrw.InputError, match="no PTX"):
        ptxrw.confirm(call)


def test_confirm_and_reduce_take_a_call(tmp_path):
    call = scaled(numbers(4, 17), numbers(4, 17), masked=False)
    assert ptxrw.confirm(call, device="cpu").verdict is ptxrw.Blame.PTX
    smaller = replace(call, ptx=kernels.EMPTY_KERNEL, launch=replace(call.launch, args=call.launch.args[:1]))
    reduction = ptxrw.reduce(smaller, tmp_path, test="grep -q scale_param_0")
    assert ptxrw.load_launch(tmp_path / "launch.json").args[0].file.parent == tmp_path
    assert reduction.is_complete


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"grid": (0,)}, r"must be from \(1, 1, 1\)"),
        ({"grid": 4}, "must be a tuple of integers"),
        ({"target": "sm_91"}, "'sm_91' is not a target"),
        ({"kernel": print}, "expected a kernel made by"),
        ({"x": [1.0]}, "Triton refuses these arguments"),
        ({"x": numbers(4, 17, dtype=">f4")}, "the argument x: a kernel cannot take"),
        ({"x": numbers(4, 17, dtype=np.complex64)}, "Triton refuses these arguments"),
        ({"blokc": 32}, "blokc"),
    ],
)
def test_bad_input(change, cause):
    numeric = {"factor": 2.0, "rows": 4, "columns": 17, "x_stride": 17, "out_stride": 17, "block": 32}
    given = {"x": numbers(4, 17), "out": numbers(4, 17), "target": "sm_90", **numeric, **change}
    with pytest.raises(ptxrw.UsageError, match=cause):
        ptxrw.capture(given.pop("kernel", kernels.scale), given.pop("grid", (4,)), **given)


@pytest.mark.parametrize("version", ["3.5.1", "3.10.0+git1234", "4.0"])
def test_an_unknown_release_is_refused(monkeypatch, version):
    monkeypatch.setattr(triton, "__version__", version)
    with pytest.raises(ptxrw.UnavailableError, match=r"Triton 3\.6 to 3\.9"):
        scaled(numbers(4, 17), numbers(4, 17))


def test_only_a_capture_imports_triton():
    script = "import sys, ptxrw; ptxrw.lint, ptxrw.verify; assert 'numpy' not in sys.modules; ptxrw.Call, ptxrw.capture"
    check = "assert not {'triton', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"{script}; {check}"], check=True)
