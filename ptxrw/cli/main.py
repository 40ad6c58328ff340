"""The `ptxrw` program: finds the command, runs it, and turns its outcome into an exit status."""

import gc
import io
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import click

from ptxrw.api.workers import collect_garbage_seldom
from ptxrw.cli.options import CHOSEN_FORMAT
from ptxrw.cli.status import Status, report_failure
from ptxrw.limits import limited, unwinding_on_signals
from ptxrw.version import __version__

_COMMANDS = Path(__file__).with_name("commands")
_RUNNING_USERS_COMMANDS = frozenset({"exec", "reduce"})  # these hand the environment on as it is, and see to signals
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"  # numpy would reserve memory for a thread on each core, and use none of them


class LazyCommands(click.Group):
    """The modules of `ptxrw.cli.commands`, each imported only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(path.stem for path in _COMMANDS.glob("[!_]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"ptxrw.cli.commands.{cmd_name}").command
        command.name = cmd_name
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.list_commands(ctx) and not ctx.resilient_parsing:
            from ptxrw.launch.origin import suggestion

            ctx.fail(f"there is no command {args[0]!r}; {suggestion(args[0], self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            with limited():  # the command's options say how far
                status = super().invoke(ctx) or Status.OK
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        except Exception as error:
            status = report_failure(error, ctx.meta.get(CHOSEN_FORMAT))
        ctx.exit(int(status))


@click.group("ptxrw", cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="ptxrw %(version)s")
def program() -> None:
    """Find hazards in PTX, fix them and prove the fix.

    \b
    Exit status: 0 clean or equivalent; 1 an error, a warning or a difference;
                 2 bad input or usage;  3 undecided.
    """


def _import_numpy_with_one_thread() -> None:
    given = os.environ.get(_BLAS_THREADS)
    os.environ[_BLAS_THREADS] = "1"
    import_module("numpy")
    if given is None:
        del os.environ[_BLAS_THREADS]
    else:
        os.environ[_BLAS_THREADS] = given


def main() -> None:
    collect_garbage_seldom()
    runs_users_commands = not _RUNNING_USERS_COMMANDS.isdisjoint(sys.argv[1:2])
    if not runs_users_commands:
        os.environ[_BLAS_THREADS] = "1"
    elif sys.argv[1] == "reduce":
        _import_numpy_with_one_thread()
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the caller has closed it
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 - it stays open until the end
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal's encoding may lack a user's characters
    try:
        with nullcontext() if runs_users_commands else unwinding_on_signals():
            program(prog_name="ptxrw")
    finally:
        gc.freeze()  # Python's last collections would take a fifth of a short run
