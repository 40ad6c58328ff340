from pathlib import Path

import click

import ptxrw
from ptxrw.cli import options, settings
from ptxrw.cli.terminal import inert, say, say_json


@click.command()
@options.output_format("json")
@settings.rule_files
def command(output_format: str, rule_files: tuple[Path, ...]) -> None:
    """List the rules."""
    rules = ptxrw.rules(rule_files)
    if output_format == "json":
        fields = ("name", "category", "deep", "summary", "page")
        say_json({"rules": [{field: getattr(rule, field) for field in fields} for rule in rules]})
        return
    width = max((len(rule.name) for rule in rules), default=0)
    say(
        f"{click.style(inert(rule.name).ljust(width), bold=True)}  {rule.category:<7}  "
        f"{'deep' if rule.deep else '':<4}  {inert(rule.summary)}"
        for rule in rules
    )
