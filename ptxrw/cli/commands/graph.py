from pathlib import Path
from typing import Literal

import click

import ptxrw
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.cli import options
from ptxrw.cli.terminal import write_output


@click.command()
@click.argument("ptx", type=options.PTX)
@click.option("--line", type=click.IntRange(1), metavar="N", help="Draw the dataflow behind this line.")
@click.option("--finding", metavar="RULE", help="Draw the dataflow behind this rule's finding.")
@click.option(
    "--format", "output_format", type=click.Choice(["dot", "svg"]), help="[default: svg for -o *.svg, or dot]"
)
@options.output
@options.kernel
@options.target
def command(
    ptx: PtxInput,
    line: int | None,
    finding: str | None,
    output_format: Literal["dot", "svg"] | None,
    output: Path | None,
    kernel: str | None,
    target: str | None,
) -> None:
    """Draw control flow or dataflow."""
    options.refuse_overwriting(output, ptx)
    chosen = output_format or ("svg" if output and output.suffix.lower() == ".svg" else "dot")
    picture = ptxrw.graph(as_source(ptx, target), kernel=kernel, line=line, finding=finding, output_format=chosen)
    write_output(picture.encode(), output)
