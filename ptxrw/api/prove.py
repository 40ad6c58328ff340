"""`ptxrw prove`."""

import os
from pathlib import Path

from ptxrw.deadline import Deadline
from ptxrw.findings import Category, Finding, Report, Severity, Verdict
from ptxrw.records import record
from ptxrw.rewrite.catalogue import provable_rules
from ptxrw.rewrite.peepholes.proving import RuleProof, RuleStatus, prove_rule
from ptxrw.undecided import Cause, Undecided

DEFAULT_SECONDS = 60.0

# The worst comes first.
_VERDICTS = {
    RuleStatus.REFUTED: Verdict.DIFFERENT,
    RuleStatus.NEVER_APPLIES: Verdict.FINDINGS,
    RuleStatus.UNKNOWN: Verdict.UNKNOWN,
    RuleStatus.PROVED: Verdict.EQUIVALENT,
}


@record
class ProofReport(Report):
    rules: tuple[RuleProof, ...] = ()


def prove(*rule_files: str | os.PathLike[str], timeout: float | None = None) -> ProofReport:
    """Proves every rule of these files, each within `timeout` seconds. Equivalent means that all of them hold."""
    texts = [text for path in map(Path, rule_files) for text in provable_rules(path)]
    proofs = tuple(prove_rule(text, Deadline.after(timeout or DEFAULT_SECONDS)) for text in texts)
    standings = {proof.standing for proof in proofs}
    return ProofReport(
        verdict=next((verdict for standing, verdict in _VERDICTS.items() if standing in standings), Verdict.CLEAN),
        findings=tuple(
            Finding(proof.rule, Category.CLEANUP, Severity.ERROR, proof.path, proof.line, 1, proof.message)
            for proof in proofs
            if proof.standing in (RuleStatus.REFUTED, RuleStatus.NEVER_APPLIES)
        ),
        undecided=tuple(
            Undecided(proof.message, Cause.NOT_PROVED, scope=proof.rule)
            for proof in proofs
            if proof.standing is RuleStatus.UNKNOWN
        ),
        counterexample=next((proof.counterexample for proof in proofs if proof.counterexample), None),
        rules=proofs,
    )
