"""Checks modules for the ptxas that built them or is installed, through the cache and the workers."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ptxrw.api.artefacts import provenance_of
from ptxrw.api.results import ResultCache, content_key, is_decided
from ptxrw.api.workers import Workers
from ptxrw.errors import UnavailableError
from ptxrw.findings import Category, Report, Verdict
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source
from ptxrw.toolchain import find_ptxas
from ptxrw.undecided import Cause, Undecided, UndecidedError

# Each share of a module holds its text, and for any but a quick check its whole tree.
_LEAST_SHARE_CHARACTERS = 400_000
_LEAST_DEEP_SHARE_CHARACTERS = 100_000
_MOST_SHARED_CHARACTERS = 2**30
_MOST_PARSED_CHARACTERS = 256 * 2**20
_MOST_SHARES = 16


def as_built(options: Options, source: Source) -> Options:
    """Fills in the release and the architectures that a module was built with, where the options name none."""
    built = provenance_of(source)
    archs = options.ptxas_arch or ",".join(built.archs) or None
    return replace(options, ptxas_release=options.ptxas_release or built.release, ptxas_arch=archs)


def assumed_build(options: Options, source: Source) -> tuple[str, ...]:
    """States what `as_built` takes from the artefact. A driver that compiles the PTX anew makes other code."""
    built = as_built(options, source)
    if (built.ptxas_release, built.ptxas_arch) == (options.ptxas_release, options.ptxas_arch):
        return ()
    ptxas = f"ptxas {built.ptxas_release}" if built.ptxas_release else "ptxas"
    archs = f" for {built.ptxas_arch.replace(',', ', ')}" if built.ptxas_arch else ""
    return (f"the machine code that runs is what {ptxas} builds{archs}",) if _selects_ptxas_rules(options) else ()


def with_installed_ptxas(options: Options) -> Options:
    """Fills in the release of the installed ptxas, if the options need a release and name none."""
    if options.ptxas_release is not None or not _selects_ptxas_rules(options) or (ptxas := find_ptxas()) is None:
        return options
    try:
        return replace(options, ptxas_release=ptxas.release)
    except UnavailableError:
        if os.environ.get("PTXRW_PTXAS"):
            raise
        return options


def assembler_gaps(options: Options) -> tuple[Undecided, ...]:
    """Reports that the `ptxas` rules did not run, so that their silence is not taken for a pass."""
    if options.ptxas_release is None and _selects_ptxas_rules(options):
        reason = "none was found; name a release with --ptxas-version, or --ignore ptxas"
        return (Undecided(reason, Cause.UNAVAILABLE, scope="known faults of ptxas"),)
    return ()


def _selects_ptxas_rules(options: Options) -> bool:
    """Decides by the names alone where that is possible, so that a cached result loads no rule."""
    if set(options.select) - set(Category):
        from ptxrw.rewrite.catalogue import selected_rules

        return any(rule.category is Category.PTXAS for rule in selected_rules(options))
    return Category.PTXAS not in options.ignore and (not options.select or Category.PTXAS in options.select)


class Checker(NamedTuple):
    options: Options
    cache: ResultCache
    workers: Workers
    builds_fixes: bool = False

    def start(self, source: Source) -> Callable[[], Report]:
        """Starts the check, and returns a function that waits for the module's report."""
        # The diff of a fix names its file. Otherwise the same text has the same findings wherever it lies.
        content = content_key(source, self.options)
        subject = ("verify", *content, source.path) if self.builds_fixes else ("lint", *content)
        if (known := self.cache.get(Report, *subject)) is not None:
            findings = tuple(replace(finding, path=source.path) for finding in known.findings)
            return partial(replace, known, findings=findings)

        from ptxrw.rewrite.catalogue import selected_rules
        from ptxrw.rewrite.inspection import inspect

        selected_rules(self.options)  # refuses an unknown name once, and loads the rules before any fork
        count = self._share_count(source)
        task = partial(inspect, source, self.options, fixes=self.builds_fixes)
        tasks = (partial(task, share=(index, count)) for index in range(count))
        shares = [self.workers.start(each, source.path, self.options.timeout) for each in tasks]
        return partial(self._finish, shares, subject)

    def _finish(self, shares: Sequence[Callable[[], Report]], subject: Sequence[str]) -> Report:
        report = _merged(list(map(_report_of, shares)))
        if is_decided(report):
            self.cache.put(report, *subject)
        return report

    def _share_count(self, source: Source) -> int:
        from ptxrw.rewrite.inspection import is_quick

        size = len(source.text)
        worthwhile = size // (_LEAST_DEEP_SHARE_CHARACTERS if self.options.deep else _LEAST_SHARE_CHARACTERS)
        if min(worthwhile, self.workers.jobs) < 2 or self.options.kernel is not None:
            return 1
        functions = source.text.count(".entry") + source.text.count(".func")  # at most; a share may be empty
        room = _MOST_SHARED_CHARACTERS if is_quick(self.options, fixes=self.builds_fixes) else _MOST_PARSED_CHARACTERS
        return max(1, min(worthwhile, functions, self.workers.jobs, _MOST_SHARES, room // size))


def _report_of(wait: Callable[[], Report]) -> Report:
    try:
        return wait()
    except UndecidedError as error:
        return Report(Verdict.UNKNOWN, undecided=(error.undecided,))


def _merged(shares: Sequence[Report]) -> Report:
    findings = (finding for share in shares for finding in share.findings)
    return Report(
        Verdict.of_parts(share.verdict for share in shares),
        tuple(sorted(findings, key=lambda finding: (finding.line, finding.column, finding.rule))),
        tuple(dict.fromkeys(assumption for share in shares for assumption in share.assumptions)),
        tuple(sorted({gap for share in shares for gap in share.undecided}, key=str)),
    )
