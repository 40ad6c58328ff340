"""`ptxrw rules` and `ptxrw explain`."""

import os
from collections.abc import Sequence
from pathlib import Path

from ptxrw.findings import Category
from ptxrw.rewrite.catalogue import all_rules, find_rule
from ptxrw.rewrite.passes import Rule


def rules(rule_files: Sequence[str | os.PathLike[str]] = ()) -> list[Rule]:
    """Every rule, those of plug-ins and of `rule_files` included, by category and then by name."""
    return all_rules(tuple(map(Path, rule_files)))


def explain(name: str, rule_files: Sequence[str | os.PathLike[str]] = ()) -> str:
    """A rule's page, as Markdown."""
    return page_of(find_rule(name, tuple(map(Path, rule_files))))


def page_of(rule: Rule) -> str:
    if rule.category is Category.CLEANUP:
        runs = "only when selected" if rule in all_rules() else "when its file is loaded"
    else:
        runs = "in `verify` and under `--deep`" if rule.deep else "in `lint`, `verify` and `fix`"
    return f"# {rule.name}\n\n{rule.page}\n\nCategory `{rule.category}`; runs {runs}.\n"
