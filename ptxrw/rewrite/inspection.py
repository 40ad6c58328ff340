"""Checks a file and, on request, builds and proves the fix of each finding. Nothing is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ptxrw.deadline import Deadline
from ptxrw.findings import Report
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.rewrite.catalogue import selected_rules
from ptxrw.rewrite.options import Options
from ptxrw.rewrite.runner import Reporter, parts_of, report_of, run_rules
from ptxrw.syntax.parser import parse, parse_outline
from ptxrw.syntax.source import Source
from ptxrw.syntax.tree import Function


def inspect(source: Source, options: Options, *, fixes: bool = False, share: tuple[int, int] = (0, 1)) -> Report:
    """With the `share` (index, count), only some functions are checked, so that workers can split a file."""
    budget = Deadline.after(options.timeout)
    rules = selected_rules(options)
    quick = is_quick(options, fixes=fixes)
    program = bind(parse_outline(source) if quick else parse(source))
    parts = _share_of(program, parts_of(program, options), *share)
    found = run_rules(program, _one_at_a_time(program, parts) if quick else parts, rules, options, budget)
    reporter = Reporter(program)
    if not fixes:
        return report_of(map(reporter.finding, found.observations), found)
    from ptxrw.rewrite.validation import FixValidator

    trial = FixValidator(program, options, budget)
    return report_of((reporter.finding(seen, trial.best_fix(seen)) for seen in found.observations), found)


def is_quick(options: Options, *, fixes: bool) -> bool:
    """Whether functions are read, checked and freed one by one. Slower work first makes sure that all are PTX."""
    if fixes or options.deep or options.kernel is not None or options.launch is not None:
        return False
    return not any(rule.deep for rule in selected_rules(options))


def _one_at_a_time(program: PtxProgram, parts: Iterable[str | None]) -> Iterator[str | None]:
    for part in parts:
        yield part
        if part is not None:
            program.routines.forget(part)


def _share_of(program: PtxProgram, parts: Sequence[str | None], index: int, count: int) -> list[str | None]:
    """Deals the parts out, the longest first, each to the share that has the least text so far."""
    definitions = (each for each in program.module.statements if isinstance(each, Function) and each.body)
    lengths: dict[str | None, int] = {function.name: function.end - function.start for function in definitions}
    loads, own = [0] * count, set()
    for part in sorted(parts, key=lambda part: -lengths.get(part, 0)):
        lightest = loads.index(min(loads))
        loads[lightest] += lengths.get(part, 0)
        if lightest == index:
            own.add(part)
    return [part for part in parts if part in own]
