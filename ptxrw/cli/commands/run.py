from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

import ptxrw
from ptxrw.api.inputs import PtxInput, as_source, cubin_path
from ptxrw.api.printing.escaping import inert
from ptxrw.cache import Store
from ptxrw.cli import options
from ptxrw.cli.status import Status
from ptxrw.cli.terminal import complain, say, write_output
from ptxrw.launch.labels import element_name
from ptxrw.limits import lift_limits

if TYPE_CHECKING:
    from ptxrw.launch.results import FinalBuffer

ELEMENTS_SHOWN = 6


@click.command()
@click.argument("ptx", type=options.PTX)
@click.option("--launch", type=options.PATH, metavar="FILE", required=True, help="Grid, block and arguments.")
@click.option("--device", type=click.Choice(["cpu", "gpu"]), default="cpu", show_default=True, help="Where to run.")
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="Save the buffers as .npz, not a summary.")
@options.kernel
@options.ptxas
@click.option("--jit", is_flag=True, help="Assemble with the driver, not with ptxas.")
@options.level
@options.ptxas_options
@options.target
@options.timeout
def command(
    ptx: PtxInput,
    launch: Path,
    device: Literal["cpu", "gpu"],
    output: Path | None,
    kernel: str | None,
    ptxas: str | None,
    jit: bool,
    level: int | None,
    ptxas_options: tuple[str, ...],
    target: str | None,
    timeout: float | None,
) -> Status:
    """Execute a kernel on the CPU or the GPU."""
    options.refuse_overwriting(output, ptx, launch)
    source = cubin_path(ptx) or as_source(ptx, target)
    try:
        result = ptxrw.run(
            source,
            launch,
            device=device,
            kernel=kernel,
            ptxas=ptxas,
            jit=jit,
            level=level,
            ptxas_options=ptxas_options,
            timeout=timeout,
            cache=Store(),
        )
    except ptxrw.RunError as error:
        _echo(error.printed)
        complain(str(error))
        return Status.FOUND
    _echo(result.printed)
    if output is None:
        say(map(inert, [f"ran on {result.ran_on}", *(_summary(name, each) for name, each in result.buffers.items())]))
    else:
        write_output(result.to_npz(), output)
    return Status.OK


def _echo(printed: str) -> None:
    lift_limits()
    say(map(inert, printed.splitlines()), to_stderr=True)


def _summary(name: str, buffer: "FinalBuffer") -> str:
    views = buffer.initial.views
    heading = (
        f"{name}{f' ({buffer.initial.label})' if views else ''}: {buffer.initial.buffer.count:,} x {buffer.type.name}"
    )
    indices, values = buffer.changes()
    if not len(indices):
        return f"{heading}, unchanged"
    shown = zip(indices[:ELEMENTS_SHOWN], values.view(buffer.type.bits_dtype), strict=False)
    elements = ", ".join(f"{element_name('', views, int(at))} {buffer.type.value_of(int(bits))}" for at, bits in shown)
    return f"{heading}, {len(indices):,} changed: {elements}{', ...' if len(indices) > ELEMENTS_SHOWN else ''}"
