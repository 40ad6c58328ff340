"""Makes the `Launch` that Triton's launcher would give the driver."""

import operator
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ptxrw.capturing.arrays import ArrayView
from ptxrw.capturing.compiling import CompiledCall
from ptxrw.capturing.memory import MemorySnapshot
from ptxrw.dimensions import WARP_SIZE, Dimensions
from ptxrw.errors import UnavailableError, UsageError
from ptxrw.launch import ELEMENT_TYPES, Argument, ArgumentLabel, Buffer, Launch, Scalar, TensorMap
from ptxrw.launch.labels import reach
from ptxrw.launch.model import argument_name
from ptxrw.launch.reading import LARGEST_GRID
from ptxrw.launch.tensor_maps import SWIZZLES, TENSOR_TYPES, TensorLayout, violations

_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "f32": "f32", "fp64": "f64"}
_L2_PROMOTION = 128


def launch_of(compiled: CompiledCall, grid: Any, memory: MemorySnapshot) -> Launch:
    metadata = compiled.kernel.metadata
    programs = _grid(grid(dict(compiled.given)) if callable(grid) else grid)
    blocks = programs._replace(x=programs.x * metadata.num_ctas)
    parameters = _Parameters(memory, iter(getattr(metadata, "tensordesc_meta", None) or ()))
    for name, kind in compiled.types.items():
        parameters.add(name, kind, compiled.values[name])
    parameters.add_scratch(blocks.volume * metadata.global_scratch_size)
    parameters.add_scratch(blocks.volume * metadata.profile_scratch_size)
    _check_count(compiled.kernel, len(parameters.arguments))
    return Launch(
        grid=blocks,
        block=Dimensions(WARP_SIZE * metadata.num_warps),
        args=tuple(parameters.arguments),
        kernel=metadata.name,
        cluster=Dimensions(metadata.num_ctas) if metadata.num_ctas > 1 else None,
        shared=metadata.shared,
        labels=parameters.labels,
    )


def _grid(given: Any) -> Dimensions:
    try:
        extents = [operator.index(extent) for extent in given]
    except TypeError as error:
        raise UsageError(f"the grid must be a tuple of integers, or a function giving one, not {given!r}") from error
    if not 1 <= len(extents) <= len(LARGEST_GRID):
        raise UsageError(f"the grid {tuple(extents)} must have one to three dimensions")
    if not all(1 <= extent <= most for extent, most in zip(extents, LARGEST_GRID, strict=False)):
        raise UsageError(f"the grid {tuple(extents)} must be from (1, 1, 1) to {tuple(LARGEST_GRID)}")
    return Dimensions(*extents)


def _check_count(kernel: Any, count: int) -> None:
    """A fork of Triton may have hidden parameters of its own, which would make every result wrong."""
    header = re.search(rf"\.entry\s+{re.escape(kernel.metadata.name)}\s*\(([^)]*)\)", kernel.asm["ptx"])
    if header is None or header[1].count(".param") != count:
        raise UnavailableError(f"this build of Triton passes other parameters to {kernel.metadata.name} than is known")


class _Parameters:
    """Gathers a kernel's parameters in order."""

    def __init__(self, memory: MemorySnapshot, map_settings: Iterator[dict[str, Any]]) -> None:
        self.arguments: list[Argument] = []
        self.labels: dict[str, ArgumentLabel] = {}
        self._memory = memory
        self._map_settings = map_settings  # one for each descriptor, unless the target has no tensor maps

    def add(self, name: str, kind: Any, value: Any) -> None:
        if isinstance(kind, tuple):
            members = [f".{each}" for each in getattr(value, "_fields", ())] or [f"[{at}]" for at in range(len(kind))]
            for member, inner, part in zip(members, kind, value, strict=True):
                self.add(name + member, inner, part)
        elif kind.startswith("tensordesc"):
            self._add_descriptor(name, value)
        elif kind.startswith("*"):
            self._add_pointer(name, value)
        elif kind != "constexpr":
            self._append(_scalar(name, kind, value), ArgumentLabel(name))

    def add_scratch(self, size: int) -> None:
        """Adds a hidden parameter, such as the memory in which a kernel builds its tensor maps."""
        self._append(Buffer(ELEMENT_TYPES["u8"], size, repeated=(0,)) if size else Scalar(0), None)

    def _append(self, argument: Argument, label: ArgumentLabel | None) -> None:
        if label is not None:
            self.labels[argument_name(len(self.arguments))] = label
        self.arguments.append(argument)

    def _add_pointer(self, name: str, view: Any) -> None:
        if isinstance(view, ArrayView):
            self._append(
                self._memory.argument(view, argument_name(len(self.arguments))), self._memory.label(view, name)
            )
        elif view is None or (type(view) is int and view == 0):
            self._append(Scalar(0, ELEMENT_TYPES["u64"]), ArgumentLabel(name))
        else:
            raise UsageError(f"the argument {name} is an address, but its memory is not known; pass an array")

    def _add_descriptor(self, name: str, descriptor: Any) -> None:
        shape, strides, view = tuple(descriptor.shape), tuple(descriptor.strides), descriptor.base
        if not isinstance(view, ArrayView) or not reach(shape, strides):
            raise UsageError(f"the descriptor {name} does not describe an array")
        view_label = self._memory.label(view, name)
        label = view_label and replace(view_label, shape=shape, strides=strides)
        memory = self._memory.argument(view, argument_name(len(self.arguments)))
        if (settings := next(self._map_settings, None)) is None:
            self._append(memory, label)
            self._add_extents(name, "i64", shape, strides)
            self.add(f"{name}.padding", "i1", descriptor.padding == "nan")
            if hasattr(descriptor, "round_f32_to_tf32"):
                self.add(f"{name}.round_f32_to_tf32", "i1", descriptor.round_f32_to_tf32)
        else:
            layout = _tensor_layout(name, descriptor, settings)
            self._append(TensorMap(replace(memory, byte_offset=0), layout, memory.byte_offset), label)
            shape = layout.shape[::-1] if _passes_unpacked_shape(descriptor) else shape
        self._add_extents(name, "i32", shape, strides)

    def _add_extents(self, name: str, kind: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        self.add(f"{name}.shape", (kind,) * len(shape), shape)
        self.add(f"{name}.strides", ("i64",) * len(strides), strides)


def _passes_unpacked_shape(descriptor: Any) -> bool:
    """Triton 3.6 passes the shape of a padded fp4 tensor in its nibbles, and later releases in bytes."""
    return not hasattr(descriptor, "round_f32_to_tf32")


def _tensor_layout(name: str, descriptor: Any, settings: dict[str, Any]) -> TensorLayout:
    """Triton numbers types and swizzles as `tensormap.replace` does, and lists dimensions outermost first."""
    if settings.get("is_im2col"):
        raise UsageError(f"the im2col descriptor {name} cannot be captured; give it in a launch file")
    is_rounded = getattr(descriptor, "round_f32_to_tf32", False)
    innermost, *outer = reversed(descriptor.shape)
    layout = TensorLayout(
        type=TENSOR_TYPES["tf32"] if is_rounded else list(TENSOR_TYPES.values())[settings["elem_type"]],
        shape=(innermost * (2 if settings["fp4_padded"] else 1), *outer),
        strides=tuple(stride * settings["elem_size"] for stride in reversed(descriptor.strides[:-1])),
        box=tuple(reversed(settings["block_size"])),
        element_strides=(1,) * len(descriptor.shape),
        swizzle=SWIZZLES[settings["swizzle"]],
        oob_fill=descriptor.padding,
        l2_promotion=_L2_PROMOTION,
    )
    for _, cause in violations(layout):
        raise UsageError(f"the driver would refuse the descriptor {name}: {cause}")
    return layout


def _scalar(name: str, kind: str, value: Any) -> Scalar:
    """Narrows a number as the launcher's C does: an integer wraps, and bf16 drops the low half of a float."""
    try:
        if kind in _FLOATS:
            element = ELEMENT_TYPES[_FLOATS[kind]]
            with np.errstate(over="ignore"):
                narrowed = np.array(float(value), "<f4" if kind == "bf16" else element.dtype)
            bits = int.from_bytes(narrowed.tobytes()[-element.size :], "little")
        else:
            element = ELEMENT_TYPES["u8" if kind[1:] == "1" else kind.replace("i", "s")]
            bits = operator.index(value) % (1 << element.width)
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"the argument {name} cannot be passed as {kind}: it is {value!r}") from error
    return Scalar(element.value_of(bits), element)
