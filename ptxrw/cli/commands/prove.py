from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

import ptxrw
from ptxrw.api.printing.escaping import inert
from ptxrw.cli import options
from ptxrw.cli.formats.documents import report_document
from ptxrw.cli.progress import progress
from ptxrw.cli.status import Status, status_of
from ptxrw.cli.terminal import say, say_json
from ptxrw.wording import counted

_COLOURS = {"proved": "green", "unknown": "yellow"}


@click.command()
@click.argument("rule_files", nargs=-1, required=True, type=options.PATH, metavar="FILE.rules...")
@options.timeout
@options.output_format("json")
def command(rule_files: tuple[Path, ...], timeout: float | None, output_format: str) -> Status:
    """Prove peephole rules, at every type and for all constants.

    With no time limit for the whole command, each rule gets a minute.
    """
    with progress("proving"):
        report = ptxrw.prove(*rule_files, timeout=timeout)
    if output_format == "json":
        say_json(report_document(report) | {"rules": list(map(asdict, report.rules))})
    else:
        say(_text(report))
    return status_of(report)


def _text(report: ptxrw.ProofReport) -> Iterator[str]:
    for proof in report.rules:
        standing = click.style(proof.standing, fg=_COLOURS.get(proof.standing, "red"), bold=True)
        yield f"{inert(proof.path)}:{proof.line}: {proof.rule}: {standing}: {inert(proof.message)}"
        yield from (f"    {line}" for line in (proof.counterexample.explanation if proof.counterexample else ()))
    proved = sum(proof.standing == "proved" for proof in report.rules)
    yield f"{proved:,} of {counted(len(report.rules), 'rule')} proved"
