"""Every correct kernel of the corpus gives numpy's answer from its launch file."""

import numpy as np
import pytest
from support.kernels import CORPUS

import ptxrw
from ptxrw.launch import load_launch
from ptxrw.launch.contents import contents_of


def row_hash(rows, _):
    hashes = np.full(100, 5381, np.uint32)
    for column in rows.reshape(100, 11).T:
        hashes = hashes * 33 ^ column
    return [hashes]


def warp_scan(values, *_):
    warps = values.reshape(-1, 32)
    return [warps.cumsum(axis=1, dtype=np.uint32), ((warps & 1) << np.arange(32)).sum(axis=1)]


def digit_sum(numbers, _):
    return [sum(numbers // 100**place % 100 for place in range(5))]


def float_truncation(doubles, *_):
    singles = doubles.astype(np.float32)
    return [singles, singles.astype(np.float16), singles.view(np.uint32) >> 16]


def matrix_product(left, right, _):
    return [left.reshape(16, 16).astype(np.float64) @ right.reshape(16, 16)]


def cut_to_tf32(singles):
    return (singles.view(np.uint32) & 0xFFFFE000).view(np.float32)


# From a kernel's buffers before the run to its last buffers after it.
EXACT = {
    "cuda/block_sum": lambda values, _: [values.reshape(3, 128).sum(axis=1, dtype=np.uint32)],
    "cuda/digit_sum": digit_sum,
    "cuda/digit_sum_debug": digit_sum,
    "cuda/half2_bias": lambda values, bias, _: [np.maximum(values.reshape(4, 64) + bias, 0)],
    "cuda/leaky_relu": lambda values, _: [np.where(values > 0, values, values / 8)],
    "cuda/nibble_counts": lambda values, _: [np.bincount(values & 15)],
    "cuda/row_hash": row_hash,
    "cuda/warp_scan": warp_scan,
    "hopper/cp_async_sum": lambda tiles, _: [tiles.reshape(2, 5, 256).sum(axis=1, dtype=np.uint32)],
    "hopper/tma_transpose": lambda matrix, _: [matrix.reshape(20, 12).T],
    "llvm/gcd": lambda left, right, _: [np.gcd(left, right)],
    "triton/eviction_hints": lambda left, right, _: [left + right],
    "triton/float_truncation": float_truncation,
    "triton/int_to_pointer": lambda values, _: [values],
    "triton/masked": lambda values, out: [np.append(2 * values, out[200:])],
    "triton/masked_other": lambda values, _: [np.append(values, [-1.5] * 56)],
    "triton/max_axis1": lambda matrix, _: [matrix.reshape(16, 32).max(axis=1)],
    "triton/pointer_to_int": lambda *_: [64 + 4 * np.arange(128)],
    "triton/scalar_pointer": lambda rows, _: [rows[9::10] - rows[::10]],
    "triton/tensor_pointer": lambda matrix, _: [matrix.reshape(16, 40)[:, :32].T],
    "triton/unmasked": lambda values, _: [2 * values],
    "triton/volatile_load": lambda values, _: [values + 1],
}
# These add in an order of their own. The tolerance is well below what TF32 loses.
TOLERANCE = 1e-4
SUMMED = {
    "cuda/mma_tile": lambda left, right, _: [left.reshape(16, 16).astype(np.float64) @ right.reshape(8, 16).T],
    "triton/dot_f16": matrix_product,
    "triton/dot_ieee": matrix_product,
    "triton/dot_tf32": lambda left, right, out: matrix_product(cut_to_tf32(left), cut_to_tf32(right), out),
    "triton/sum_axis0": lambda matrix, _: [matrix.reshape(16, 32).sum(axis=0, dtype=np.float64)],
}


def softmax(rows):
    weights = np.exp(rows.astype(np.float64) - rows.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def layer_norm(rows, weights, biases, _):
    rows = rows.reshape(3, 200).astype(np.float64)
    centred = rows - rows.mean(axis=1, keepdims=True)
    return [centred / np.sqrt(rows.var(axis=1, keepdims=True) + 1e-5) * weights + biases]


def by_transposed(depth):
    return lambda left, right, _: [left.reshape(-1, depth).astype(np.float64) @ right.reshape(-1, depth).T]


def by_row_major(left, right, _):
    return [left.reshape(64, 128).astype(np.float64) @ right.reshape(128, 128)]


def attention(*buffers):
    queries, keys, values = (each.reshape(128, 64).astype(np.float64) for each in buffers[:3])
    return [softmax(queries @ keys.T / 8) @ values]


SUMMED |= {
    "hopper/layer_norm": layer_norm,
    "hopper/softmax": lambda rows, _: [softmax(rows.reshape(3, 200))],
    "hopper/wgmma_cp_async": by_transposed(48),
    "hopper/wgmma_specialised": by_transposed(152),
    "hopper/wgmma_specialised_deep": by_transposed(152),
}
# These round their results to f16, and attention its weights too.
HALVES = {"hopper/attention": attention, "hopper/matmul_mma": by_row_major, "hopper/matmul_wgmma": by_row_major}
ANSWERS = EXACT | SUMMED | HALVES


def test_every_kernel_has_an_answer():
    kernels = [path for folder in ("cuda", "hopper", "llvm", "triton") for path in CORPUS.glob(f"{folder}/*.ptx")]
    assert {f"{path.parent.name}/{path.stem}" for path in kernels} == ANSWERS.keys()


def test_they_lint_clean():
    report = ptxrw.lint(*(CORPUS / f"{name}.ptx" for name in ANSWERS))
    assert report.verdict is ptxrw.Verdict.CLEAN


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ANSWERS)
def test_the_answer(name, device):
    launch = load_launch(CORPUS / f"{name}.json")
    before = [each.read(0, each.buffer.size).view(each.buffer.type.dtype) for each in contents_of(launch).values()]
    outputs = [output.ravel() for output in ANSWERS[name](*before)]
    after = ptxrw.run(CORPUS / f"{name}.ptx", launch, device=device).values()
    relative, absolute = (1e-3, 2e-3) if name in HALVES else (1e-6, TOLERANCE) if name in SUMMED else (0, 0)
    for found, expected in zip(after, [*before[: -len(outputs)], *outputs], strict=True):
        np.testing.assert_allclose(found, expected, rtol=relative, atol=absolute)
