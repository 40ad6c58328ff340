"""The wrapper's real work. It runs in a process of its own, and only when the cache has no answer."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import click

from ptxrw.api.config import Config, find_config_file, load_config
from ptxrw.api.exec import build_options
from ptxrw.api.results import is_decided
from ptxrw.cli.failures import explained
from ptxrw.cli.formats.diagnostics import diagnostic
from ptxrw.cli.terminal import inert
from ptxrw.findings import Category, Finding, Severity
from ptxrw.rewrite.repair import Repair, repair
from ptxrw.syntax.source import Source
from ptxrw.toolchain import Ptxas, Release
from ptxrw.wording import counted
from ptxrw.wrapper.numbering import Numbering
from ptxrw.wrapper.outcome import ANY_PATH, WrapperOutcome
from ptxrw.wrapper.settings import WrapperSettings

_KERNEL = re.compile(r"^[^/\n]*?\.entry\s+([\w$%]+)", re.MULTILINE)


def attempt(job: str, arguments: tuple[object, ...]) -> tuple[object, str | None]:
    """The job's result, or why there is none."""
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
    """With whether another try would end the same."""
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
