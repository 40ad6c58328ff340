"""Checks a file and, on request, builds and proves the fix of each finding. Nothing is written."""

from __future__ import annotations

from ptxrw.deadline import Deadline
from ptxrw.findings import Fix, Report
from ptxrw.isa.binding import bind
from ptxrw.rewrite.catalogue import selected_rules
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.reporting import Reporter, report_of
from ptxrw.rewrite.survey import Observation, parts_of, survey
from ptxrw.rewrite.trial import Proposal, Trial, fix_of
from ptxrw.syntax.parser import parse
from ptxrw.syntax.source import Source


def inspect(source: Source, options: Options, *, fixes: bool = False, share: tuple[int, int] = (0, 1)) -> Report:
    """With the `share` (index, count), only every count-th function is checked, so that workers can split a file."""
    deadline = Deadline.after(options.timeout)
    rules = selected_rules(options)
    program = bind(parse(source))
    index, count = share
    found = survey(program, parts_of(program, options)[index::count], rules, options, deadline)
    reporter, trial = Reporter(program), Trial(program, options, deadline)
    findings = (
        reporter.finding(seen, _best_fix(source, trial, seen) if fixes else None) for seen in found.observations
    )
    return report_of(findings, found)


def _best_fix(source: Source, trial: Trial, observation: Observation) -> Fix | None:
    """The first remedy that is accepted; failing that, the first of all, with the reason against it if it is safe."""
    if observation.function is None:
        return None
    refused = None
    for remedy in observation.diagnosis.remedies:
        (ruling,) = trial.judge([Proposal(observation.rule, observation.function, remedy)]).values()
        if ruling.accepted:
            return fix_of(source, remedy, ruling)
        if refused is None and remedy.safe:
            refused = fix_of(source, remedy, ruling)
    return refused
