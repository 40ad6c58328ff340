"""Runs kernels on the GPU for a judge."""

from dataclasses import replace
from functools import lru_cache

from ptxrw.confirmation.variants import lowered, newest_version_in
from ptxrw.confirmation.verdicts import Agreement, Row
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, GpuFailure, RunOutcome
from ptxrw.gpu.runner import POISON, Gpu
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.toolchain import Ptxas

# Between them, every bit of a stale register is seen both set and clear.
POISONS = (POISON, POISON ^ 0xFFFFFFFF, 0xFFFFFFFF)


class GpuRunner:
    """Lowers `.version` for an assembler that is too old for it."""

    def __init__(self, gpu: Gpu, seconds: float) -> None:
        self._gpu = gpu
        self._seconds = seconds
        self._newest_versions: dict[Ptxas | None, tuple[int, int]] = {}
        self._lowered = lru_cache(maxsize=8)(lowered)

    def run(self, program: PtxProgram, launch: Launch, assembler: Assembler, poison: int = POISON) -> RunOutcome:
        known = self._newest_versions.get(assembler.ptxas)
        fitted = self._lowered(program, known) if known else program
        outcome = self._gpu.run(fitted, launch, assembler, poison=poison, seconds=self._seconds)
        if isinstance(outcome, Failed) and not known and (newest := newest_version_in(outcome)):
            self._newest_versions[assembler.ptxas] = newest
            return self.run(program, launch, assembler, poison)
        return outcome


def unoptimised(assembler: Assembler) -> Assembler:
    return replace(assembler, level=0)


def unrun_row(assembler: Assembler, outcome: RunOutcome) -> Row | None:
    """The row for code that never came to run."""
    if isinstance(outcome, Failed) and outcome.failure is GpuFailure.CRASHED:
        return Row(assembler, Agreement.CRASHES, f"for this GPU: {outcome.cause}")
    if isinstance(outcome, Failed) and outcome.failure in (GpuFailure.REFUSED, GpuFailure.NOT_STARTED):
        return Row(assembler, Agreement.NOT_RUN, str(outcome))
    return None
