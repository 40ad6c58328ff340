"""The wrapper's real work. It runs in a process of its own, and only when the cache has no answer."""

import json
import os
import re
import resource
from bisect import bisect_right
from dataclasses import asdict, dataclass, replace
from difflib import Match
from functools import cached_property
from itertools import accumulate
from typing import Any

import click

from ptxrw.api.config import Config, find_config_file, load_config
from ptxrw.api.exec import build_options
from ptxrw.api.printing.diagnostics import diagnostic
from ptxrw.api.printing.escaping import inert
from ptxrw.api.results import is_decided
from ptxrw.cli.status import explained
from ptxrw.errors import UnavailableError
from ptxrw.findings import Category, Finding, Severity
from ptxrw.limits import default_memory_limit
from ptxrw.rewrite.repair import repair
from ptxrw.syntax.diff import equal_runs
from ptxrw.syntax.source import Source
from ptxrw.toolchain import Release
from ptxrw.wording import counted
from ptxrw.wrapper.results import ANY_PATH, WrapperOutcome, WrapperSettings

_KERNEL = re.compile(r"^[^/\n]*?\.entry\s+([\w$%]+)", re.MULTILINE)
_LINE_DIRECTIVE = re.compile(r"^[ \t]*#", re.MULTILINE)
_MOST_WARNINGS = 8  # for one module; an unrolled loop repeats a finding many times
_SMALLEST_MODULE = b".version 8.0\n.target sm_80\n.entry k() { .reg .b32 %r; add.u32 %r, 1, 2; ret; }\n"


def limit_memory() -> None:
    """Bounds this process. `limited` would take the timer that ends it in a hang."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would reserve memory for a thread on each core
    present, highest = resource.getrlimit(resource.RLIMIT_DATA)
    if present == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (default_memory_limit(), highest))


def attempt(job: str, arguments: tuple[object, ...]) -> tuple[Any, str | None]:
    """Returns the job's result, or why there is none. Both are plain values, which can be marshalled."""
    try:
        return globals()[job](*arguments), None
    except Exception as error:
        return None, inert(explained(error)[1])


def warm_up() -> None:
    """Loads the rules and builds the grammar, which is most of the time that a small module takes in a new process."""
    attempt("fix_module", (_SMALLEST_MODULE, None, "V13.0", None, True))


def read_settings(named: str | None, folder: str) -> dict[str, object]:
    """Returns the fields of `WrapperSettings`."""
    if (path := named or find_config_file(folder)) is None:
        return {}
    config = load_config(path)
    settings = WrapperSettings(
        path=str(path),
        options=repr(build_options(config)),
        rule_files=tuple(map(str, config.rule_files)),
        timeout=config.timeout,
        cache=config.cache,
    )
    return vars(settings)


def fix_module(
    content: bytes, config: str | None, banner: str, arch: str | None, can_apply: bool
) -> tuple[dict[str, object], bool]:
    """Returns the fields of `WrapperOutcome`, and whether they may be cached, since another attempt gives the same."""
    if (release := Release.from_banner(banner)) is None:
        raise UnavailableError("the assembler is not ptxas: its --version names no release")
    original = Source.from_bytes(ANY_PATH, content)
    done = repair(original, build_options(load_config(config) if config else Config(), release, arch))
    numbering = Numbering(original, done.source)
    applied, withheld = (done.applied, ()) if can_apply else ((), done.applied)
    findings = [*withheld, *map(numbering.in_original, done.remaining.findings)]
    left = [finding for finding in findings if finding.severity is not Severity.NOTE]
    record = {
        "outcome": "fixed" if applied else "unchanged",
        "release": str(release),
        "arch": arch,
        "kernels": _KERNEL.findall(done.source.text),
        "applied": list(map(asdict, applied)),
        "findings": list(map(asdict, left)),
        "not_checked": done.remaining.not_checked,
    }
    outcome = WrapperOutcome(
        fixed=done.source.to_bytes() if applied else None,
        shifts=numbering.shifts if applied else [],
        record=json.dumps(record),
        is_legal=not any(map(_is_illegal, left)),
        is_complete=not done.remaining.not_checked,
        errors="".join(f"{click.unstyle(line)}\n" for each in left if _is_fault(each) for line in diagnostic(each)),
        warnings=_warnings([finding for finding in left if not _is_illegal(finding)]),
    )
    return vars(outcome), is_decided(done.remaining)


def _is_illegal(finding: Finding) -> bool:
    return finding.severity is Severity.ERROR and finding.category is Category.ISA


def _is_fault(finding: Finding) -> bool:
    """A fault of ptxas is only a warning about the PTX, but in a build that very ptxas is about to run."""
    return finding.severity is Severity.ERROR or finding.category is Category.PTXAS


def _warnings(findings: list[Finding]) -> list[str]:
    findings = sorted(findings, key=lambda finding: not _is_fault(finding))
    lines = list(map(_warning, findings[:_MOST_WARNINGS]))
    if rest := findings[_MOST_WARNINGS:]:
        lines.append(f"{ANY_PATH}: the log has {counted(len(rest), 'more finding')}")
    return lines


def _warning(finding: Finding) -> str:
    subject = f"{finding.rule} in {finding.function or 'the module'}"
    if finding.fix is not None and finding.fix.proved:
        subject = f"{subject} has a proved fix, which cannot reach this compiler's output"
    elif finding.severity is Severity.ERROR:
        subject = f"1 error with no proved fix ({subject})"
    return inert(f"{ANY_PATH}:{finding.line}: {subject}: {finding.message}")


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
