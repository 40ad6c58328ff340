"""Makes rules of a `.rules` file. Its PTX is compiled when a rule first runs, so `lint` does not pay for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from textwrap import indent
from typing import TYPE_CHECKING

from ptxrw.findings import Category
from ptxrw.rewrite.passes import Diagnosis, Rule, Subject
from ptxrw.rewrite.peepholes.reading import CaseText, RuleText

if TYPE_CHECKING:
    from ptxrw.rewrite.peepholes.compiling import Peephole


@dataclass(frozen=True)
class LoadedRule:
    text: RuleText

    @cached_property
    def rule(self) -> Rule:
        page = "\n\n".join([self.text.explanation, *map(_shown, self.text.cases)])
        return Rule(self.text.name, Category.CLEANUP, page, check_function=self._check)

    @cached_property
    def peepholes(self) -> list[Peephole]:
        from ptxrw.rewrite.peepholes.compiling import peepholes_of

        return [peephole for case in self.text.cases for peephole in peepholes_of(case)]

    def _check(self, subject: Subject) -> Iterator[Diagnosis]:
        from ptxrw.rewrite.peepholes.rewriting import diagnoses

        return diagnoses(subject, self.peepholes, self.rule.summary)


def _shown(case: CaseText) -> str:
    lines = [
        *(f"for {', '.join(rows[0])} in {', '.join(' '.join(row.values()) for row in rows)}" for rows in case.loops),
        "match",
        indent(case.pattern.text.strip(), "    "),
        *(f"where {condition.text}" for condition in case.conditions),
        "replace",
        indent(case.replacement.text.strip(), "    "),
    ]
    return indent("\n".join(lines), "    ")
