"""The float instructions give the bits that an sm_90 GPU gave for the PTX that they are assembled from."""

import re

import pytest
from support.hardware.assembled import recorded_cases, replay_faults

_FLOAT = re.compile(r"f16|f32|f64|e4m3|e5m2|cvt.pack")
_APPROXIMATE = re.compile(r"approx|full")
_SEQUENCES = ("div.rn.f32", "div.rz.ftz.f32", "div.rn.f64", "sqrt.rn.f32", "sqrt.rp.f64", "rcp.rm.f32", "rcp.rn.f64")


def _exact_cases():
    return recorded_cases(lambda statement: _FLOAT.search(statement) and not _APPROXIMATE.search(statement))


@pytest.mark.parametrize(("target", "step"), [("sm_90", 17), ("sm_120", 53)])
def test_float_machine_code_gives_the_recorded_bits(target, step):
    """One in so many statements is taken, and fewer of the comparisons."""
    short = [case for case in _exact_cases() if not case[0].startswith(("div", "sqrt", "rcp"))]
    chosen = [case for at, case in enumerate(short[::step]) if not case[0].startswith("set") or at % 8 == 0]
    assert len(chosen) > 20
    assert replay_faults(chosen, target=target) == []


def test_the_sequences_for_quotients_and_roots_round_correctly():
    cases = [case for case in _exact_cases() if case[0].split()[0] in _SEQUENCES]
    assert len(cases) == len(_SEQUENCES)
    assert replay_faults(cases) == []
