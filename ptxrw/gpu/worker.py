"""The child process that owns the CUDA context and runs one launch at a time.

A fault leaves a process's CUDA context unusable, and a hung kernel ends only with its process.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxrw.budget import Budget
from ptxrw.deadline import Deadline
from ptxrw.errors import PtxrwError, UnavailableError
from ptxrw.gpu.driver import Driver, DriverError, LaunchShape
from ptxrw.gpu.outcomes import Failed, GpuFailure
from ptxrw.gpu.poison import Poisoner
from ptxrw.launch.contents import Contents
from ptxrw.launch.parameters import Filled
from ptxrw.launch.results import CHUNK_SIZE, Chunks, changed_chunks, chunk_offsets
from ptxrw.records import record

GUARD_SIZE = 2**16  # a multiple of every alignment that a kernel may expect of a buffer
GUARD_BYTE = 0xA5
_SECONDS_BETWEEN_POLLS = 0.0005


@record
class Job:
    image: bytes  # a cubin, or PTX
    level: int  # the optimisation level, for PTX
    kernel: str
    shape: LaunchShape
    parameters: tuple[Filled, ...]
    variables: tuple[Filled, ...]
    buffers: Mapping[str, Contents]
    poison: int
    seconds: float  # the time after which the kernel counts as hung
    held_maps: tuple[Filled, ...] = ()  # each at the start of the buffer that its slot names

    @property
    def is_cubin(self) -> bool:
        return self.image.startswith(b"\x7fELF")


class _GuardedBuffer:
    """A buffer on the device, between two zones that no kernel should write."""

    def __init__(self, driver: Driver, contents: Contents) -> None:
        self._driver = driver
        self._contents = contents
        self._size = contents.buffer.size
        self.address = driver.allocate(self._size + 2 * GUARD_SIZE) + GUARD_SIZE
        self._guard_offsets = (-GUARD_SIZE, self._size)
        for offset in self._guard_offsets:
            driver.write(self.address + offset, bytes([GUARD_BYTE]) * GUARD_SIZE)
        for offset in chunk_offsets(self._size):
            driver.write(self.address + offset, contents.read(offset, offset + CHUNK_SIZE).tobytes())

    def overrun(self) -> str | None:
        for offset in self._guard_offsets:
            if len(damaged := np.flatnonzero(self._read(offset, offset + GUARD_SIZE) != GUARD_BYTE)):
                return f"at byte {offset + damaged[0]} of {self._contents.name}, which has {self._size}"
        return None

    def changes(self) -> Chunks:
        return changed_chunks(self._contents, self._read, [range(self._size)])

    def free(self) -> None:
        self._driver.free(self.address - GUARD_SIZE)

    def _read(self, start: int, stop: int) -> NDArray[np.uint8]:
        return self._driver.read(self.address + start, stop - start)


def _execute(job: Job, driver: Driver, poisoner: Poisoner) -> dict[str, Chunks] | Failed:
    """Returns the changed chunks of each buffer. After a failure nothing is freed, so the process must be replaced."""
    stage = GpuFailure.NOT_STARTED if job.is_cubin else GpuFailure.REFUSED
    try:
        module = driver.load(job.image, job.level)
        stage = GpuFailure.NOT_STARTED
        buffers = {name: _GuardedBuffer(driver, contents) for name, contents in job.buffers.items()}
        _start(job, module, {name: buffer.address for name, buffer in buffers.items()}, driver, poisoner)
        stage = GpuFailure.FAULT
        if not _ends_in_time(driver, job.seconds):
            return Failed(GpuFailure.HANG, f"it was stopped after {job.seconds:g} s")
        if overrun := next(filter(None, (buffer.overrun() for buffer in buffers.values())), None):
            return Failed(GpuFailure.OVERRUN, overrun)
        changes = {name: buffer.changes() for name, buffer in buffers.items()}
        for buffer in buffers.values():
            buffer.free()
        driver.unload(module)
    except DriverError as error:
        return Failed(stage, str(error))
    return changes


def _start(job: Job, module: int, addresses: Mapping[str, int], driver: Driver, poisoner: Poisoner) -> None:
    kernel = driver.kernel(module, job.kernel)

    def image(filled: Filled) -> bytes:
        return filled.to_bytes(addresses, driver.encode_map)

    for variable in job.variables:
        driver.write(driver.variable(module, variable.slot.name), image(variable))
    for held in job.held_maps:
        driver.write(addresses[held.slot.name], image(held))
    poisoner.fill(job.poison)
    driver.launch(kernel, job.shape, list(map(image, job.parameters)))


def _ends_in_time(driver: Driver, seconds: float) -> bool:
    # A wait inside the driver cannot be interrupted.
    budget = Deadline.after(seconds)
    while not driver.is_idle():
        if not budget.seconds_left:
            return False
        time.sleep(_SECONDS_BETWEEN_POLLS)
    return True


_SECONDS_BETWEEN_CHECKS = 0.05


class WorkerDiedError(Exception):
    """The process ended without an answer."""


class Worker:
    """The parent's handle on the process. The first request is a function that opens a driver; the rest are jobs."""

    def __init__(self) -> None:
        self._connection, childs_end = Pipe()
        # `multiprocessing` would either fork a CUDA context or import the user's main script again.
        with childs_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({childs_end.fileno()})"],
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


def serve(descriptor: int) -> None:
    """Runs in the child process until the parent closes the connection."""
    with suppress(EOFError, ConnectionError):  # the parent is gone
        _answer_requests(Connection(descriptor))
    os._exit(0)  # an orderly exit would wait for a hung kernel


def _answer_requests(connection: Connection) -> None:
    open_driver: Callable[[], Driver] = connection.recv()
    try:
        driver = open_driver()
        poisoner = Poisoner(driver)
        connection.send(driver.device)
        while True:
            connection.send(_execute(connection.recv(), driver, poisoner))
    except DriverError as error:
        connection.send(UnavailableError(f"no GPU can be used: {error}"))
    except PtxrwError as error:
        connection.send(error)
