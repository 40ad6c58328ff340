import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import ptxrw
from ptxrw.api.inputs import PtxInput
from ptxrw.cli import options, settings
from ptxrw.cli.progress import progress
from ptxrw.cli.reporting import Reporting
from ptxrw.cli.status import Status
from ptxrw.cli.terminal import complain
from ptxrw.limits import lift_limits
from ptxrw.wording import counted


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PTX, metavar="PATH...")
@settings.deep
@options.launch
@settings.exclude
@settings.force_exclude
@settings.fail_on
@click.option("--baseline", type=options.PATH, metavar="FILE", help="Report only the findings that are not in here.")
@click.option("--write-baseline", type=options.PATH, metavar="FILE", help="Accept today's findings into this file.")
@settings.rule_options("json", "sarif", "github")
def command(
    paths: Sequence[PtxInput],
    deep: bool,
    launch: Path | None,
    exclude: tuple[str, ...],
    force_exclude: bool,
    fail_on: str,
    baseline: Path | None,
    write_baseline: Path | None,
    **shared: Any,
) -> Status:
    """Run the quick checks over files and folders.

    A PATH is PTX, a folder such as a Triton cache or an XLA dump, a library, object or fat binary with PTX in it,
    a .cu or .ttir file, or - for standard input.
    """
    options.refuse_overwriting(write_baseline, launch, *paths)
    if force_exclude and not (paths := settings.without_excluded(paths, exclude)):
        return Status.OK
    given = settings.CommandSettings(**shared)
    given.check_nvcc_flags(*paths)
    chosen = given.options(launch, deep=deep)
    reporting = given.reporting(chosen, fail_on)
    accepted = ptxrw.Baseline.load(baseline) if baseline and not write_baseline else None
    with progress("checking") as bar:
        report = ptxrw.lint(
            *paths,
            options=chosen,
            exclude=exclude,
            baseline=accepted,
            target=given.target,
            nvcc_flags=given.nvcc_flags,
            jobs=given.processes,
            cache=given.store,
            progress=bar.count,
        )
    if write_baseline is None:
        return reporting.deliver(report, report.lines)
    return _accept(report, reporting, write_baseline)


def _accept(report: "ptxrw.LintReport", reporting: Reporting, baseline: Path) -> Status:
    lift_limits()
    shown = reporting.shown(report)
    # What has been accepted for an input that cannot be checked today must not be forgotten.
    is_partial = bool(report.errors) or not all(gap.kind.is_repeatable for gap in report.undecided)
    is_kept = is_partial and os.path.exists(baseline)  # noqa: PTH110 - Path.exists can raise
    if not is_kept:
        ptxrw.Baseline.of(shown).save(baseline)
    status = replace(reporting, fail_on="never").deliver(report, lambda _: ())
    state = "is left as it was" if is_kept else f"now holds {counted(len(shown), 'finding')}"
    complain(f"{baseline} {state}", "note")
    return status
