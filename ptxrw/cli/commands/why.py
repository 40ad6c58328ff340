from dataclasses import asdict
from pathlib import Path

import click

import ptxrw
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.cli import options
from ptxrw.cli.progress import progress
from ptxrw.cli.status import Status
from ptxrw.cli.terminal import complain, say, say_json


@click.command()
@click.argument("ptx", type=options.PTX)
@click.option("--launch", type=options.PATH, metavar="FILE", required=True, help="Grid, block and arguments.")
@click.option("--at", metavar="ELEMENT", help='The element, such as "arg2[17]" or "out[3, 17]".')
@click.option(
    "--expect", type=options.PATH, metavar="FILE", help="Take the first element that is unlike an .npz file's."
)
@options.rtol
@options.atol
@options.ulp
@options.kernel
@options.target
@options.output_format("json")
@options.timeout
def command(
    ptx: PtxInput,
    launch: Path,
    at: str | None,
    expect: Path | None,
    rtol: float | None,
    atol: float | None,
    ulp: int | None,
    kernel: str | None,
    target: str | None,
    output_format: str,
    timeout: float | None,
) -> Status:
    """Show how one element of a result came to be."""
    tolerance = None if (rtol, atol, ulp) == (None,) * 3 else ptxrw.Tolerance(rtol or 0, atol or 0, ulp or 0)
    try:
        with progress("tracing"):
            source = as_source(ptx, target)
            history = ptxrw.why(
                source, launch, at=at, expect=expect, tolerance=tolerance, kernel=kernel, timeout=timeout
            )
    except ptxrw.RunError as error:
        complain(str(error))
        return Status.FOUND
    if output_format == "json":
        say_json(history and asdict(history))
    else:
        say(history.text_lines() if history else ["every element is as expected"])
    return Status.FOUND if history and history.mismatches else Status.OK
