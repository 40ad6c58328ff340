"""Each command's verdict on the corpus: rules and lines, never wording. tests/corpus has the results of `run`."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.cli import document, ptxrw
from support.kernels import CORPUS

# The verdicts must not depend on which ptxas is installed.
RELEASE = ("--ptxas-version", "12.9.86", "-j1")

# For each module: the lines that each cleanup changes, and the edges and back edges of its control flow.
MODULES = {
    "cuda/block_sum": ({}, 23, 0),
    "cuda/digit_sum": ({}, 2, 0),
    "cuda/digit_sum_debug": ({"redundant-move": [76, 82, 83, 105, 106, 127, 158, 159]}, 2, 0),
    "cuda/half2_bias": ({"packed-conversion": [50]}, 2, 0),
    "cuda/leaky_relu": ({}, 5, 0),
    "cuda/mma_tile": ({}, 2, 0),
    "cuda/nibble_counts": ({}, 11, 0),
    "cuda/row_hash": ({}, 25, 3),
    "cuda/warp_scan": ({}, 5, 0),
    "llvm/gcd": ({}, 6, 1),
    "masked_pack": ({"shift-or-pack": [66]}, 2, 0),
    "triton/dot_f16": ({"dead-code": [41, 45, 49, 53, 71, 75, 79, 83]}, 2, 0),
    "triton/dot_ieee": ({"dead-code": [40, 44, 48, 52, 68, 72, 76, 80]}, 2, 0),
    "triton/dot_tf32": ({"dead-code": [41, 45, 49, 53, 74, 78, 82, 86]}, 2, 0),
    "triton/eviction_hints": ({"dead-code": [36, 40, 44, 48, 54, 58, 62, 66]}, 2, 0),
    "triton/float_truncation": ({"dead-code": [38, 42]}, 2, 0),
    "triton/int_to_pointer": ({"dead-code": [37, 41]}, 2, 0),
    "triton/masked": ({}, 2, 0),
    "triton/masked_other": ({}, 2, 0),
    "triton/max_axis1": ({"dead-code": [41, 45, 49, 53, 57, 61, 65, 69]}, 2, 0),
    "triton/pointer_to_int": ({}, 2, 0),
    "triton/scalar_pointer": ({"dead-code": [35, 39]}, 2, 0),
    "triton/sum_axis0": ({"dead-code": [40, 44, 48, 52, 56, 60, 64, 68, 76], "redundant-guard": [86, 92]}, 2, 0),
    "triton/tensor_pointer": ({"dead-code": [70, 74, 78, 82, 86, 90, 94, 98]}, 2, 0),
    "triton/unmasked": ({"dead-code": [37, 41]}, 2, 0),
    "triton/volatile_load": ({"dead-code": [36, 40]}, 2, 0),
}
ERRORS = {"masked_pack": [("leaking-pack", "error", 66)]}
# A module's own launch rules these out.
NOTES = {
    "cuda/row_hash": [("index-overflow", "note", 52)],
    "masked_pack": [("index-overflow", "note", 35)],
    "triton/scalar_pointer": [("index-overflow", "note", 29)],
}
# A, B, whether A's launch is given, and what the counterexample says.
DIFFERENCES = [
    ("triton/masked", "triton/masked_other", False, {"store_lines": [53, 52], "parting_lines": [50, 45]}),
    ("triton/unmasked", "triton/volatile_load", True, {"fault": {"kind": "out-of-bounds access", "line": 37}}),
]


def ptx(name):
    return CORPUS / f"{name}.ptx"


def launch(name):
    return "--launch", CORPUS / f"{name}.json"


def places(findings):
    return [(finding["rule"], finding["severity"], finding["line"]) for finding in findings]


def test_lint():
    report = document("lint", *map(ptx, MODULES), *RELEASE)
    assert (report["verdict"], places(report["findings"])) == ("findings", ERRORS["masked_pack"])
    assert (len(report["modules"]), report["not_checked"], report["errors"]) == (26, [], [])


@pytest.mark.parametrize("name", MODULES)
def test_verify(name):
    errors = ERRORS.get(name, [])
    cases = [((), NOTES[name] + errors), (launch(name), errors)] if name in NOTES else [((), errors)]
    for options, expected in cases:
        report = document("verify", ptx(name), *options, *RELEASE)
        assert (report["verdict"], places(report["findings"])) == ("findings" if errors else "clean", expected)
        assert report["not_checked"] == []


def test_fix_cures_the_leaking_pack_and_keeps_its_results():
    report = document("fix", ptx("masked_pack"), "-o", "fixed.ptx", *RELEASE)
    assert (report["verdict"], places(report["applied"])) == ("clean", ERRORS["masked_pack"])
    assert document("verify", ptx("masked_pack"), "fixed.ptx")["verdict"] == "equivalent"
    assert ptxrw("run", "fixed.ptx", *launch("masked_pack"), "-o", "out.npz").exit_code == 0
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["arg1"], saved["arg0"] / 2)
        # Saved counterexamples rest on the random contents that a seed gives.
        np.testing.assert_array_equal(saved["arg1"][:4], np.float16([0.1566, 0.0975, -0.1654, -0.12256]))


@pytest.mark.parametrize("name", MODULES)
def test_the_cleanups(name):
    report = document("fix", ptx(name), "--select", "cleanup", *RELEASE)
    expected = [(rule, "note", line) for rule, lines in MODULES[name][0].items() for line in lines]
    assert sorted(places(report["applied"])) == sorted(expected)
    assert all(finding["fix"]["proved"] for finding in report["applied"])
    assert (report["verdict"], report["findings"]) == ("clean", [])


@pytest.mark.parametrize("name", ["cuda/half2_bias", "triton/float_truncation"])
def test_a_cleaned_module_is_equivalent(name):
    ptxrw("fix", ptx(name), "--select", "cleanup", "-o", "clean.ptx", *RELEASE)
    assert document("verify", ptx(name), "clean.ptx")["verdict"] == "equivalent"


@pytest.mark.parametrize(("first", "second", "is_launched", "details"), DIFFERENCES)
def test_modules_that_differ(first, second, is_launched, details):
    report = document("verify", ptx(first), ptx(second), *(launch(first) if is_launched else ()))
    assert report["verdict"] == "different"
    assert {key: report["counterexample"]["details"][key] for key in details} == details


@pytest.mark.parametrize("name", ["llvm/gcd", "triton/masked"])
def test_confirm_on_the_cpu(name):
    report = document("confirm", ptx(name), "--device", "cpu", *launch(name))
    assert (report["verdict"], places(report["findings"])) == ("agree", [])


@pytest.mark.parametrize("name", ["cuda/digit_sum_debug", "llvm/gcd", "masked_pack", "triton/dot_f16"])
def test_fmt_keeps_the_kernel_and_is_stable(name):
    Path("formatted.ptx").write_text(text := ptxrw("fmt", ptx(name)).stdout)
    assert ptxrw("fmt", "formatted.ptx").stdout == text
    assert document("verify", ptx(name), "formatted.ptx")["verdict"] == "equivalent"


def test_the_canonical_form():
    header = ".version 8.5\n.target sm_90\n"
    before = ".entry k(.param.u64 out){ .reg.b32 a,b; // two\ntop:add.s32 a , /* why */ b,0xFF; }\n"
    after = (
        ".entry k(\n    .param .u64 out\n)\n{\n"
        "    .reg .b32 a, b;  // two\ntop:\n    /* why */\n    add.s32 a, b, 0xFF;\n}\n"
    )
    assert ptxrw("fmt", "-", stdin=header + before).stdout == header + after


@pytest.mark.parametrize("name", MODULES)
def test_the_graph_of_control_flow(name):
    edges = re.findall(r"^\s*\w+ -> .*", ptxrw("graph", ptx(name)).stdout, re.MULTILINE)
    assert (len(edges), sum("dashed" in edge for edge in edges)) == MODULES[name][1:]


@pytest.mark.parametrize(
    ("option", "lines"),
    [("--line=66", [43, 51, 56, 59, 63, 66]), ("--finding=leaking-pack", [43, 51, 56, 59, 63, 66, 69, 71, 74, 81])],
)
def test_the_graph_of_dataflow(option, lines):
    picture = ptxrw("graph", ptx("masked_pack"), option).stdout
    assert sorted(map(int, re.findall(r">(\d+)</font>", picture))) == lines
