"""Proves a rule for all values of its registers and constants, at every combination of its `for` lines."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from functools import partial

from ptxrw.budget import Budget
from ptxrw.findings import Counterexample
from ptxrw.ir.steps import Assign, Result
from ptxrw.ir.symbols import Register, content
from ptxrw.isa.program import PtxOperation
from ptxrw.proof.ladder import find_example, prove
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Proved, Refuted
from ptxrw.records import record
from ptxrw.rewrite.peepholes.compiling import Peephole, described, peepholes_of
from ptxrw.rewrite.peepholes.expressions import holds
from ptxrw.rewrite.peepholes.reading import CaseText, RuleText
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, all_of, undefined
from ptxrw.terms.walk import Substitution
from ptxrw.undecided import Undecided


class RuleStatus(StrEnum):
    PROVED = "proved"
    UNKNOWN = "unknown"
    NEVER_APPLIES = "never applies"
    REFUTED = "refuted"


@record
class RuleProof:
    rule: str
    path: str
    line: int
    standing: RuleStatus
    message: str
    counterexample: Counterexample | None = None


@record
class _Failure:
    standing: RuleStatus
    line: int
    message: str
    counterexample: Counterexample | None = None


def prove_rule(rule: RuleText, budget: Budget) -> RuleProof:
    """Proves or refutes a rule. Raises `InputError` if the rule is not legal PTX."""
    cases = [(case, list(peepholes_of(case))) for case in rule.cases]
    failures = [failure for case, peepholes in cases for failure in _failures(case, peepholes, budget)]
    if not failures:
        count = sum(len(peepholes) for _, peepholes in cases)
        forms = "its one form" if count == 1 else f"all its {count} forms"
        return RuleProof(rule.name, rule.path, rule.line, RuleStatus.PROVED, f"for every input, in {forms}")
    worst = max(failures, key=lambda failure: list(RuleStatus).index(failure.standing))
    return RuleProof(rule.name, rule.path, worst.line, worst.standing, worst.message, worst.counterexample)


def _failures(case: CaseText, peepholes: Sequence[Peephole], budget: Budget) -> list[_Failure]:
    examples = [find_example(_condition(peephole), deadline=budget) for peephole in peepholes]
    if all(isinstance(example, Proved) for example in examples):
        return [_Failure(RuleStatus.NEVER_APPLIES, case.conditions[0].line, "no constants meet its conditions")]
    failures = [failure for each in peepholes if (failure := _failure(each, case.pattern.line, budget))]
    if not any(isinstance(example, Refuted) for example in examples):
        failures.append(
            _Failure(RuleStatus.UNKNOWN, case.pattern.line, "no constants were found to meet its conditions")
        )
    return failures


def _condition(peephole: Peephole) -> Term:
    return all_of(holds(condition, peephole.symbolic_environment) for condition in peephole.conditions)


def _failure(peephole: Peephole, line: int, budget: Budget) -> _Failure | None:
    old = _run(peephole.pattern, {})
    read = {register.name: register for operation in peephole.replacement for register in operation.reads}
    computed = {
        read[name]: each.term(peephole.symbolic_environment).resized(read[name].type.width)
        for name, each in peephole.computed.items()
    }
    new = _run(peephole.replacement, old | computed)
    results = {register: (old[register], new[register]) for register in peephole.root.writes}
    claim = all_of(before.equals(after) for before, after in results.values())
    outcome = prove(claim, given=[_condition(peephole)], deadline=budget)
    chosen = f"with {described(peephole.choices)}, " if peephole.choices else ""
    if isinstance(outcome, Proved):
        return _new_requirement(peephole, old | computed, line, budget)
    if isinstance(outcome, Undecided):
        return _Failure(RuleStatus.UNKNOWN, line, chosen + outcome.reason)
    if outcome.approximate or _depends_on_undefined_bits(outcome.model, [before for before, _ in results.values()]):
        return _Failure(RuleStatus.UNKNOWN, line, f"{chosen}the sides may differ in bits that the ISA leaves open")
    example = _counterexample(peephole, results, outcome.model)
    return _Failure(RuleStatus.REFUTED, line, chosen + example.summary, example)


def _new_requirement(peephole: Peephole, start: Mapping[Register, Term], line: int, budget: Budget) -> _Failure | None:
    """Checks that the replacement is defined wherever the pattern is."""
    given = [_condition(peephole), *(condition for _, condition in _requirements(peephole.pattern, {}))]
    for demand, condition in _requirements(peephole.replacement, start):
        if not isinstance(outcome := prove(condition, given=given, deadline=budget), Proved):
            standing = RuleStatus.REFUTED if isinstance(outcome, Refuted) else RuleStatus.UNKNOWN
            return _Failure(standing, line, f"{demand}, which does not follow from the pattern")
    return None


def _requirements(operations: Sequence[PtxOperation], start: Mapping[Register, Term]) -> Iterator[tuple[str, Term]]:
    """Yields each precondition in words and as a term. A rule has no operation that involves other lanes."""
    for count, operation in enumerate(operations):
        for each in operation.requirements():
            contents = {content(register): value for register, value in _run(operations[:count], start).items()}
            value = Substitution(partial(_looked_up, contents))
            yield f"`{operation.kind}` requires that {each.demand}", value(each.condition)


def _looked_up(values: Mapping[Term, Term], leaf: Term) -> Term:
    return values.get(leaf, leaf)


def _run(operations: Sequence[PtxOperation], start: Mapping[Register, Term]) -> dict[Register, Term]:
    contents = dict(start)
    for operation in operations:
        contents |= _results(operation, contents)
    return contents


def _results(operation: PtxOperation, contents: Mapping[Register, Term]) -> dict[Register, Term]:
    def instantiate(leaf: Term) -> Term:
        if isinstance(leaf.attribute, Result):
            return undefined((operation, leaf.attribute), leaf.width)
        return contents.get(leaf.attribute, leaf)

    steps = (step for step in operation.steps() or () if isinstance(step, Assign))
    return {step.register: Substitution(instantiate)(step.value) for step in steps}


def _depends_on_undefined_bits(model: Model, terms: Sequence[Term]) -> bool:
    flipped = Substitution(lambda leaf: ~leaf if leaf.operator is Operator.UNDEFINED else leaf)
    return any(model.value(term) != model.value(flipped(term)) for term in terms)


def _counterexample(peephole: Peephole, results: Mapping[Register, tuple[Term, Term]], model: Model) -> Counterexample:
    given = (register for register in peephole.placeholders.values() if register not in peephole.writers)
    inputs = {register.name: model.value(content(register)) for register in given}
    values = ((register, model.value(old), model.value(new)) for register, (old, new) in results.items())
    register, expected, got = next(row for row in values if row[1] != row[2])
    return Counterexample(
        f"the pattern leaves {expected:#x} in {register}, and the replacement {got:#x}",
        tuple(f"{name} = {value:#x}" for name, value in inputs.items()),
        details={
            "for": dict(peephole.choices),
            "inputs": inputs,
            "result": register.name,
            "pattern": expected,
            "replacement": got,
        },
    )
