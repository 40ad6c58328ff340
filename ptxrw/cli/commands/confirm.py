from pathlib import Path
from typing import Literal

import click

import ptxrw
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.cli import options
from ptxrw.cli.progress import progress
from ptxrw.cli.status import Status
from ptxrw.cli.terminal import complain, say, say_json
from ptxrw.launch import save_launch

_STATUSES = {"agree": Status.OK, "inconclusive": Status.UNDECIDED}


@click.command()
@click.argument("first", type=options.PTX, metavar="K")
@click.argument("second", type=options.PTX, metavar="[FIXED]", required=False)
@options.launches
@click.option("--save-launch", "saved", type=options.PATH, metavar="FILE", help="Write the launch that shows the most.")
@options.kernel
@click.option("--ptxas", type=options.PROGRAM, metavar="PATH", multiple=True, help="An assembler to try; repeatable.")
@options.ptxas_options
@click.option("--jit", is_flag=True, help="Try the driver's assembler.")
@click.option("--device", type=click.Choice(["cpu", "gpu"]), help="Use the CPU alone, or insist on a GPU.")
@click.option("--expect", type=options.PATH, metavar="FILE", help="Compare the results with an .npz file's arrays.")
@options.rtol
@options.atol
@options.ulp
@click.option(
    "--tries", type=click.IntRange(1), metavar="N", default=30, show_default=True, help="Assemble N times, for crashes."
)
@options.target
@options.timeout
@options.output_format("json")
def command(
    first: PtxInput,
    second: PtxInput | None,
    launches: tuple[Path, ...],
    saved: Path | None,
    kernel: str | None,
    ptxas: tuple[str, ...],
    ptxas_options: tuple[str, ...],
    jit: bool,
    device: Literal["cpu", "gpu"] | None,
    expect: Path | None,
    rtol: float | None,
    atol: float | None,
    ulp: int | None,
    tries: int,
    target: str | None,
    timeout: float | None,
    output_format: str,
) -> Status:
    """Say whether the PTX or the assembler is at fault.

    Assembles K at -O0 and -O3, runs it on the GPU and holds the results against the CPU. With no launch file, launches
    are inferred. FIXED is judged in the same way, and its results are compared with those of K.
    """
    from ptxrw.cli.formats.confirmations import confirmation_document, confirmation_text

    options.refuse_overwriting(saved, first, second, expect, *launches)
    is_exact = rtol is None and atol is None and ulp is None
    with progress("confirming") as bar:
        confirmation = ptxrw.confirm(
            as_source(first, target),
            None if second is None else as_source(second, target),
            launches=launches,
            kernel=kernel,
            ptxas=ptxas,
            ptxas_options=ptxas_options,
            jit=jit,
            device=device,
            expect=expect,
            tolerance=None if is_exact else ptxrw.Tolerance(rtol or 0, atol or 0, ulp or 0),
            tries=tries,
            timeout=timeout,
            progress=bar.describe,
        )
    if saved is not None:
        _save(confirmation.launch, saved)
    if output_format == "json":
        say_json(confirmation_document(confirmation))
    else:
        say(confirmation_text(confirmation))
    return _STATUSES.get(confirmation.verdict, Status.FOUND)


def _save(launch: "ptxrw.Launch | None", path: Path) -> None:
    if launch is None:
        complain(f"no launch was run, so {path} was not written", "note")
    else:
        save_launch(launch, path)
