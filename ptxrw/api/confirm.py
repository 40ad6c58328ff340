"""`ptxrw confirm`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Literal

from ptxrw.api.artefacts import flags_for, ptxas_for
from ptxrw.api.calls import KernelCall, launches_of, module_of, named_apart
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.budget import Budget
from ptxrw.confirmation.assemblers import TRIES
from ptxrw.confirmation.confirmation import Confirmation, KernelTester, KernelUnderTest
from ptxrw.confirmation.matching import load_expected, match_arrays, match_kernels
from ptxrw.confirmation.verdicts import KernelReport, KernelResults
from ptxrw.deadline import Deadline
from ptxrw.errors import UnavailableError, UsageError
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.runner import Gpu
from ptxrw.inputs.triton import with_triton_metadata
from ptxrw.isa.binding import bind
from ptxrw.launch.comparison import EXACT, Tolerance
from ptxrw.launch.reading import LaunchInput, as_launch, listed_launches
from ptxrw.machine.kernels import kernel_named
from ptxrw.syntax.parser import parse
from ptxrw.syntax.source import Source
from ptxrw.toolchain import find_ptxas


def confirm(
    ptx: PtxInput | KernelCall,
    other: PtxInput | KernelCall | None = None,
    *,
    launches: LaunchInput | Sequence[LaunchInput] = (),
    kernel: str | None = None,
    ptxas: Sequence[str | os.PathLike[str]] = (),
    ptxas_options: Sequence[str] = (),
    jit: bool = False,
    device: Literal["cpu", "gpu"] | None = None,
    expect: str | os.PathLike[str] | None = None,
    tolerance: Tolerance | None = None,
    tries: int = TRIES,
    timeout: float | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Confirmation:
    """Says whether a kernel's wrong results or crash are the fault of its PTX or of an assembler.

    `other` is judged too, and compared with `ptx`. There is one launch for both, one for each, or none, which has
    them inferred. With no `device`, the GPU is used if there is one. If `ptx` is from a binary or from Triton's cache,
    the ptxas and the options that built it are the defaults for both.
    """
    modules = [module_of(ptx)] if other is None else named_apart(ptx, other)
    sides = _sides(modules, listed_launches(launches) or launches_of(ptx, other), kernel)
    _check_usage(sides, device, bool(ptxas or jit or ptxas_options), expect is not None, tolerance is not None)
    expected = load_expected(expect, sides[0].launch) if expect is not None and sides[0].launch else None
    budget, is_comparison = Deadline.after(timeout), expect is not None or tolerance is not None
    with ExitStack() as stack:
        gpu, absence = _open_gpu(stack, device, budget)
        assemblers = [] if device == "cpu" else list(_assemblers(sides[0].program.source, ptxas, ptxas_options, jit))
        if absence and is_comparison and not (ptxas or jit or ptxas_options):
            assemblers, absence = [], None  # the question is one that the CPU answers
        tester = KernelTester(gpu, assemblers, tries, budget, progress, is_comparison or other is not None)
        records = [tester.test(sides[0])]
        records += [tester.test(side, records[0].bases) for side in sides[1:]]
    comparisons = [match_kernels(records[0], records[1], tolerance or EXACT)] if other is not None else []
    if expected is not None:
        comparisons += [match_arrays(record, str(expect), expected, tolerance or EXACT) for record in records]
    return Confirmation(
        tuple(map(partial(_report, absence), records)),
        gpu.device if gpu else None,
        tuple(match for matches in comparisons for match in matches),
        None if all(comparisons) else _why_uncompared(records),
    )


def _why_uncompared(records: Sequence[KernelResults]) -> str:
    if all(record.bases and record.results for record in records):
        return "nothing was compared, as no inferred launch suits both kernels; give one with --launch"
    return "nothing was compared, as no launch ran to its end on both sides"


def _sides(modules: Sequence[PtxInput], launches: Sequence[LaunchInput], kernel: str | None) -> list[KernelUnderTest]:
    if len(launches) > len(modules):
        raise UsageError("--launch is given more often than there are modules")
    sides = []
    for place, module in enumerate(modules):
        program = bind(parse(as_source(module)))
        launch = as_launch(launches[min(place, len(launches) - 1)], kernel) if launches else None
        routine = kernel_named(program, launch.kernel if launch else kernel)
        sides.append(
            KernelUnderTest(program, routine, launch and with_triton_metadata(launch, program.path, routine.name))
        )
    return sides


def _check_usage(
    sides: Sequence[KernelUnderTest], device: str | None, names_assembler: bool, expects: bool, tolerates: bool
) -> None:
    if device not in (None, "cpu", "gpu"):
        raise UsageError(f"the device is 'cpu' or 'gpu', not '{device}'")
    if device == "cpu" and names_assembler:
        raise UsageError(
            "the CPU runs PTX without an assembler; leave out --jit and the --ptxas options, or --device cpu"
        )
    if expects and sides[0].launch is None:
        raise UsageError("--expect needs the --launch that the arrays are the results of")
    launches = [side.launch for side in sides if side.launch]
    shapes = [{name: (each.type, each.count) for name, each in launch.buffers.items()} for launch in launches]
    if shapes and shapes[0] != shapes[-1]:
        raise UsageError("the two launches must have buffers of the same types and counts, to be compared")
    if tolerates and not expects and len(sides) == 1:
        raise UsageError("--rtol, --atol and --ulp need a second kernel or --expect to compare with")


def _open_gpu(stack: ExitStack, device: str | None, budget: Budget) -> tuple[Gpu | None, str | None]:
    """Returns the GPU, or the reason for which there is none."""
    try:
        return None if device == "cpu" else stack.enter_context(Gpu(budget)), None
    except UnavailableError as error:
        if device == "gpu":
            raise
        return None, str(error)


def _assemblers(
    source: Source, named: Sequence[str | os.PathLike[str]], options: Sequence[str], jit: bool
) -> Iterator[Assembler]:
    """Yields each assembler at -O0 and at the build's level. With no ptxas to be found, the driver's is the default."""
    chosen = [*map(find_ptxas, named), *([None] if jit else [])] or [ptxas_for(source)]
    for ptxas in dict.fromkeys(chosen):
        if ptxas is None or ptxas.release:  # raises for a program that is no ptxas
            flags = flags_for(source, ptxas, options if ptxas or not any(chosen) else ())
            yield from (Assembler(ptxas, level, flags.words) for level in sorted({0, flags.effective_level}))


def _report(absence: str | None, record: KernelResults) -> KernelReport:
    return replace(record.report, doubts=(*record.report.doubts, absence)) if absence else record.report
