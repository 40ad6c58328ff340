"""Runs rules over a program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ptxrw.budget import TIME_IS_UP, Budget
from ptxrw.errors import UsageError
from ptxrw.isa.program import PtxProgram
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject, Rule, Subject, node_at
from ptxrw.rewrite.suppressions import is_suppressed
from ptxrw.undecided import Cause, Undecided, UndecidedError


class Observation(NamedTuple):
    rule: Rule
    function: str | None
    diagnosis: Diagnosis


@dataclass
class Survey:
    observations: list[Observation] = field(default_factory=list)
    undecided: list[Undecided] = field(default_factory=list)
    cut_short: bool = False  # time ran out before a quick rule had finished, so silence means nothing


def parts_of(program: PtxProgram, options: Options) -> list[str | None]:
    """The parts that are checked one by one: None for the module itself, and each function by name."""
    if options.kernel is None:
        return [None, *program.routines]
    if options.kernel not in program.routines:
        defined = ", ".join(program.routines) or "none"
        raise UsageError(f"{program.source.path} has no function named {options.kernel!r}; it defines: {defined}")
    return [None, options.kernel]


def survey(
    program: PtxProgram, parts: Iterable[str | None], rules: Sequence[Rule], options: Options, budget: Budget
) -> Survey:
    found = Survey()
    for part in parts:
        if part is None:
            subject = ModuleSubject(program, options, budget)
        else:
            subject = Subject(program, options, budget, program.routines[part])
        _survey_part(subject, part, rules, found)
    return found


def _survey_part(subject: ModuleSubject, part: str | None, rules: Sequence[Rule], found: Survey) -> None:
    source, missed_before = subject.source, len(subject.deadline.missed)
    stopped: dict[Undecided, list[str]] = {}
    for rule in rules:
        try:
            subject.deadline.check()
            for diagnosis in (
                rule.check_function(subject) if isinstance(subject, Subject) else rule.check_module(subject)
            ):
                if not is_suppressed(source, source.line_of(node_at(diagnosis.place).start), rule):
                    found.observations.append(Observation(rule, part, diagnosis))
        except UndecidedError as error:
            stopped.setdefault(error.undecided, []).append(rule.name)
            found.cut_short |= not rule.deep and not subject.deadline.seconds_left
    gaps = [Undecided(gap) if isinstance(gap, str) else gap for gap in dict.fromkeys(subject.gaps)]
    gaps += (replace(gap, reason=f"{gap.reason} ({', '.join(names)})") for gap, names in stopped.items())
    if len(subject.deadline.missed) > missed_before and all(gap.kind is not Cause.TIME_LIMIT for gap in gaps):
        gaps.append(Undecided(f"a search stopped early: {TIME_IS_UP}", Cause.TIME_LIMIT))
    found.undecided += [gap if part is None else gap.within(part) for gap in gaps]
