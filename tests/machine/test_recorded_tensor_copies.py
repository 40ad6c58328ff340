"""Replays the recording that bin/record-tensor-copies made on an sm_90 GPU."""

import numpy as np
import pytest
from support.hardware.tensor_copies import RECORDING, cases, changes_in
from support.hardware.tensor_layouts import layouts

from ptxrw.launch.tensor_maps import violations
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.grid import buffers_after, run_grid

CASES = cases()


@pytest.fixture(scope="module")
def recorded():
    with np.load(RECORDING) as archive:
        return dict(archive)


@pytest.mark.parametrize("name", CASES)
def test_a_copy_leaves_the_recorded_bytes_or_faults_as_on_the_gpu(recorded, name):
    launch = CASES[name].launch
    run = run_grid(CASES[name].program, launch)
    assert (run.fault and run.fault.kind) == (None if len(recorded[name]) else FaultKind.TENSOR_COPY)
    assert run.fault or np.flatnonzero(changes_in(buffers_after(run, launch)) != recorded[name]).tolist() == []


def test_a_map_is_refused_exactly_where_the_driver_refuses_it(recorded):
    answers = zip(layouts(), recorded["accepted"], strict=True)
    assert [layout for layout, is_accepted in answers if any(violations(layout)) == is_accepted] == []
