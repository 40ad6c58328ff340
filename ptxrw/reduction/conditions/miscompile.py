"""`--miscompile`: the kernel has no fault of its own, and the judge of `confirm` blames the assembler.

Candidates are screened on the CPU and assembled side by side. The GPU takes them one at a time, since each needs the
registers as they were dirtied for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from ptxrw.deadline import NEVER, Deadline
from ptxrw.gpu.blame.bench import unoptimised
from ptxrw.gpu.blame.differences import Buffers, Difference, differences, has_changes, narrowed
from ptxrw.gpu.blame.examination import STEP_LIMIT
from ptxrw.gpu.blame.judge import Judge
from ptxrw.gpu.blame.leeway import Leeway
from ptxrw.gpu.blame.reference import Reference
from ptxrw.gpu.blame.verdicts import Blame, Judgement, Row
from ptxrw.gpu.images import Assembler, architecture
from ptxrw.gpu.outcomes import Failed, Failure, Finished, RunOutcome
from ptxrw.gpu.runner import Gpu
from ptxrw.launch import Launch
from ptxrw.reduction.conditions import Allowance, ConditionError, Evidence, Remainder
from ptxrw.reduction.conditions.screening import Screen
from ptxrw.reduction.scripts import miscompile_script
from ptxrw.reduction.specimen import Specimen

Elsewhere: TypeAlias = Callable[[Callable[[], Buffers | None]], Buffers | None]
"""Runs a picklable task, in another process if there is one to spare."""


@dataclass(frozen=True, slots=True)
class _Prebuilt(Assembler):
    """An assembler that has built one module already."""

    text: str = ""
    image: bytes = b""

    def build(self, text: str, arch: str, deadline: Deadline) -> bytes | Failed:
        return self.image if text == self.text else Assembler.build(self, text, arch, deadline)


@dataclass(frozen=True, slots=True)
class _Showing:
    """A miscompile on the GPU, beside the same kernel at -O0."""

    row: Row
    expected: Buffers
    outcome: RunOutcome
    control: RunOutcome

    @property
    def failure(self) -> Failure | None:
        return self.outcome.failure if isinstance(self.outcome, Failed) else None

    @property
    def is_right_unoptimised(self) -> bool:
        return isinstance(self.control, Finished) and not differences(self.expected, self.control.buffers)


class Miscompile:
    def __init__(self, gpu: Gpu, assembler: Assembler, deadline: Deadline, elsewhere: Elsewhere) -> None:
        self._gpu = gpu
        self._assembler = assembler
        self._deadline = deadline
        self._elsewhere = elsewhere
        self._screen = Screen()
        self._failure: Failure | None = None
        self._is_right_unoptimised = False

    def study(self, specimen: Specimen, deadline: Deadline) -> Evidence:
        launch = _launch_of(specimen)
        judgement = self._judge(specimen)
        if judgement.blame is not Blame.MISCOMPILE:
            raise ConditionError(f"{self._assembler} is not shown to miscompile it: {_acquittal(judgement)}")
        reference = Reference(specimen.program, launch, deadline, STEP_LIMIT)
        outcome = self._gpu.run(specimen.program, launch, self._assembler)
        showing = self._showing(specimen, judgement, reference.plain.buffers, outcome)
        self._screen = Screen.fitted_to(reference)
        self._failure, self._is_right_unoptimised = showing.failure, showing.is_right_unoptimised
        return self._evidence(specimen, showing)

    def examine(self, candidate: Specimen, allowance: Allowance) -> Remainder | None:
        allowance.check()
        screening = partial(self._screen.results_of, candidate.text, _launch_of(candidate), allowance.deadline)
        if (expected := self._elsewhere(screening)) is None or not (has_changes(expected) or self._failure):
            return None
        allowance.check()
        image = self._assembler.build(candidate.text, self._arch_of(candidate), allowance.deadline)
        if isinstance(image, Failed):
            return None
        prebuilt = _Prebuilt(self._assembler.ptxas, self._assembler.level, candidate.text, image)
        return partial(self._launched, candidate, prebuilt, expected)

    def _launched(self, candidate: Specimen, assembler: Assembler, expected: Buffers) -> Evidence | None:
        """Most candidates simply agree with the CPU, which takes one run to see. The judge gets the others."""
        outcome = self._gpu.run(candidate.program, _launch_of(candidate), assembler)
        if isinstance(outcome, Finished) and not differences(expected, outcome.buffers):
            return None
        if (judgement := self._judge(candidate)).blame is not Blame.MISCOMPILE:
            return None
        showing = self._showing(candidate, judgement, expected, outcome)
        is_alike = showing.failure is self._failure and showing.is_right_unoptimised >= self._is_right_unoptimised
        return self._evidence(candidate, showing) if is_alike else None

    def _judge(self, specimen: Specimen) -> Judgement:
        judge = Judge(self._gpu, [self._assembler], self._deadline, quick=True, step_limit=self._screen.step_limit)
        return judge.judge(specimen.program, _launch_of(specimen))

    def _showing(self, specimen: Specimen, judgement: Judgement, expected: Buffers, outcome: RunOutcome) -> _Showing:
        control = self._gpu.run(specimen.program, _launch_of(specimen), unoptimised(self._assembler))
        return _Showing(judgement.rows[0], expected, outcome, control)

    def _arch_of(self, specimen: Specimen) -> str:
        return architecture(specimen.program, self._gpu.device)

    def _evidence(self, specimen: Specimen, showing: _Showing) -> Evidence:
        assembler, arch = self._assembler, self._arch_of(specimen)
        examples = [
            f"{buffer.name}[{example.index}] is {buffer.show(example.actual)}, not {buffer.show(example.expected)}"
            for buffer in showing.row.buffers
            for example in buffer.examples
        ]
        control = ", as it does at -O0" if showing.is_right_unoptimised else ""
        return Evidence(
            title=f"{assembler} miscompiles a kernel for {arch}",
            expected=f"the kernel ends with the results that the PTX ISA gives it{control}. On a CPU, under this "
            "launch, it shows no race and no bad access, and no undefined value reaches its results.",
            seen=f"{showing.row.detail} came out wrong: {'; '.join(examples)}."
            if examples
            else f"{showing.row.detail}.",
            versions={"assembler": str(assembler), "GPU": str(self._gpu.device)},
            recipe="run `python3 reproduce.py`, which needs cuda-python and numpy."
            + (" It takes the ptxas that `PTXAS` names, or else the one on the path." if assembler.ptxas else ""),
            files=lambda: miscompile_script(
                specimen.program, _launch_of(specimen), assembler, arch, _telling_elements(specimen, showing)
            ),
        )


def _launch_of(specimen: Specimen) -> Launch:
    assert specimen.launch is not None
    return specimen.launch


def _telling_elements(specimen: Specimen, showing: _Showing) -> list[Difference]:
    """The wrong ones. A script compares bits, so those that are right to the bit at -O0 serve it best."""
    if isinstance(showing.outcome, Failed):
        return []
    reference = Reference(specimen.program, _launch_of(specimen), NEVER, STEP_LIMIT)
    wrong, control = Leeway(reference).weigh(showing.outcome.buffers).unexplained, showing.control
    if isinstance(control, Failed):
        return wrong
    return (
        narrowed(wrong, lambda each: control.buffers[each.name].at(each.indices) == each.expected.at(each.indices))
        or wrong
    )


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
