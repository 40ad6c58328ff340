"""Each planted fault is traced to its line of Python, and its twin is clean."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import triton_calls as kernels
from support.triton_calls import captured, marked_line, numbers, private_triton_cache  # noqa: F401

import ptxrw
from ptxrw import Verdict
from ptxrw.cli.formats.github import annotations
from ptxrw.cli.formats.sarif import sarif_log

X, OUT = numbers(4, 17), numbers(4, 17)


def missing_mask(is_faulty):
    return captured(kernels.scale, (4,), X, OUT, 2.0, 4, 17, 17, 17, 32, masked=not is_faulty)


def wrong_stride(is_faulty):
    return captured(kernels.scale, (4,), X, OUT, 2.0, 4, 17, 17, 4 if is_faulty else 17, 32)


def race(is_faulty):
    return captured(kernels.total, (2,), X, OUT, 32, atomic=not is_faulty)


def overflow(is_faulty):
    """A buffer that is not captured can have any size."""
    call = captured(kernels.last_rows, (2,), numbers(1), OUT, 40000, 65536, wide=not is_faulty)
    launch = ptxrw.launch.launch_to_json(call.launch)
    launch["args"][0] = {"buffer": "f32", "count": 40002 * 65536, "name": "x", "shape": [40002, 65536]}
    return ptxrw.Call(ptxrw.launch.launch_from_json(launch), call.ptx, call.cubin, call.assembler)


@pytest.mark.parametrize(
    ("call", "rule", "mark", "words"),
    [
        (missing_mask, "out-of-bounds-access", "load of a row", "x[3, 17], past its shape of (4, 17)"),
        (wrong_stride, "global-race", "store of a row", "out[0, 4]"),
        (race, "global-race", "racing update", "out[0, 1]"),
        (overflow, "index-overflow", "product that wraps", "2,621,440,000"),
    ],
)
def test_a_fault_is_traced_to_its_line(call, rule, mark, words):
    (finding,) = ptxrw.verify(call(is_faulty=True)).findings
    assert (finding.rule, finding.origin.path, finding.origin.line) == (rule, kernels.__file__, marked_line(mark))
    assert words in finding.message
    assert ptxrw.verify(call(is_faulty=False)).verdict is Verdict.CLEAN


def test_a_missing_other_is_traced_to_its_load():
    good, bad = (captured(kernels.row_maxima, (4,), -X, numbers(4), 17, 32, padded) for padded in (True, False))
    assert ptxrw.why(good, expect={"out": (-X).max(axis=1)}) is None
    history = ptxrw.why(bad, expect={"out": (-X).max(axis=1)})
    assert (history.element, history.value, history.inputs) == ("out[0]", "0.0", ("x[0, 0:17]",))
    (masked,) = history.masked
    assert (masked.origin.line, masked.remark) == (marked_line("load with no other"), "15 masked-off loads gave 0x0")


def test_a_wrong_stride_that_stays_in_bounds_shows_in_the_inputs():
    history = ptxrw.why(captured(kernels.scale, (4,), X, OUT, 2.0, 4, 17, 4, 17, 32), expect={"out": 2 * X})
    assert (history.element, history.inputs) == ("out[1, 0]", ("x[0, 4]", "factor"))
    assert "x_stride" in history.steering_inputs
    assert [each.origin.line for each in history.lines] == [marked_line("load of a row"), marked_line("store of a row")]
    assert (history.mismatches[0].ranges, history.mismatches[0].picture) == (
        ("out[1:4, 0:17]",),
        ("." * 17, *["#" * 17] * 3),
    )


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_an_element_of_a_product_comes_from_its_row_and_its_column(target):
    a, b, out = (np.ones(shape, np.float16) for shape in ((64, 48), (48, 16), (64, 16)))
    history = ptxrw.why(ptxrw.capture(kernels.product, (1,), a, b, out, 48, 64, target=target), at="out[37, 5]")
    assert (history.value, history.inputs) == ("48.0", ("a[37, 0:48]", "b[0:48, 5]"))
    assert history.gaps == history.masked == history.undefined == ()


def test_an_element_is_traced_through_tensor_copies():
    source, destination = (ptxrw.tensor_descriptor(numbers(rows, 32, dtype=np.float16), [8, 32]) for rows in (12, 16))
    call = captured(kernels.copy_tiles, (2,), source, destination, 8)
    inside, clipped = (ptxrw.why(call, at=f"destination[{row}, 3]") for row in (9, 13))
    assert (inside.inputs, len(inside.masked), clipped.inputs, len(clipped.masked)) == (("source[9, 3]",), 0, (), 1)


def test_a_difference_in_tritons_library_is_shown_at_the_users_line(monkeypatch):
    monkeypatch.chdir(Path(kernels.__file__).parent)
    call, line = captured(kernels.row_maxima, (4,), X, OUT, 17, 32, True), marked_line("maximum of a row")
    report = ptxrw.compare(call, ptxrw.Call(call.launch, call.ptx.replace("max.f32", "min.f32")))
    cited = report.counterexample.citations[0]
    assert (cited.side, cited.role, cited.origin.line) == ("B", "divergence", line)
    assert cited.frames[-1].path.endswith("standard.py")
    assert re.search(rf"in out\[0, \d\].*triton_calls.py:{line}:.*# maximum.*inlined from", str(report), re.DOTALL)
    (result,) = sarif_log(report, (), (), (), report.subjects)["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("triton_calls.py", line)
    assert "standard.py" in str(result["stacks"][0]["frames"][0])
    assert next(annotations(report, ())).startswith(f"::error file=triton_calls.py,line={line},")
