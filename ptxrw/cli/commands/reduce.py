import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ptxrw
from ptxrw.api.inputs import PtxInput
from ptxrw.api.printing.escaping import inert
from ptxrw.api.workers import default_jobs
from ptxrw.cli import options
from ptxrw.cli.progress import progress
from ptxrw.cli.status import Status
from ptxrw.cli.terminal import complain, say, say_json
from ptxrw.wording import counted

if TYPE_CHECKING:
    from ptxrw.api.reduce import Reduction
    from ptxrw.reduction.search import ReductionState


@click.command()
@click.argument("ptx", type=options.PTX)
@click.option("-o", "--output", type=options.PATH, metavar="DIR", required=True, help="The folder for the results.")
@click.option("--crash", is_flag=True, help="Shrink while ptxas crashes in the same way.")
@click.option("--miscompile", is_flag=True, help="Shrink while the GPU shows that the assembler is at fault.")
@click.option("--test", metavar="COMMAND", help="Shrink while this shell command exits with 0. {} is the file.")
@options.launch
@options.kernel
@options.ptxas
@click.option("--jit", is_flag=True, help="Assemble with the driver, not with ptxas.")
@options.level
@click.option("--target", metavar="sm_NN", help="The GPU to compile for.  [default: the module's]")
@options.ptxas_options
@options.jobs
@options.timeout
@click.option(
    "--candidate-timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Drop a candidate after this long.  [default: ten times the original's, and 10 more]",
)
@options.output_format("json")
def command(ptx: PtxInput, output: Path, jobs: int | None, output_format: str, **settings: Any) -> Status:
    """Shrink a module that crashes ptxas or is miscompiled, for a bug report."""
    latest: list[ReductionState] = []
    try:
        with _signals_as_interrupts(), progress("checking the original") as bar:

            def show(state: "ReductionState") -> None:
                latest[:] = [state]
                size = counted(state.best.size.instructions, "instruction")
                bar.describe(f"{size} after {counted(state.tried, 'candidate')}; trying {state.move}")

            reduction = ptxrw.reduce(ptx, output, jobs=jobs or default_jobs(), on_step=show, **settings)
    except KeyboardInterrupt:
        for state in latest:
            size = counted(state.best.size.instructions, "instruction")
            complain(f"the best so far, of {size}, is in {output}", "interrupted")
        raise
    if output_format == "json":
        say_json(_document(reduction))
    else:
        say(map(inert, _summary(reduction)))
    return Status.OK if reduction.is_complete else Status.UNDECIDED


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Treats `kill` and a closed terminal as Ctrl-C, so that no test is left running and the report is written."""
    with ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                handlers.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


def _summary(reduction: "Reduction") -> list[str]:
    before, after = reduction.original.size.instructions, reduction.reduced.size.instructions
    effort = f"{counted(reduction.candidates, 'candidate')} in {reduction.seconds:.0f} s"
    return [
        f"{reduction.evidence.title}: {reduction.evidence.seen}",
        f"{'reduced' if reduction.is_complete else 'stopped at the time limit, having reduced'} "
        f"{counted(before, 'instruction')} to {after:,} ({effort})",
        *(f"  {file}" for file in reduction.files),
    ]


def _document(reduction: "Reduction") -> dict[str, object]:
    return {
        "complete": reduction.is_complete,
        "title": reduction.evidence.title,
        "seen": reduction.evidence.seen,
        "instructions_before": reduction.original.size.instructions,
        "instructions": reduction.reduced.size.instructions,
        "candidates": reduction.candidates,
        "seconds": round(reduction.seconds, 1),
        "files": [str(file) for file in reduction.files],
    }
