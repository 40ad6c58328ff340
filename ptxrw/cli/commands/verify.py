import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import ptxrw
from ptxrw.api.inputs import PtxInput, as_source, cubin_path
from ptxrw.api.printing.text import comparison_text, module_text
from ptxrw.cli import options, settings
from ptxrw.cli.progress import progress
from ptxrw.cli.status import Status
from ptxrw.cli.terminal import complain
from ptxrw.errors import UnavailableError, UsageError
from ptxrw.findings import Counterexample, Verdict
from ptxrw.launch import launch_from_json, load_launch, save_launch
from ptxrw.limits import tighten
from ptxrw.syntax.source import Source
from ptxrw.undecided import Cause, Undecided, UndecidedError

_FOR_ONE_MODULE = ("gpu", "select", "ignore", "rule_files")
_FOR_TWO_MODULES = ("may_alias", "reals", "outputs", "save_counterexample")


@click.command()
@click.argument("first", type=options.PTX, metavar="A")
@click.argument("second", type=options.PTX, metavar="[B]", required=False)
@options.launches
@click.option("--gpu", is_flag=True, help="Also run A on the GPU, before and after its fixes.")
@click.option("--may-alias", is_flag=True, help="Let the pointer arguments of A and B overlap.")
@click.option("--reals", is_flag=True, help="Compare A and B over the real numbers, so that rounding does not count.")
@click.option("--outputs", metavar="NAMES", help="Compare only these buffers of A and B, such as arg3,arg4.")
@click.option(
    "--save-counterexample", type=options.PATH, metavar="FILE", help="Write the launch that tells A and B apart."
)
@settings.fail_on
@settings.rule_options("json", "sarif", "github")
def command(
    first: PtxInput,
    second: PtxInput | None,
    launches: tuple[Path, ...],
    gpu: bool,
    may_alias: bool,
    reals: bool,
    outputs: str | None,
    save_counterexample: Path | None,
    fail_on: str,
    **shared: Any,
) -> Status:
    """Check a module in depth, or prove two equivalent.

    With A alone: run every check, and build and prove the fix of each finding. Nothing is written.
    A may be a folder, whose kernels are each checked under the launch that lies beside them.

    With A and B: prove that B leaves the same bits in memory as A, or show an input on which it does not. Either may
    be a cubin, so `verify K.ptx K.cubin` checks what ptxas has made of a module.
    """
    options.refuse_overwriting(save_counterexample, first, second, *launches)
    given = settings.CommandSettings(**shared)
    given.check_nvcc_flags(first, second)
    tighten(given.timeout)
    if second is None and isinstance(first, Path) and os.path.isdir(first):  # noqa: PTH112 - Path.is_dir can raise
        return _verify_folder(first, given, fail_on)
    if second is None and (cubin := cubin_path(first)):
        return _verify_cubin(cubin, given, launches, fail_on)
    if len(launches) > (1 if second is None else 2):
        raise UsageError("--launch is given more often than there are modules")
    if second is None:
        _refuse(_FOR_TWO_MODULES, "needs two modules to compare")
        source = as_source(first, given.target, given.nvcc_flags)
        return _verify_one(source, given, given.options(launches[0] if launches else None), fail_on, gpu)
    _refuse(_FOR_ONE_MODULE, "is for checking one module, not for comparing two")
    sources = [cubin_path(each) or as_source(each, given.target, given.nvcc_flags) for each in (first, second)]
    paths = [each.path if isinstance(each, Source) else str(each) for each in sources]
    with progress("proving") as bar:
        report = ptxrw.compare(
            sources[0],
            sources[1],
            kernel=given.kernel,
            launches=[load_launch(path) for path in launches],
            assumptions=given.assume,
            may_alias=may_alias,
            reals=reals,
            outputs=outputs,
            timeout=given.timeout,
            progress=bar.describe,
            cache=given.store,
        )
    as_text = partial(comparison_text, report, first=paths[0], second=paths[1])
    if save_counterexample is not None:
        _save(report.counterexample, save_counterexample)
    return replace(given.reporting(given.options(None), fail_on), compared=(paths[0], paths[1])).deliver(
        report, as_text
    )


def _refuse(names: Sequence[str], reason: str) -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        if parameter.name in names and context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE:
            raise UsageError(f"{parameter.opts[0]} {reason}")


def _verify_one(
    source: Source, given: settings.CommandSettings, chosen: ptxrw.Options, fail_on: str, gpu: bool
) -> Status:
    trial = None
    with progress("verifying") as bar:
        report = ptxrw.verify(source, options=chosen, jobs=given.processes, cache=given.store)
        if gpu:
            bar.describe("running on the GPU")
            try:
                trial = ptxrw.try_fix_on_gpu(source, options=chosen, ptxas=given.ptxas, cache=given.store)
            except (UnavailableError, UndecidedError) as error:
                kind = error.kind if isinstance(error, UndecidedError) else Cause.UNAVAILABLE
                report = replace(report, undecided=(*report.undecided, Undecided(str(error), kind, scope="--gpu")))
    if trial and trial.fixed and trial.fixed.blames_assembler:
        gap = Undecided("no fix cures what the GPU shows; `ptxrw confirm` says more", Cause.NOT_PROVED, scope="--gpu")
        report = replace(
            report, verdict=Verdict.of_parts([report.verdict, Verdict.UNKNOWN]), undecided=(*report.undecided, gap)
        )
    as_text = partial(module_text, report, name=source.path, observations=trial.describe() if trial else ())
    return given.reporting(chosen, fail_on).deliver(report, as_text, gpu=trial and trial.to_json())


def _verify_folder(folder: Path, given: settings.CommandSettings, fail_on: str) -> Status:
    _refuse(_FOR_TWO_MODULES, "needs two modules to compare")
    _refuse(("gpu", "launches"), "is for one module, not for a folder")
    chosen = given.options(None, deep=True)
    with progress("verifying") as bar:
        report = ptxrw.lint(
            folder, options=chosen, jobs=given.processes, cache=given.store, fixes=True, progress=bar.count
        )
    reporting = replace(given.reporting(chosen, fail_on), has_saved_launches=bool(report.launched))
    return reporting.deliver(report, report.lines)


def _verify_cubin(path: PtxInput, given: settings.CommandSettings, launches: Sequence[Path], fail_on: str) -> Status:
    _refuse(_FOR_TWO_MODULES, "needs two modules to compare")
    _refuse(("gpu",), "tries fixes, and a cubin gets none")
    if len(launches) > 1:
        raise UsageError("--launch is given more often than there are modules")
    chosen = given.options(launches[0] if launches else None)
    with progress("verifying"):
        report = ptxrw.verify(path, options=chosen, cache=given.store)
    return given.reporting(chosen, fail_on).deliver(report, partial(module_text, report, name=str(path)), gpu=None)


def _save(counterexample: Counterexample | None, path: Path) -> None:
    """Where the two sides need different launches, that of B goes beside that of A."""
    if counterexample is None or not counterexample.launches:
        complain(f"there is no counterexample, so {path} was not written", "note")
        return
    launches = [launch_from_json(dict(document)) for document in counterexample.launches]
    save_launch(launches[0], path)
    if launches[-1] == launches[0]:
        complain(f"saved the counterexample; replay it with `ptxrw run --launch {path}`", "note")
        return
    beside = path.with_suffix(f".b{path.suffix}")
    save_launch(launches[-1], beside)
    complain(f"saved the counterexample; `ptxrw run --launch` replays A with {path} and B with {beside}", "note")
