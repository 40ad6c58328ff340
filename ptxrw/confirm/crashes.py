"""Counts how often an assembler dies on a module. This needs no GPU."""

from ptxrw.confirm.variants import lowered, newest_version_in
from ptxrw.confirm.verdicts import Agreement, Row
from ptxrw.deadline import NEVER, Deadline
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.outcomes import Failed, GpuFailure
from ptxrw.isa.program import Program

TRIES = 30  # a crash that comes one time in five is missed once in a thousand
_SECONDS_FOR_TRIES = 20


def count_crashes(
    assembler: Assembler, program: Program, arch: str, tries: int = TRIES, deadline: Deadline = NEVER
) -> Row:
    """A module that is slow to assemble gets fewer tries."""
    patience = Deadline.after(_SECONDS_FOR_TRIES)

    def failure() -> Failed | None:
        image = assembler.build(program.source.text, arch, deadline)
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
