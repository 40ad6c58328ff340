"""A project's settings: `ptxrw.toml`, or `[tool.ptxrw]` in `pyproject.toml`."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ptxrw.api.build_settings import PYPROJECT, config_candidates
from ptxrw.errors import InputError, UsageError
from ptxrw.files import read_bytes
from ptxrw.findings import Category
from ptxrw.project import lies_in, project_of, suffix_of
from ptxrw.rewrite.options import Options
from ptxrw.toolchain.nvcc_flags import first_unsafe
from ptxrw.toolchain.release import Release, checked_arch
from ptxrw.wording import likely_slip

MAX_CONFIG_BYTES = 2**20
MAX_JOBS = 1024
FAIL_ON = ("error", "warning", "note", "never")

_TOML_PLACE = re.compile(r"(?P<cause>.*) \(at (?:line (?P<line>\d+), column (?P<column>\d+)|end of document)\)")


@dataclass(frozen=True, kw_only=True)
class Config:
    """Each setting is named as the parameter of the commands that it is the default of."""

    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    rule_files: tuple[Path, ...] = ()
    deep: bool = False
    unsafe_fixes: bool = False
    ptxas_version: str | None = None
    ptxas_arch: str | None = None
    timeout: float | None = None
    exclude: tuple[str, ...] = ()
    baseline: Path | None = None
    fail_on: str = "warning"
    strict: bool = False
    notes: bool = False
    target: str | None = None
    nvcc_flags: tuple[str, ...] = ()
    jobs: int | None = None
    cache: bool = True
    path: Path | None = field(default=None, compare=False)  # the file that it was read from
    # Why `nvcc_flags` is empty though the file has some. It is an error only for whoever compiles with them.
    nvcc_refusal: InputError | None = field(default=None, compare=False)

    @property
    def options(self) -> Options:
        return Options(
            select=self.select,
            ignore=self.ignore,
            rule_files=self.rule_files,
            deep=self.deep,
            unsafe_fixes=self.unsafe_fixes,
            ptxas_release=None if self.ptxas_version is None else Release.parse(self.ptxas_version),
            ptxas_arch=self.ptxas_arch,
            timeout=self.timeout,
        )


def find_config(folder: str | os.PathLike[str] = ".") -> Config:
    """The nearest settings at or above a folder, within its repository. In one folder, `ptxrw.toml` comes first.

    Nobody has vouched for the file, so it may name no file outside the project and no flag that starts a program.
    """
    for path in map(Path, config_candidates(folder)):
        if (config := _load(path, project_of(path.parent))) is not None:
            return config
    return Config()


def find_config_file(folder: str | os.PathLike[str] = ".") -> Path | None:
    return find_config(folder).path


def load_config(path: str | os.PathLike[str]) -> Config:
    if (config := _load(Path(path))) is None:
        raise InputError(os.fspath(path), "has no [tool.ptxrw] table")
    return config


def _load(path: Path, project: str | None = None) -> Config | None:
    """With a `project`, the file is not trusted beyond it."""
    text = read_bytes(path, MAX_CONFIG_BYTES).decode("utf-8-sig", "replace")
    if path.name == PYPROJECT and "ptxrw" not in text:
        return None  # the faults of a file that is not ours are not ours to report
    if project is not None and suffix_of(path) != ".toml" and not lies_in(path, project):
        raise InputError(str(path), "is a link that leads out of the project; name it with --config to use it")
    match document := _parse_toml(path, text):
        case {"tool": {"ptxrw": dict(table)}} if path.name == PYPROJECT or len(document) == 1:
            return _Reader(path, text, project).config(table)
    return None if path.name == PYPROJECT else _Reader(path, text, project).config(document)


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(str(path), "is nested too deeply") from None
    except ValueError as error:
        if not (place := _TOML_PLACE.fullmatch(str(error))):
            raise InputError(str(path), f"is not TOML: {error}") from error
        line, column = (int(place["line"]), int(place["column"])) if place["line"] else (text.count("\n") + 1, None)
        slip = likely_slip(text.split("\n")[line - 1][column - 1 :]) if column else ""
        raise InputError(str(path), f"is not TOML: {place['cause']}{slip}", line, column) from error


@dataclass(frozen=True)
class _Reader:
    path: Path
    text: str
    project: str | None

    def config(self, table: Mapping[str, object]) -> Config:
        readers: dict[str, Callable[[object], object]] = {
            **dict.fromkeys(("select", "ignore", "nvcc-flags"), _strings),
            **dict.fromkeys(("deep", "unsafe-fixes", "strict", "notes", "cache"), _flag),
            "rules": lambda value: tuple(self._beside(name, ".rules") for name in _strings(value)),
            "exclude": lambda value: tuple(map(self._anchored, _strings(value))),
            "baseline": lambda value: self._beside(_string(value), ".json"),
            "ptxas-version": lambda value: str(Release.parse(_string(value))),
            "ptxas-arch": lambda value: checked_arch(_string(value)),
            "target": _target,
            "fail-on": _fail_on,
            "timeout": _seconds,
            "jobs": _jobs,
        }
        fields: dict[str, Any] = {}
        for key, value in table.items():
            if key not in readers:
                from ptxrw.launch.origin import suggestion

                raise self._error(key, f"there is no such setting; {suggestion(key, readers)}")
            try:
                fields["rule_files" if key == "rules" else key.replace("-", "_")] = readers[key](value)
            except (ValueError, UsageError) as error:
                raise self._error(key, str(error)) from error
        if self.project is not None and (flag := first_unsafe(fields.get("nvcc_flags", ()))) is not None:
            cause = f"{flag!r} could start a program, so it needs --nvcc-flag, or this file named with --config"
            fields |= {"nvcc_flags": (), "nvcc_refusal": self._error("nvcc-flags", cause)}
        return self._with_known_rules(Config(**fields, path=self.path))

    def _with_known_rules(self, config: Config) -> Config:
        for key, names in (("select", config.select), ("ignore", config.ignore)):
            if set(names) - set(Category):
                from ptxrw.rewrite.catalogue import selected_rules

                try:
                    selected_rules(Options(select=names, rule_files=config.rule_files))
                except UsageError as error:
                    raise self._error(key, str(error)) from error
        return config

    def _beside(self, name: str, suffix: str) -> Path:
        path = self.path.parent / name
        if self.project is not None and suffix_of(path) != suffix and not lies_in(path, self.project):
            raise ValueError(f"{name} is no {suffix} file and lies outside the project; name this file with --config")
        return path

    def _anchored(self, pattern: str) -> str:
        return str(self.path.parent.absolute() / pattern) if "/" in pattern.rstrip("/") else pattern

    def _error(self, key: str, cause: str) -> InputError:
        table_start = max(0, self.text.find("[tool.ptxrw"))
        spelled = re.compile(rf"^[ \t\[\"']*{re.escape(key)}[\"' \t]*[=.\]]", re.MULTILINE)
        found = spelled.search(self.text, table_start)
        return InputError(str(self.path), f"{key}: {cause}", found and self.text.count("\n", 0, found.start()) + 1)


def _string(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("expected a string in quotes")
    return value


def _target(value: object) -> str:
    if not re.fullmatch(r"\w[\w-]*", target := _string(value), re.ASCII):
        raise ValueError('expected an architecture, such as "sm_90"')
    return target


def _strings(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError('expected a list of strings, such as ["a", "b"]')
    return tuple(map(_string, value))


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


def _fail_on(value: object) -> str:
    if value not in FAIL_ON:
        raise ValueError(f"expected one of {', '.join(FAIL_ON)}, found {value!a:.40}")
    return str(value)


def _seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= sys.float_info.max:
        raise ValueError(f"expected a positive number of seconds, found {value!a:.40}")
    return float(value)


def _jobs(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= MAX_JOBS:
        raise ValueError(f"expected a whole number from 1 to {MAX_JOBS}")
    return value
