"""Checks one module of a build, and reports what became of it: on standard error, in the log and to the session."""

import os
from _json import encode_basestring_ascii as quoted

from ptxrw.api import build_log, build_settings
from ptxrw.errors import PtxrwError
from ptxrw.wrapper.callers import calling_nvcc
from ptxrw.wrapper.fixer import Fixer
from ptxrw.wrapper.results import ANY_PATH, WrapperOutcome

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

GO_ON, ERRORS_LEFT, NOT_CHECKED = 0, 1, 2

_SET_BY_CCACHE = "CCACHE_DISABLE"  # for the compiler that it runs


class ModuleCheck:
    """The check of one module. Each method returns the exit status that the step is to fail with, or `GO_ON`."""

    def __init__(self, name: str, ptxas: str, *, is_cached_by_caller: bool = True) -> None:
        self._name = name
        self._ptxas = ptxas
        self._is_cached_by_caller = is_cached_by_caller
        self._is_strict = build_settings.is_on(build_settings.STRICT)

    def run(
        self,
        read: "Callable[[], bytes]",
        replace: "Callable[[bytes, WrapperOutcome], object] | None",
        arch: str | None,
        version: str | None = None,
    ) -> int:
        """Without `replace` a fix cannot reach the output, so its finding is left. `version` is by default ptxas's."""
        try:
            fixer = Fixer()
            version = version or fixer.version_of(self._ptxas)
            outcome = fixer.outcome(read(), version, arch, can_apply=replace is not None)
            if outcome.fixed is not None and replace is not None and not self._refuses(outcome):
                replace(outcome.fixed, outcome)
        except Exception as error:
            return self.give_up(error)
        return self.conclude(outcome)

    def conclude(self, outcome: WrapperOutcome) -> int:
        self._log(outcome.record.replace(ANY_PATH, quoted(self._name)[1:-1]))
        if self._refuses(outcome):
            _write(outcome.errors.replace(ANY_PATH, _printable(self._name)))
            _report("refused", error=f"{self._name}: errors are left, and the build is strict")
            return ERRORS_LEFT
        _report(
            "unchanged" if outcome.fixed is None else "fixed",
            warnings=[warning.replace(ANY_PATH, self._name) for warning in outcome.warnings],
            is_complete=outcome.is_complete,
        )
        return GO_ON

    def give_up(self, error: Exception) -> int:
        subject, cause = self._name or "the input", cause_of(error).replace(ANY_PATH, self._name)
        self._log(build_log.unchecked_record("failed", cause))
        if self._is_strict:
            _report("failed", error=f"{subject} was not checked, and the build is strict: {cause}")
            return NOT_CHECKED
        _report("failed", warnings=[f"{subject} goes to ptxas unchecked: {cause}", *self._invalidate_caches()])
        return GO_ON

    def bypass(self, route: str) -> int:
        """Reports code that will become machine code by a route on which no PTX can be seen."""
        self._log(build_log.unchecked_record("bypassed", route))
        if self._is_strict:
            _report("bypassed", route=route, error=f"{self._name} bypasses ptxrw ({route}), and the build is strict")
            return NOT_CHECKED
        _report("bypassed", route=route, warnings=[f"{self._name} bypasses ptxrw ({route}), and is not checked"])
        return GO_ON

    def _refuses(self, outcome: WrapperOutcome) -> bool:
        return self._is_strict and bool(outcome.errors)

    def _invalidate_caches(self) -> list[str]:
        """Returns a warning if it cannot."""
        try:
            if self._is_cached_by_caller:
                build_settings.start_generation()
        except OSError as error:
            return [f"a compiler's cache may keep the unchecked module: {cause_of(error)}"]
        return []

    def _log(self, record: str) -> None:
        try:
            build_log.write_log(os.environ.get(build_settings.LOG), self._name, self._ptxas, record)
        except OSError as error:
            _report("", warnings=[f"the log cannot be written: {cause_of(error)}"])


def _report(
    outcome: str, *, route: str = "", error: str = "", warnings: list[str] | None = None, is_complete: bool = True
) -> None:
    """The session prints the warnings if there is one, since Triton hides what a successful ptxas says.

    Below ccache they go to standard error, which it keeps with the object and prints again whenever it serves that.
    """
    lines = list(map(_printable, warnings or ()))
    is_for_session = _SET_BY_CCACHE not in os.environ or calling_nvcc() is None
    is_delivered = build_log.write_journal(
        outcome=outcome,
        route=route,
        error=_printable(error),
        warnings="\n".join(lines) if is_for_session else "",
        coverage="full" if is_complete else "part",
    )
    for line in () if is_delivered and is_for_session else lines:
        say("warning", line)
    if error:
        say("error", error)


def cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, PtxrwError | OSError) else repr(error)


def say(label: str, message: str) -> None:
    _write(f"ptxrw: {label}: {_printable(message)}\n")


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)


def _write(text: str) -> None:
    try:
        os.write(2, os.fsencode(text))
    except OSError:
        return  # a closed standard error must not fail the build
