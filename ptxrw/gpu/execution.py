"""One launch from start to end, as the worker process does it."""

import time
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ptxrw.deadline import Deadline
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
    level: int  # of optimisation, for PTX
    kernel: str
    geometry: LaunchShape
    parameters: tuple[Filled, ...]
    variables: tuple[Filled, ...]
    buffers: Mapping[str, Contents]
    poison: int
    seconds: float  # that the kernel may take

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


def execute(job: Job, driver: Driver, poison: Poisoner) -> dict[str, Chunks] | Failed:
    """The changed chunks of each buffer. After a failure nothing is freed, and the process must not be used again."""
    stage = GpuFailure.NOT_STARTED if job.is_cubin else GpuFailure.REFUSED
    try:
        module = driver.load(job.image, job.level)
        stage = GpuFailure.NOT_STARTED
        buffers = {name: _GuardedBuffer(driver, contents) for name, contents in job.buffers.items()}
        _start(job, module, {name: buffer.address for name, buffer in buffers.items()}, driver, poison)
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


def _start(job: Job, module: int, addresses: Mapping[str, int], driver: Driver, poison: Poisoner) -> None:
    kernel = driver.kernel(module, job.kernel)
    for variable in job.variables:
        driver.write(driver.variable(module, variable.slot.name), variable.to_bytes(addresses))
    poison.spread(job.poison)
    driver.launch(kernel, job.geometry, [parameter.to_bytes(addresses) for parameter in job.parameters])


def _ends_in_time(driver: Driver, seconds: float) -> bool:
    # A wait inside the driver cannot be interrupted.
    budget = Deadline.after(seconds)
    while not driver.is_idle():
        if not budget.seconds_left:
            return False
        time.sleep(_SECONDS_BETWEEN_POLLS)
    return True
