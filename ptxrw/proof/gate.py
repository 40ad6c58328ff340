"""The only way to the verdict "equivalent", as a replay is the only way to "different".

A prover speaks of two kernels, in a model of its own. The gate holds its proof to what the verdict promises:

1. B keeps the directives of A, and all that A's module exports and initialises (`exports`).
2. Where the sanitizer finds A well defined, it finds B so too (`sanitizing`). A proof over the reals has run one
   schedule, so there the sanitizer must check both sides to the end, and find nothing. A single thread of plain
   code has only that schedule, and is spared.
3. The report lists all that the proof assumes, and sets apart what only B demands (`assumptions`).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ptxrw.findings import Report, Verdict
from ptxrw.proof.assumptions import declared_demands, standing_assumptions
from ptxrw.proof.exports import dropped_functions, kernel_mismatches, module_mismatches
from ptxrw.proof.problem import Candidate, Equivalent, Problem, RaceFound, exported_names
from ptxrw.undecided import Undecided, UndecidedError


def failed_checks(proof: Equivalent, problem: Problem) -> Iterator[Candidate | RaceFound | Undecided]:
    """Yields whatever keeps a proof from being a verdict."""
    yield from kernel_mismatches(problem, is_sanitized=proof.chance_of_error is not None)
    if problem.is_launched or not proof.is_identity:  # the same code has the same defects
        from ptxrw.proof.sanitizing import defects_of_either, defects_of_pair

        problem.progress("running both kernels under the sanitizer")
        if proof.chance_of_error is None:
            yield from defects_of_pair(problem)
        else:
            sides = [side for side in problem.sides if side.label not in proof.sequential]
            yield from defects_of_either(problem, sides, proof.chance_of_error)


def admitted(proof: Equivalent, problem: Problem) -> Report:
    """Returns the verdict on a proof that has passed the gate."""
    demands = tuple(dict.fromkeys((*declared_demands(problem), *proof.demands)))
    assumptions = (*standing_assumptions(problem), *proof.assumptions, *map(_as_assumption, demands))
    report = Report(Verdict.EQUIVALENT, assumptions=assumptions, demands=demands)
    return replace(report, chance_of_error=proof.chance_of_error, narrowing=proof.narrowing)


def _as_assumption(demand: str) -> str:
    return f"{demand}, which only B requires"


def verdict_on_kernel(report: Report, problem: Problem) -> Report:
    """Returns the verdict on a kernel that the user has picked out, which says if it leaves anything out."""
    program = problem.first.program
    if report.verdict is not Verdict.EQUIVALENT or not (program.kernel_names[1:] or exported_names(program)):
        return report
    scope = f"only {problem.first.kernel.name} and what it uses are compared, and not the rest of the modules"
    return replace(report, assumptions=(*report.assumptions, scope))


def verdict_on_modules(reports: Mapping[str, Report], missing: Sequence[str], problem: Problem) -> Report:
    """Joins the reports on the kernels of two modules, none of which differ. `problem` is that of any pair."""
    first, second = (side.program for side in problem.sides)
    first_report = next(iter(reports.values()))  # one that speaks of the reals has a launch, and is the only one
    is_alone = len(reports) == 1 and not missing
    reasons = [
        *(Undecided(f"{name}: {second.path} has no kernel of this name") for name in missing),
        *(why if is_alone else why.within(name) for name, report in reports.items() for why in report.undecided),
    ]
    is_proved = not missing and all(report.verdict is Verdict.EQUIVALENT for report in reports.values())
    try:
        mismatches = list(module_mismatches(first, second, problem.budget)) if is_proved else []
    except UndecidedError as error:
        mismatches = [Undecided(f"{error.reason} while comparing what the modules export", error.kind)]
    findings = tuple(finding for report in reports.values() for finding in report.findings)
    if mismatches or not is_proved:
        own = first_report if is_alone and not is_proved else Report(Verdict.UNKNOWN)
        return replace(own, findings=findings, undecided=(*reasons, *mismatches))
    assumptions = _gathered({name: report.assumptions for name, report in reports.items()})
    if dropped := dropped_functions(first, second):
        assumptions += (f"no other module counts on A for these weak or debug functions: {', '.join(dropped)}",)
    demands = _gathered({name: report.demands for name, report in reports.items()})
    return replace(first_report, findings=findings, assumptions=assumptions, undecided=tuple(reasons), demands=demands)


def _gathered(sentences: Mapping[str, Iterable[str]]) -> tuple[str, ...]:
    """Joins the sentences about each kernel. One that not all kernels share is given with its kernel's name."""
    shared = set.intersection(*map(set, sentences.values()))
    lines = (each if each in shared else f"{name}: {each}" for name, own in sentences.items() for each in own)
    return tuple(dict.fromkeys(lines))
