"""A driver without a GPU, for the worker process. Its kernels are Python methods, chosen by the kernel's name."""

import os
import signal

import numpy as np

from ptxrw.errors import UnavailableError
from ptxrw.gpu.driver import Device, DriverError
from ptxrw.launch.tensor_maps import encode_map


def no_driver():
    raise UnavailableError("no GPU can be used: the NVIDIA driver is not installed")


class MockDriver:
    device = Device("Mock", capability=90, processors=2, shared_limit=1024, driver_version="13.0")

    def __init__(self):
        self.memory = np.zeros(2**21, np.uint8)
        self.allocations = {}
        self.stale_word = 0
        self.state = "idle"

    def load(self, image, level):
        if b"// refuse" in image:
            raise DriverError("a PTX JIT compilation failed")
        if b"// crash" in image:
            os.kill(os.getpid(), signal.SIGKILL)
        return image

    def unload(self, module):
        pass

    def kernel(self, module, name):
        return getattr(self, f"run_{name}"), module

    def variable(self, module, name):
        return 0

    def allocate(self, size):
        address = max((start + length for start, length in self.allocations.items()), default=256)
        if address + size > len(self.memory):
            raise DriverError("out of memory")
        self.allocations[address] = size
        return address

    def free(self, address):
        del self.allocations[address]

    def write(self, address, content):
        self.memory[address : address + len(content)] = np.frombuffer(content, np.uint8)

    def read(self, address, size):
        return self.memory[address : address + size].copy()

    def encode_map(self, layout, address):
        return encode_map(layout, address)[::-1]  # unlike the executor's

    def launch(self, kernel, geometry, parameters):
        run, self.module = kernel
        self.geometry = geometry
        run(*(int.from_bytes(parameter, "little") for parameter in parameters))

    def is_idle(self):
        if self.state == "faulted":
            raise DriverError("an illegal memory access was encountered")
        return self.state == "idle"

    def run_poison(self, word):
        self.stale_word = word

    def run_copy(self, source, destination, size):
        self.memory[destination : destination + size] = self.read(source, size)

    def run_observe(self, out):
        """Stores what a launch looks like from the inside."""
        is_cubin, variable = self.module.startswith(b"\x7fELF"), self.read(0, 4).view("<u4")[0]
        words = [self.stale_word, is_cubin, variable, self.geometry.shared, os.getpid()]
        self.write(out, np.array(words, "<u4").tobytes())

    def run_fault(self):
        self.state = "faulted"

    def run_hang(self):
        self.state = "busy"
