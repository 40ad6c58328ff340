"""`ptxrw rules` and `ptxrw explain`."""

import os
from collections.abc import Sequence
from pathlib import Path

from ptxrw.rewrite.catalogue import all_rules, find_rule
from ptxrw.rewrite.passes import Rule


def rules(rule_files: Sequence[str | os.PathLike[str]] = ()) -> list[Rule]:
    """Every rule, those of plug-ins and of `rule_files` included, by category and then by name."""
    return all_rules(tuple(map(Path, rule_files)))


def explain(name: str, rule_files: Sequence[str | os.PathLike[str]] = ()) -> str:
    """A rule's page, as Markdown."""
    rule = find_rule(name, tuple(map(Path, rule_files)))
    return f"# {rule.name}\n\n{describe_kind(rule)}\n\n{rule.page}\n"


def describe_kind(rule: Rule) -> str:
    if rule.category == "cleanup":
        runs = "only when selected"
    else:
        runs = "in `verify` and under `--deep`" if rule.deep else "in `lint`, `verify` and `fix`"
    return f"Category `{rule.category}`; runs {runs}."
