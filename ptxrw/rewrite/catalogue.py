"""Finds the rules, ours and other packages', and selects among them."""

import difflib
import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from ptxrw.errors import UsageError
from ptxrw.findings import Category
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Rule

# The package that holds our own passes, and the group of entry points that name other modules of passes.
PASSES = "ptxrw.passes"


def _pass_modules() -> Iterator[ModuleType]:
    package = importlib.import_module(PASSES)
    for module in pkgutil.walk_packages(package.__path__, f"{PASSES}."):
        yield importlib.import_module(module.name)
    for entry_point in entry_points(group=PASSES):
        yield entry_point.load()


@cache
def _installed_rules() -> frozenset[Rule]:
    return frozenset(value for module in _pass_modules() for value in vars(module).values() if isinstance(value, Rule))


def all_rules(rule_files: Sequence[Path] = ()) -> list[Rule]:
    """By category, then by name."""
    categories = list(Category)
    return sorted(_installed_rules(), key=lambda rule: (categories.index(rule.category), rule.name))


def find_rule(name: str, rule_files: Sequence[Path] = ()) -> Rule:
    rules = {rule.name: rule for rule in all_rules(rule_files)}
    if name not in rules:
        raise _unknown(name, list(rules))
    return rules[name]


def selected_rules(options: Options) -> list[Rule]:
    """A deep rule runs under `deep`, or when it is selected by its own name."""
    rules = all_rules(options.rule_files)
    known = [*Category, *(rule.name for rule in rules)]
    for name in (*options.select, *options.ignore):
        if name not in known:
            raise _unknown(name, known)
    return [rule for rule in rules if _is_selected(rule, options)]


def _is_selected(rule: Rule, options: Options) -> bool:
    # A rule's own name counts for more than its category's.
    if rule.name in options.ignore or rule.name in options.select:
        return rule.name not in options.ignore
    wanted = rule.category in options.select if options.select else rule.category is not Category.CLEANUP
    return wanted and rule.category not in options.ignore and (options.deep or not rule.deep)


def _unknown(name: str, known: Sequence[str]) -> UsageError:
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {nearest[0]}?" if nearest else "`ptxrw rules` lists them"
    return UsageError(f"there is no rule named {name!r}; {hint}")
