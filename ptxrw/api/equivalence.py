"""`ptxrw verify A B`: is B equivalent to A, bit for bit?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.deadline import Deadline
from ptxrw.errors import UsageError
from ptxrw.findings import Report, Verdict
from ptxrw.ir.program import Program, Routine
from ptxrw.isa.binding import bind
from ptxrw.launch import Launch
from ptxrw.launch.assumptions import parse_assumptions
from ptxrw.launch.reading import LaunchInput, as_launch, listed_launches
from ptxrw.proof.assumptions import resolve_assumptions
from ptxrw.proof.problem import Problem, Side, check_sides, paired_kernels
from ptxrw.proof.strategies import decide
from ptxrw.syntax.parser import parse
from ptxrw.undecided import Undecided


def compare(
    first: PtxInput,
    second: PtxInput,
    *,
    kernel: str | None = None,
    launches: LaunchInput | Sequence[LaunchInput] = (),
    assumptions: Sequence[str] = (),
    may_alias: bool = False,
    timeout: float | None = None,
    progress: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Proves that `second` leaves the same bits in memory as `first`, or finds an input on which it does not.

    `kernel` is one name, or one for each module with a comma between them; without it, namesakes are compared.
    One launch serves both modules. With none, the verdict covers every launch.
    """
    loaded = list(map(as_launch, listed_launches(launches)))
    if len(loaded) > 2:
        raise UsageError("a comparison takes one launch, or one for each module")
    budget, parsed = Deadline.after(timeout), parse_assumptions(assumptions)
    given = (loaded[0], loaded[-1]) if loaded else (None, None)
    programs = bind(parse(as_source(first))), bind(parse(as_source(second)))
    pairs, missing = paired_kernels(*programs, _wanted_names(kernel, given))
    if loaded and len(pairs) > 1:
        raise UsageError("a launch is for one kernel; name it in the launch file or with --kernel")
    problems = []
    for pair in pairs:
        sides = list(map(_side, "AB", programs, pair, given))
        check_sides(*sides)
        shown = progress if len(pairs) == 1 else partial(_show_with_name, progress, pair[0].name)
        problems.append(Problem(sides[0], sides[1], resolve_assumptions(parsed, pair[0]), may_alias, budget, shown))
    if len(problems) == 1 and not missing:
        return decide(problems[0])
    lacking = [f"{name}: {programs[1].path} has no kernel of this name" for name in missing]
    return _decide_all({problem.first.kernel.name: problem for problem in problems}, lacking)


def _wanted_names(kernel: str | None, launches: tuple[Launch | None, Launch | None]) -> tuple[str | None, str | None]:
    if kernel is not None:
        first, _, second = kernel.partition(",")
        return first, second or first
    ours, theirs = (launch.kernel if launch else None for launch in launches)
    return ours or theirs, theirs or ours


def _side(label: str, program: Program, kernel: Routine, launch: Launch | None) -> Side:
    return Side(label, program, kernel, replace(launch, kernel=kernel.name) if launch else None)


def _show_with_name(progress: Callable[[str], None], name: str, stage: str) -> None:
    progress(f"{stage}: {name}")


def _decide_all(problems: Mapping[str, Problem], lacking: Sequence[str]) -> Report:
    """Decides each pair. Two modules are equivalent if all pairs are, and different as soon as one pair is."""
    reports: dict[str, Report] = {}
    for name, problem in problems.items():
        report = reports[name] = decide(problem)
        if (example := report.counterexample) is not None:
            return replace(report, counterexample=replace(example, summary=f"{name}: {example.summary}"))
    reasons = [
        *map(Undecided, lacking),
        *(why.within(name) for name, report in reports.items() for why in report.undecided),
    ]
    findings = tuple(finding for report in reports.values() for finding in report.findings)
    if lacking or any(report.verdict is not Verdict.EQUIVALENT for report in reports.values()):
        return Report(Verdict.UNKNOWN, findings, undecided=tuple(reasons))
    return Report(Verdict.EQUIVALENT, findings, _gathered_assumptions(reports), tuple(reasons))


def _gathered_assumptions(reports: Mapping[str, Report]) -> tuple[str, ...]:
    """Joins the assumptions of all proofs. One that not all kernels share is given with its kernel's name."""
    shared = set.intersection(*(set(report.assumptions) for report in reports.values()))
    lines = (
        assumption if assumption in shared else f"{name}: {assumption}"
        for name, report in reports.items()
        for assumption in report.assumptions
    )
    return tuple(dict.fromkeys(lines))
