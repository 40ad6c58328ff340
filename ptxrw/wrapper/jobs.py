"""The wrapper's real work. It runs in a process of its own, and only when the cache has no answer."""

import json
import re
from bisect import bisect_right
from dataclasses import asdict, dataclass, replace
from difflib import Match
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import click

from ptxrw.api.config import Config, find_config_file, load_config
from ptxrw.api.exec import build_options
from ptxrw.api.results import is_decided
from ptxrw.cli.formats.diagnostics import diagnostic
from ptxrw.cli.status import explained
from ptxrw.cli.terminal import inert
from ptxrw.findings import Category, Finding, Severity
from ptxrw.rewrite.repair import Repair, repair
from ptxrw.syntax.diff import equal_runs
from ptxrw.syntax.source import Source
from ptxrw.toolchain import Ptxas, Release
from ptxrw.wording import counted
from ptxrw.wrapper.results import ANY_PATH, WrapperOutcome, WrapperSettings

_KERNEL = re.compile(r"^[^/\n]*?\.entry\s+([\w$%]+)", re.MULTILINE)
_LINE_DIRECTIVE = re.compile(r"^[ \t]*#", re.MULTILINE)


def attempt(job: str, arguments: tuple[object, ...]) -> tuple[object, str | None]:
    """Returns the job's result, or why there is none."""
    try:
        return globals()[job](*arguments), None
    except Exception as error:
        return None, inert(explained(error)[1])


def read_settings(named: str | None) -> WrapperSettings:
    if (path := named or find_config_file()) is None:
        return WrapperSettings()
    config = load_config(path)
    return WrapperSettings(
        path=str(path),
        options=repr(build_options(config)),
        rule_files=tuple(map(str, config.rule_files)),
        timeout=config.timeout,
        cache=config.cache,
    )


def fix_module(content: bytes, config: str | None, ptxas: str) -> tuple[WrapperOutcome, bool]:
    """Returns the outcome, and whether another attempt would give the same, so that it may be cached."""
    original, release = Source.from_bytes(ANY_PATH, content), Ptxas(Path(ptxas)).release
    done = repair(original, build_options(load_config(config) if config else Config(), release))
    numbering = Numbering(original, done.source)
    left = [numbering.in_original(each) for each in done.remaining.findings if each.severity is not Severity.NOTE]
    errors = [finding for finding in left if finding.severity is Severity.ERROR]
    outcome = WrapperOutcome(
        fixed=done.source.to_bytes() if done.applied else None,
        shifts=numbering.shifts if done.applied else [],
        record=json.dumps(_record(done, left, release)),
        is_legal=all(error.category is not Category.ISA for error in errors),
        errors="".join(f"{click.unstyle(line)}\n" for error in errors for line in diagnostic(error)),
        warning=_warning([error for error in errors if error.category is not Category.ISA]),
    )
    return outcome, is_decided(done.remaining)


def _record(done: Repair, left: list[Finding], release: Release) -> dict[str, object]:
    return {
        "outcome": "fixed" if done.applied else "unchanged",
        "release": str(release),
        "kernels": _KERNEL.findall(done.source.text),
        "applied": list(map(asdict, done.applied)),
        "findings": list(map(asdict, left)),
        "not_checked": done.remaining.not_checked,
    }


def _warning(errors: list[Finding]) -> str:
    if not errors:
        return ""
    first = f"{errors[0].rule} in {errors[0].function or 'the module'}"
    return inert(f"{counted(len(errors), 'error')} with no proved fix ({first}); the log says more")


@dataclass(frozen=True)
class Numbering:
    """Maps the lines of a fixed module, which nobody sees, back to those of the file that ptxas was given."""

    original: Source
    fixed: Source

    @property
    def shifts(self) -> list[tuple[int, int]]:
        """Gives `WrapperOutcome.shifts`. A file with `#line` directives of its own keeps its numbering."""
        if _LINE_DIRECTIVE.search(self.original.text):
            return []
        offsets = [0, *accumulate(len(line) + 1 for line in self.fixed.to_bytes().split(b"\n"))]
        return [(offsets[run.b], run.a + 1) for run in self._runs if run.b]

    def in_original(self, finding: Finding) -> Finding:
        related = tuple(replace(each, line=self._line(each.line)) for each in finding.related)
        return replace(finding, line=self._line(finding.line), related=related)

    def _line(self, line: int) -> int:
        """A line that an edit wrote counts as the first that the edit touched."""
        run = self._runs[bisect_right(self._runs, line - 1, key=lambda run: run.b) - 1]
        return run.a + min(line - 1 - run.b, run.size) + 1

    @cached_property
    def _runs(self) -> list[Match]:
        return [Match(0, 0, 0), *equal_runs(self.original.text.split("\n"), self.fixed.text.split("\n"))]
