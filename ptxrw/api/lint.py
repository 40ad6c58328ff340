"""`ptxrw lint`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ptxrw.api.artefacts import provenance_of
from ptxrw.api.checking import Checker, as_built, assembler_gaps, assumed_build, with_installed_ptxas
from ptxrw.api.inputs import CubinImage, PtxInput, expand_folders, is_ptx_text, modules_of, path_or_source
from ptxrw.api.reports import LintReport
from ptxrw.api.results import ResultCache
from ptxrw.api.saved_calls import launch_beside
from ptxrw.api.workers import Workers, contained
from ptxrw.cache import Store, key_of
from ptxrw.errors import InputError, UsageError
from ptxrw.findings import Report, Severity, Verdict
from ptxrw.limits import current_limits, unenforced
from ptxrw.rewrite.options import Options
from ptxrw.syntax.source import Source
from ptxrw.toolchain.provenance import Provenance
from ptxrw.undecided import Undecided, UndecidedError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ptxrw.api.baseline import Baseline
    from ptxrw.launch import Launch


def lint(
    *inputs: PtxInput,
    options: Options | None = None,
    exclude: Sequence[str] = (),
    baseline: Baseline | None = None,
    target: str | None = None,
    nvcc_flags: Sequence[str] = (),
    jobs: int | None = None,
    executor: Executor | None = None,
    cache: Store | None = None,
    fixes: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> LintReport:
    """Checks files, folders and texts. A bad one goes into `errors`, or is raised if it is the only one.

    The deep checks take the launch `k.json` for a folder's `k.ptx`, unless the options have one. With `fixes`, the fix
    of each finding is built and proved.
    """
    if not inputs:
        raise UsageError("there is nothing to check")
    options = options or Options()
    takes_launches = options.deep and options.launch is None
    files, errors = expand_folders(inputs, exclude, with_calls=takes_launches)
    batch = _Batch(errors, set(files) - set(map(path_or_source, inputs)) if takes_launches else set())
    with unenforced(), Workers(jobs, executor) as workers:
        checkers, done = _Checkers(options, cache, workers, fixes), 0
        for group in _quick_to_read_first(files):
            started = (
                (position, source.path, checkers.start(source, launch))
                for position, file in enumerate(group, done)
                for source, launch in batch.distinct(
                    file, partial(modules_of, file, target, nvcc_flags), options.timeout
                )
            )
            for position, path, wait in workers.ahead(started):
                progress(position, len(files))
                batch.collect(path, wait)
            done += len(group)
    progress(len(files), len(files))
    if len(batch.errors) == 1 and not batch.reports and not batch.duplicates:
        raise batch.errors[0]
    return batch.report(baseline, checkers.gaps, checkers.assumptions)


def _quick_to_read_first(files: Sequence[Path | Source]) -> list[Sequence[Path | Source]]:
    """Under a time limit, a compiler or a pipe that hangs must not keep the files of plain PTX from their turn."""
    if current_limits().moment == math.inf:
        return [files]
    slow = {file for file in files if isinstance(file, Path) and not (os.path.isfile(file) and is_ptx_text(file))}  # noqa: PTH113
    return [[file for file in files if (file in slow) is is_slow] for is_slow in (False, True)]


@dataclass
class _Checkers:
    """Checks each module for the assembler that built it, or else for the one that is installed."""

    options: Options
    cache: Store | None
    workers: Workers
    builds_fixes: bool
    assumptions: list[str] = field(default_factory=list)
    _by_build: dict[Provenance, Checker] = field(default_factory=dict)

    def start(self, source: Source, launch: Launch | None) -> Callable[[], Report]:
        if isinstance(source, CubinImage):
            from ptxrw.api.verify import verify_cubin

            task = partial(verify_cubin, source, replace(self.options, launch=launch), self.cache)
            return self.workers.start(task, source.path, self.options.timeout)
        if (build := provenance_of(source)) not in self._by_build:
            options = with_installed_ptxas(as_built(self.options, source))
            self._by_build[build] = Checker(options, ResultCache(self.cache, options), self.workers, self.builds_fixes)
            self.assumptions += assumed_build(self.options, source)
        checker = self._by_build[build]
        if launch is not None:
            options = replace(checker.options, launch=launch)
            checker = checker._replace(options=options, cache=ResultCache(self.cache, options))
        return checker.start(source)

    @property
    def gaps(self) -> list[Undecided]:
        return list({gap for checker in self._by_build.values() for gap in assembler_gaps(checker.options)})


@dataclass
class _Batch:
    errors: list[InputError]
    may_have_launches: set[Path | Source]
    launched: list[str] = field(default_factory=list)
    without_ptx: list[Undecided] = field(default_factory=list)
    reports: list[tuple[str, Report]] = field(default_factory=list)
    duplicates: dict[str, str] = field(default_factory=dict)
    path_by_content: dict[str, str] = field(default_factory=dict)

    def distinct(
        self, file: Path | Source, read: Callable[..., Iterator[Source]], seconds: float | None
    ) -> Iterator[tuple[Source, Launch | None]]:
        name = file.path if isinstance(file, Source) else str(file)
        modules = read(on_gap=lambda gap: self.without_ptx.append(gap.within(name)))
        try:
            if isinstance(file, Path) and file in self.may_have_launches and (launch := launch_beside(file)):
                # The same code under another launch is no duplicate.
                is_cubin = file.suffix == ".cubin"
                code = contained(lambda: CubinImage.read(file) if is_cubin else next(modules), name, seconds)
                self.launched.append(code.path)
                yield code, launch
                return
            while source := contained(lambda: next(modules, None), name, seconds):
                build = provenance_of(source)
                if (content := key_of(source.text, repr((build.release, build.archs)))) in self.path_by_content:
                    self.duplicates[source.path] = self.path_by_content[content]
                else:
                    self.path_by_content[content] = source.path
                    yield source, None
        except InputError as error:
            self.errors.append(error)
        except UndecidedError as error:
            self.reports.append((name, Report(Verdict.UNKNOWN, undecided=(error.undecided,))))

    def collect(self, path: str, wait: Callable[[], Report]) -> None:
        try:
            self.reports.append((path, wait()))
        except InputError as error:
            self.errors.append(error)
        except UsageError as error:  # such as --kernel, for a module that has none of that name
            self.errors.append(InputError(path, str(error).removeprefix(f"{path} ")))

    def report(self, baseline: Baseline | None, common_gaps: Iterable[Undecided], builds: Iterable[str]) -> LintReport:
        found = tuple(finding for _, report in self.reports for finding in report.findings)
        new = found if baseline is None else baseline.new_among(found)
        faults, new_faults = (sum(each.severity is not Severity.NOTE for each in group) for group in (found, new))
        is_decided = all(report.verdict is not Verdict.UNKNOWN for _, report in self.reports)
        is_whole = is_decided and not self.errors and not self.without_ptx
        assumptions = (assumption for _, report in self.reports for assumption in report.assumptions)
        gaps = (
            gap.within(path) if len(self.reports) > 1 else gap
            for path, report in self.reports
            for gap in report.undecided
        )
        return LintReport(
            Verdict.FINDINGS if new_faults else Verdict.CLEAN if is_whole else Verdict.UNKNOWN,
            new,
            tuple(dict.fromkeys((*builds, *assumptions))),
            (*common_gaps, *self.without_ptx, *gaps),
            modules=tuple(path for path, _ in self.reports),
            duplicates=self.duplicates,
            errors=tuple(sorted(self.errors, key=lambda error: error.path)),
            baselined=faults - new_faults,
            launched=tuple(self.launched),
        )
