from pathlib import Path

import click

import ptxrw
from ptxrw.api.printing.escaping import inert
from ptxrw.cli import options, settings
from ptxrw.cli.terminal import say, say_json

_JSON_FIELDS = ("name", "category", "deep", "summary", "page")


@click.command()
@options.output_format("json", "markdown")
@settings.rule_files
def command(output_format: str, rule_files: tuple[Path, ...]) -> None:
    """List the rules."""
    rules = ptxrw.rules(rule_files)
    if output_format == "json":
        say_json({"rules": [{field: getattr(rule, field) for field in _JSON_FIELDS} for rule in rules]})
    elif output_format == "markdown":
        from ptxrw.cli.formats.manual import manual

        say(map(inert, manual(rules)))
    else:
        width = max((len(rule.name) for rule in rules), default=0)
        for rule in rules:
            name = click.style(inert(rule.name).ljust(width), bold=True)
            say([f"{name}  {rule.category:<7}  {'deep' if rule.deep else '':<4}  {inert(rule.summary)}"])
