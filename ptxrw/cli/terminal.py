"""What goes to standard output and standard error. Colour and progress appear on a terminal only."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from ptxrw.api.printing.escaping import inert
from ptxrw.files import write_atomically
from ptxrw.limits import lift_limits


def say(lines: Iterable[str], *, to_stderr: bool = False) -> None:
    """Prints lines whose `click.style` is kept on a terminal only. Users' text in them must be `inert` already."""
    if not to_stderr:
        lift_limits()
    if text := "".join(f"{line}\n" for line in lines):
        click.echo(text, nl=False, err=to_stderr, color=False if os.environ.get("NO_COLOR") else None)


def complain(message: str, label: str = "error") -> None:
    """Prints one labelled line on standard error."""
    styled = click.style(f"{label}:", fg="red" if label == "error" else "yellow", bold=True)
    say([f"ptxrw: {styled} {inert(message)}"], to_stderr=True)


def say_json(document: object) -> None:
    lift_limits()
    click.echo(json.dumps(document, indent=2))


def write_output(content: bytes, path: Path | None) -> None:
    """Writes exactly these bytes to a file (atomically), or to standard output for None and `-`."""
    if path is None or str(path) == "-":
        lift_limits()
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        write_atomically(path, content)
