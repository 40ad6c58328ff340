"""Runs the sanitizer once for each kernel, and hands its defects to the rules that report them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ptxrw.budget import SECOND, Budget
from ptxrw.findings import Category, Severity
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, FunctionCheck, Remedy, Rule, Subject, rule
from ptxrw.sanitizer.defects import Defect, DefectKind, SanitizerReport

if TYPE_CHECKING:
    from ptxrw.launch import Launch

_WORK_UNDER_A_LAUNCH = 60 * SECOND
_WORK_UNDER_GUESSES = 20 * SECOND  # shared by the kernels that are checked
_LEAST_WORK_UNDER_GUESSES = SECOND  # for each kernel, however many there are
_MOST_WORK_TO_TRY_REMEDIES = SECOND // 2  # of a check under the user's launch
_ABOUT_SEVERITY = """\
A deep check runs the kernel on the CPU. Under a given launch, what that shows is an error, unless it rests on contents
that the launch leaves open. With none, it is a warning, unless a guessed launch with the same
coverage is free of it."""


def executed_rule(name: str, *, deep: bool = True) -> Callable[[FunctionCheck], Rule]:
    """Makes a hazard rule that runs the kernel, and ends its page with how the findings of a run are rated."""

    def make(check: FunctionCheck) -> Rule:
        made = rule(name, Category.HAZARD, deep=deep)(check)
        return replace(made, page=f"{made.page}\n\n{_ABOUT_SEVERITY}")

    return make


def diagnoses(
    subject: Subject, kind: DefectKind, remedies: Callable[[Subject, Defect], Iterable[Remedy]] = lambda *_: ()
) -> Iterator[Diagnosis]:
    report = subject.shared(_sanitized)
    # Each remedy is tried by another run of the whole launch.
    may_try_remedies = subject.options.unsafe_fixes or report.work <= _MOST_WORK_TO_TRY_REMEDIES
    for rated in report.defects:
        defect = rated.defect
        if defect.kind is kind:
            is_own = all(each in subject.routine.operations for each in defect.operations)
            is_fixable = is_own and may_try_remedies and not report.gaps and rated.severity is not Severity.NOTE
            offered = tuple(remedies(subject, defect)) if is_fixable else ()
            message = f"{defect.message} {rated.qualification}".rstrip()
            yield Diagnosis(rated.severity, defect.operation, message, defect.related, offered)


def beyond(subject: Subject, certain: Iterable[Diagnosis], executed: Iterable[Diagnosis]) -> Iterator[Diagnosis]:
    """Yields the static diagnoses. In a deep check or under a launch, those of a run at other places follow.

    A static diagnosis becomes an error if the run shows one at any of its places.
    """
    known = list(certain)
    shown = list(executed) if subject.options.deep or subject.options.launch is not None else []
    errors = {place for each in shown if each.severity is Severity.ERROR for place in _places(each)}
    for diagnosis in known:
        yield diagnosis if errors.isdisjoint(_places(diagnosis)) else replace(diagnosis, severity=Severity.ERROR)
    places = {place for diagnosis in known for place in _places(diagnosis)}
    yield from (diagnosis for diagnosis in shown if places.isdisjoint(_places(diagnosis)))


def _places(diagnosis: Diagnosis) -> list[PtxOperation]:
    places = (diagnosis.place, *(place for place, _ in diagnosis.related))
    return [place for place in places if isinstance(place, PtxOperation)]


def own_launch(subject: Subject) -> Launch | None:
    """Returns the launch that the user gave, if it launches this kernel."""
    if (launch := subject.options.launch) is None:
        return None
    from ptxrw.inputs.triton import with_triton_metadata
    from ptxrw.machine.kernels import kernel_named

    launched = kernel_named(subject.program, launch.kernel or subject.options.kernel)
    return (
        with_triton_metadata(launch, subject.program.path, launched.name)
        if launched.name == subject.routine.name
        else None
    )


def budget_of_a_launch(subject: Subject) -> Budget:
    return _unless_timed(subject, _WORK_UNDER_A_LAUNCH)


def _unless_timed(subject: Subject, work: float) -> Budget:
    """A time limit that the user has given replaces the limit on work."""
    return subject.deadline.part(work) if subject.options.timeout is None else subject.deadline


def _sanitized(subject: Subject) -> SanitizerReport:
    kernel, launch = subject.routine, own_launch(subject)
    if not kernel.is_kernel:
        return SanitizerReport([], [])
    from ptxrw.sanitizer.driver import sanitize  # imports numpy

    if launch:
        budget = budget_of_a_launch(subject)
    else:
        kernels = 1 if subject.options.kernel else len(subject.program.kernel_names)
        budget = _unless_timed(subject, max(_WORK_UNDER_GUESSES / kernels, _LEAST_WORK_UNDER_GUESSES))
    spent, report = budget.spent, sanitize(subject.program, kernel, launch, budget)
    subject.gaps += report.gaps
    return replace(report, work=budget.spent - spent) if launch else report
