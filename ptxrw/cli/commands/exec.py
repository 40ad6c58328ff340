from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

import ptxrw
from ptxrw.cli import options
from ptxrw.cli.supervisor import Supervisor, end_by_signal
from ptxrw.cli.terminal import complain, say

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell has them


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option("--strict", is_flag=True, help="Fail on an error or a miscompile that is left, or on unchecked code.")
@click.option("--log", type=options.PATH, metavar="FILE", help="Append a line of JSON for each module here.")
@options.timeout
@options.ptxas
@click.option("--config", type=options.PATH, metavar="FILE", help="The configuration.  [default: the nearest]")
@click.option("--cache/--no-cache", default=True, help="Reuse the results for unchanged modules.  [default: on]")
def command(
    words: tuple[str, ...],
    strict: bool,
    log: Path | None,
    timeout: float | None,
    ptxas: str | None,
    config: Path | None,
    cache: bool,
) -> None:
    """Run a build with the proved fixes applied.

    Whatever Triton, torch.compile, nvcc or CMake gives to ptxas below COMMAND is fixed first. The last line counts the
    modules. The exit status is that of COMMAND, unless that succeeds and --strict is not met.
    """
    build = ptxrw.prepare_build(words, strict=strict, log=log, timeout=timeout, ptxas=ptxas, config=config, cache=cache)
    _tell(build.warnings, "warning")
    with Supervisor() as supervisor, ptxrw.BuildSession(build) as session:
        try:
            supervisor.start(build.command, session.environment)
        except OSError as error:
            complain(f"{words[0]} cannot be run: {error.strerror}")
            status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
            raise click.exceptions.Exit(status) from error
        while (ending := supervisor.wait(session.pause)) is None:
            _tell(session.poll(supervisor.process), "warning")
        _tell(session.poll(), "warning")
        summary = session.summary
        status = ending or (summary.strict_status if session.is_strict else 0)
        if status and not ending:  # the compiler has hidden the failure, or nothing could stop it
            _tell(summary.errors, "error")
        with suppress(OSError):
            say([f"ptxrw: {summary}"], to_stderr=True)
    if status < 0:
        end_by_signal(-status)
    raise click.exceptions.Exit(status)


def _tell(messages: Iterable[str], label: str) -> None:
    with suppress(OSError):  # a closed standard error must not end the build
        for message in messages:
            complain(message, label)
