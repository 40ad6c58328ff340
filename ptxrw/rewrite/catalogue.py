"""Finds the shipped rules, those of plug-ins and those of `.rules` files, and selects among them."""

from __future__ import annotations

import difflib
import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.metadata import entry_points
from pathlib import Path
from textwrap import indent
from types import ModuleType
from typing import TYPE_CHECKING

from ptxrw.cache import PLUG_IN_GROUP
from ptxrw.errors import InputError, UsageError
from ptxrw.findings import Category
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Diagnosis, Rule, Subject
from ptxrw.rewrite.peepholes.reading import CaseText, RuleText, read_text, rules_in

if TYPE_CHECKING:
    from ptxrw.rewrite.peepholes.compiling import Peephole


@dataclass(frozen=True)
class _PeepholeRule:
    """A rule of a `.rules` file. Its PTX is compiled when it first runs, so `lint` does not pay for it."""

    text: RuleText

    @cached_property
    def rule(self) -> Rule:
        page = "\n\n".join([self.text.explanation, *map(_case_listing, self.text.cases)])
        return Rule(self.text.name, Category.CLEANUP, page, check_function=self._check)

    @cached_property
    def peepholes(self) -> list[Peephole]:
        from ptxrw.rewrite.peepholes.compiling import peepholes_of

        return [peephole for case in self.text.cases for peephole in peepholes_of(case)]

    def _check(self, subject: Subject) -> Iterator[Diagnosis]:
        from ptxrw.rewrite.peepholes.matching import diagnoses

        return diagnoses(subject, self.peepholes, self.rule.summary)


def _case_listing(case: CaseText) -> str:
    lines = [
        *(f"for {', '.join(rows[0])} in {', '.join(' '.join(row.values()) for row in rows)}" for rows in case.loops),
        "match",
        indent(case.pattern.text.strip(), "    "),
        *(f"where {condition.text}" for condition in case.conditions),
        "replace",
        indent(case.replacement.text.strip(), "    "),
    ]
    return indent("\n".join(lines), "    ")


PASSES = "ptxrw.passes"


def _pass_modules() -> Iterator[ModuleType]:
    package = importlib.import_module(PASSES)
    for module in pkgutil.walk_packages(package.__path__, f"{PASSES}."):
        if not module.name.rpartition(".")[2].startswith("_"):  # helpers, which a rule imports when it needs them
            yield importlib.import_module(module.name)
    for entry_point in entry_points(group=PLUG_IN_GROUP):
        yield entry_point.load()


@cache
def _installed_rules() -> frozenset[Rule]:
    passes = [value for module in _pass_modules() for value in vars(module).values() if isinstance(value, Rule)]
    texts = (text for path in shipped_rule_files() for text in rules_in(read_text(path), str(path)))
    rules: dict[str, Rule] = {}
    for rule in (*passes, *(_PeepholeRule(text).rule for text in texts)):
        if rules.setdefault(rule.name, rule) is not rule or rule.name in list(Category):
            raise UsageError(f"a plug-in has a rule named {rule.name!r}, and that name is taken")
    return frozenset(rules.values())


def shipped_rule_files() -> list[Path]:
    return sorted(path for folder in importlib.import_module(PASSES).__path__ for path in Path(folder).rglob("*.rules"))


def provable_rules(path: Path) -> list[RuleText]:
    """Returns the rules of one file. Their names must be free, unless it is a shipped file or a copy of one."""
    text = read_text(path)
    rules = rules_in(text, str(path))
    if all(text.split() != read_text(shipped).split() for shipped in shipped_rule_files()):
        _refuse_taken_names(rules)
    return rules


def _users_rules(rule_files: Sequence[Path]) -> list[Rule]:
    files = {path.resolve(): path for path in rule_files}.values()
    loaded = [each for path in files for each in _compiled(read_text(path), str(path))]
    _refuse_taken_names([each.text for each in loaded])
    return [each.rule for each in loaded]


def _refuse_taken_names(rules: Sequence[RuleText]) -> None:
    taken = {*Category, *(rule.name for rule in _installed_rules())}
    for rule in rules:
        if rule.name in taken:
            raise InputError(rule.path, f"the name {rule.name} is taken", rule.line)
        taken.add(rule.name)


@lru_cache(maxsize=64)
def _compiled(text: str, path: str) -> list[_PeepholeRule]:
    """Compiles a user's file at once, so that a mistake in it shows whether or not its rule is selected."""
    return [loaded for loaded in map(_PeepholeRule, rules_in(text, path)) if loaded.peepholes]


def all_rules(rule_files: Sequence[Path] = ()) -> list[Rule]:
    """Returns every rule, sorted by category and then by name."""
    categories = list(Category)
    rules = [*_installed_rules(), *_users_rules(rule_files)]
    return sorted(rules, key=lambda rule: (categories.index(rule.category), rule.name))


def find_rule(name: str, rule_files: Sequence[Path] = ()) -> Rule:
    rules = {rule.name: rule for rule in all_rules(rule_files)}
    if name not in rules:
        raise _unknown(name, list(rules))
    return rules[name]


def selected_rules(options: Options) -> list[Rule]:
    """Returns the rules to run. A deep rule needs `deep` or its own name; those of `rule_files` run by default."""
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
    is_default = rule.category is not Category.CLEANUP or rule not in _installed_rules()
    wanted = rule.category in options.select if options.select else is_default
    return wanted and rule.category not in options.ignore and (options.deep or not rule.deep)


def _unknown(name: str, known: Sequence[str]) -> UsageError:
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {nearest[0]}?" if nearest else "`ptxrw rules` lists them"
    return UsageError(f"there is no rule named {name!r}; {hint}")
