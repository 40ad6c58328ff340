"""As much of cuda-python as the script of a reduced miscompile uses, over a `PretendGpu`.

It knows the module and its launch beforehand, and checks that the script hands it the same.
"""

import ctypes
from types import SimpleNamespace

import numpy as np

from ptxrw.gpu.images import Assembler
from ptxrw.ir.program import parameters_of
from ptxrw.launch.contents import contents_of
from ptxrw.launch.parameters import fill_parameters
from ptxrw.machine.kernels import kernel_named, slots_of

SUCCESS = (0,)
ALLOCATION_SIZE = 2**18


def _pretend_map(shape, box, address):
    return repr((*shape, *box, address)).encode().ljust(128)


def _encode(layout, address):
    return _pretend_map(layout.shape, layout.box, address)


class AnyName:
    def __getattr__(self, name):
        return name


class PretendCuda:
    CUresult = SimpleNamespace(CUDA_SUCCESS=0)
    CUjit_option = CUfunction_attribute = CUdevice_attribute = AnyName()
    CUlaunchConfig = SimpleNamespace

    def __init__(self, gpu, program, launch):
        self.gpu, self.program, self.launch = gpu, program, launch
        self.memory = np.zeros(2**22, np.uint8)
        self.starts = []
        self.calls = {
            "cuModuleLoadDataEx": lambda image, count, options, values: (0, values[0]),
            "cuModuleGetFunction": lambda level, name: (0, (name.decode(), level)),
            "cuDeviceGetAttribute": lambda *_: (0, 1),
            "cuMemAlloc": self.allocate,
            "cuMemcpyHtoD": self.write,
            "cuMemcpyDtoH": self.read,
            "cuLaunchKernelEx": self.start,
            "cuTensorMapEncodeTiled": self.encode,
            **dict.fromkeys(("cuuint32_t", "cuuint64_t", "CUtensorMapDataType"), int),
        }

    def __getattr__(self, name):
        return self.calls.get(name, lambda *_: SUCCESS)

    def allocate(self, size):
        self.starts.append(len(self.starts) * ALLOCATION_SIZE)
        return 0, self.starts[-1]

    def write(self, address, content, size):
        self.memory[address : address + size] = np.frombuffer(content, np.uint8)
        return SUCCESS

    def read(self, content, address, size):
        content[:] = self.memory[address : address + size]
        return SUCCESS

    def encode(self, element, rank, address, shape, strides, box, *_):
        self.encoded = ctypes.create_string_buffer(_pretend_map(shape, box, address))
        return 0, SimpleNamespace(getPtr=lambda: ctypes.addressof(self.encoded))

    def start(self, config, kernel, parameters, extra):
        name, level = kernel
        if name == "poison":
            return SUCCESS
        launch = self.launch
        assert (name, config.gridDimX, config.blockDimX) == (launch.kernel, launch.grid.x, launch.block.x)
        starts = zip(launch.buffers, self.starts[-len(launch.buffers) :], strict=True)
        addresses = {buffer: start + 2**16 for buffer, start in starts}
        slots = fill_parameters(launch, slots_of(parameters_of(kernel_named(self.program, name))))
        for pointer, filled in zip((ctypes.c_void_p * len(slots)).from_address(parameters), slots, strict=True):
            assert ctypes.string_at(pointer, filled.slot.size) == filled.to_bytes(addresses, _encode)
        results = self.gpu.run(self.program, launch, Assembler(None, level)).buffers
        for buffer, contents in contents_of(launch).items():
            place = self.memory[addresses[buffer] :][: contents.buffer.size]
            assert np.array_equal(place, contents.read(0, len(place)))
            place[:] = results[buffer].to_array().view(np.uint8)
        return SUCCESS
