"""`--miscompile`: the kernel has no fault of its own, and the judge of `confirm` blames the assembler.

Candidates are screened on the CPU and assembled side by side. The GPU takes them one at a time, since each needs the
registers as they were dirtied for it.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ptxrw.budget import Budget
from ptxrw.confirmation.differences import Buffers, has_changes
from ptxrw.confirmation.judge import MiscompileDetector
from ptxrw.confirmation.leeway import Leeway
from ptxrw.confirmation.verdicts import Blame, Judgement, Row
from ptxrw.gpu.images import Assembler, architecture
from ptxrw.gpu.outcomes import Failed
from ptxrw.gpu.runner import Gpu
from ptxrw.launch import Launch
from ptxrw.records import record
from ptxrw.reduction.conditions import Allowance, ConditionError, Remainder, Reproduction
from ptxrw.reduction.conditions.screening import Screen
from ptxrw.reduction.conditions.showing import Manner, Showing
from ptxrw.reduction.scripts import CHOICE_OF_PTXAS, miscompile_script
from ptxrw.reduction.specimen import Specimen

Elsewhere: TypeAlias = Callable[[Callable[[], Buffers | None]], Buffers | None]
"""Runs a picklable task, in another process if there is one to spare."""


@record
class _Prebuilt(Assembler):
    """An assembler that has built one module already, at the level that it had then."""

    request: tuple[str, int] = ("", 0)
    image: bytes = b""

    def build(self, text: str, arch: str, budget: Budget) -> bytes | Failed:
        return self.image if (text, self.level) == self.request else Assembler.build(self, text, arch, budget)


class Miscompile:
    def __init__(self, gpu: Gpu, assembler: Assembler, budget: Budget, elsewhere: Elsewhere) -> None:
        self._gpu = gpu
        self._assembler = assembler
        self._budget = budget
        self._elsewhere = elsewhere
        self._screen = Screen()
        self._manner = Manner()

    def study(self, specimen: Specimen, budget: Budget) -> Reproduction:
        judge = self._judge(self._assembler)
        examination = judge.examine(specimen.program, _launch_of(specimen))
        if (judgement := judge.hear(examination)).blame is not Blame.MISCOMPILE:
            raise ConditionError(f"{self._assembler} is not shown to miscompile it: {_acquittal(judgement)}")
        reference = examination.reference
        showing = Showing(self._gpu, self._assembler, reference.program, reference.launch, reference.plain.buffers)
        if showing.is_right:
            raise ConditionError(f"{self._assembler} miscompiles it, but that shows only in some runs")
        depends_on_poison = showing.depends_on_poison and not Leeway(reference).is_unordered
        self._manner = Manner(showing.failure, depends_on_poison, showing.is_right_unoptimised)
        self._screen = Screen.fitted_to(reference)
        return _evidence(showing, judgement.rows[0])

    def examine(self, candidate: Specimen, allowance: Allowance) -> Remainder | None:
        text, launch, level = candidate.text, _launch_of(candidate), self._assembler.level
        allowance.check()
        expected = self._elsewhere(partial(self._screen.results_of, text, launch, allowance.budget))
        if expected is None or not (has_changes(expected) or self._manner.failure):
            return None
        allowance.check()
        image = self._assembler.build(text, architecture(candidate.program, self._gpu.device), allowance.budget)
        if isinstance(image, Failed):
            return None
        prebuilt = _Prebuilt(self._assembler.ptxas, level, (text, level), image)
        return partial(self._launched, Showing(self._gpu, prebuilt, candidate.program, launch, expected))

    def _launched(self, showing: Showing) -> Reproduction | None:
        """Most candidates simply agree with the CPU, which takes one run to see. The judge gets the others."""
        if not self._manner.is_kept_in(showing):
            return None
        judgement = self._judge(showing.assembler).judge(showing.program, showing.launch)
        return _evidence(showing, judgement.rows[0]) if judgement.blame is Blame.MISCOMPILE else None

    def _judge(self, assembler: Assembler) -> MiscompileDetector:
        return MiscompileDetector(self._gpu, [assembler], self._budget, quick=True, step_limit=self._screen.step_limit)


def _launch_of(specimen: Specimen) -> Launch:
    assert specimen.launch is not None
    return specimen.launch


def _evidence(showing: Showing, row: Row) -> Reproduction:
    assembler, program, device = showing.assembler, showing.program, showing.gpu.device
    arch = architecture(program, device)
    control = ", as it does at -O0" if showing.is_right_unoptimised else ""
    return Reproduction(
        title=f"{assembler} miscompiles a kernel for {arch}",
        expected=f"the kernel ends with the results that the PTX ISA gives it{control}. On a CPU, under this launch, "
        "it shows no race and no bad access, and no undefined value reaches its results.",
        seen=_seen(showing, row),
        versions={"assembler": str(assembler), "GPU": str(device)},
        recipe="run `python3 reproduce.py`, which needs cuda-python and numpy."
        + (f" {CHOICE_OF_PTXAS}" if assembler.ptxas else ""),
        files=lambda: miscompile_script(program, showing.launch, assembler, arch, showing.telling_elements()),
    )


def _seen(showing: Showing, row: Row) -> str:
    examples = "; ".join(
        f"{buffer.name}[{example.index}] is {buffer.show(example.actual)}, not {buffer.show(example.expected)}"
        for buffer in row.buffers
        for example in buffer.examples
    )
    poison = (
        " Other bits left in the registers by an earlier kernel gave other results."
        if showing.depends_on_poison
        else ""
    )
    return f"{row.detail} came out wrong: {examples}.{poison}" if examples else f"{row.detail}."


def _acquittal(judgement: Judgement) -> str:
    if judgement.own_fault:
        return f"the PTX is at fault ({judgement.own_fault})"
    if judgement.without_executor:
        return f"the CPU cannot run it ({judgement.without_executor}); --test takes a comparison of your own"
    if judgement.blame is Blame.CRASH:
        return "the assembler crashes, which --crash reduces"
    if judgement.blame is Blame.NOBODY:
        return "the GPU agrees with the CPU"
    return judgement.doubt or judgement.rows[0].detail
