"""Replays recorded statements as machine code: assembles many into one cubin, and runs that on the CPU."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from support.hardware import recording
from support.hardware.device import BLOCK_SIZE, harness_body
from support.hardware.statements import operations_of
from support.kernels import kernel
from support.machine_code import machine_program

from ptxrw.launch import launch_from_json
from ptxrw.machine.grid import run_grid
from ptxrw.machine.settings import Settings

ROWS = 192


def recorded_cases(wanted):
    """Returns each statement that passes the test, with its operands' columns and its results' columns as text."""
    groups = recording.load()["groups"]
    return [
        (statement, group["operands"], results)
        for group in groups
        for statement, results in group["results"].items()
        if wanted(statement)
    ]


def replay_faults(cases, level=3, target="sm_90"):
    """Describes each case whose machine code does not give the recorded bits, whatever the undefined ones are."""
    operations = operations_of([statement for statement, _, _ in cases])
    starts = dict.fromkeys(tuple(operands) for _, operands, _ in cases)
    columns = []
    for operands in starts:
        starts[operands] = len(columns)
        columns += (recording.from_text(column)[0] for column in operands)
    body = harness_body([case[0] for case in cases], ROWS, [starts[tuple(case[1])] for case in cases])
    program = machine_program(kernel(body, "u64 src, u64 dst", target=target, version="8.8"), level)
    with TemporaryDirectory() as folder:
        np.save(path := Path(folder, "operands.npy"), np.concatenate(columns))
        count = ROWS * sum(len(operation.writes) for operation in operations)
        buffers = [{"buffer": "u64", "file": str(path)}, {"buffer": "u64", "count": count, "fill": 0}]
        launch = launch_from_json({"grid": [ROWS // BLOCK_SIZE], "block": [BLOCK_SIZE], "args": buffers})
        run = run_grid(program, launch, Settings(junk=1))
        assert run.fault is None, str(run.fault)
        computed = iter(run.buffers["arg1"].read().view(np.uint64).reshape(-1, ROWS))
    faults = []
    for statement, operands, results in cases:
        for (theirs, known), ours in zip(map(recording.from_text, results), computed, strict=False):
            for row in np.flatnonzero((ours != theirs) & known)[:1]:
                given = " ".join(column.split()[row] for column in operands)
                faults.append(f"{statement} on {given}: the GPU gives {theirs[row]:x}, its machine code {ours[row]:x}")
    return faults
