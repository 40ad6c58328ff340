"""Finds where the array of any library lies, and reads its storage, without importing the library."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxrw.errors import UsageError
from ptxrw.launch.labels import dense_strides, reach

_DLPACK_CPU = 1


@dataclass(frozen=True, eq=False)
class ArrayStorage:
    """The memory that an array is a view of. A kernel may use all of it, whatever the view's shape."""

    device: str
    addresses: range
    read: Callable[[], bytes]


@dataclass(frozen=True, eq=False)
class ArrayView:
    """An array in an allocation. It has what Triton's binder asks of a tensor: `data_ptr` and `dtype`."""

    allocation: ArrayStorage
    address: int
    dtype: Any  # the library's own
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def data_ptr(self) -> int:
        return self.address

    @property
    def type_name(self) -> str:
        return str(self.dtype).rpartition(".")[2]


def view_of(value: Any) -> ArrayView | None:
    """Returns None for what is no array. Raises `UsageError` for an array that a kernel cannot take."""
    if isinstance(value, ArrayView):
        return value
    if isinstance(value, np.generic | type):
        return None
    if hasattr(value, "untyped_storage"):
        return _torch_view(value)
    if _interface_of(value) is not None:
        return _interface_view(value)
    if hasattr(value, "__dlpack__"):
        return _interface_view(_on_host(value))
    return None


def _torch_view(tensor: Any) -> ArrayView:
    """DLPack and the array interfaces refuse bfloat16, fp8 and tensors with gradients, and hide the storage."""
    storage = tensor.untyped_storage()
    if storage.device.type == "meta":
        raise UsageError("a meta or fake tensor has no data; use one on the CPU")

    def read() -> bytes:
        copy = storage.cpu()
        return _host_bytes(copy.data_ptr(), copy.nbytes())

    start, size = storage.data_ptr(), tensor.element_size()
    allocation = ArrayStorage(str(storage.device), range(start, start + storage.nbytes()), read)
    address = start + tensor.storage_offset() * size
    return ArrayView(allocation, address, tensor.dtype, size, tuple(tensor.shape), tuple(tensor.stride()))


def _interface_of(array: Any) -> tuple[str, dict[str, Any]] | None:
    for device, name in (("cuda", "__cuda_array_interface__"), ("cpu", "__array_interface__")):
        if (interface := getattr(array, name, None)) is not None:
            return device, interface
    return None


@dataclass(frozen=True)
class _Layout:
    """What an array interface says. Its strides count bytes."""

    array: Any
    device: str
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def addresses(self) -> range:
        span, start = reach(self.shape, self.strides), self.address
        return range(start + span.start, start + span.stop - 1 + self.dtype.itemsize) if span else range(start, start)

    def read(self) -> bytes:
        span = self.addresses
        if self.device == "cpu" or not span:
            return _host_bytes(span.start, len(span))
        # A copy to the host may be in another order, so its elements are put back where the strides have them.
        image, bits = bytearray(len(span)), f"V{self.dtype.itemsize}"
        placed = np.ndarray(self.shape, bits, image, self.address - span.start, self.strides)
        placed[...] = _on_host(self.array).view(bits)
        return bytes(image)


def _layouts(array: Any) -> Iterator[_Layout]:
    """Yields the layout of an array, and of each array that it is a view of."""
    while (found := _interface_of(array)) is not None:
        device, interface = found
        if not isinstance(interface.get("data"), tuple):
            yield from _layouts(np.asarray(array))
            return
        # The interface has no name for bfloat16 and the like, but the array's own type does.
        dtype = own if isinstance(own := getattr(array, "dtype", None), np.dtype) else np.dtype(interface["typestr"])
        shape = tuple(interface["shape"])
        strides = interface.get("strides") or [stride * dtype.itemsize for stride in dense_strides(shape)]
        yield _Layout(array, device, interface["data"][0], dtype, shape, tuple(strides))
        array = getattr(array, "base", None)


def _interface_view(array: Any) -> ArrayView:
    own, *bases = _layouts(array)
    size = own.dtype.itemsize
    if own.dtype.hasobject or not own.dtype.isnative or not size:
        raise UsageError(f"a kernel cannot take an array of {own.dtype}")
    if any(stride % size for stride in own.strides):
        raise UsageError(f"the strides {own.strides} are not whole elements of {size} bytes")
    first, end = own.addresses.start, own.addresses.stop
    around = (base for base in reversed(bases) if base.addresses.start <= first and end <= base.addresses.stop)
    owner = next(around, own)
    allocation = ArrayStorage(own.device, owner.addresses, partial(_Layout.read, owner))
    return ArrayView(allocation, own.address, own.dtype, size, own.shape, tuple(each // size for each in own.strides))


def _on_host(array: Any) -> NDArray[Any]:
    """Returns the array itself if it is in the host's memory, and else a copy."""
    for method in ("get", "copy_to_host"):  # of CuPy and Numba, whose older releases cannot copy through DLPack
        if hasattr(array, method):
            return np.asarray(getattr(array, method)())
    try:
        is_on_host = array.__dlpack_device__()[0] == _DLPACK_CPU
        return np.from_dlpack(array) if is_on_host else np.from_dlpack(array, device="cpu")
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise UsageError(f"a {type(array).__name__} cannot be read through DLPack: {error}") from error


def _host_bytes(address: int, size: int) -> bytes:
    """`ctypes.string_at` stops at 2 GiB."""
    return bytes((ctypes.c_char * size).from_address(address)) if size else b""
