"""Answers from the cache where it can, and else from a job in a process of its own."""

import marshal
import os

from ptxrw.api import build_settings
from ptxrw.cache import Store, code_key, key_of
from ptxrw.errors import UsageError
from ptxrw.version import __version__
from ptxrw.wrapper.results import WrapperOutcome, WrapperSettings

DEFAULT_SECONDS = 60.0

_LONGEST_SECONDS = 10**6


class Fixer:
    """ptxrw as it is configured here, for one ptxas."""

    def __init__(self, ptxas: str) -> None:
        self._ptxas = ptxas
        self._store = None if build_settings.is_on(build_settings.NO_CACHE) else Store()
        code = code_key()
        self._settings = self._read_settings(code)
        self._configuration_key = key_of(code, self._settings.options, *map(_content, self._settings.rule_files))
        if not self._settings.cache:
            self._store = None

    @property
    def banner(self) -> str:
        """Changes with whatever could change a build's result. Triton keys its cache on it."""
        mode = "strict, " if build_settings.is_on(build_settings.STRICT) else ""
        return f"Wrapped by ptxrw {__version__} ({mode}configuration {self._configuration_key[:16]})"

    def outcome(self, content: bytes) -> WrapperOutcome:
        program = os.stat(self._ptxas)
        key = key_of(self._configuration_key, f"{self._ptxas} {program.st_size} {program.st_mtime_ns}", content)
        if entry := self._load_cached(key):
            return WrapperOutcome(**marshal.loads(entry))
        from ptxrw.wrapper.isolation import isolated

        seconds = _seconds(self._settings.timeout or DEFAULT_SECONDS)
        answer: tuple[WrapperOutcome, bool] = isolated(
            "fix_module", (content, self._settings.path, self._ptxas), seconds
        )
        outcome, is_final = answer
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
        from ptxrw.wrapper.isolation import isolated

        settings: WrapperSettings = isolated(
            "read_settings", (named and os.path.abspath(named),), _seconds(DEFAULT_SECONDS)
        )
        self._store_cached(key, settings)
        return settings

    def _load_cached(self, key: str) -> bytes | None:
        return None if self._store is None else self._store.get(key)

    def _store_cached(self, key: str, value: WrapperOutcome | WrapperSettings) -> None:
        if self._store is not None:
            self._store.put(key, marshal.dumps(vars(value)))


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
