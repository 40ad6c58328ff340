"""Runs the command line in this process."""

import json

from click.testing import CliRunner

from ptxrw.cli.main import program


def ptxrw(*arguments, stdin=None):
    """The outcome, with `.exit_code`, `.stdout`, `.stdout_bytes` and `.stderr`."""
    return CliRunner(env={"PTXRW_DEBUG": "1"}).invoke(program, [str(argument) for argument in arguments], input=stdin)


def document(*arguments, output_format="json"):
    """What a command prints as JSON."""
    return json.loads(ptxrw(*arguments, "--format", output_format).stdout)
