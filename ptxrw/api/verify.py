"""`ptxrw verify` on one module."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ptxrw.api.checking import Checker, as_built, assembler_gaps, assumed_build, with_installed_ptxas
from ptxrw.api.inputs import CubinImage, PtxInput, as_source, cubin_path
from ptxrw.api.reports import ModuleReport
from ptxrw.api.results import ResultCache
from ptxrw.api.workers import Workers
from ptxrw.cache import Store
from ptxrw.deadline import Deadline
from ptxrw.findings import Report
from ptxrw.limits import unenforced
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ptxrw.api.calls import KernelCall


def verify(
    ptx: PtxInput | KernelCall,
    *,
    options: Options | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    cache: Store | None = None,
) -> Report:
    """Runs the quick checks and the deep ones, and builds and proves the fix of each finding. Nothing is written.

    A cubin gets the checks that run the kernel, and no fixes. A `Call` is checked under its own launch.
    """
    if not isinstance(ptx, str | os.PathLike | Source):
        options = options or Options()
        options = replace(options, launch=options.launch or ptx.launch)
        ptx = ptx.source
    if path := cubin_path(ptx):
        return ModuleReport.of(verify_cubin(path, replace(options or Options(), deep=True), cache), str(path))
    source = as_source(ptx)
    given = replace(options or Options(), deep=True)
    options = with_installed_ptxas(as_built(given, source))
    with unenforced(), Workers(jobs, executor) as workers:
        report = Checker(options, ResultCache(cache, options), workers, builds_fixes=True).start(source)()
    assumptions = (*assumed_build(given, source), *report.assumptions)
    report = replace(report, assumptions=assumptions, undecided=(*assembler_gaps(options), *report.undecided))
    return ModuleReport.of(report, source.path)


def verify_cubin(path: Path | CubinImage, options: Options, cache: Store | None) -> Report:
    from ptxrw.api.machine_code import load_cubin  # both are slow to import
    from ptxrw.rewrite.cubin_inspection import inspect_cubin

    budget = Deadline.after(options.timeout)
    return inspect_cubin(load_cubin(path, cache, budget), options, budget)
