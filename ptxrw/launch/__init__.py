"""The launch file: how a kernel is started, and on what. docs/launch.md describes the format.

Only `contents`, `datafiles` and `results` import numpy, and nothing here imports those up front.
"""

from ptxrw.dimensions import Dimensions
from ptxrw.launch.elements import ELEMENT_TYPES, Bits, ElementType, Value
from ptxrw.launch.labels import ArgumentLabel
from ptxrw.launch.model import AnyValue, Argument, Array, Buffer, Launch, Patch, Pointer, Scalar, Struct, TensorMap
from ptxrw.launch.reading import launch_from_json, load_launch
from ptxrw.launch.writing import format_launch, launch_to_json, save_launch

__all__ = [
    "ELEMENT_TYPES",
    "AnyValue",
    "Argument",
    "ArgumentLabel",
    "Array",
    "Bits",
    "Buffer",
    "Dimensions",
    "ElementType",
    "Launch",
    "Patch",
    "Pointer",
    "Scalar",
    "Struct",
    "TensorMap",
    "Value",
    "format_launch",
    "launch_from_json",
    "launch_to_json",
    "load_launch",
    "save_launch",
]
