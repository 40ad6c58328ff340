"""Proves a rule for all values of its registers and constants, at every combination of its `for` lines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cache, partial

from ptxrw.budget import Budget
from ptxrw.findings import Counterexample
from ptxrw.ir.effects import Trait
from ptxrw.ir.symbols import Register, content
from ptxrw.proof.ladder import find_example, prove
from ptxrw.proof.model import Model
from ptxrw.proof.outcomes import Outcome, Proved, Refuted
from ptxrw.records import record
from ptxrw.rewrite.peepholes.compiling import Peephole, described, is_constant, peepholes_of
from ptxrw.rewrite.peepholes.expressions import holds
from ptxrw.rewrite.peepholes.reading import CaseText, RuleText
from ptxrw.rewrite.peepholes.sides import RuleSide, SideValues
from ptxrw.terms.floats.open_nans import comparable
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, all_of, any_of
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
    rule = _Obligations(peephole, budget)
    chosen = f"with {described(peephole.choices)}, " if peephole.choices else ""
    outcome = rule.refinement()
    if isinstance(outcome, Proved):
        return rule.new_requirement(line) or rule.new_route(line)
    if (example := rule.counterexample()) is not None:
        return _Failure(RuleStatus.REFUTED, line, chosen + example.summary, example)
    if isinstance(outcome, Undecided) and not rule.computes_floats:
        reason = outcome.reason
    else:
        reason = "the sides may differ in bits that the ISA leaves open"
        reason += f": {outcome.reason}" if isinstance(outcome, Undecided) else ""
    return _Failure(RuleStatus.UNKNOWN, line, chosen + reason)


class _Obligations:
    """The replacement must give only what the pattern could, whatever it does with NaNs and whatever is fused."""

    def __init__(self, peephole: Peephole, budget: Budget) -> None:
        self._peephole = peephole
        self._prove = cache(partial(prove, given=[_condition(peephole)], deadline=budget))
        read = {register.name: register for operation in peephole.replacement for register in operation.reads}
        computed = {
            read[name]: each.term(peephole.symbolic_environment).resized(read[name].type.width)
            for name, each in peephole.computed.items()
        }
        given = [each for each in peephole.placeholders.values() if not (each in peephole.writers or is_constant(each))]
        self._old = RuleSide(peephole.pattern, given, {})
        self._new = RuleSide((*peephole.pattern[:-1], *peephole.replacement), given, computed)
        operations = (*peephole.pattern, *peephole.replacement)
        self.computes_floats = any(Trait.COMPUTES_FLOAT in operation.traits for operation in operations)

    def refinement(self) -> Outcome:
        """Returns a proof for some reading of the pattern, or else the outcome for the last."""
        new = self._new.values({}, with_open_nans=True)
        for reading in self._old.readings(with_open_sums=True):
            old = self._old.values(reading, with_open_nans=True)
            fuses_no_more = all_of(
                new.residues[each].equals(0) | new.residues[each].equals(old.residues[each])
                for each in self._peephole.root.writes
            )
            if isinstance(outcome := self._prove(self._allows(old, new) & fuses_no_more), Proved):
                break
        return outcome

    def new_requirement(self, line: int) -> _Failure | None:
        """Checks that the replacement is defined wherever the pattern is."""
        old, new = (side.values({}, with_open_nans=True).requirements for side in (self._old, self._new))
        for condition, demand in new.items():
            if not isinstance(outcome := self._prove(~all_of(old) | condition), Proved):
                standing = RuleStatus.REFUTED if isinstance(outcome, Refuted) else RuleStatus.UNKNOWN
                return _Failure(standing, line, f"{demand}, which does not follow from the pattern")
        return None

    def new_route(self, line: int) -> _Failure | None:
        """Checks that no product from before the rule can newly reach a sum after it, as it can if a rounding goes."""
        old, new = (side.values({}, with_open_nans=False).passed_on for side in (self._old, self._new))
        for result in self._peephole.root.writes if self.computes_floats else ():
            if names := sorted(each.name for each in new[result] - old[result]):
                reason = f"a product in {names[0]} may be fused with a later sum, which the pattern forbids"
                return _Failure(RuleStatus.UNKNOWN, line, reason)
        return None

    def counterexample(self) -> Counterexample | None:
        """Looks for an input and a way of fusing the replacement, whose result no reading of the pattern gives."""
        if not self._old.lists_every_fusion:
            return None
        olds = [self._old.values(each, with_open_nans=True) for each in self._old.readings(with_open_sums=False)]
        for reading in self._new.readings(with_open_sums=False):
            new = self._new.values(reading, with_open_nans=False)
            outcome = self._prove(any_of(self._allows(old, new) for old in olds))
            if not isinstance(outcome, Refuted) or outcome.approximate:
                continue
            results = {each: (olds[0].contents[each], new.contents[each]) for each in self._peephole.root.writes}
            if not _depends_on_undefined_bits(outcome.model, [before for before, _ in results.values()]):
                example = _counterexample(self._peephole, results, outcome.model)
                return replace(example, summary=example.summary + " once ptxas fuses it" * any(reading.values()))
        return None

    def _allows(self, old: SideValues, new: SideValues) -> Term:
        pairs = (comparable(old.contents[each], new.contents[each]) for each in self._peephole.root.writes)
        return all_of(ours.equals(theirs) for ours, theirs in pairs)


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
