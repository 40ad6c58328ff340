"""The interface that the runner needs from a GPU driver."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ptxrw.launch import Dimensions
from ptxrw.launch.tensor_maps import TensorLayout
from ptxrw.records import record


class DriverError(Exception):
    """The driver refused a call, or a kernel that it waited for has faulted."""


@record
class Device:
    name: str
    capability: int  # 90 for sm_90
    processors: int
    shared_limit: int  # the most bytes of shared memory that a block can have
    driver_version: str

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability}, CUDA {self.driver_version})"


@record
class LaunchShape:
    grid: Dimensions
    block: Dimensions
    shared: int = 0
    cluster: Dimensions | None = None


class Driver(Protocol):
    """Modules and kernels are opaque handles, and addresses are integers. Any call may raise `DriverError`."""

    @property
    def device(self) -> Device: ...

    def load(self, image: bytes, level: int) -> int:
        """Loads a cubin, or compiles PTX at an optimisation level."""

    def unload(self, module: int) -> None: ...

    def kernel(self, module: int, name: str) -> int: ...

    def variable(self, module: int, name: str) -> int:
        """Returns the address of a `.global` or `.const` variable."""

    def allocate(self, size: int) -> int: ...

    def free(self, address: int) -> None: ...

    def write(self, address: int, content: bytes) -> None: ...

    def read(self, address: int, size: int) -> NDArray[np.uint8]: ...

    def encode_map(self, layout: TensorLayout, address: int) -> bytes:
        """Returns the tensor map of a tensor at that address."""

    def launch(self, kernel: int, shape: LaunchShape, parameters: Sequence[bytes]) -> None:
        """Starts a kernel after those that were started before, and does not wait."""

    def is_idle(self) -> bool:
        """Returns whether all kernels have ended."""
