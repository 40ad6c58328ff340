"""What the `isa` rules share: one run of the legality check, whose problems they divide by kind."""

import inspect
from collections.abc import Callable, Iterator

from ptxrw.findings import Category, Severity
from ptxrw.isa.legality.checks import module_problems, routine_problems
from ptxrw.isa.legality.problems import Violation, ViolationKind
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, ModuleCheck, ModuleSubject, Rule, Subject


def isa_rule(name: str) -> Callable[[ModuleCheck], Rule]:
    """Makes a rule of a check that is run on the module and on each function."""
    return lambda check: Rule(
        name, Category.ISA, inspect.getdoc(check) or name, check_function=check, check_module=check
    )


def _problems(subject: ModuleSubject) -> list[Violation]:
    if isinstance(subject, Subject):
        return list(routine_problems(subject.program, subject.routine))
    return list(module_problems(subject.program))


def diagnoses(subject: ModuleSubject, fault: ViolationKind) -> Iterator[Diagnosis]:
    severity = Severity.NOTE if fault is ViolationKind.BEYOND_TABLE else Severity.ERROR
    problems = [problem for problem in subject.shared(_problems) if problem.kind is fault]
    # An operation brings its `.loc` to the finding; its instruction alone does not.
    operations: dict[int, PtxOperation] = {}
    if problems and isinstance(subject, Subject):
        operations = {operation.instruction.start: operation for operation in subject.routine.operations}
    for problem in problems:
        place = operations.get(problem.node.start, problem.node)
        yield Diagnosis(severity if problem.is_certain else Severity.WARNING, place, problem.message, problem.related)
