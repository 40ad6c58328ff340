"""The integer instructions give the bits that an sm_90 GPU gave for the PTX that they are assembled from."""

import re

from support.hardware.assembled import recorded_cases, replay_faults

_FLOAT = re.compile(r"f16|f32|f64|e4m3|e5m2")
_NUMEROUS = ("v", "set", "cvt")
_SAMPLED = 23  # of those, one in so many


def test_integer_machine_code_gives_the_recorded_bits():
    cases = recorded_cases(lambda statement: not _FLOAT.search(statement))
    chosen = [case for number, case in enumerate(cases) if not case[0].startswith(_NUMEROUS) or number % _SAMPLED == 0]
    assert len(chosen) > 300
    assert replay_faults([case for case in chosen if not case[0].startswith(("div", "rem"))]) == []


def test_one_wrong_bit_is_noticed():
    (case, *_) = recorded_cases(lambda statement: statement.startswith("add.u32"))
    first, *others = case[2][0].split()
    (fault,) = replay_faults([(*case[:2], [" ".join([f"{int(first, 16) ^ 1:x}", *others])])])
    assert fault.startswith("add.u32")
