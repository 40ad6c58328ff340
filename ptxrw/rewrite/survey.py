"""Runs rules over a program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxrw.deadline import TIME_IS_UP, Deadline
from ptxrw.errors import UndecidedError, UsageError
from ptxrw.isa.program import Program
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject, Rule, Subject, node_at
from ptxrw.rewrite.suppressions import is_suppressed


class Observation(NamedTuple):
    rule: Rule
    function: str | None
    diagnosis: Diagnosis


@dataclass
class Survey:
    observations: list[Observation] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    cut_short: bool = False  # time ran out before a quick rule had finished, so silence means nothing


def parts_of(program: Program, options: Options) -> list[str | None]:
    """The parts that are checked one by one: None for the module itself, and each function by name."""
    if options.kernel is None:
        return [None, *program.routines]
    if options.kernel not in program.routines:
        defined = ", ".join(program.routines) or "none"
        raise UsageError(f"{program.source.path} has no function named {options.kernel!r}; it defines: {defined}")
    return [None, options.kernel]


def survey(
    program: Program, parts: Iterable[str | None], rules: Sequence[Rule], options: Options, deadline: Deadline
) -> Survey:
    found = Survey()
    for part in parts:
        if part is None:
            subject = ModuleSubject(program, options, deadline)
        else:
            subject = Subject(program, options, deadline, program.routines[part])
        _survey_part(subject, part, rules, found)
    return found


def _survey_part(subject: ModuleSubject, part: str | None, rules: Sequence[Rule], found: Survey) -> None:
    source, missed_before = subject.source, len(subject.deadline.missed)
    stopped: dict[str, list[str]] = {}
    for rule in rules:
        try:
            subject.deadline.check()
            for diagnosis in (
                rule.check_function(subject) if isinstance(subject, Subject) else rule.check_module(subject)
            ):
                if not is_suppressed(source, source.line_of(node_at(diagnosis.place).start), rule):
                    found.observations.append(Observation(rule, part, diagnosis))
        except UndecidedError as error:
            stopped.setdefault(str(error), []).append(rule.name)
            found.cut_short |= not rule.deep and not subject.deadline.seconds_left
    gaps = [*dict.fromkeys(subject.gaps), *(f"{reason} ({', '.join(names)})" for reason, names in stopped.items())]
    if len(subject.deadline.missed) > missed_before and not any(TIME_IS_UP in gap for gap in gaps):
        gaps.append(f"a search stopped early: {TIME_IS_UP}")
    found.not_checked += [gap if part is None else f"{part}: {gap}" for gap in gaps]
