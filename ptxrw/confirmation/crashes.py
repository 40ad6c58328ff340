"""Counts how often an assembler dies on a module. This needs no GPU."""

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.confirmation.variants import lowered, newest_version_in
from ptxrw.confirmation.verdicts import Agreement, Row
from ptxrw.deadline import Deadline
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, GpuFailure
from ptxrw.isa.program import PtxProgram

TRIES = 30  # a crash that comes one time in five is missed once in a thousand
_SECONDS_FOR_TRIES = 20


def count_crashes(
    assembler: Assembler, program: PtxProgram, arch: str, tries: int = TRIES, budget: Budget = UNLIMITED
) -> Row:
    """A module that is slow to assemble gets fewer tries."""
    patience = Deadline.after(_SECONDS_FOR_TRIES)

    def failure() -> Failed | None:
        image = assembler.build(program.source.text, arch, budget)
        return image if isinstance(image, Failed) else None

    results = [failure()]
    if results[0] and (newest := newest_version_in(results[0])):
        program = lowered(program, newest)
        results = [failure()]
    if results[0] and results[0].failure is GpuFailure.REFUSED:
        return Row(assembler, Agreement.NOT_RUN, str(results[0]))
    while len(results) < tries and patience.seconds_left:
        results.append(failure())
    tried = "1 try" if len(results) == 1 else f"{len(results)} tries"
    if crashes := [failed for failed in results if failed]:
        return Row(assembler, Agreement.CRASHES, f"in {len(crashes)} of {tried}: {crashes[0].cause}")
    return Row(assembler, Agreement.ASSEMBLES, f"no crash in {tried}")
