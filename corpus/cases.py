"""How a Triton kernel of the corpus states its arguments and its launch, for bin/build-corpus."""

from dataclasses import dataclass, field

import triton

TRITON_TYPES = {"f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64", "s32": "i32", "s64": "i64"}
TRITON_TYPES |= {"u8": "u8", "e4m3": "fp8e4nv"}


@dataclass(frozen=True)
class Case:
    """A kernel with the Triton type and the launch file's entries of each argument."""

    kernel: triton.JITFunction
    arguments: tuple[tuple, ...]
    capability: int
    num_warps: int
    grid: tuple[int, ...] | list[int] = (1,)
    aligned: bool = False  # whether the compiler may take every pointer and integer for a multiple of 16
    options: dict = field(default_factory=dict)  # further ones, for the compiler


class Cases(list):
    """The kernels of one file. Its keywords are the defaults of the fields of `Case`."""

    def __init__(self, **defaults):
        self._defaults = defaults

    def add(self, *arguments, **fields):
        def register(kernel):
            self.append(Case(kernel, arguments, **self._defaults | fields))
            return kernel

        return register


def source(element, count):
    return f"*{TRITON_TYPES[element]}", {"buffer": element, "count": count}


def result(element, count):
    pointer, buffer = source(element, count)
    return pointer, buffer | {"fill": 7}


def tensor(element, shape, box):
    """A tensor descriptor whose tile has rows of 128 bytes. Triton passes the shape and the strides too."""
    (rows, columns), size = shape, 128 // box[1]
    described = {"type": element, "shape": shape[::-1], "strides": [columns * size], "box": box[::-1], "swizzle": 128}
    tensor_map = {"buffer": {"buffer": element, "count": rows * columns}, **described}
    return f"tensordesc<{TRITON_TYPES[element]}{box}>", {"tensor_map": tensor_map}, *shape, columns, 1


def integer(value):
    return "i32", value


def single(value):
    return "fp32", value
