"""Checks a file and, on request, builds and proves the fix of each finding. Nothing is written."""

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
    """Returns the file's findings. With a `share` (index, count) it checks only some functions, for one worker."""
    budget = Deadline.after(options.timeout)
    rules = selected_rules(options)
    quick = is_quick(options, fixes=fixes)
    program = bind(parse_outline(source) if quick else parse(source))
    parts = _share_of(program, parts_of(program, options), *share)
    found = run_rules(program, _one_at_a_time(program, parts) if quick else parts, rules, options, budget)
    reporter = Reporter(program)
    if not fixes:
        return report_of(map(reporter.finding, found.detections), found)
    from ptxrw.rewrite.batches import best_fixes
    from ptxrw.rewrite.validation import FixValidator

    best = best_fixes(source, FixValidator(program, options, budget), found.detections)
    return report_of(map(reporter.finding, found.detections, best), found)


def is_quick(options: Options, *, fixes: bool) -> bool:
    """Whether functions are parsed, checked and freed one by one. Slower checks first parse the whole file."""
    if fixes or options.deep or options.kernel is not None or options.launch is not None:
        return False
    return not any(rule.deep for rule in selected_rules(options))


def _one_at_a_time(program: PtxProgram, parts: Iterable[str | None]) -> Iterator[str | None]:
    for part in parts:
        yield part
        if part is not None:
            program.routines.forget(part)


def _share_of(program: PtxProgram, parts: Sequence[str | None], index: int, count: int) -> list[str | None]:
    """Assigns the parts, longest first, each to the share with the least text so far, and returns one share."""
    definitions = (each for each in program.module.statements if isinstance(each, Function) and each.body)
    lengths: dict[str | None, int] = {function.name: function.end - function.start for function in definitions}
    loads, own = [0] * count, set()
    for part in sorted(parts, key=lambda part: -lengths.get(part, 0)):
        lightest = loads.index(min(loads))
        loads[lightest] += lengths.get(part, 0)
        if lightest == index:
            own.add(part)
    return [part for part in parts if part in own]
