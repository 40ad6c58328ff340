"""Finds the elements of a result that a reference disagrees with."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxrw.errors import UsageError
from ptxrw.launch.comparison import Tolerance, steps_apart
from ptxrw.launch.elements import ElementType, FloatType
from ptxrw.machine.lanes import Flags
from ptxrw.terms.floats.lanes import decode

_TOLERANCES = {8: 0.25, 16: 1e-2, 32: 1e-3, 64: 1e-7}  # by width; that of f32 allows for products in tf32


def default_tolerance(element: ElementType) -> Tolerance:
    """A reference computes in another order, and so rounds differently."""
    share = _TOLERANCES[element.width] if isinstance(element, FloatType) else 0
    return Tolerance(share, share)


def as_numbers(name: str, given: Any, element: ElementType, shape: tuple[int, ...]) -> NDArray[Any]:
    """Returns a reference's values in the tensor's shape. Unsigned integers of a float's size are its bits."""
    if hasattr(given, "detach"):  # numpy takes no torch tensor that is on a GPU, has a gradient or is bfloat16
        given = (given.double() if given.is_floating_point() else given).detach().cpu()
    try:
        array = np.asarray(given.get() if hasattr(given, "__cuda_array_interface__") else given)
        if array.shape != shape and min(array.ndim, len(shape)) > 1:
            raise ValueError(f"its shape is {array.shape}, and not {shape}")
        if not isinstance(element, FloatType):
            return array.reshape(shape)
        is_bits = array.dtype.kind == "u" and array.itemsize == element.size
        return (decode(array, element.format) if is_bits else array.astype(np.float64)).reshape(shape)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the reference for {name} does not fit: {error}") from error


def disagreements(element: ElementType, found: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance) -> Flags:
    if not isinstance(element, FloatType):
        return np.asarray(found != expected)
    bits = found.view(element.bits_dtype)
    is_close = np.isclose(decode(bits, element.format), expected, tolerance.rtol, tolerance.atol, equal_nan=True)
    if tolerance.ulp:
        is_finite = np.abs(expected) <= element.decode(element.largest)
        nearest = np.vectorize(element.encode, [np.uint64])(np.where(is_finite, expected, 0))
        is_close |= is_finite & (steps_apart(element, bits, nearest) <= tolerance.ulp)
    return np.asarray(~is_close)
