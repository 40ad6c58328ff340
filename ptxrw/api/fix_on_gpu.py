"""`ptxrw verify --gpu`."""

import os
from collections.abc import Iterator
from dataclasses import replace

from ptxrw.api.fix import fix
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.budget import Budget
from ptxrw.cache import Store
from ptxrw.confirmation.cpu_check import CpuCheck, examine_given
from ptxrw.confirmation.inference import Inference
from ptxrw.confirmation.inquiry import Provenance, with_variations
from ptxrw.confirmation.own_faults import lint_findings
from ptxrw.deadline import Deadline
from ptxrw.findings import Category
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.runner import Gpu
from ptxrw.gpu.trial import FixComparison, try_fix
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.rewrite.options import Options
from ptxrw.syntax.parser import parse
from ptxrw.toolchain import find_ptxas
from ptxrw.undecided import UndecidedError


def try_fix_on_gpu(
    ptx: PtxInput,
    *,
    options: Options | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    cache: Store | None = None,
) -> FixComparison:
    """Runs a kernel before and after its proved fixes, on the launch of `options` or else on inferred ones.

    Of those it reports the first on which the two differ. With no GPU, raises `UnavailableError` before any work.
    """
    source, options = as_source(ptx), replace(options or Options(), deep=True)
    budget = Deadline.after(options.timeout)
    with Gpu(budget) as gpu:
        original, fixed = (bind(parse(side)) for side in (source, fix(source, options=options, cache=cache).source))
        assembler = Assembler(find_ptxas(ptxas))
        if options.launch is not None:
            launch = replace(options.launch, kernel=options.kernel or options.launch.kernel)
            return try_fix(gpu, original, fixed, _safe_launch(examine_given(original, launch, budget)), assembler)
        trials = []
        for launch in _inferred_launches(original, options.kernel, budget):
            trials.append(replace(try_fix(gpu, original, fixed, launch, assembler), guessed_launch=launch))
            if trials[-1].differs:
                return trials[-1]
        return trials[0]


def _inferred_launches(program: PtxProgram, name: str | None, budget: Budget) -> Iterator[Launch]:
    kernel = kernel_named(program, name)
    findings = lint_findings(program, Options(select=(Category.HAZARD,), deep=True, kernel=kernel.name), budget)
    bases = Inference(program, kernel, findings, budget).launches()
    return (_safe_launch(examination) for examination, _ in with_variations(bases, Provenance.INFERRED))


def _safe_launch(examination: CpuCheck) -> Launch:
    if not examination.is_safe_to_launch:
        raise UndecidedError(f"the kernel was not launched, as it may hang or fault: {examination.objection}")
    return examination.reference.launch
