"""Keeps kernels that only share the work out differently from being called different.

That can happen in two ways: when only some blocks have run, and when both kernels get one launch that nobody gave.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ptxrw.errors import InputError
from ptxrw.ir.effects import Effect
from ptxrw.launch import Buffer, Dimensions, Launch
from ptxrw.launch.model import with_buffers
from ptxrw.proof.counterexample.candidates import Admission, changed
from ptxrw.proof.counterexample.endings import thinned
from ptxrw.proof.counterexample.evidence import Evidence
from ptxrw.proof.problem import Side
from ptxrw.sanitizer.execution import Cell
from ptxrw.undecided import Cause, UndecidedError

_NEEDS_A_LAUNCH = "the kernels share the work out differently among their threads, so a launch is needed for each"
_MEETING = Effect.SYNCHRONISES | Effect.EXCHANGES
_MOST_COMPARED = 32  # elements of one output
_ROOMY_BUFFER = 1 << 30
_ROWS = tuple(Dimensions(size) for size in (32, 64, 128, 256, 512, 1024))
_TILES = tuple(Dimensions(*sides) for sides in ((8, 8), (16, 16), (32, 8), (32, 32)))


def beyond_mending(evidence: Evidence, cells: list[Cell]) -> list[Cell]:
    """Of a run of some blocks: the cells that both sides have stored to. Another block could only race with that."""
    if evidence.second.plain.fault:
        return cells
    kept = [cell for cell in cells if all(evidence.writers(cell))]
    if not kept or any(traffic.has_atomics for traffic in evidence.traffic):
        raise UndecidedError(f"the sides differ at {cells[0]} after some blocks, and the grid is too large to run all")
    return kept


def whatever_the_sharing(evidence: Evidence, cells: list[Cell]) -> list[Cell]:
    """With no launch given: the cells that no better launch is likely to mend. Raises `UndecidedError` for none."""
    has_faulted = evidence.second.plain.fault is not None
    whole = evidence.on(changed(evidence.candidate, _roomy)) if has_faulted else evidence
    if _writers_differ(whole):
        cells = [cell for cell in cells if all(evidence.writers(cell))]
        if not (cells or whole.second.plain.fault):
            raise UndecidedError(_NEEDS_A_LAUNCH, kind=Cause.NEEDS_INPUT)
    elif _teamwork(evidence.problem.first) == _teamwork(evidence.problem.second):
        return cells
    if any(map(_agrees, _in_other_blocks(whole))):
        raise UndecidedError(_NEEDS_A_LAUNCH, kind=Cause.NEEDS_INPUT)
    return cells


def _teamwork(side: Side) -> tuple[Counter[str], list[int]]:
    """How its threads meet, and its shared memory. Where that differs, each side may count on a block of its own."""
    helpers = (
        side.program.routines[name] for name in side.program.routines if side.program.functions[name].kind != "entry"
    )
    operations = (operation for routine in (side.kernel, *helpers) for operation in routine.operations)
    meetings = Counter(each.opcode for each in operations if each.effects & _MEETING or each.opcode in ("atom", "red"))
    variables = (*side.program.variables.values(), *side.kernel.variables)
    return meetings, sorted(variable.size or 0 for variable in variables if variable.space == "shared")


def _roomy(launch: Launch) -> Launch:
    def grown(name: str, buffer: Buffer) -> Buffer:
        return replace(buffer, count=max(buffer.count, _ROOMY_BUFFER // buffer.type.size))

    return with_buffers(launch, grown)


def _common_cells(evidence: Evidence) -> Iterator[Cell]:
    for output in evidence.outputs:
        first, second = (traffic.written(output.name, output.type.size) for traffic in evidence.traffic)
        yield from (Cell(output, index) for index in thinned(np.intersect1d(first, second), _MOST_COMPARED).tolist())


def _writers_differ(evidence: Evidence) -> bool:
    writers = map(evidence.writers, _common_cells(evidence))
    return any(first and second and first.thread != second.thread for first, second in writers)


def _in_other_blocks(evidence: Evidence) -> Iterator[Evidence]:
    launch, admission = evidence.candidate.first, Admission(evidence.problem)
    roomy = changed(evidence.candidate, _roomy)
    for block in _TILES if launch.block.y > 1 else _ROWS:
        candidate = changed(roomy, partial(replace, block=block))
        if block != launch.block and admission.broken_by(candidate.first) is None:
            try:
                yield evidence.on(candidate)
            except InputError:  # a kernel's directives forbid that shape
                continue


def _agrees(evidence: Evidence) -> bool:
    """Whether the sides have both stored somewhere, and agree wherever they have."""
    if evidence.first.plain.fault or evidence.second.plain.fault:
        return False
    return any(_common_cells(evidence)) and not any(all(evidence.writers(cell)) for cell in evidence.cells)
