"""The integer instructions give the bits that an sm_90 GPU gave for the PTX that they are assembled from."""

import re

from support.hardware.assembled import recorded_cases, replay_faults

_FLOAT = re.compile(r"f16|f32|f64|e4m3|e5m2")
_NUMEROUS = ("v", "set", "cvt")
_SAMPLED = 23  # of those, one in so many


def test_integer_machine_code_gives_the_recorded_bits_and_a_planted_fault_shows():
    cases = recorded_cases(lambda statement: not _FLOAT.search(statement))
    chosen = [case for number, case in enumerate(cases) if not case[0].startswith(_NUMEROUS) or number % _SAMPLED == 0]
    assert len(chosen) > 300
    statement, operands, (results,) = next(case for case in chosen if case[0].startswith("add.u32"))
    first, *others = results.split()
    planted = (statement, operands, [" ".join([f"{int(first, 16) ^ 1:x}", *others])])
    faults = replay_faults([*(case for case in chosen if not case[0].startswith(("div", "rem"))), planted])
    assert [fault.partition(" on ")[0] for fault in faults] == [statement]
