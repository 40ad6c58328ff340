"""Runs statements that share their operands on a GPU, one row of operands in each thread."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from support.hardware.model import destinations_of, sources_of
from support.hardware.statements import operations_of
from support.kernels import kernel
from support.programs import program_of

from ptxrw.gpu.outcomes import Finished
from ptxrw.ir.symbols import CARRY
from ptxrw.launch import launch_from_json

TARGET, VERSION = "sm_90", "8.5"
BLOCK_SIZE = 64

_PROLOGUE = """
.reg .b64 %in, %out, %word; .reg .b32 %row, %low;
mov.u32 %row, %ctaid.x; mov.u32 %low, %tid.x; mad.lo.u32 %row, %row, {block_size}, %low;
ld.param.u64 %in, [src]; mad.wide.u32 %in, %row, 8, %in;
ld.param.u64 %out, [dst]; mad.wide.u32 %out, %row, 8, %out;
"""


def _load(register, place):
    if register is CARRY:
        return f"ld.global.b32 %low, {place}; add.cc.u32 %low, %low, -1;"
    if register.type.width == 1:
        return f"ld.global.b32 %low, {place}; setp.ne.b32 {register}, %low, 0;"
    return f"ld.global.b{register.type.width} {register}, {place};"


def _store(register, place):
    if register is CARRY:
        return f"addc.u32 %low, 0, 0; st.global.b32 {place}, %low;"
    if register.type.width == 1:
        return f"selp.b32 %low, 1, 0, {register}; st.global.b32 {place}, %low;"
    return f"st.global.b{register.type.width} {place}, {register};"


def harness_body(statements, rows, first_columns):
    """Each operand and each result is a column of 64-bit words. A statement's operands start at its first column."""
    lines, stored = [_PROLOGUE.format(block_size=BLOCK_SIZE)], 0
    for statement, operation, first in zip(statements, operations_of(statements), first_columns, strict=True):
        sources = enumerate(sources_of(operation), first)
        lines += [_load(source, f"[%in+{8 * rows * index}]") for index, source in sources]
        lines.append(statement)
        for destination in destinations_of(operation):
            lines.append(_store(destination, f"[%out+{8 * rows * stored}]"))
            stored += 1
    return "\n".join(lines)


def harness(statements, rows):
    body = harness_body(statements, rows, [0] * len(statements))
    return kernel(body, "u64 src, u64 dst", target=TARGET, version=VERSION)


def results_on(gpu, assembler, statements, operands):
    """For each statement, a column for each register that it writes."""
    rows = len(operands[0])
    counts = [len(operation.writes) for operation in operations_of(statements)]
    with TemporaryDirectory() as folder:
        path = Path(folder, "operands.npy")
        np.save(path, np.concatenate(operands))
        buffers = [{"buffer": "u64", "file": str(path)}, {"buffer": "u64", "count": rows * sum(counts), "fill": 0}]
        launch = launch_from_json({"grid": [rows // BLOCK_SIZE], "block": [BLOCK_SIZE], "args": buffers})
        outcome = gpu.run(program_of(harness(statements, rows)), launch, assembler)
        assert isinstance(outcome, Finished), f"{statements[0]} and others: {outcome}"
        columns = outcome.buffers["arg1"].to_array().reshape(-1, rows)
    return np.split(columns, np.cumsum(counts)[:-1])
