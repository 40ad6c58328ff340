"""Splits a `.rules` file into rules and cases. The PTX in them stays text, so that listing rules is cheap."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path

from ptxrw.errors import InputError
from ptxrw.files import read_bytes
from ptxrw.records import record
from ptxrw.syntax.tokens import quoted

MAX_FILE_BYTES = 2**20
MAX_INSTANCES = 256

_KEYWORD = re.compile(r"(rule|for|match|where|replace)(?![\w.])\s*(.*)")
_RULE_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_LOOP = re.compile(r"(?P<names>[A-Z]\w*(?:, ?[A-Z]\w*)*) in (?P<rows>.+)")
_VALUE = re.compile(r"-?\w+(\.\w+)*", re.ASCII)
_VARIABLE = re.compile(r"(?<![%$\w])[A-Z]\w*")
# What may follow each keyword, and the start of the file.
_NEXT = {
    "": ("rule",),
    "rule": ("for", "match"),
    "for": ("for", "match"),
    "match": ("where", "replace"),
    "where": ("where", "replace"),
    "replace": ("rule", "for", "match"),
}


@record
class Excerpt:
    line: int  # of the text's start
    text: str

    def at(self, choices: Mapping[str, str]) -> Excerpt:
        return Excerpt(self.line, _VARIABLE.sub(lambda found: choices.get(found[0], found[0]), self.text))


@dataclass(frozen=True)
class CaseText:
    path: str
    loops: tuple[tuple[Mapping[str, str], ...], ...]  # for each `for`, its rows
    pattern: Excerpt
    conditions: tuple[Excerpt, ...]
    replacement: Excerpt

    def choices(self) -> Iterator[dict[str, str]]:
        for rows in product(*self.loops):
            yield {name: value for row in rows for name, value in row.items()}


@dataclass(frozen=True)
class RuleText:
    path: str
    line: int
    name: str
    explanation: str
    cases: tuple[CaseText, ...]


@dataclass
class _Clause:
    keyword: str
    line: int
    rest: str
    explanation: str
    body: list[str] = field(default_factory=list)


def read_text(path: Path) -> str:
    return read_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig", "replace")


def rules_in(text: str, path: str) -> list[RuleText]:
    groups: list[list[_Clause]] = []
    for clause in _clauses(text, path):
        if clause.keyword == "rule":
            groups.append([])
        groups[-1].append(clause)
    rules: dict[str, RuleText] = {}
    for head, *clauses in groups:
        if not _RULE_NAME.fullmatch(head.rest):
            raise InputError(
                path, "a rule's name is lower-case words with hyphens, as in `rule fold-shifts`", head.line
            )
        if not head.explanation:
            raise InputError(path, "a rule needs an explanation, in `///` lines just above it", head.line)
        if head.rest in rules:
            raise InputError(path, f"line {rules[head.rest].line} has a rule named {head.rest} already", head.line)
        rules[head.rest] = RuleText(path, head.line, head.rest, head.explanation, tuple(_cases(clauses, path)))
    return list(rules.values())


def _clauses(text: str, path: str) -> list[_Clause]:
    clauses = [_Clause("", 1, "", "")]
    explanation: list[str] = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        last, code = clauses[-1], " ".join(line.partition("//")[0].split())
        if line.lstrip().startswith("///"):
            explanation.append(line.strip().removeprefix("///").removeprefix(" "))
        if found := _KEYWORD.match(code):
            if found[1] not in _NEXT[last.keyword]:
                raise InputError(path, f"{_expected(last)}, not `{found[1]}`", number)
            clauses.append(_Clause(found[1], number, found[2], "\n".join(explanation).strip()))
        elif code and last.keyword not in ("match", "replace"):
            raise InputError(path, f"{_expected(last)}, not {quoted(code)}", number)
        else:
            last.body.append(code)
        if code:
            explanation = []
    if clauses[-1].keyword not in ("", "replace"):
        raise InputError(path, f"{_expected(clauses[-1])} before the file ends", clauses[-1].line)
    return clauses[1:]


def _expected(last: _Clause) -> str:
    return "expected " + " or ".join(f"`{keyword}`" for keyword in _NEXT[last.keyword])


def _cases(clauses: list[_Clause], path: str) -> Iterator[CaseText]:
    pending: list[_Clause] = []
    for clause in clauses:
        pending.append(clause)
        if clause.keyword == "replace":
            loops = _loops([each for each in pending if each.keyword == "for"], path)
            pattern, *conditions, replacement = (
                Excerpt(each.line, "\n".join([each.rest, *each.body]).rstrip()) for each in pending[len(loops) :]
            )
            yield CaseText(path, loops, pattern, tuple(conditions), replacement)
            pending = []


def _loops(clauses: list[_Clause], path: str) -> tuple[tuple[Mapping[str, str], ...], ...]:
    loops: list[tuple[Mapping[str, str], ...]] = []
    taken: list[str] = []
    for clause in clauses:
        if not (found := _LOOP.fullmatch(clause.rest)):
            raise InputError(path, "expected `for T in u32, s32`, or `for T, W in u16 16, u32 32`", clause.line)
        names, rows = found["names"].replace(",", " ").split(), [row.split() for row in found["rows"].split(",")]
        taken += names
        if len(set(taken)) < len(taken):
            raise InputError(path, "a variable is named twice in the `for` lines of one case", clause.line)
        if any(len(row) != len(names) or not all(map(_VALUE.fullmatch, row)) for row in rows):
            raise InputError(
                path, f"between two commas there must be one word for each of {found['names']}", clause.line
            )
        loops.append(tuple(dict(zip(names, row, strict=True)) for row in rows))
        if prod(map(len, loops)) > MAX_INSTANCES:
            raise InputError(path, f"these `for` lines make more than {MAX_INSTANCES} combinations", clause.line)
    return tuple(loops)
