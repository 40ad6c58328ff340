import sys
from pathlib import Path

import click

import ptxrw
from ptxrw.api.printing.escaping import inert
from ptxrw.cli import options, settings
from ptxrw.cli.terminal import say, say_json


@click.command()
@click.argument("rule", shell_complete=settings.complete_rule)
@options.output_format("json")
@settings.rule_files
def command(rule: str, output_format: str, rule_files: tuple[Path, ...]) -> None:
    """Describe a rule: what it finds, why that matters, and the fix."""
    page = ptxrw.explain(rule, rule_files)
    lines = [inert(line) for line in page.splitlines()]
    if output_format == "json":
        say_json({"name": rule, "page": page})
    elif sys.stdout.isatty():
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown("\n".join(lines), hyperlinks=False))
    else:
        say(lines)
