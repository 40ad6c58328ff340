"""Drives the assemblers: counts how often they crash, and runs their code on the GPU."""

import re
from dataclasses import replace
from functools import lru_cache

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.confirmation.verdicts import Agreement, AssemblerRow
from ptxrw.deadline import Deadline
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, GpuFailure, RunOutcome
from ptxrw.gpu.runner import POISON, Gpu
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.launch.differences import Buffers
from ptxrw.rewrite.variants import with_version_at_most
from ptxrw.toolchain import Ptxas

# Between them, every bit of a stale register is seen both set and clear.
POISONS = (POISON, POISON ^ 0xFFFFFFFF, 0xFFFFFFFF)
_NEWEST_VERSION = re.compile(r"Unsupported \.version .*; current version is '(\d+)\.(\d+)'")
TRIES = 30  # a crash that comes one time in five is missed once in a thousand
_SECONDS_FOR_TRIES = 20


class GpuRunner:
    """Runs kernels on the GPU, and lowers `.version` for an assembler that is too old for it."""

    def __init__(self, gpu: Gpu, seconds: float) -> None:
        self._gpu = gpu
        self._seconds = seconds
        self._newest_versions: dict[Ptxas | None, tuple[int, int]] = {}
        self._lowered = lru_cache(maxsize=8)(with_version_at_most)

    def run(self, program: PtxProgram, launch: Launch, assembler: Assembler, poison: int = POISON) -> RunOutcome:
        known = self._newest_versions.get(assembler.ptxas)
        fitted = self._lowered(program, known) if known else program
        outcome = self._gpu.run(fitted, launch, assembler, poison=poison, seconds=self._seconds)
        if isinstance(outcome, Failed) and not known and (newest := newest_version_in(outcome)):
            self._newest_versions[assembler.ptxas] = newest
            return self.run(program, launch, assembler, poison)
        return outcome


class SamplingRunner(GpuRunner):
    """Runs a whole launch where it is asked for some of its blocks, and keeps only the elements that those change."""

    def __init__(self, runner: GpuRunner, whole: Launch, sampled: Buffers) -> None:
        self._runner, self._whole, self._sampled = runner, whole, sampled

    def run(self, program: PtxProgram, launch: Launch, assembler: Assembler, poison: int = POISON) -> RunOutcome:
        return within_sample(self._runner.run(program, self._whole, assembler, poison), self._sampled)


def within_sample(outcome: RunOutcome, sampled: Buffers) -> RunOutcome:
    """Returns the outcome of a whole grid, less the elements that a run of some of its blocks has not changed."""
    if isinstance(outcome, Failed):
        return outcome
    buffers = {name: each.where_changed_in(sampled[name]) for name, each in outcome.buffers.items()}
    return replace(outcome, buffers=buffers)


def unoptimised(assembler: Assembler) -> Assembler:
    return replace(assembler, level=0)


def row_if_not_run(assembler: Assembler, outcome: RunOutcome) -> AssemblerRow | None:
    """Returns the row for code that was not assembled or did not start."""
    if isinstance(outcome, Failed) and outcome.failure is GpuFailure.CRASHED:
        return AssemblerRow(assembler, Agreement.CRASHES, f"for this GPU: {outcome.cause}")
    if isinstance(outcome, Failed) and outcome.failure in (GpuFailure.REFUSED, GpuFailure.NOT_STARTED):
        return AssemblerRow(assembler, Agreement.NOT_RUN, str(outcome))
    return None


def newest_version_in(refusal: Failed) -> tuple[int, int] | None:
    """Returns the newest `.version` that an assembler reads, if that is why it refused a module."""
    found = _NEWEST_VERSION.search(refusal.cause) if refusal.failure is GpuFailure.REFUSED else None
    return None if found is None else (int(found[1]), int(found[2]))


def count_crashes(
    assembler: Assembler, program: PtxProgram, arch: str, tries: int = TRIES, budget: Budget = UNLIMITED
) -> AssemblerRow:
    """Assembles the module repeatedly, which needs no GPU. One that is slow to assemble gets fewer tries."""
    deadline = Deadline.after(_SECONDS_FOR_TRIES)

    def failure() -> Failed | None:
        image = assembler.build(program.source.text, arch, budget)
        return image if isinstance(image, Failed) else None

    results = [failure()]
    if results[0] and (newest := newest_version_in(results[0])):
        program = with_version_at_most(program, newest)
        results = [failure()]
    if results[0] and results[0].failure is GpuFailure.REFUSED:
        return AssemblerRow(assembler, Agreement.NOT_RUN, str(results[0]))
    while len(results) < tries and deadline.seconds_left:
        results.append(failure())
    tried = "1 try" if len(results) == 1 else f"{len(results)} tries"
    if crashes := [failed for failed in results if failed]:
        return AssemblerRow(assembler, Agreement.CRASHES, f"in {len(crashes)} of {tried}: {crashes[0].cause}")
    return AssemblerRow(assembler, Agreement.ASSEMBLES, f"no crash in {tried}")
