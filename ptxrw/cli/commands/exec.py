import os
from pathlib import Path

import click

import ptxrw
from ptxrw.cli import options
from ptxrw.cli.terminal import complain
from ptxrw.programs import become

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell has them


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option("--strict", is_flag=True, help="Fail the build on an error that is left, or if a module is not checked.")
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

    Whatever Triton, torch.compile, nvcc or CMake gives to ptxas below COMMAND is fixed first. The exit status is that
    of COMMAND.
    """
    build = ptxrw.prepare_build(words, strict=strict, log=log, timeout=timeout, ptxas=ptxas, config=config, cache=cache)
    for warning in build.warnings:
        complain(warning, "warning")
    os.environ.update(build.environment)
    try:
        become(list(build.command))
    except OSError as error:
        complain(f"{words[0]} cannot be run: {error.strerror}")
        raise click.exceptions.Exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE) from error
