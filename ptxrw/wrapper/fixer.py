"""Answers from the cache where it can, and else from a job in another process."""

import marshal
import os

from ptxrw.api import build_settings
from ptxrw.cache import Store, code_key, key_of
from ptxrw.errors import UsageError
from ptxrw.programs import load_site, output_of
from ptxrw.version import __version__
from ptxrw.wrapper import client
from ptxrw.wrapper.results import WrapperOutcome, WrapperSettings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

DEFAULT_SECONDS = 60.0

_LONGEST_SECONDS = 10**6
_SMALLEST_PTXAS = 2**23  # in bytes; a smaller file only starts the assembler, and may start another tomorrow


class Fixer:
    """ptxrw as it is configured here."""

    def __init__(self, run_job: "Callable[[str, tuple[Any, ...], float], Any]" = client.run_job) -> None:
        self._run_job = run_job
        self._store = None if build_settings.is_on(build_settings.NO_CACHE) else Store()
        code = client.code_key_of_session() or _own_code_key()
        self._settings = self._read_settings(code)
        self._configuration_key = key_of(code, self._settings.options, *map(_content, self._settings.rule_files))
        if not self._settings.cache:
            self._store = None

    @property
    def banner(self) -> str:
        """Changes with whatever could change a build's result. Triton keys its cache on it."""
        mode = "strict, " if build_settings.is_on(build_settings.STRICT) else ""
        key = key_of(self._configuration_key, build_settings.generation())
        return f"Wrapped by ptxrw {__version__} ({mode}configuration {key[:16]})"

    def version_of(self, ptxas: str) -> str:
        """Returns what `ptxas --version` prints. It is remembered only for a file that is the assembler itself."""
        file = os.stat(ptxas)
        if file.st_size < _SMALLEST_PTXAS:
            return output_of([ptxas, "--version"])
        key = key_of(f"version of {os.path.realpath(ptxas)} {file.st_size} {file.st_ctime_ns}")
        if entry := self._load_cached(key):
            return os.fsdecode(entry)
        version = output_of([ptxas, "--version"])
        if self._store is not None and "release" in version:
            self._store.put(key, os.fsencode(version))
        return version

    def outcome(self, content: bytes, version: str, arch: str | None, *, can_apply: bool) -> WrapperOutcome:
        key = key_of(self._configuration_key, version, f"{arch} {can_apply}", content)
        if entry := self._load_cached(key):
            return WrapperOutcome(**marshal.loads(entry))
        arguments = (content, self._settings.path, version, arch, can_apply)
        fields, is_final = self._run_job("fix_module", arguments, _seconds(self._settings.timeout or DEFAULT_SECONDS))
        outcome = WrapperOutcome(**fields)
        if is_final:
            self._store_cached(key, outcome)
        return outcome

    def _read_settings(self, code: str) -> WrapperSettings:
        named = os.environ.get(build_settings.CONFIG)
        paths = [named] if named else [path for path in build_settings.config_candidates(".") if _may_configure(path)]
        if not paths:
            return WrapperSettings()
        key = key_of(code, "named" if named else "found", *map(os.path.abspath, paths), *map(_content, paths))
        if entry := self._load_cached(key):
            return WrapperSettings(**marshal.loads(entry))
        arguments = (named and os.path.abspath(named), os.getcwd())
        settings = WrapperSettings(**self._run_job("read_settings", arguments, _seconds(DEFAULT_SECONDS)))
        self._store_cached(key, settings)
        return settings

    def _load_cached(self, key: str) -> bytes | None:
        return None if self._store is None else self._store.get(key)

    def _store_cached(self, key: str, value: WrapperOutcome | WrapperSettings) -> None:
        if self._store is not None:
            self._store.put(key, marshal.dumps(vars(value)))


def _own_code_key() -> str:
    load_site()
    return code_key()


def _seconds(otherwise: float) -> float:
    given = os.environ.get(build_settings.TIMEOUT)
    try:
        seconds = float(given or otherwise)
    except ValueError:
        seconds = 0
    if not seconds > 0:
        raise UsageError(f"{build_settings.TIMEOUT}: expected a positive number of seconds")
    return min(seconds, _LONGEST_SECONDS)


def _may_configure(path: str) -> bool:
    return os.path.basename(path) != build_settings.PYPROJECT or b"ptxrw" in _content(path)


def _content(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
