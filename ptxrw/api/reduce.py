"""`ptxrw reduce`."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock

from ptxrw.api.artefacts import flags_for, provenance_of, ptxas_for
from ptxrw.api.calls import KernelCall, launch_for, module_of
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.api.workers import Workers
from ptxrw.budget import Budget
from ptxrw.deadline import Deadline
from ptxrw.errors import InputError, UsageError
from ptxrw.gpu.images import Assembler, architecture
from ptxrw.gpu.runner import Gpu
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.launch.reading import LaunchInput, as_launch
from ptxrw.records import record
from ptxrw.reduction.conditions import Condition, ConditionError, Reproduction
from ptxrw.reduction.conditions.command import Command
from ptxrw.reduction.conditions.crash import Crash
from ptxrw.reduction.conditions.miscompile import CpuResults, Miscompile, Offload
from ptxrw.reduction.report import ReportFolder, data_files
from ptxrw.reduction.search import Reducer, ReductionState
from ptxrw.reduction.start import initial_testcase, launches_to_try, with_supported_version
from ptxrw.reduction.testcase import TestCase
from ptxrw.rewrite.variants import without_fusion
from ptxrw.syntax.parser import parse
from ptxrw.toolchain import find_ptxas, require_ptxas
from ptxrw.undecided import OutOfBudgetError
from ptxrw.version import __version__

# A candidate that takes far longer than the original did is taken to hang.
_ALLOWED_SLOWDOWN = 10
_SECONDS_OF_GRACE = 10


@record
class Reduction:
    original: TestCase
    reduced: TestCase
    evidence: Reproduction
    candidates: int  # how many were checked
    seconds: float
    files: Sequence[Path]
    is_complete: bool  # False if the time limit ended it


def reduce(
    ptx: PtxInput | KernelCall,
    output: str | os.PathLike[str],
    *,
    crash: bool = False,
    miscompile: bool = False,
    test: str | None = None,
    launch: LaunchInput | None = None,
    kernel: str | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    jit: bool = False,
    level: int | None = None,
    target: str | None = None,
    ptxas_options: Sequence[str] = (),
    jobs: int = 1,
    timeout: float | None = None,
    candidate_timeout: float | None = None,
    on_step: Callable[[ReductionState], None] = lambda _: None,
) -> Reduction:
    """Shrinks a module while ptxas crashes on it, while it is miscompiled, or while the shell command `test` succeeds.

    The folder `output` always holds the best so far, and gets its report however the search ends.
    Raises `InputError` if the module does not meet the condition to begin with.
    """
    request = _Request(crash, miscompile, test, kernel, ptxas, jit, level, target, ptxas_options, jobs)
    ptx, launch = module_of(ptx), launch if crash else launch_for(ptx, launch)
    request.check(has_launch=launch is not None)
    budget, began = Deadline.after(timeout), time.monotonic()
    program = bind(parse(as_source(ptx, target)))
    given = None if launch is None else as_launch(launch, kernel)
    folder = ReportFolder(Path(output), _inputs(program, launch, given))
    with ExitStack() as resources:
        condition, originals = request.set_up(program, given, budget, resources)
        start, seconds = _first_to_meet(condition, originals, budget, program.source.path)
        candidate_seconds = candidate_timeout or _ALLOWED_SLOWDOWN * seconds + _SECONDS_OF_GRACE
        search = Reducer(start, condition, jobs=jobs, budget=budget, candidate_seconds=candidate_seconds)
        is_complete, files = _shrink(search, folder, on_step)
    end = search.state
    return Reduction(start.best, end.best, end.evidence, end.tried, time.monotonic() - began, files, is_complete)


@record
class _Request:
    """The options that choose the condition."""

    crash: bool
    miscompile: bool
    test: str | None
    kernel: str | None
    ptxas: str | os.PathLike[str] | None
    jit: bool
    level: int | None
    target: str | None
    ptxas_options: Sequence[str]
    jobs: int

    def check(self, *, has_launch: bool) -> None:
        mistakes = {
            "give one of --crash, --miscompile and --test": self.crash + self.miscompile + (self.test is not None) != 1,
            "--test needs a command": self.test is not None and not self.test.strip(),
            "--crash runs no kernel, so it takes no --launch": self.crash and has_launch,
            "--kernel needs --miscompile or --launch": self.kernel and not (self.miscompile or has_launch),
            "--jit needs --miscompile": self.jit and not self.miscompile,
            "--jit and --ptxas each choose the assembler; give one of them": self.jit and self.ptxas is not None,
            "--ptxas-option needs --crash or --miscompile": self.ptxas_options and self.test is not None,
        }
        for message, is_made in mistakes.items():
            if is_made:
                raise UsageError(message)

    def set_up(
        self, program: PtxProgram, launch: Launch | None, budget: Budget, resources: ExitStack
    ) -> tuple[Condition, Iterable[TestCase]]:
        """Returns the condition and the initial cases. The first case that meets the condition is reduced."""
        if self.test is not None:
            return Command(self.test, find_ptxas(self.ptxas)), [initial_testcase(program, launch)]
        source = program.source
        found = None if self.jit else ptxas_for(source, self.ptxas)
        if self.crash:
            ptxas, arch = found or require_ptxas(), self.target or (*provenance_of(source).archs, program.target)[0]
            flags = flags_for(source, ptxas, self.ptxas_options, self.level)
            fitted = with_supported_version(Assembler(ptxas, 0), program, arch, budget)
            return Crash(ptxas, arch, flags.effective_level, flags.words), [initial_testcase(fitted)]
        flags = flags_for(source, found, self.ptxas_options, self.level)
        assembler = Assembler(found, flags.effective_level, flags.words)
        gpu, workers = resources.enter_context(Gpu(budget)), resources.enter_context(Workers(self.jobs))
        # With fusion forbidden, the report's script can compare bits.
        fitted = with_supported_version(
            assembler, without_fusion(program) or program, architecture(program, gpu.device), budget
        )
        originals = (initial_testcase(fitted, each) for each in launches_to_try(program, self.kernel, launch, budget))
        return Miscompile(gpu, assembler, budget, _shared_between_threads(workers)), originals


def _inputs(program: PtxProgram, launch: LaunchInput | None, given: Launch | None) -> Iterator[Path]:
    yield Path(program.source.path)
    if isinstance(launch, str | os.PathLike):
        yield Path(launch)
    if given is not None:
        yield from data_files(given)


def _shared_between_threads(workers: Workers) -> Offload:
    """Lets several threads share the workers."""
    lock = Lock()

    def offload(task: Callable[[], CpuResults | None]) -> CpuResults | None:
        with lock:
            wait = workers.start(task, "a candidate")
        return wait()

    workers.start(int, "")  # a task that stays alone is kept in this process, where it would run beside the search
    return offload


def _first_to_meet(
    condition: Condition, originals: Iterable[TestCase], budget: Budget, path: str
) -> tuple[ReductionState, float]:
    """Returns the first case that meets the condition, and the seconds that its calibration took."""
    causes = []
    for original in originals:
        began = time.monotonic()
        try:
            return ReductionState(original, condition.calibrate(original, budget)), time.monotonic() - began
        except ConditionError as error:
            causes.append(str(error))
    raise InputError(path, f"nothing to reduce: {causes[0]}")


def _shrink(
    search: Reducer, folder: ReportFolder, on_step: Callable[[ReductionState], None]
) -> tuple[bool, list[Path]]:
    """Runs the search, and returns whether it completed and the files that it wrote."""

    def keep(state: ReductionState) -> None:
        folder.keep(state.best)
        on_step(state)

    is_complete = False
    try:
        with suppress(OutOfBudgetError):
            search.run(keep)
            is_complete = True
    finally:
        best, evidence = search.state.best, search.state.evidence
        versions = {**evidence.versions, "reduced by": f"ptxrw {__version__}"}
        files = folder.finish(best, replace(evidence, versions=versions))
    return is_complete, files
