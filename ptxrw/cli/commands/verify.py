from functools import partial
from pathlib import Path
from typing import Any

import click

import ptxrw
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.cli import options, settings
from ptxrw.cli.formats.text import module_text
from ptxrw.cli.progress import progress
from ptxrw.cli.status import Status


@click.command()
@click.argument("ptx", type=options.PTX, metavar="A")
@options.launch
@settings.fail_on
@settings.rule_options("json", "sarif", "github")
def command(ptx: PtxInput, launch: Path | None, fail_on: str, **shared: Any) -> Status:
    """Check a module in depth and prove its fixes."""
    given = settings.Settings(**shared)
    chosen = given.options(launch)
    source = as_source(ptx, given.target, given.nvcc_flags)
    with progress("verifying"):
        report = ptxrw.verify(source, options=chosen, jobs=given.processes, cache=given.store)
    return given.reporting(chosen, fail_on).deliver(report, partial(module_text, report, name=source.path))
