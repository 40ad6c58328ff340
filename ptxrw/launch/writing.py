"""From a `Launch` to the JSON that reads back as the same launch."""

import io
import json
import math
import os
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Literal

from ptxrw.files import write_atomically
from ptxrw.launch.elements import Bits, ElementType, Value
from ptxrw.launch.labels import ArgumentLabel, dense_strides
from ptxrw.launch.model import (
    AnyValue,
    Argument,
    Array,
    Buffer,
    Launch,
    Pointer,
    Scalar,
    Struct,
    TensorMap,
    argument_name,
    with_buffers,
)
from ptxrw.launch.tensor_maps import MapKind, TensorLayout

_UNSIGNED_CODES: dict[int, Literal["B", "H", "I", "Q"]] = {1: "B", 2: "H", 4: "I", 8: "Q"}


def save_launch(launch: Launch, path: str | os.PathLike[str]) -> None:
    write_atomically(Path(path), format_launch(launch, Path(path).parent).encode())


def format_launch(launch: Launch, folder: Path = Path()) -> str:
    """The text of a launch file in `folder`, with a line for each key and each argument."""
    document = launch_to_json(launch, folder)
    del document["args"]
    settings = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in document.items())
    arguments = ",".join(f"\n    {json.dumps(argument)}" for argument in _arguments(launch, folder))
    return f'{{\n{settings}  "args": [{arguments}\n  ]\n}}\n'


def launch_to_json(launch: Launch, folder: Path = Path()) -> dict[str, object]:
    """What `json.dump` takes. Defaults are left out, and data files are named from `folder`."""
    settings: dict[str, object] = {
        "kernel": launch.kernel,
        "grid": list(launch.grid),
        "block": list(launch.block),
        "cluster": launch.cluster and list(launch.cluster),
        "shared": launch.shared,
        "only_blocks": [list(index) for index in launch.only_blocks or ()],
        "seed": launch.seed,
        "random": None if launch.random == "moderate" else launch.random,
        "globals": {name: _argument(value, folder) for name, value in launch.globals.items()},
    }
    given = {key: value for key, value in settings.items() if value}
    return given | {"args": list(_arguments(launch, folder))}


def with_saved_arrays(launch: Launch, prefix: Path) -> Launch:
    """Writes the array of each buffer that holds one to the prefix plus `NAME.npy`, and has the launch read that."""
    import numpy as np

    from ptxrw.launch.contents import Contents

    def saved(name: str, buffer: Buffer) -> Buffer:
        if not buffer.holds_array:
            return buffer
        content, file = io.BytesIO(), prefix.with_name(f"{prefix.name}{name}.npy")
        np.save(content, Contents(name, buffer).elements(0, buffer.count).view(buffer.type.dtype))
        write_atomically(file, content.getvalue())
        return replace(buffer, file=file, data=None)

    return with_buffers(launch, saved)


def spell(value: Value) -> int | float | str:
    """A value as JSON, which has no NaN, infinity or hexadecimal of its own."""
    is_special = isinstance(value, float) and not math.isfinite(value)
    return str(value) if is_special or isinstance(value, Bits) else value


def _arguments(launch: Launch, folder: Path) -> Iterator[object]:
    """A bare number has no room for a label."""
    for position, argument in enumerate(launch.args):
        entry, label = _argument(argument, folder), launch.labels.get(argument_name(position))
        yield _label(label) | entry if label and isinstance(entry, dict) else entry


def _label(label: ArgumentLabel) -> dict[str, object]:
    if label.shape is None:
        return {"name": label.name}
    strides = {} if label.strides == dense_strides(label.shape) else {"strides": [*label.strides]}
    return {"name": label.name, "shape": [*label.shape], **strides}


def _argument(argument: Argument, folder: Path) -> object:
    match argument:
        case Scalar(value, element):
            return _typed(spell(value), element)
        case AnyValue(element):
            return _typed(None, element)
        case Array(values, element):
            return _typed([spell(value) for value in values], element)
        case Pointer(buffer, byte_offset):
            return {"pointer": buffer, "byte_offset": byte_offset}
        case Struct(parts):
            return {"struct": [_argument(part, folder) for part in parts]}
        case TensorMap(memory, layout, byte_offset):
            start = {"byte_offset": byte_offset} if byte_offset else {}
            return {"tensor_map": {"buffer": _argument(memory, folder), **start, **_tensor_layout(layout)}}
        case Buffer():
            return _buffer(argument, folder)


def _tensor_layout(layout: TensorLayout) -> dict[str, object]:
    members: dict[str, object] = {"type": layout.type.name, "shape": [*layout.shape], "strides": [*layout.strides]}
    if layout.kind is MapKind.TILED:
        members["box"] = [*layout.box]
    else:
        corners = {"lower_corner": [*layout.lower_corner], "upper_corner": [*layout.upper_corner]}
        wide = {} if layout.kind is MapKind.IM2COL else {"wide": layout.kind.value}
        members["im2col"] = {"channels": layout.box[0], "pixels": layout.box[1], **corners, **wide}
    if max(layout.element_strides) > 1:
        members["element_strides"] = [*layout.element_strides]
    options = (each for each in fields(layout) if isinstance(each.default, int | str))
    return members | {each.name: value for each in options if (value := getattr(layout, each.name)) != each.default}


def _typed(content: object, element: ElementType | None) -> object:
    return content if element is None else {element.name: content}


def _buffer(buffer: Buffer, folder: Path) -> dict[str, object]:
    def spell_all(elements: tuple[int, ...]) -> list[int | float | str]:
        return [spell(buffer.type.value_of(bits)) for bits in elements]

    members: dict[str, object] = {"buffer": buffer.type.name, "count": buffer.count}
    if len(buffer.repeated) == 1:
        (members["fill"],) = spell_all(buffer.repeated)
    elif buffer.repeated:
        members["values"] = spell_all(buffer.repeated)
    elif buffer.file is not None:
        members["file"] = os.path.relpath(buffer.file.resolve(), folder.resolve())
    elif buffer.data:
        bits = memoryview(buffer.data)[: buffer.size].cast(_UNSIGNED_CODES[buffer.type.size])
        members["values"] = spell_all(tuple(bits))
    if buffer.is_sample:
        members["sample"] = True
    if buffer.byte_offset:
        members["byte_offset"] = buffer.byte_offset
    if buffer.patches:
        members["at"] = {str(patch.index): spell_all(patch.elements) for patch in buffer.patches}
    if buffer.maps:
        members["holds"] = [_argument(each, folder) for each in buffer.maps]
    return members
