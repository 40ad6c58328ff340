"""The values that a Triton kernel takes: arrays, tensor descriptors, numbers, and tuples of these."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from triton.runtime.jit import TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from ptxrw.capturing.arrays import ArrayView, view_of
from ptxrw.capturing.memory import MemorySnapshot
from ptxrw.errors import UsageError


def is_descriptor(value: Any) -> bool:
    """Gluon's descriptors have no base class in common with Triton's."""
    return not isinstance(value, type) and all(hasattr(value, name) for name in ("base", "block_shape", "padding"))


def descriptor_of(array: Any, block_shape: Sequence[int], padding: str) -> Any:
    if (view := view_of(array)) is None:
        raise UsageError(f"a tensor descriptor needs an array, not a {type(array).__name__}")
    if padding not in ("zero", "nan"):
        raise UsageError(f"the padding is 'zero' or 'nan', not {padding!r}")
    try:
        descriptor = TensorDescriptor(view, list(view.shape), list(view.strides), list(block_shape))
    except (AssertionError, TypeError, ValueError) as error:
        raise UsageError(f"Triton refuses this tensor descriptor: {error}") from error
    descriptor.padding = padding  # the constructor asks for a property that only torch's types have
    return descriptor


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Changes a value, or each leaf of a tuple."""
    if not isinstance(value, tuple):
        return change(value)
    parts = [mapped(part, change) for part in value]
    return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)


def private_copy(value: Any) -> Any:
    """Copies a descriptor, since a `pre_hook` sets its block shape."""
    if is_descriptor(value):
        value = copy(value)
        value.block_shape = list(value.block_shape)
    return value


class CallArrays:
    """The arrays among a call's arguments, each with one view, and a snapshot of their memory."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._views: dict[int, ArrayView] = {}
        for name, value in arguments.items():
            try:
                mapped(value, self._add)
            except UsageError as error:
                raise UsageError(f"the argument {name}: {error}") from error
        self.memory = MemorySnapshot(self._views.values())

    def _add(self, value: Any) -> None:
        array = value.base if is_descriptor(value) else value
        is_reinterpreted = isinstance(array, TensorWrapper)
        if id(array) not in self._views and (view := view_of(array.base if is_reinterpreted else array)):
            self._views[id(array)] = replace(view, dtype=array.dtype) if is_reinterpreted else view

    def for_binder(self, value: Any) -> Any:
        """Returns what Triton can specialise, whichever library the value is from."""
        if is_descriptor(value):
            value = copy(value)
            value.base = self.for_binder(value.base)
        return value.item() if isinstance(value, np.generic) else self._views.get(id(value), value)

    def for_hook(self, value: Any) -> Any:
        return self.memory.tensor(self._views[id(value)]) if id(value) in self._views else value
