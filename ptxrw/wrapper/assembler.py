"""Which real ptxas stands behind the wrapper."""

import os

from ptxrw.api import build_settings
from ptxrw.errors import UnavailableError, UsageError
from ptxrw.programs import installed, is_program, named_ptxas
from ptxrw.wrapper.callers import loaded_package


def real_ptxas(replaced: str | None) -> str:
    """`replaced` is what the wrapper stands in for: a path, or the name of a program that Triton bundles."""
    if named := os.environ.get(build_settings.PTXAS):
        return named_ptxas(named, build_settings.PTXAS)
    if replaced and os.sep in replaced:
        return named_ptxas(replaced, "the ptxas that `ptxrw exec` replaced")
    if found := _bundled_with_triton(replaced) or next(installed("ptxas"), None):
        return found
    raise UnavailableError(f"the real ptxas was not found; name it with {build_settings.PTXAS}")


def on_path(name: str) -> str:
    """Returns the program that a shell would run for a name, be it the wrapper or not."""
    folders = [] if os.sep in name else os.environ.get("PATH", os.defpath).split(os.pathsep)
    return next(filter(is_program, (os.path.join(folder or ".", name) for folder in folders)), name)


def is_nested() -> bool:
    """Whether the "real" ptxas of a wrapper further up has turned out to lead here."""
    return build_settings.CALLED in os.environ


def note_call(ptxas: str) -> None:
    """Stops endless recursion through programs that cannot be seen to start the wrapper."""
    called = os.environ.get(build_settings.CALLED, "").splitlines()
    if ptxas in called:
        raise UsageError(f"{ptxas} starts ptxrw's wrapper again; name the real ptxas with {build_settings.PTXAS}")
    os.environ[build_settings.CALLED] = "\n".join([*called, ptxas])


def _bundled_with_triton(name: str | None) -> str | None:
    """Finds Triton's ptxas. With no name it takes the newest whose variable is set, as `--version` names none."""
    names = [name] if name else [each for variable, each in build_settings.TRITON_PTXAS.items() if os.getenv(variable)]
    if not names or (triton := loaded_package("/_C/libtriton.")) is None:
        return None
    paths = [os.path.join(triton, "backends/nvidia/bin", each) for each in (names[-1], "ptxas")]
    # A process with the start-up hook names its assembler. In any other, the variable that Inductor sets as it starts
    # is the one sign that torch would have chosen its own.
    if name == "ptxas" and "TORCHINDUCTOR_CACHE_DIR" in os.environ and (torch := loaded_package("/lib/libtorch_cpu.")):
        paths.insert(0, os.path.join(torch, "bin/ptxas"))
    return next(filter(is_program, paths), None)
