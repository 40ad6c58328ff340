"""Which real ptxas stands behind the wrapper."""

import os

from ptxrw.api import build_settings
from ptxrw.errors import UnavailableError, UsageError
from ptxrw.programs import installed, is_program, named_ptxas
from ptxrw.wrapper.callers import triton_programs

_CALLED = "PTXRW_CALLED"  # the assemblers that wrappers further up have handed over to, one a line


def real_ptxas(replaced: str | None) -> str:
    """`replaced` is what the wrapper stands in for: a path, or the name of a program that Triton bundles."""
    if named := os.environ.get(build_settings.PTXAS):
        return named_ptxas(named, build_settings.PTXAS)
    if replaced and os.sep in replaced:
        return named_ptxas(replaced, "the ptxas that `ptxrw exec` replaced")
    if found := _bundled_with_triton(replaced) or next(installed("ptxas"), None):
        return found
    raise UnavailableError(f"the real ptxas was not found; name it with {build_settings.PTXAS}")


def is_nested() -> bool:
    """Whether the "real" ptxas of a wrapper further up has turned out to lead here."""
    return _CALLED in os.environ


def note_call(ptxas: str) -> None:
    """Stops endless recursion through programs that cannot be seen to start the wrapper."""
    called = os.environ.get(_CALLED, "").splitlines()
    if ptxas in called:
        raise UsageError(f"{ptxas} starts ptxrw's wrapper again; name the real ptxas with {build_settings.PTXAS}")
    os.environ[_CALLED] = "\n".join([*called, ptxas])


def _bundled_with_triton(name: str | None) -> str | None:
    """Finds Triton's ptxas. With no name it takes the newest whose variable is set, as `--version` names none."""
    names = [name] if name else [each for variable, each in build_settings.TRITON_PTXAS.items() if os.getenv(variable)]
    if not names or (folder := triton_programs()) is None:
        return None
    return next(filter(is_program, (os.path.join(folder, each) for each in (names[-1], "ptxas"))), None)
