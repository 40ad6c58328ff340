"""Wherever a launch is taken, so are the path of its file and its JSON."""

import json
import pickle
from dataclasses import replace

import pytest
from support.kernels import elementwise

import ptxrw

LAUNCH = {"grid": [1], "block": [4], "args": [{"buffer": "u32", "count": 2}, {"buffer": "u32", "count": 4}]}
FITTING = LAUNCH | {"block": [2]}
COPY = elementwise("mov.b32 %r2, %r1;")


@pytest.fixture(params=["path", "string", "dictionary"])
def given(request, tmp_path):
    def in_that_form(document):
        (path := tmp_path / "launch.json").write_text(json.dumps(document))
        return {"path": path, "string": str(path), "dictionary": document}[request.param]

    return in_that_form


def test_options(given):
    options = ptxrw.Options(launch=given(LAUNCH), select=("out-of-bounds-access",))
    assert pickle.loads(pickle.dumps(options)).launch.block == replace(options, deep=True).launch.block
    assert [finding.rule for finding in ptxrw.verify(COPY, options=options).findings] == ["out-of-bounds-access"]


@pytest.mark.parametrize("is_listed", [False, True])
def test_compare_and_confirm(given, is_listed):
    launches = [given(FITTING)] if is_listed else given(FITTING)
    other = elementwise("setp.lt.u32 %p1, %r0, 2; selp.b32 %r2, %r1, 0, %p1;")
    assert ptxrw.compare(COPY, other, launches=launches).verdict is ptxrw.Verdict.EQUIVALENT
    assert len(ptxrw.confirm(COPY, launches=launches, device="cpu").kernels) == 1
