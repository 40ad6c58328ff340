import pytest

from ptxrw.errors import UsageError
from ptxrw.launch.assumptions import Assumption, Parameter, SpecialQuantity, parse_assumptions, resolve
from ptxrw.launch.parameters import ParameterSlot

SLOTS = [
    ParameterSlot("count", "u32", 4),
    ParameterSlot("offset", "s32", 4),
    ParameterSlot("scale", "f32", 4),
    ParameterSlot("settings", "b8", 24),
]
COUNT, OFFSET, SCALE = map(Parameter, range(3))


def resolved(text):
    return [resolve(assumption, SLOTS) for assumption in parse_assumptions([text])]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arg0 <= 1000000", [Assumption(COUNT, "<=", 10**6)]),
        ("count<1e6", [Assumption(COUNT, "<", 10**6)]),
        ("0 < count <= 0x10", [Assumption(COUNT, ">", 0), Assumption(COUNT, "<=", 16)]),
        ("count >= -1", [Assumption(COUNT, ">=", -1, signed=True)]),
        ("count != offset", [Assumption(COUNT, "!=", OFFSET, signed=True)]),
        ("count % 16 == 0", [Assumption(COUNT, "==", 0, modulus=16)]),
        ("%ntid.x%32 == 0", [Assumption(SpecialQuantity("ntid", "x"), "==", 0, modulus=32)]),
        (
            "ctaid.y < count and scale > .5",
            [Assumption(SpecialQuantity("ctaid", "y"), "<", COUNT), Assumption(SCALE, ">", 0.5)],
        ),
    ],
)
def test_parsing(text, expected):
    assert resolved(text) == expected


def test_evaluation():
    (assumption,) = resolved("count % 4 < offset")
    assert assumption.holds({COUNT: 9, OFFSET: 2}.get)
    assert not assumption.holds({COUNT: 10, OFFSET: 2}.get)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a comparison"),
        ("count = 5", "expected a comparison"),
        ("count <", "found ''"),
        ("count + 1 < 5", "found 'count \\+ 1'"),
        ("1 < 2", "both sides are constants"),
        ("count % 0 == 0", "not a positive integer"),
        ("cuont < 5", "did you mean 'count'"),
        ("arg4 < 5", "has 4 parameters"),
        ("settings < 5", "not a scalar"),
        ("count < 0.5", "not an integer"),
        ("scale < count", "cannot be compared"),
        ("scale % 2 == 0", "no remainder"),
        ("count < 1 and " * 100, "longer than the limit"),
    ],
)
def test_bad_assumptions(text, cause):
    with pytest.raises(UsageError, match=cause):
        resolved(text)
