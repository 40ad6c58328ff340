"""Validates many edits at once. Each validation parses the module and checks a whole function, so they are few."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from ptxrw.findings import Category, Fix
from ptxrw.rewrite.passes import Rule
from ptxrw.rewrite.runner import Detection
from ptxrw.rewrite.validation import FixDecision, FixValidator, Proposal, by_function, fix_of
from ptxrw.syntax.source import Source

# Singling out an edit takes several proofs of its whole function, and a wrong rule may offer thousands.
MAX_REFUSALS = 4
# Up to this many fixes of a function are each validated alone. More are validated together, as `fix` applies them.
MOST_VALIDATED_ALONE = 4


def best_fixes(source: Source, validator: FixValidator, detections: Sequence[Detection]) -> list[Fix | None]:
    """Gives each detection's first remedy that is accepted, or else its first safe one with the reason for refusal."""
    offers = [
        [Proposal(rule, function, remedy) for remedy in diagnosis.remedies] if function else []
        for rule, function, diagnosis in detections
    ]
    decisions: dict[Proposal, FixDecision] = {}
    crowded = {
        name
        for name, count in Counter(own[0].function for own in offers if own).items()
        if count > MOST_VALIDATED_ALONE
    }

    def first_open(own: Sequence[Proposal]) -> Proposal | None:
        return next((each for each in own if each not in decisions or decisions[each].accepted), None)

    while untried := [each for each in dict.fromkeys(map(first_open, offers)) if each and each not in decisions]:
        batch = []
        for function, own in by_function(untried).items():
            alike = (each for each in own if each.remedy.safe == own[0].remedy.safe)  # no proof covers an unsafe edit
            batch += _disjoint(alike) if function in crowded else own[:1]
        decided = decide_each(validator, batch, capped=list(Category))
        accepted = Counter(each.function for each, decision in decided.items() if decision.accepted)
        for each, decision in decided.items():
            is_joint = decision.accepted and accepted[each.function] > 1
            remark = ", when it is applied with the function's other fixes" if is_joint else ""
            decisions[each] = decision._replace(evidence=decision.evidence + remark)
    best = (first_open(own) or next((each for each in own if each.remedy.safe), None) for own in offers)
    return [None if each is None else fix_of(source, each.remedy, decisions[each]) for each in best]


def compatible(proposals: Iterable[Proposal]) -> list[Proposal]:
    """Picks proposals that do not overlap. An unsafe one, which no proof covers, has its function to itself."""
    first_in: dict[str, Proposal] = {}
    ordered = sorted(proposals, key=lambda proposal: not proposal.remedy.safe)
    return _disjoint(each for each in ordered if first_in.setdefault(each.function, each) is each or each.remedy.safe)


def _disjoint(proposals: Iterable[Proposal]) -> list[Proposal]:
    chosen: list[Proposal] = []
    claimed: dict[int, object] = {}
    for proposal in proposals:
        claims = {offset: edit for edit in proposal.remedy.edits for offset in range(edit.start, edit.end)}
        inserted = (edit for edit in proposal.remedy.edits if edit.start == edit.end)
        if any(claimed.get(offset, edit) != edit for offset, edit in claims.items()):
            continue
        if any(edit.start in claimed and claimed.get(edit.start - 1) is claimed[edit.start] for edit in inserted):
            continue
        claimed |= claims
        chosen.append(proposal)
    return chosen


def decide_each(
    validator: FixValidator, proposals: Sequence[Proposal], capped: Container[Category] = (Category.CLEANUP,)
) -> dict[Proposal, FixDecision]:
    """Accepts or refuses each proposal. That takes one proof for each function if all its proposals hold.

    A rule of a `capped` category is given up on in a function after a few refusals.
    """
    together = validator.validate(proposals)
    decisions: dict[Proposal, FixDecision] = {}
    for function, own in by_function(proposals).items():
        decision = together[function]
        # An edit to another function may be why the text does not parse.
        decisions |= _bisect(validator, own, decision if decision.accepted or len(together) == 1 else None, capped)
    return decisions


def _bisect(
    validator: FixValidator, proposals: list[Proposal], known: FixDecision | None, capped: Container[Category]
) -> dict[Proposal, FixDecision]:
    """Bisects the proposals for one function until those at fault are isolated."""
    decisions: dict[Proposal, FixDecision] = {}
    refusals: Counter[Rule] = Counter()
    kept: list[Proposal] = []
    pending = [proposals]
    while pending:
        group = pending.pop()
        skipped = [each for each in group if refusals[each.rule] >= MAX_REFUSALS]
        decisions |= dict.fromkeys(
            skipped, FixDecision(False, "not tried: several edits of this rule were refused here")
        )
        if not (group := [each for each in group if each not in decisions]):
            continue
        decision, known = known or validator.validate(kept + group)[group[0].function], None
        if decision.accepted:
            decisions |= dict.fromkeys(group, decision)
            kept += group
        elif len(group) == 1:
            decisions[group[0]] = decision
            refusals[group[0].rule] += group[0].rule.category in capped
        else:
            pending += [group[len(group) // 2 :], group[: len(group) // 2]]
    return decisions
