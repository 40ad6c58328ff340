"""`verify --gpu` says which side is right. The pretend GPU stands in for a ptxas that loses a negation."""

import json

import pytest
from support.cli import document, ptxrw
from support.kernels import elementwise
from support.pretend_gpu import PretendGpu
from support.toolchain import new_ptxas

THREE_WAY = "mov.u32 %r5, %tid.x; neg.s32 %r3, %r1; max.s32 %r4, %r1, %r3; max.s32 %r2, %r4, %r5;"
LOST_NEGATION = {"neg.s32": "mov.s32"}
LAUNCH = {"grid": 1, "block": 4, "args": [{"buffer": "s32", "count": 4, "fill": -50}, {"buffer": "s32", "count": 4}]}


@pytest.fixture
def verify(tmp_path, monkeypatch):
    def arguments(body, gpu):
        monkeypatch.setattr("ptxrw.api.fix_on_gpu.Gpu", lambda _: gpu)
        (tmp_path / "k.ptx").write_text(elementwise(body))
        (tmp_path / "launch.json").write_text(json.dumps(LAUNCH))
        assembler = "--ptxas", new_ptxas().path, "--ptxas-version", "13.0"
        return "verify", tmp_path / "k.ptx", "--gpu", "--launch", tmp_path / "launch.json", "-j1", *assembler

    return arguments


def results(report):
    return report["gpu"]["original"]["result"], report["gpu"]["fixed"]["result"]


def test_a_workaround_is_right_where_the_original_is_wrong(verify):
    arguments = verify(THREE_WAY, PretendGpu(LOST_NEGATION))
    assert results(document(*arguments)) == ("wrong", "right")
    printed = " ".join(ptxrw(*arguments).stdout.split())
    assert "the original kernel is wrong: the assembler miscompiles it (4 of 4 elements of arg1)" in printed
    assert "the fixed kernel is right" in printed


@pytest.mark.parametrize(("faults", "expected"), [({}, "right"), ({"not.b32": "mov.b32"}, "wrong")])
def test_the_fixed_side_is_not_taken_to_be_right(verify, faults, expected):
    assert results(document(*verify(THREE_WAY, PretendGpu(faults)))) == ("right", expected)


def test_a_miscompile_that_no_rule_knows_is_not_clean(verify):
    body = "add.u32 %r2, %r1, 3;"
    assert document(*verify(body, PretendGpu()))["verdict"] == "clean"
    report = document(*verify(body, PretendGpu({"%r1, 3": "%r1, 2"})))
    assert (report["verdict"], report["gpu"]["differs"], results(report)) == ("unknown", False, ("wrong", "wrong"))
