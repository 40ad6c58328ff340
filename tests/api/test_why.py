import json
from random import Random

import numpy as np
import pytest
from support.cli import document
from support.cli import ptxrw as command
from support.kernels import elementwise, line_of

import ptxrw
from ptxrw.tracing.ranges import boxes_of

SOURCE = {"buffer": "u16", "count": 64, "values": list(range(64))}
LAUNCH = {"grid": [1], "block": [32], "args": [SOURCE, {"buffer": "u16", "count": 66, "fill": 7}]}
SHARED = "mov.u32 %r3, tile; mad.lo.u32 %r4, %r0, 4, %r3; st.shared.u32 [%r4], %r1; bar.sync 0;"


def history(body, at, launch=LAUNCH, before=".shared .align 4 .b8 tile[256];"):
    return ptxrw.why(elementwise(body, before=before), launch, at=at)


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("mov.b32 %r2, %r1;", ("arg0[6]",)),
        ("prmt.b32 %r2, %r1, 0, 0x1032;", ("arg0[7]",)),
        ("shfl.sync.bfly.b32 %r2, %r1, 1, 31, -1;", ("arg0[4]",)),
        (f"{SHARED} ld.shared.u32 %r2, [%r3+40];", ("arg0[20]",)),
        ("ld.global.u32 %r3, [%d0]; setp.eq.u32 %p1, %r0, 3; selp.b32 %r2, %r3, %r1, %p1;", ("arg0[0]",)),
        ("ld.global.u32 %r3, [%d0]; setp.ne.u32 %p1, %r0, 3; selp.b32 %r2, %r3, %r1, %p1;", ("arg0[6]",)),
        ("ld.global.u32 %r3, [%d0]; add.u32 %r2, %r1, %r3;", ("arg0[0]", "arg0[6]")),
    ],
)
def test_the_inputs_of_an_element(body, inputs):
    found = history(body, "arg1[6]")
    assert found.inputs == inputs
    assert [each.remark for each in found.stores] == ["thread 3 of block 0"]
    assert found.masked == found.undefined == found.gaps == ()


def test_an_index_steers():
    found = history("and.b32 %r3, %r1, 3; mad.wide.u32 %d4, %r3, 4, %d0; ld.global.u32 %r2, [%d4];", "arg1[6]")
    assert (found.inputs, found.steering_inputs) == (("arg0[4]",), ("arg0[6]",))


@pytest.mark.parametrize(
    ("body", "remark"),
    [
        ("setp.eq.u32 %p1, %r0, 0; @%p1 ld.global.u32 %r2, [%d0];", "%r2, which nothing has written"),
        (f"{SHARED} ld.shared.u32 %r2, [%r3+128];", "bytes of .shared tile that nothing has written"),
        ("setp.gt.u32 %p1, %r0, 3; @%p1 exit; shfl.sync.idx.b32 %r2, %r1, 9, 31, 15;", "a lane that takes no part"),
    ],
)
def test_an_undefined_value(body, remark):
    (undefined,) = history(body, "arg1[6]").undefined
    assert remark in undefined.remark


def test_what_cannot_be_followed_is_a_gap():
    twice = ".func (.reg .b32 %out) twice(.reg .b32 %in) { add.u32 %out, %in, %in; ret; }"
    called = history("call (%r2), twice, (%r1);", "arg1[6]", before=twice)
    assert (len(called.gaps), called.undefined) == (1, ())
    summed = history("red.global.add.u32 [%d1+128], %r1; mov.b32 %r2, 0;", "arg1[64]", LAUNCH | {"grid": [9]})
    assert (summed.storing_blocks, [each.remark for each in summed.gaps]) == (9, ["what other blocks store here"])


def test_an_element_that_nothing_stores():
    assert "no thread stores it" in str(history("mov.b32 %r2, %r1;", "arg1[65]"))


def test_the_command_takes_the_first_wrong_element(tmp_path):
    text = elementwise("setp.eq.u32 %p1, %r0, 5;\nselp.b32 %r2, 0, %r1, %p1;")
    (tmp_path / "k.ptx").write_text(text)
    (tmp_path / "k.json").write_text(json.dumps(LAUNCH))
    np.savez(tmp_path / "right.npz", arg1=np.array([*range(64), 7, 7], np.uint16))
    arguments = ("why", tmp_path / "k.ptx", "--launch", tmp_path / "k.json")
    found = document(*arguments, "--expect", tmp_path / "right.npz")
    assert (found["element"], found["mismatches"][0]["ranges"]) == ("arg1[10]", ["arg1[10:12]"])
    assert line_of(text, "setp") in [each["line"] for each in found["steering_lines"]]
    assert command(*arguments, "--expect", tmp_path / "right.npz").exit_code == 1
    assert command(*arguments, "--at", "arg1[0]").exit_code == 0


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({}, "needs a launch, and an element"),
        ({"at": "arg1[66]"}, r"no element of arg1, whose shape is \(66,\)"),
        ({"at": "arg1[1, 2]"}, "no element"),
        ({"at": "arg1[-1]"}, "no element"),
        ({"at": "out[0]"}, "has no tensor 'out'"),
        ({"expect": {"arg1": [1, 2]}}, "the reference for arg1 does not fit"),
        ({"expect": {}}, "no arrays"),
    ],
)
def test_bad_input(keywords, cause):
    with pytest.raises(ptxrw.UsageError, match=cause):
        ptxrw.why(elementwise("mov.b32 %r2, %r1;"), LAUNCH, **keywords)


@pytest.mark.parametrize("seed", range(5))
def test_ranges_cover_their_indices_exactly(seed):
    indices = Random(seed).sample(list(np.ndindex(3, 4, 9)), 20 * seed)
    covered = [
        tuple(each[at] for each, at in zip(box, place, strict=True))
        for box in boxes_of(indices)
        for place in np.ndindex(*map(len, box))
    ]
    assert sorted(covered) == sorted(indices)
