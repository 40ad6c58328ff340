"""What Triton emits for sm_100 gives numpy's answer and is clean."""

import re

import numpy as np
import pytest
from support.kernels import CORPUS

import ptxrw
from ptxrw.launch import load_launch
from ptxrw.launch.contents import contents_of

FOLDER = CORPUS / "blackwell"
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6])


def by_transposed(left, right, _):
    return left.reshape(-1, 256) @ right.reshape(-1, 256).T


def scaled(left, right, left_scales, right_scales, _):
    right = E2M1[np.stack([right % 16, right // 16], axis=1).astype(int)]
    left, right = (
        (elements.reshape(-1, 32) * 2 ** (scales[:, None] - 127)).reshape(-1, 128)
        for elements, scales in ((left, left_scales), (right, right_scales))
    )
    return left @ right.T


def attention(*buffers):
    queries, keys, values = (each.reshape(-1, 32) for each in buffers[:3])
    scores = queries @ keys.T
    weights = 2 ** (scores - scores.max(axis=1, keepdims=True))
    return weights @ values / weights.sum(axis=1, keepdims=True)


ANSWERS = {
    "attention": attention,
    "matmul_f16": by_transposed,
    "matmul_fp8": by_transposed,
    "matmul_pair": lambda left, right, _: left.reshape(256, 32) @ right.reshape(32, 64),
    "matmul_scaled": scaled,
    "matmul_specialised": by_transposed,
    "matmul_stealing": by_transposed,
}


def numbers(contents):
    element = contents.buffer.type
    raw = contents.read(0, contents.buffer.size)
    if element.name != "e4m3":
        return raw.view(element.dtype).astype(np.float64)
    exponents, fractions = (raw >> 3 & 15).astype(int), raw & 7
    return np.where(raw >> 7, -1, 1) * (fractions / 8 + (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - 7)


def verified(name, path=None):
    options = ptxrw.Options(launch=load_launch(FOLDER / f"{name}.json"), select=("isa", "hazard"))
    return ptxrw.verify(path or FOLDER / f"{name}.ptx", options=options)


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ptx")))
def test_the_answer(name):
    launch = load_launch(FOLDER / f"{name}.json")
    expected = ANSWERS[name](*map(numbers, contents_of(launch).values())).ravel()
    *_, found = ptxrw.run(FOLDER / f"{name}.ptx", launch).values()
    tolerance = 1e-3 if name == "attention" else 1e-5  # its weights are rounded to f16
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", ["matmul_pair", "matmul_specialised", "matmul_stealing"])
def test_it_is_clean(name):
    report = verified(name)
    assert (report.findings, report.not_checked) == ((), ())


@pytest.mark.parametrize(
    ("statement", "rule"),
    [
        (r"xor\.b32\s+(%r\d+), \1, 1;(?=\s+bra\.uni)", "wrong-mbarrier-parity"),
        (r"clusterlaunchcontrol\S*get_first_ctaid[^;]*;", "lost-cluster-work"),
    ],
    ids=["the next parity", "the index"],
)
def test_a_missing_statement_that_only_a_stolen_tile_needs(statement, rule, tmp_path):
    (path := tmp_path / "faulty.ptx").write_text(re.sub(statement, "", (FOLDER / "matmul_stealing.ptx").read_text()))
    assert rule in {finding.rule for finding in verified("matmul_stealing", path).findings}
