from pathlib import Path

import click

import ptxrw
from ptxrw.api.inputs import PtxInput
from ptxrw.cli import options
from ptxrw.cli.terminal import write_output
from ptxrw.syntax.source import Source


@click.command()
@click.argument("ptx", type=options.PTX)
@options.output
def command(ptx: PtxInput, output: Path | None) -> None:
    """Print a module in canonical form."""
    write_output(Source("<formatted>", ptxrw.fmt(ptx)).to_bytes(), output)
