"""The options of the commands that run rules. The project's configuration gives their defaults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

import ptxrw
from ptxrw.api.config import FAIL_ON, Config, find_config, load_config
from ptxrw.api.inputs import PtxInput, is_excluded
from ptxrw.api.workers import default_jobs
from ptxrw.cache import Store
from ptxrw.cli import options
from ptxrw.cli.reporting import Reporting
from ptxrw.cli.terminal import complain
from ptxrw.findings import Category
from ptxrw.rewrite.options import Options
from ptxrw.toolchain import Release, require_ptxas
from ptxrw.toolchain.release import checked_arch

_Function = TypeVar("_Function", bound=Callable[..., object])
_NO_CONFIG = "ptxrw.no_config"
_CONFIG = "ptxrw.config"


@dataclass(frozen=True, kw_only=True)
class CommandSettings:
    """What `rule_options` puts into a command's keyword arguments."""

    select: tuple[str, ...]
    ignore: tuple[str, ...]
    rule_files: tuple[Path, ...]
    kernel: str | None
    assume: tuple[str, ...]
    ptxas: str | None
    ptxas_version: str | None
    ptxas_arch: str | None
    timeout: float | None
    target: str | None
    nvcc_flags: tuple[str, ...]
    jobs: int | None
    cache: bool
    notes: bool
    strict: bool
    output_format: str

    def options(self, launch: Path | None, **others: Any) -> Options:
        if self.assume:
            from ptxrw.launch.assumptions import parse_assumptions

            parse_assumptions(self.assume)  # a misspelt one is refused even if no rule comes to read it
        chosen = Options(
            select=_names(self.select),
            ignore=_names(self.ignore),
            rule_files=self.rule_files,
            kernel=self.kernel,
            launch=None if launch is None else ptxrw.load_launch(launch),
            assumptions=self.assume,
            ptxas_release=self._release(),
            ptxas_arch=self.ptxas_arch and checked_arch(self.ptxas_arch),
            timeout=self.timeout,
        )
        return replace(chosen, **others)

    def check_nvcc_flags(self, *inputs: object) -> None:
        """Refuses to compile without the flags of a configuration that was not trusted with them."""
        needs_them = not self.nvcc_flags and any(isinstance(each, Path) and each.suffix == ".cu" for each in inputs)
        if needs_them and (refusal := _config().nvcc_refusal) is not None:
            raise refusal

    def reporting(self, chosen: Options, fail_on: str) -> Reporting:
        return Reporting(
            options=chosen,
            output_format=self.output_format,
            notes=self.notes,
            fail_on=fail_on,
            strict=self.strict,
            configuration=_config().path,
        )

    @property
    def store(self) -> Store | None:
        return Store() if self.cache else None

    @property
    def processes(self) -> int:
        return self.jobs or default_jobs()

    def _release(self) -> Release | None:
        """`--ptxas-version` comes first, then `--ptxas`, then the configuration."""
        is_typed = click.get_current_context().get_parameter_source("ptxas_version") is ParameterSource.COMMANDLINE
        if self.ptxas is not None and not is_typed:
            return require_ptxas(self.ptxas).release
        return None if self.ptxas_version is None else Release.parse(self.ptxas_version)


def _config() -> Config:
    config: Config = click.get_current_context().meta[_CONFIG]
    return config


def without_excluded(paths: Sequence[PtxInput], patterns: Sequence[str]) -> list[PtxInput]:
    kept = [path for path in paths if not (isinstance(path, Path) and is_excluded(path, patterns))]
    if not kept:
        complain("every file is excluded, so nothing was checked", "note")
    return kept


def _names(lists: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for names in lists for name in names.replace(",", " ").split())


def complete_rule(_context: click.Context, _parameter: click.Parameter, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(rule.name, help=rule.summary) for rule in ptxrw.rules() if rule.name.startswith(incomplete)]


def _complete_names(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[CompletionItem]:
    earlier, comma, last = incomplete.rpartition(",")
    categories = [CompletionItem(category.value) for category in Category if category.startswith(last)]
    items = categories + complete_rule(context, parameter, last)
    return [CompletionItem(f"{earlier}{comma}{item.value}", help=item.help) for item in items]


def _note_no_config(context: click.Context, _: click.Parameter, given: bool) -> None:
    context.meta[_NO_CONFIG] = given


def _use_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if context.resilient_parsing:
        return
    config = load_config(path) if path else Config() if context.meta.get(_NO_CONFIG) else find_config()
    context.meta[_CONFIG] = config
    context.default_map = {name: value for name, value in vars(config).items() if value is not None}


def _together(*decorators: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _rule_names(flag: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, metavar="NAMES", multiple=True, shell_complete=_complete_names, help=text)


# rule_files: tuple[Path, ...]
rule_files = _together(
    click.option("--rules", "rule_files", type=options.PATH, metavar="FILE", multiple=True, help="Add a .rules file."),
    click.option(
        "--no-config",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_note_no_config,
        help="Look for no configuration.",
    ),
    click.option(
        "--config",
        type=options.PATH,
        metavar="FILE",
        is_eager=True,
        expose_value=False,
        callback=_use_config,
        help="The configuration.  [default: the nearest ptxrw.toml or pyproject.toml]",
    ),
)
# deep: bool
deep = click.option("--deep/--no-deep", help="Add the checks that execute the kernel or search at length.")
# exclude: tuple[str, ...]
exclude = click.option("--exclude", metavar="GLOB", multiple=True, help="Skip these files and folders in a folder.")
# force_exclude: bool
force_exclude = click.option(
    "--force-exclude/--no-force-exclude",
    envvar="PRE_COMMIT",
    help="Also skip the excluded files that are named.  [default: on under pre-commit]",
)
# fail_on: str
fail_on = click.option(
    "--fail-on", type=click.Choice(FAIL_ON), help="The least severity that gives exit status 1.  [default: warning]"
)


def rule_options(*formats: str) -> Callable[[_Function], _Function]:
    """Adds an option for every field of `CommandSettings`."""
    return _together(
        _rule_names("--select", "Only these rules or categories, comma-separated.  [default: all but cleanup]"),
        _rule_names("--ignore", "Not these rules or categories."),
        options.kernel,
        options.assume,
        options.ptxas,
        options.ptxas_version,
        options.ptxas_arch,
        options.target,
        click.option("--nvcc-flag", "nvcc_flags", metavar="FLAG", multiple=True, help="For compiling a .cu input."),
        options.output_format(*formats),
        click.option("--notes/--no-notes", help="Show notes too."),
        click.option("--strict/--no-strict", help="Exit with status 3 if a check could not finish."),
        options.memory_limit,
        options.jobs,
        click.option("--cache/--no-cache", help="Reuse the results for unchanged modules.  [default: on]"),
        rule_files,
        options.timeout,  # if it is typed, it covers reading the configuration; if not, its default comes from there
    )
