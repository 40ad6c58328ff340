"""Finds programs and hands over to them. Every call of the wrapper does both, so this imports next to nothing."""

import os
import sys

from ptxrw.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Iterator
else:
    import _signal as signal  # `signal` adds only enums, which cost a third of Python's start

WRAPPER_NAME = "ptxrw-ptxas"

_SIGNS_OF_THE_WRAPPER = (WRAPPER_NAME.encode(), b"from ptxrw.", b"import ptxrw", b"-m ptxrw")
_USUAL_TOOLKIT = "/usr/local/cuda"
_WHEEL_FOLDERS = ("nvidia/cu[0-9]*/bin", "nvidia/cuda_nvcc/bin", "triton/backends/nvidia/bin")


def installed(name: str) -> "Iterator[str]":
    """Every program of this name but the wrapper: on PATH, then in the toolkit, then in wheels."""
    for folder in _folders():
        if is_program(path := os.path.join(folder, name)) and not is_wrapper(path):
            yield _absolute(path)


def named_ptxas(named: str | os.PathLike[str], setting: str) -> str:
    """The ptxas that a setting names. Only a string with no slash is sought on PATH: `Path` drops a leading `./`."""
    is_bare_name = isinstance(named, str) and os.sep not in named
    places = [os.path.join(folder, named) for folder in _search_path()] if is_bare_name else [os.fspath(named)]
    if (path := next(filter(is_program, places), None)) is None:
        raise UsageError(f"{setting}: {named} is not a program")
    if is_wrapper(path):
        raise UsageError(f"{setting}: {named} is ptxrw's own wrapper; name the real ptxas")
    return _absolute(path)


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def is_wrapper(path: str) -> bool:
    """Whether this is `ptxrw-ptxas`, a link to it or a script that starts it. Running it to ask would recurse."""
    if os.path.basename(os.path.realpath(path)) == WRAPPER_NAME:
        return True
    try:
        with open(path, "rb") as program:
            start = program.read(4096)
    except OSError:
        return False
    return start.startswith(b"#!") and any(sign in start for sign in _SIGNS_OF_THE_WRAPPER)


def end_on_ctrl_c() -> None:
    """As a native program does: by the signal, and with no traceback."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def become(command: list[str]) -> None:
    """Replaces this process, so that output, exit status and signals are the command's with nothing in between."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], command)


def status_of(command: list[str]) -> int:
    """Runs a program, and returns its exit status as a shell would give it."""
    defaults = (signal.SIGPIPE, signal.SIGXFSZ)
    process = os.posix_spawn(command[0], command, os.environ, setsigdef=defaults)
    status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    return status if status >= 0 else 128 - status


def output_of(command: list[str]) -> str:
    """Returns all that a program prints. `subprocess` takes longer to import than a quick program takes to run."""
    reader, writer = os.pipe()
    streams = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, 1, 2)]
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    with open(reader, "rb") as output:
        try:
            process = os.posix_spawn(command[0], command, os.environ, file_actions=[*streams, no_input])
        finally:
            os.close(writer)
        text = output.read()
    os.waitpid(process, 0)
    return os.fsdecode(text)


def load_site() -> None:
    """Puts the installed packages on `sys.path`. A shim starts Python without them, which halves its start."""
    if sys.flags.no_site and "site" not in sys.modules:
        import site

        site.main()


def _absolute(path: str) -> str:
    """Unlike `os.path.abspath`, this keeps a `..` that follows a link."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _search_path() -> list[str]:
    return [folder for folder in os.environ.get("PATH", os.defpath).split(os.pathsep) if folder]


def _folders() -> "Iterator[str]":
    yield from _search_path()
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), _USUAL_TOOLKIT)
    yield from (os.path.join(toolkit, "bin") for toolkit in toolkits if toolkit)
    load_site()
    for pattern in _WHEEL_FOLDERS:
        for packages in filter(None, sys.path):
            yield from _matching(packages, pattern)


def _matching(packages: str, pattern: str) -> list[str]:
    """The newest release first."""
    from glob import glob

    return [os.path.join(packages, folder) for folder in sorted(glob(pattern, root_dir=packages), reverse=True)]
