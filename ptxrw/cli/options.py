"""Arguments and options that several commands share, as decorators. Each names the parameter that it fills."""

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from ptxrw.errors import InputError, UsageError
from ptxrw.files import read_at_most
from ptxrw.limits import GIB, default_memory_limit, tighten
from ptxrw.syntax.source import MAX_SOURCE_BYTES, Source

CHOSEN_FORMAT = "ptxrw.format"  # a key of `Context.meta`, so that a failure is reported in that format too
STANDARD_INPUT = "<stdin>"

_Function = TypeVar("_Function", bound=Callable[..., object])


class _PtxArgument(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """A `PtxInput`: the path as it is, or the `Source` read from standard input for `-`."""

    name = "file"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Path | Source:
        if not value:
            self.fail("the path is empty", param, ctx)  # `Path` would make it the working folder
        if value != "-" or (ctx is not None and ctx.resilient_parsing):
            return Path(value)
        content = read_at_most(sys.stdin.buffer, MAX_SOURCE_BYTES + 1)
        if len(content) > MAX_SOURCE_BYTES:
            raise InputError(STANDARD_INPUT, f"is larger than the limit of {MAX_SOURCE_BYTES // 2**20} MiB")
        return Source.from_bytes(STANDARD_INPUT, content)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]


PTX = _PtxArgument()
PATH = click.Path(path_type=Path, readable=False)  # whoever opens it says what is wrong with it
PROGRAM = click.Path(readable=False)  # a string, since `./ptxas` and `ptxas` are different programs


def refuse_overwriting(output: Path | None, *inputs: object) -> None:
    """Keeps a report from overwriting an input. The suffixes catch an option that took the first file of a glob."""
    if output is None or not os.path.isfile(output):  # noqa: PTH113 - Path.is_file can raise
        return
    given = {os.path.realpath(each) for each in inputs if isinstance(each, Path)}
    if output.suffix in (".ptx", ".cu", ".ttir") or os.path.realpath(output) in given:
        raise UsageError(f"the output would take the place of {output}; choose another name")


def output_format(*formats: str) -> Callable[[_Function], _Function]:
    """`output_format: str`, which is "text" or one of `formats`."""

    def remember(context: click.Context, _: click.Parameter, chosen: str) -> str:
        context.meta[CHOSEN_FORMAT] = chosen
        return chosen

    return click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", *formats]),
        default="text",
        is_eager=True,
        callback=remember,
        help="How to print the result.",
    )


def _amount(_context: click.Context, _parameter: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and not 0 <= amount < math.inf:
        raise click.BadParameter("expected a number from 0 up")
    return amount


def _limit_time(context: click.Context, _parameter: click.Parameter, seconds: float | None) -> float | None:
    """Starts the clock. A configuration's limit is for each module instead, as is that of a build."""
    if seconds is not None and not 0 < seconds < math.inf:
        raise click.BadParameter("expected a positive number of seconds")
    if context.command.name != "exec" and context.get_parameter_source("timeout") is not ParameterSource.DEFAULT_MAP:
        tighten(seconds)
    return seconds


def _limit_memory(_context: click.Context, _parameter: click.Parameter, gibibytes: float | None) -> None:
    if gibibytes is not None and not gibibytes > 0:
        raise click.BadParameter("expected a positive number of GiB")
    tighten(memory=default_memory_limit() if gibibytes is None else gibibytes * GIB)


# output: Path | None
output = click.option("-o", "--output", type=PATH, metavar="FILE", help="Write here, not to standard output.")
# kernel: str | None
kernel = click.option("--kernel", metavar="NAME", help="The kernel to work on, in a module with several.")
# launch: Path | None
launch = click.option("--launch", type=PATH, metavar="FILE", help="A launch file: grid, block and arguments.")
# launches: tuple[Path, ...]
launches = click.option(
    "--launch",
    "launches",
    type=PATH,
    metavar="FILE",
    multiple=True,
    help="A launch file: grid, block and arguments. Given twice, one for each module.",
)
# assume: tuple[str, ...]
assume = click.option("--assume", metavar="BOUND", multiple=True, help="Bound a parameter, as in 'arg2 <= 1000000'.")
# ptxas: str | None
ptxas = click.option("--ptxas", type=PROGRAM, metavar="PATH", help="The assembler.  [default: $PTXRW_PTXAS, or found]")
# ptxas_options: tuple[str, ...]
ptxas_options = click.option(
    "--ptxas-option",
    "ptxas_options",
    metavar="WORD",
    multiple=True,
    help="Pass to ptxas; repeatable.  [default: those that built the input]",
)
# level: int | None
level = click.option(
    "-O", "level", type=click.IntRange(0, 3), help="The assembler's level.  [default: that of the input's build, or 3]"
)
# ptxas_version: str | None
ptxas_version = click.option("--ptxas-version", metavar="X.Y", help="The ptxas release whose known faults apply.")
# ptxas_arch: str | None
ptxas_arch = click.option(
    "--ptxas-arch", metavar="sm_NN", help="The GPU that ptxas assembles for.  [default: any that .target admits]"
)
# target: str | None
target = click.option("--target", metavar="sm_NN", help="The GPU to compile a .ttir or .cu input for.")
# timeout: float | None
timeout = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    callback=_limit_time,
    is_eager=True,
    help="Give up as undecided after this long.",
)
# fills no parameter
memory_limit = click.option(
    "--memory-limit",
    type=float,
    metavar="GIB",
    expose_value=False,
    is_eager=True,
    callback=_limit_memory,
    help="Give a module up as undecided once it takes this much.  [default: half the machine's, up to 8]",
)
# rtol: float | None
rtol = click.option(
    "--rtol", type=float, callback=_amount, help="Let floats be off by this share of the expected value."
)
# atol: float | None
atol = click.option("--atol", type=float, callback=_amount, help="Let floats be off by this much.")
# ulp: int | None
ulp = click.option("--ulp", type=click.IntRange(0, 2**63), metavar="N", help="Let floats be off by this many steps.")
# jobs: int | None
jobs = click.option("-j", "--jobs", type=click.IntRange(1, 1024), metavar="N", help="How many processes to work in.")
