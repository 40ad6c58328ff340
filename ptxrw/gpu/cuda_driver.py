"""The CUDA driver through cuda-python. Only the worker process imports this."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda
from numpy.typing import NDArray

from ptxrw.errors import UnavailableError
from ptxrw.gpu.driver import Device, DriverError, LaunchShape
from ptxrw.gpu.tensor_maps import encoder_call
from ptxrw.launch.tensor_maps import MAP_SIZE, TensorLayout

_LOG_SIZE = 4096
_PORTABLE_CLUSTER_SIZE = 8


def _checked(returned: tuple[Any, ...]) -> Any:
    """Raises if a call failed, and otherwise returns its first result, if it has one."""
    status, *values = returned
    if status != cuda.CUresult.CUDA_SUCCESS:
        description = cuda.cuGetErrorString(status)[1] or b"unknown error"
        raise DriverError(f"{description.decode()} ({status.name})")
    return values[0] if values else None


class CudaDriver:
    """Implements `Driver` on the first visible GPU."""

    def __init__(self) -> None:
        try:
            _checked(cuda.cuInit(0))
            handle = _checked(cuda.cuDeviceGet(0))
            _checked(cuda.cuCtxSetCurrent(_checked(cuda.cuDevicePrimaryCtxRetain(handle))))
        except RuntimeError as error:  # how the bindings say that there is no library to load
            raise UnavailableError("no GPU can be used: the NVIDIA driver is not installed") from error
        except DriverError as error:
            raise UnavailableError(f"no GPU can be used: {error}") from error
        self.device = _describe(handle)

    def load(self, image: bytes, level: int) -> int:
        log = bytearray(_LOG_SIZE)
        options = {
            cuda.CUjit_option.CU_JIT_OPTIMIZATION_LEVEL: level,
            cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER: log,
            cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: _LOG_SIZE,
        }
        try:
            return int(_checked(cuda.cuModuleLoadDataEx(image + b"\0", len(options), [*options], [*options.values()])))
        except DriverError as error:
            errors = log.partition(b"\0")[0].decode(errors="replace").splitlines()
            raise DriverError(": ".join([str(error), *errors[:1]])) from error

    def unload(self, module: int) -> None:
        _checked(cuda.cuModuleUnload(module))

    def kernel(self, module: int, name: str) -> int:
        return int(_checked(cuda.cuModuleGetFunction(module, name.encode())))

    def variable(self, module: int, name: str) -> int:
        return int(_checked(cuda.cuModuleGetGlobal(module, name.encode())))

    def allocate(self, size: int) -> int:
        return int(_checked(cuda.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        _checked(cuda.cuMemFree(address))

    def write(self, address: int, content: bytes) -> None:
        _checked(cuda.cuMemcpyHtoD(address, content, len(content)))

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        content = np.empty(size, np.uint8)
        _checked(cuda.cuMemcpyDtoH(content, address, size))
        return content

    def encode_map(self, layout: TensorLayout, address: int) -> bytes:
        call = encoder_call(layout)
        before, after = (
            [_typed(*argument) for argument in arguments] for arguments in (call.before_address, call.after_address)
        )
        encoded = _checked(getattr(cuda, call.function)(*before, address, *after))
        return ctypes.string_at(encoded.getPtr(), MAP_SIZE)

    def launch(self, kernel: int, shape: LaunchShape, parameters: Sequence[bytes]) -> None:
        attributes = cuda.CUfunction_attribute
        if shape.shared:
            shared_size = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _checked(cuda.cuFuncSetAttribute(kernel, shared_size, shape.shared))
        if shape.cluster is not None and shape.cluster.volume > _PORTABLE_CLUSTER_SIZE:
            _checked(cuda.cuFuncSetAttribute(kernel, attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
        values = [ctypes.create_string_buffer(parameter) for parameter in parameters]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        _checked(cuda.cuLaunchKernelEx(_configure(shape), kernel, ctypes.addressof(pointers) if values else 0, 0))

    def is_idle(self) -> bool:
        returned = cuda.cuStreamQuery(0)
        if returned[0] == cuda.CUresult.CUDA_ERROR_NOT_READY:
            return False
        _checked(returned)
        return True


def _typed(type_name: str, value: int | tuple[int, ...]) -> Any:
    convert = int if type_name == "int" else getattr(cuda, type_name)
    return list(map(convert, value)) if isinstance(value, tuple) else convert(value)


def _describe(handle: Any) -> Device:
    def attribute(name: str) -> int:
        key = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(cuda.cuDeviceGetAttribute(key, handle)))

    major, rest = divmod(_checked(cuda.cuDriverGetVersion()), 1000)
    return Device(
        name=_checked(cuda.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(),
        capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        processors=attribute("MULTIPROCESSOR_COUNT"),
        shared_limit=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        driver_version=f"{major}.{rest // 10}",
    )


def _configure(shape: LaunchShape) -> Any:
    configuration = cuda.CUlaunchConfig()
    configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = shape.grid
    configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = shape.block
    configuration.sharedMemBytes = shape.shared
    # A cluster of one block is what a plain launch has, and GPUs before sm_90 refuse the attribute.
    if shape.cluster is not None and shape.cluster.volume > 1:
        attribute = cuda.CUlaunchAttribute()
        attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster = attribute.value.clusterDim
        cluster.x, cluster.y, cluster.z = shape.cluster
        configuration.attrs, configuration.numAttrs = [attribute], 1
    return configuration
