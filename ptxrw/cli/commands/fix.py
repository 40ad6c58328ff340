from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ptxrw
from ptxrw.api.artefacts import provenance_of
from ptxrw.api.checking import with_installed_ptxas
from ptxrw.api.inputs import PtxInput, as_source, expand_folders, is_ptx_text
from ptxrw.api.printing.escaping import inert
from ptxrw.api.printing.text import module_text
from ptxrw.api.triton_cache import update_cached_cubin
from ptxrw.api.workers import Workers
from ptxrw.cli import options, settings
from ptxrw.cli.formats.documents import error_entry
from ptxrw.cli.progress import progress
from ptxrw.cli.reporting import Reporting
from ptxrw.cli.status import Status, status_of_errors
from ptxrw.cli.terminal import complain, say, say_json, write_output
from ptxrw.errors import InputError, UsageError
from ptxrw.findings import Report, Verdict
from ptxrw.limits import lift_limits, unenforced
from ptxrw.syntax.source import Source
from ptxrw.undecided import UndecidedError
from ptxrw.wording import counted

if TYPE_CHECKING:
    from ptxrw.rewrite.repair import Repair


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PTX, metavar="PATH...")
@options.output
@click.option("-i", "--in-place", is_flag=True, help="Rewrite the files that have a fix.")
@click.option("--diff", is_flag=True, help="Print the changes as a patch, and write nothing.")
@click.option("--unsafe-fixes/--no-unsafe-fixes", help="Also apply the fixes that change behaviour on purpose.")
@settings.deep
@options.launch
@settings.exclude
@settings.force_exclude
@settings.rule_options("json")
def command(
    paths: Sequence[PtxInput],
    output: Path | None,
    in_place: bool,
    diff: bool,
    unsafe_fixes: bool,
    deep: bool,
    launch: Path | None,
    exclude: tuple[str, ...],
    force_exclude: bool,
    **shared: Any,
) -> Status:
    """Apply the fixes that are proved.

    Every other byte stays as it is. The result goes to standard output unless told otherwise, and the report to
    standard error. The exit status is 0 when no error is left in the result.
    """
    if force_exclude and not (paths := settings.without_excluded(paths, exclude)):
        return Status.OK
    given = settings.CommandSettings(**shared)
    given.check_nvcc_flags(*paths)
    chosen = given.options(launch, deep=deep, unsafe_fixes=unsafe_fixes)
    files, errors = expand_folders(paths, exclude, for_writing=in_place)
    destination = _Destination(None if str(output) == "-" else output, in_place, diff, given.ptxas)
    destination.check(files)
    outcome = _Outcome(destination, errors)
    with progress("fixing") as bar, unenforced(), Workers(given.processes) as workers:
        task = partial(_fix, given=given, chosen=chosen, installed=with_installed_ptxas(chosen))
        seconds = chosen.timeout and 2 * chosen.timeout  # the check of the result has the time limit anew
        started = ((_name(file), workers.start(partial(task, file), _name(file), seconds)) for file in files)
        for done, (path, wait) in enumerate(workers.ahead(started)):
            bar.count(done, len(files))
            outcome.collect(path, wait)
    if len(errors) == 1 and not outcome.fixed:
        raise errors[0]
    return outcome.deliver(given.reporting(chosen, "error"))


def _fix(
    file: Path | Source, given: settings.CommandSettings, chosen: ptxrw.Options, installed: ptxrw.Options
) -> tuple[Source, Repair]:
    original = as_source(file, given.target, given.nvcc_flags)
    for_module = chosen if provenance_of(original).release else installed
    return original, ptxrw.fix(original, options=for_module, cache=given.store)


@dataclass(frozen=True)
class _Destination:
    output: Path | None
    in_place: bool
    diff: bool
    ptxas: str | None

    def check(self, files: Sequence[Path | Source]) -> None:
        if (self.output is not None) + self.in_place + self.diff > 1:
            raise UsageError("give only one of -o, --in-place and --diff")
        if len(files) > 1 and not (self.in_place or self.diff):
            raise UsageError(f"{len(files)} files cannot go to one output; use --in-place or --diff")
        for file in files:
            is_text = isinstance(file, Path) and is_ptx_text(file)
            if self.in_place and (not is_text or _is_stream(file)):
                raise UsageError(f"--in-place rewrites files of PTX, and {_name(file)} is none; use -o")
            if not is_text and self.output and os.path.realpath(self.output) == os.path.realpath(_name(file)):
                raise UsageError(f"-o would put PTX in the place of {file}")

    def write(self, original: Source, fixed: Source) -> str:
        """Writes what goes to a file, and returns what goes to standard output."""
        from ptxrw.syntax.diff import unified_diff

        if self.diff:
            return unified_diff(original, fixed)
        if self.output is not None:
            if fixed.text != original.text and os.path.realpath(self.output) == os.path.realpath(original.path):
                update_cached_cubin(original, fixed, self.ptxas)
            write_output(fixed.to_bytes(), self.output)
        elif not self.in_place:
            return fixed.text
        elif fixed.text != original.text:
            # A file that is named twice, through a link, is fixed already.
            if as_source(Path(original.path)).text not in (original.text, fixed.text):
                raise InputError(original.path, "was changed by another program meanwhile, and is left as it is")
            update_cached_cubin(original, fixed, self.ptxas)
            write_output(fixed.to_bytes(), Path(original.path))
        return ""


def _is_stream(file: Path | Source) -> bool:
    return os.path.exists(_name(file)) and not os.path.isfile(_name(file))  # noqa: PTH110, PTH113 - Path's can raise


def _name(file: Path | Source) -> str:
    return file.path if isinstance(file, Source) else str(file)


@dataclass(frozen=True)
class _Fixed:
    path: str
    applied: tuple[ptxrw.Finding, ...]
    remaining: Report
    printed: str


@dataclass
class _Outcome:
    destination: _Destination
    errors: list[InputError]
    fixed: list[_Fixed] = field(default_factory=list)

    def collect(self, path: str, wait: Callable[[], tuple[Source, Repair]]) -> None:
        try:
            original, repair = wait()
            printed = self.destination.write(original, repair.source)
        except InputError as error:
            self.errors.append(error)
        except UndecidedError as error:
            if not (self.destination.in_place or self.destination.diff):
                raise  # whoever takes the output must not mistake none for an empty module
            self.fixed.append(_Fixed(path, (), Report(Verdict.UNKNOWN, undecided=(error.undecided,)), ""))
        else:
            self.fixed.append(_Fixed(original.path, repair.applied, repair.remaining, printed))

    def deliver(self, reporting: Reporting) -> Status:
        lift_limits()
        remaining = self._remaining()
        printed = "".join(each.printed for each in self.fixed)
        if reporting.output_format == "json":
            applied = [asdict(finding) for each in self.fixed for finding in each.applied]
            extra = {"applied": applied, "output": printed or None, "errors": list(map(error_entry, self.errors))}
            say_json(reporting.document(remaining) | extra)
        else:
            write_output(Source("<output>", printed).to_bytes(), None)
            say(self._text(reporting), to_stderr=True)
        reporting.name_configuration()
        for error in self.errors:
            complain(str(error))
        return status_of_errors(self.errors) if self.errors else reporting.status(remaining)

    def _remaining(self) -> Report:
        verdicts = [*(each.remaining.verdict for each in self.fixed), *(Verdict.UNKNOWN for _ in self.errors)]
        return Report(
            Verdict.of_parts(verdicts),
            tuple(finding for each in self.fixed for finding in each.remaining.findings),
            undecided=tuple(gap.within(each.path) for each in self.fixed for gap in each.remaining.undecided),
        )

    def _text(self, reporting: Reporting) -> Iterator[str]:
        for each in self.fixed:
            shown = reporting.shown(each.remaining)
            if len(self.fixed) > 1 and not (each.applied or shown or each.remaining.not_checked):
                continue
            tally = Counter((finding.rule, bool(finding.fix and finding.fix.proved)) for finding in each.applied)
            for (rule, is_proved), count in tally.items():
                kind = "proved" if is_proved else "unsafe"
                yield f"{inert(each.path)}: {counted(count, f'{kind} fix', f'{kind} fixes')} for {inert(rule)}"
            yield from module_text(each.remaining, shown, f"{each.path}, {'fixed' if each.applied else 'unchanged'}")
        if len(self.fixed) > 1:
            yield f"{sum(bool(each.applied) for each in self.fixed):,} of {len(self.fixed):,} modules had a fix"
