"""How a run on the GPU ends. A failure is a value, since it is often the very thing that is looked for."""

from collections.abc import Mapping
from enum import Enum
from typing import TypeAlias

from ptxrw.launch.results import FinalBuffer
from ptxrw.records import record


class GpuFailure(Enum):
    """The ways in which a run fails. Each value is the text of a message."""

    REFUSED = "the assembler refused the module"
    CRASHED = "the assembler crashed"
    NOT_STARTED = "the kernel could not be started"
    FAULT = "the kernel faulted"
    OVERRUN = "the kernel wrote outside a buffer"
    HANG = "the kernel did not end"


@record
class Failed:
    failure: GpuFailure
    cause: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.failure.value}: {self.cause}"


@record
class Finished:
    buffers: Mapping[str, FinalBuffer]


RunOutcome: TypeAlias = Finished | Failed
