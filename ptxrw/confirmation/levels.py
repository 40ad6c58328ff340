"""Holds assemblers against each other, for a kernel that the executor cannot run.

Nothing then shows that the kernel is free of undefined values and races, so a difference blames nobody.
"""

from collections.abc import Sequence
from dataclasses import replace

from ptxrw.confirmation.assembler_check import differing_row
from ptxrw.confirmation.bench import POISONS, GpuRunner, unoptimised, unrun_row
from ptxrw.confirmation.differences import NOTHING_WRITTEN, Buffers, differences, has_changes
from ptxrw.confirmation.variants import pinned
from ptxrw.confirmation.verdicts import Agreement, Judgement, Row
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, RunOutcome
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch


def compare_levels(bench: GpuRunner, program: PtxProgram, launch: Launch, assemblers: Sequence[Assembler]) -> Judgement:
    """The standard is the first assembler at -O0."""
    standard, program = unoptimised(assemblers[0]), pinned(program) or program
    first = bench.run(program, launch, standard)
    if isinstance(first, Failed):
        row = unrun_row(standard, first) or Row(standard, Agreement.DIFFERS, str(first))
        return Judgement((row,), doubt=f"with {standard}, {first}")
    rows = [row_against(first.buffers, each, bench.run(program, launch, each, POISONS[1])) for each in assemblers]
    again = row_against(first.buffers, standard, bench.run(program, launch, standard, POISONS[2]))
    if again.conduct is not Agreement.AGREES:
        return Judgement(tuple(rows), doubt=f"two runs with {standard} differ from each other: {again.detail}")
    rows = [
        replace(row, detail=f"{row.detail}, against {standard}") if row.conduct is Agreement.DIFFERS else row
        for row in rows
    ]
    return Judgement(tuple(rows), doubt=None if has_changes(first.buffers) else NOTHING_WRITTEN)


def row_against(expected: Buffers, assembler: Assembler, outcome: RunOutcome) -> Row:
    """Says what is seen, and blames nobody."""
    if isinstance(outcome, Failed):
        return unrun_row(assembler, outcome) or Row(assembler, Agreement.DIFFERS, str(outcome))
    found = differences(expected, outcome.buffers)
    return differing_row(assembler, Agreement.DIFFERS, found) if found else Row(assembler, Agreement.AGREES)
