"""Has a job done by a warm worker of the session, or by a child of this process where no worker answers."""

import marshal
import os
import time
from _socket import AF_UNIX, SHUT_WR, socket

from ptxrw.api import build_settings
from ptxrw.errors import PtxrwError
from ptxrw.programs import load_site
from ptxrw.wrapper.results import out_of_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ACCEPTED = b"+"  # what a worker sends before it reads a request

_SECONDS_TO_ACCEPT = 20.0


def code_key_of_session() -> str | None:
    """Returns the session's `code_key`. A build folder may call the shim of another install, which gets None."""
    if (folder := build_settings.session_folder()) is None:
        return None
    try:
        with open(os.path.join(folder, build_settings.CODE_KEY), "rb") as file:
            key, _, install = os.fsdecode(file.read()).partition(" ")
    except OSError:
        return None
    return key if install == build_settings.installation() else None


def run_job(job: str, arguments: "tuple[Any, ...]", seconds: float) -> "Any":
    """Returns the result of a function of `jobs`, or raises `PtxrwError`."""
    if (answer := _ask_worker(job, arguments, seconds)) is None:
        load_site()
        from ptxrw.wrapper.isolation import isolated

        answer = isolated(job, arguments, seconds)
    result, failure = answer
    if failure is not None:
        raise PtxrwError(failure)
    return result


def receive_all(connection: socket) -> bytes:
    return b"".join(iter(lambda: connection.recv(2**16), b""))


def _ask_worker(job: str, arguments: "tuple[Any, ...]", seconds: float) -> "tuple[Any, str | None] | None":
    """Returns None if no worker takes the job, or if the worker dies: a new process may fare better."""
    if code_key_of_session() is None or (connection := _connect(min(seconds, _SECONDS_TO_ACCEPT))) is None:
        return None
    deadline = time.monotonic() + seconds
    try:
        connection.settimeout(seconds)
        connection.sendall(marshal.dumps((job, arguments, seconds)))
        connection.shutdown(SHUT_WR)
        result, failure = marshal.loads(receive_all(connection))
    except (OSError, EOFError, ValueError):
        return (None, out_of_time(seconds)) if time.monotonic() >= deadline else None
    finally:
        connection.close()
    return result, failure


def _connect(seconds: float) -> socket | None:
    connection = socket(AF_UNIX)
    connection.settimeout(seconds)
    try:
        build_settings.at_socket(os.environ[build_settings.SESSION], connection.connect)
        if connection.recv(1) == ACCEPTED:
            return connection
    except TimeoutError:
        if seconds == _SECONDS_TO_ACCEPT:
            _retire_server()
    except OSError:
        pass
    connection.close()
    return None


def _retire_server() -> None:
    """Spares the rest of the build the wait for a server that hangs."""
    try:
        os.unlink(os.path.join(os.environ[build_settings.SESSION], build_settings.SOCKET))
    except OSError:
        return  # another call was first
