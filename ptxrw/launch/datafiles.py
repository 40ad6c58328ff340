"""The files that hold a buffer's contents: `.npy` arrays, or raw little-endian elements."""

from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from ptxrw.launch.elements import ElementType, FloatType


def open_elements(path: Path, element: ElementType) -> NDArray[np.unsignedinteger]:
    """The bits of a file's elements, mapped rather than read. Raises `ValueError` with the cause."""
    try:
        if not path.is_file():
            raise ValueError("is not a file" if path.exists() else "does not exist")
        return _open_array(path, element) if path.suffix.lower() == ".npy" else _open_raw(path, element)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from error


def _open_raw(path: Path, element: ElementType) -> NDArray[np.unsignedinteger]:
    size = path.stat().st_size
    if size == 0 or size % element.size:
        raise ValueError(f"has {size} bytes, which is not a positive number of {element.name} elements")
    return np.memmap(path, element.bits_dtype, mode="r")


def _open_array(path: Path, element: ElementType) -> NDArray[np.unsignedinteger]:
    try:
        # Unlike `np.load`, this has no path that unpickles.
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        raise ValueError(f"is not a readable .npy array: {error}") from error
    return bits_of(array, element)


def bits_of(array: NDArray[np.generic], element: ElementType) -> NDArray[np.unsignedinteger]:
    """Raises `ValueError` for an array of another type."""
    # Unsigned and void elements are taken as bits, which is how formats that numpy lacks are saved.
    own_kind = np.dtype(element.dtype).kind if isinstance(element, FloatType) else "ib"
    if array.itemsize != element.size or array.dtype.kind not in f"uV{own_kind}":
        raise ValueError(f"holds {array.dtype}, not {element.name} or its bits")
    byte_order = ">" if array.dtype.byteorder == ">" else "<"
    return array.reshape(-1).view(f"{byte_order}u{element.size}")
