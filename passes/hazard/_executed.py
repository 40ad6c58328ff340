"""The one set of runs per kernel from which all the rules that execute it take their findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ptxrw.budget import Budget
from ptxrw.findings import Category, Severity
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, FunctionCheck, Remedy, Rule, Subject, rule
from ptxrw.sanitizer.defects import Defect, DefectKind, SanitizerReport

if TYPE_CHECKING:
    from ptxrw.launch import Launch

_SECONDS_UNDER_A_LAUNCH = 60  # unless a time limit is given
_SECONDS_UNDER_A_GUESS = 2
_SECONDS_FOR_ALL_GUESSES = 8
_HOW_FAR_TRUSTED = """\
A deep check runs the kernel on the CPU. Under a given launch, what that shows is an error, unless it rests on contents
that the launch leaves open. With none, it is a warning if no usual launch can avoid it, and otherwise a note."""


def executed_rule(name: str, *, deep: bool = True) -> Callable[[FunctionCheck], Rule]:
    """Makes a hazard rule that runs the kernel, and ends its page with what that means."""

    def make(check: FunctionCheck) -> Rule:
        made = rule(name, Category.HAZARD, deep=deep)(check)
        return replace(made, page=f"{made.page}\n\n{_HOW_FAR_TRUSTED}")

    return make


def diagnoses(
    subject: Subject, hazard: DefectKind, remedies: Callable[[Subject, Defect], Iterable[Remedy]] = lambda *_: ()
) -> Iterator[Diagnosis]:
    found = subject.shared(_search)
    for judged in found.judged:
        defect = judged.defect
        if defect.hazard is hazard:
            is_own = all(each in subject.routine.operations for each in defect.operations)
            can_be_tried = is_own and not found.gaps and judged.severity is not Severity.NOTE
            offered = tuple(remedies(subject, defect)) if can_be_tried else ()
            message = f"{defect.message} {judged.reservation}".rstrip()
            yield Diagnosis(judged.severity, defect.operation, message, defect.related, offered)


def beyond(subject: Subject, certain: Iterable[Diagnosis], executed: Iterable[Diagnosis]) -> Iterator[Diagnosis]:
    """What is known without a run, and then, in a deep check or under a launch, what a run shows elsewhere."""
    known = list(certain)
    yield from known
    places = {place for diagnosis in known for place in _places(diagnosis)}
    if subject.options.deep or subject.options.launch is not None:
        yield from (diagnosis for diagnosis in executed if places.isdisjoint(_places(diagnosis)))


def _places(diagnosis: Diagnosis) -> list[PtxOperation]:
    places = (diagnosis.place, *(place for place, _ in diagnosis.related))
    return [place for place in places if isinstance(place, PtxOperation)]


def own_launch(subject: Subject) -> Launch | None:
    """The launch that was given, if it is one of this kernel."""
    if (launch := subject.options.launch) is None:
        return None
    from ptxrw.machine.kernels import kernel_named

    launched = kernel_named(subject.program, launch.kernel or subject.options.kernel)
    return launch if launched.name == subject.routine.name else None


def budget_of_a_launch(subject: Subject) -> Budget:
    return subject.deadline.within(subject.options.timeout or _SECONDS_UNDER_A_LAUNCH)


def _search(subject: Subject) -> SanitizerReport:
    kernel, launch = subject.routine, own_launch(subject)
    if not kernel.is_kernel:
        return SanitizerReport([], [])
    # Only now is numpy needed.
    from ptxrw.sanitizer.guesses import under_a_guess
    from ptxrw.sanitizer.search import Sanitizer

    if launch:
        found = Sanitizer(subject.program, subject.flow, budget_of_a_launch(subject)).under(launch)
    else:
        kernels = sum(function.kind == "entry" for function in subject.program.functions.values())
        budget = subject.deadline.within(min(_SECONDS_UNDER_A_GUESS, _SECONDS_FOR_ALL_GUESSES / kernels))
        found = under_a_guess(Sanitizer(subject.program, subject.flow, budget))
    subject.gaps += found.gaps
    return found
