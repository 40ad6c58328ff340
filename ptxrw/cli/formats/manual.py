"""All rules as one page of Markdown."""

from collections.abc import Iterator, Sequence

from ptxrw.api.rules import page_of
from ptxrw.rewrite.passes import Rule

_INTRODUCTION = """\
# Rules

<!-- bin/document-rules writes this page from the rules' docstrings. -->

`ptxrw rules` lists the rules, and `ptxrw explain RULE` prints the section of one. `--select` and `--ignore` take their
names and their categories:

- `isa`: what ptxas would refuse.
- `hazard`: legal PTX that can misbehave.
- `ptxas`: a fault of certain assembler releases.
- `cleanup`: an optional peephole, off unless selected.

A deep rule runs in `verify`, under `--deep`, and when it is selected by its name.

| rule | category | deep | finds |
|---|---|---|---|"""


def manual(rules: Sequence[Rule]) -> Iterator[str]:
    yield from _INTRODUCTION.splitlines()
    for rule in rules:
        summary = rule.summary.replace("|", r"\|")
        yield f"| [{rule.name}](#{rule.name}) | {rule.category} | {'yes' if rule.deep else ''} | {summary} |"
    for rule in rules:
        yield from f"\n#{page_of(rule)}".splitlines()
