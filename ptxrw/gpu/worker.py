"""The child process that holds the GPU.

A fault poisons a process's CUDA context for good, and a hung kernel ends only with its process.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from ptxrw.budget import Budget
from ptxrw.errors import PtxrwError, UnavailableError
from ptxrw.gpu.driver import Driver, DriverError
from ptxrw.gpu.execution import execute
from ptxrw.gpu.poison import Poisoner

_SECONDS_BETWEEN_CHECKS = 0.05


class WorkerDiedError(Exception):
    """The process ended without an answer."""


class Worker:
    """The parent's end. The first request is a function that opens a driver, and all later ones are jobs."""

    def __init__(self) -> None:
        self._connection, childs_end = Pipe()
        # `multiprocessing` would either fork a CUDA context or import the user's main script again.
        with childs_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(childs_end.fileno())],
                pass_fds=[childs_end.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=2,  # a kernel's printf must not mix with a report
                process_group=0,  # Ctrl-C is for the parent
            )

    def ask(self, request: object, budget: Budget) -> Any:
        try:
            self._connection.send(request)
            while not self._connection.poll(_SECONDS_BETWEEN_CHECKS):
                budget.check()
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerDiedError(f"the driver's process ended with status {self._process.wait()}") from None
        if isinstance(answer, PtxrwError):
            raise answer
        return answer

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


def _serve(connection: Connection) -> None:
    open_driver: Callable[[], Driver] = connection.recv()
    try:
        driver = open_driver()
        poison = Poisoner(driver)
        connection.send(driver.device)
        while True:
            connection.send(execute(connection.recv(), driver, poison))
    except DriverError as error:
        connection.send(UnavailableError(f"no GPU can be used: {error}"))
    except PtxrwError as error:
        connection.send(error)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # the parent is gone
        _serve(Connection(int(sys.argv[1])))
    os._exit(0)  # an orderly exit would wait for a hung kernel
