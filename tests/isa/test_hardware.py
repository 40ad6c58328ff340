"""Replays the recording that bin/record-hardware made on an sm_90 GPU."""

import numpy as np
import pytest
from support.hardware import model, recording
from support.hardware.statements import operations_of

GROUPS = recording.load()["groups"]


def faults_in(group):
    operands = [recording.from_text(column)[0] for column in group["operands"]]
    statements = list(group["results"])
    for statement, operation in zip(statements, operations_of(statements), strict=True):
        theirs, known = zip(*map(recording.from_text, group["results"][statement]), strict=True)
        ours, differing = model.disagreements(operation, operands, theirs)
        for lane in np.flatnonzero(differing & known[0])[:1]:
            yield model.described(statement, operands, ours, theirs, lane)


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: next(iter(group["results"])).split()[0])
def test_the_evaluator_gives_the_recorded_bits(group):
    assert list(faults_in(group)) == []


def test_one_wrong_bit_is_noticed():
    group = {"operands": ["3f800000 1", "3f800000 1"], "results": {"add.f32 %r0, %r1, %r2;": ["40000000 3"]}}
    assert list(faults_in(group)) == ["add.f32 %r0, %r1, %r2; on 1 1: the GPU gives 3, the evaluator 2"]
