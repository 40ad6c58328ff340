"""From the JSON of a launch file to a checked `Launch`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

from ptxrw.dimensions import Dimensions
from ptxrw.launch.elements import ELEMENT_TYPES, ElementType
from ptxrw.launch.labels import ArgumentLabel, dense_strides
from ptxrw.launch.model import (
    AnyValue,
    Argument,
    Array,
    Buffer,
    Field,
    Launch,
    Patch,
    Pointer,
    Scalar,
    Struct,
    TensorMap,
    argument_name,
)
from ptxrw.launch.nodes import JsonNode, read_json
from ptxrw.launch.origin import LaunchOrigin, suggestion
from ptxrw.launch.tensor_maps import (
    ATOMICITIES,
    FILLS,
    INTERLEAVES,
    LARGEST_RANK,
    MAP_SIZE,
    PROMOTIONS,
    TENSOR_TYPES,
    MapKind,
    TensorLayout,
    corner_count,
    violations,
)
from ptxrw.project import HOW_TO_TRUST, lies_in, project_of, repository_of, suffix_of

LARGEST_GRID = Dimensions(2**31 - 1, 65535, 65535)
LARGEST_BLOCK = Dimensions(1024, 1024, 64)
LARGEST_CLUSTER = Dimensions(16, 16, 16)
SHARED_SIZE_LIMIT = 2**20
BUFFER_SIZE_LIMIT = 2**40
_LARGEST_LABELLED_RANK = 64  # as in numpy

_OPTIONAL_KEYS = ("kernel", "cluster", "shared", "globals", "only_blocks", "seed", "random")
LaunchInput: TypeAlias = str | os.PathLike[str] | dict[str, Any] | Launch
"""The path of a launch file, its JSON as a dictionary, or a `Launch`."""

_CONTENT_KEYS = ("fill", "values", "file")
_BUFFER_KEYS = ("count", "at", "holds", "sample", "byte_offset", *_CONTENT_KEYS)
_LABEL_KEYS = ("name", "shape", "strides")
_MAP_CHOICES = {"interleave": INTERLEAVES, "swizzle": (0, 32, 64, 128), "l2_promotion": PROMOTIONS}
_MAP_WORDS = {"swizzle_atomicity": ATOMICITIES, "oob_fill": FILLS}
_OPTIONAL_MAP_KEYS = ("strides", "box", "im2col", "element_strides", "byte_offset", *_MAP_CHOICES, *_MAP_WORDS)


def load_launch(path: str | os.PathLike[str]) -> Launch:
    return _launch(read_json(Path(path)))


def launch_from_json(document: object, path: str = "<launch>") -> Launch:
    """A launch from what `json.load` gives. `path` names it in messages, and data files are looked for beside it."""
    return _launch(JsonNode(document, LaunchOrigin(path)))


def as_launch(launch: LaunchInput, kernel: str | None = None) -> Launch:
    """`kernel` takes the place of the one that the launch names."""
    if isinstance(launch, dict):
        launch = launch_from_json(launch)
    elif not isinstance(launch, Launch):
        launch = load_launch(launch)
    return replace(launch, kernel=kernel or launch.kernel)


def listed_launches(launches: LaunchInput | Sequence[LaunchInput]) -> Sequence[LaunchInput]:
    """One launch may stand for a list of one. A path is not taken for a list of its characters."""
    return [launches] if isinstance(launches, str | os.PathLike | dict | Launch) else launches


def _launch(node: JsonNode) -> Launch:
    members = node.members(("grid", "block", "args"), _OPTIONAL_KEYS)
    grid = _shape(members["grid"], LARGEST_GRID)
    variables = members["globals"].entries() if "globals" in members else {}
    has_edges = "random" in members and members["random"].choice(("moderate", "edges")) == "edges"
    arguments = [_labelled(item) for item in members["args"].items(may_be_empty=True)]
    launch = Launch(
        grid=grid,
        block=_bounded_shape(members["block"], LARGEST_BLOCK, "threads"),
        args=tuple(argument for argument, _ in arguments),
        kernel=members["kernel"].string() if "kernel" in members else None,
        cluster=_cluster(members["cluster"], grid) if "cluster" in members else None,
        shared=members["shared"].integer(0, SHARED_SIZE_LIMIT) if "shared" in members else 0,
        globals={name: _argument(value) for name, value in variables.items()},
        only_blocks=_block_indices(members["only_blocks"], grid) if "only_blocks" in members else None,
        seed=members["seed"].integer(0, 2**64 - 1) if "seed" in members else 0,
        random="edges" if has_edges else "moderate",
        origin=node.origin,
        labels={argument_name(position): label for position, (_, label) in enumerate(arguments) if label},
    )
    _check_buffer_names(launch)
    return launch


def _coordinates(node: JsonNode, least: int, most: Dimensions) -> Dimensions:
    items = list(node.one_or_more())
    if len(items) > len(most):
        raise node.unexpected("at most three dimensions")
    given = [item.integer(least, limit) for item, limit in zip(items, most, strict=False)]
    return Dimensions(*given, *[least] * (len(most) - len(given)))


def _shape(node: JsonNode, largest: Dimensions) -> Dimensions:
    return _coordinates(node, 1, largest)


def _bounded_shape(node: JsonNode, largest: Dimensions, unit: str) -> Dimensions:
    """A shape whose volume may not exceed the largest width."""
    shape = _shape(node, largest)
    if shape.volume > largest.x:
        raise node.error(f"{shape.volume} {unit} are more than the limit of {largest.x}")
    return shape


def _cluster(node: JsonNode, grid: Dimensions) -> Dimensions:
    cluster = _bounded_shape(node, LARGEST_CLUSTER, "blocks")
    if any(blocks % step for blocks, step in zip(grid, cluster, strict=True)):
        raise node.error(f"{list(cluster)} does not divide the grid {list(grid)}")
    return cluster


def _block_indices(node: JsonNode, grid: Dimensions) -> tuple[Dimensions, ...]:
    last = Dimensions(*(extent - 1 for extent in grid))
    return tuple(dict.fromkeys(_coordinates(item, 0, last) for item in node.items()))


def _labelled(node: JsonNode) -> tuple[Argument, ArgumentLabel | None]:
    """Reads an entry of `args`, which may have a name, a shape and strides beside its own keys."""
    if not isinstance(node.content, dict) or node.content.keys().isdisjoint(_LABEL_KEYS):
        return _argument(node), None
    given = {key: member for key, member in node.entries().items() if key in _LABEL_KEYS}
    argument = _argument(replace(node, content={key: each for key, each in node.content.items() if key not in given}))
    if "name" not in given or ("strides" in given and "shape" not in given):
        raise node.error(f"the key '{'shape' if 'name' in given else 'name'}' is missing")
    if "shape" not in given:
        return argument, ArgumentLabel(given["name"].string())
    if not isinstance(argument, Buffer | Pointer | TensorMap):
        raise given["shape"].error("only a buffer, a pointer or a tensor map has a shape")
    shape = tuple(item.integer(0, BUFFER_SIZE_LIMIT) for item in given["shape"].items(may_be_empty=True))
    if len(shape) > _LARGEST_LABELLED_RANK:
        raise given["shape"].unexpected(f"at most {_LARGEST_LABELLED_RANK} dimensions")
    strides = _integers(given["strides"], len(shape)) if "strides" in given else dense_strides(shape)
    return argument, ArgumentLabel(given["name"].string(), shape, strides)


def _argument(node: JsonNode) -> Argument:
    if not isinstance(node.content, dict):
        return _values(node, None)
    if "struct" in node.content:
        return Struct(tuple(_field(item) for item in node.members(("struct",))["struct"].items()))
    return _field(node)


def _field(node: JsonNode) -> Field:
    if not isinstance(node.content, dict):
        raise node.unexpected('a field with its type, such as {"u32": 5}')
    members = node.entries()
    if "buffer" in members:
        return _buffer(node)
    if "pointer" in members:
        return _pointer(node)
    if "tensor_map" in members:
        return _tensor_map(node)
    if "struct" in members:
        raise node.error("a struct cannot hold a struct; list the inner fields in its place")
    if members.keys() & {"count", *_CONTENT_KEYS}:
        node.members(("buffer",), ("count", "at", *_CONTENT_KEYS))
    node.members((), ("buffer", "pointer", "struct", "tensor_map", *ELEMENT_TYPES))
    if len(members) != 1:
        raise node.unexpected('one type with its value, such as {"u32": 5}')
    ((type_name, value),) = members.items()
    return _values(value, ELEMENT_TYPES[type_name])


def _pointer(node: JsonNode) -> Pointer:
    members = node.members(("pointer",), ("byte_offset",))
    return Pointer(members["pointer"].string(), _byte_offset(members))


def _byte_offset(members: dict[str, JsonNode]) -> int:
    return members["byte_offset"].integer(0, BUFFER_SIZE_LIMIT) if "byte_offset" in members else 0


def _tensor_map(outer: JsonNode) -> TensorMap:
    node = outer.members(("tensor_map",))["tensor_map"]
    members = node.members(("buffer", "type", "shape"), _OPTIONAL_MAP_KEYS)
    holder = members["buffer"]
    if "holds" in holder.entries():
        raise holder.error("the buffer of a tensor map cannot hold maps itself")
    memory = _pointer(holder) if "pointer" in holder.entries() else _buffer(holder)
    if isinstance(memory, Buffer) and memory.byte_offset:
        raise holder.error("give the 'byte_offset' to the tensor map, and not to its buffer")
    tensor_map = TensorMap(memory, _tensor_layout(node, members), _byte_offset(members))
    for key, cause in violations(tensor_map.layout):
        raise members.get(key, node).error(cause)
    offset, alignment = tensor_map.start("").byte_offset, tensor_map.layout.alignment
    if offset % alignment:
        cause = f"the tensor starts at byte {offset} of its buffer, which is no multiple of {alignment}"
        raise members.get("byte_offset", holder).error(cause)
    return tensor_map


def _tensor_layout(node: JsonNode, members: dict[str, JsonNode]) -> TensorLayout:
    rank = len(list(members["shape"].items()))
    if rank > LARGEST_RANK:
        raise members["shape"].unexpected(f"at most {LARGEST_RANK} dimensions")
    if ("box" in members) == ("im2col" in members):
        raise node.error("a tensor map needs either 'box' or 'im2col'")
    if rank > 1 and "strides" not in members:
        raise node.error("the key 'strides' is missing")
    options: dict[str, Any] = {
        **{key: members[key].one_of(choices) for key, choices in _MAP_CHOICES.items() if key in members},
        **{key: members[key].choice(words) for key, words in _MAP_WORDS.items() if key in members},
        **({"box": _integers(members["box"], rank)} if "box" in members else _im2col(members["im2col"], rank)),
    }
    return TensorLayout(
        type=TENSOR_TYPES[members["type"].choice(TENSOR_TYPES)],
        shape=_integers(members["shape"], rank),
        strides=_integers(members["strides"], rank - 1) if "strides" in members else (),
        element_strides=_integers(members["element_strides"], rank) if "element_strides" in members else (1,) * rank,
        **options,
    )


def _im2col(node: JsonNode, rank: int) -> dict[str, Any]:
    corners = ("lower_corner", "upper_corner")
    members = node.members(("channels", "pixels"), (*corners, "wide"))
    wide = (MapKind.WIDE.value, MapKind.WIDE_128.value)
    kind = MapKind(members["wide"].choice(wide)) if "wide" in members else MapKind.IM2COL
    count = corner_count(kind, rank)
    return {
        "kind": kind,
        "box": tuple(members[key].integer(1, 2**32 - 1) for key in ("channels", "pixels")),
        **{key: _integers(members[key], count) if key in members else (0,) * count for key in corners},
    }


def _integers(node: JsonNode, count: int) -> tuple[int, ...]:
    """Reads a list of that many. Their ranges are checked with the whole map."""
    items = list(node.items(may_be_empty=True))
    if len(items) != count:
        raise node.unexpected(f"a list of {count}, to go with the shape")
    for item in items:
        if type(item.content) is not int:
            raise item.unexpected("an integer")
    return tuple(item.integer(-(2**63), 2**63) for item in items)


def _values(node: JsonNode, element: ElementType | None) -> Scalar | AnyValue | Array:
    if node.content is None:
        return AnyValue(element)
    if element is not None:
        _elements(node, element)  # reports a value that is out of range at its own line
    if isinstance(node.content, list):
        return Array(tuple(item.value() for item in node.items()), element)
    return Scalar(node.value(), element)


def _elements(node: JsonNode, element: ElementType) -> tuple[int, ...]:
    return tuple(item.bits(element) for item in node.one_or_more())


def _buffer(node: JsonNode) -> Buffer:
    members = node.members(("buffer",), _BUFFER_KEYS)
    element = ELEMENT_TYPES[members["buffer"].choice(ELEMENT_TYPES)]
    if len(given := [key for key in _CONTENT_KEYS if key in members]) > 1:
        raise node.error(f"a buffer cannot have both '{given[0]}' and '{given[1]}'")
    count = members["count"].integer(0, BUFFER_SIZE_LIMIT // element.size) if "count" in members else None
    repeated: tuple[int, ...] = ()
    file = None
    if "fill" in members:
        repeated = (members["fill"].bits(element),)
    elif "values" in members:
        repeated = tuple(item.bits(element) for item in members["values"].items())
        count = len(repeated) if count is None else count
        if count < len(repeated):
            raise members["values"].error(f"{len(repeated)} values are more than the count of {count}")
    elif "file" in members:
        file, count = _data_file(members["file"], element, count)
    maps = tuple(map(_tensor_map, members["holds"].items())) if "holds" in members else ()
    if maps and count is None:
        count = len(maps) * MAP_SIZE // element.size
    if count is None:
        raise node.error("the key 'count' is missing")
    patches = _patches(members["at"], element, count) if "at" in members else ()
    if len(maps) * MAP_SIZE > count * element.size:
        raise members["holds"].error(f"these take {len(maps) * MAP_SIZE} bytes, of {count * element.size}")
    if (byte_offset := _byte_offset(members)) > count * element.size:
        raise members["byte_offset"].error(f"points past the buffer's {count * element.size} bytes")
    is_sample = "sample" in members and members["sample"].boolean()
    return Buffer(element, count, repeated, file, patches, maps, is_sample=is_sample, byte_offset=byte_offset)


def _data_file(node: JsonNode, element: ElementType, count: int | None) -> tuple[Path, int]:
    from ptxrw.launch.datafiles import open_elements  # imports numpy

    path = (Path(node.origin.path).parent / node.string()).absolute()
    if _may_be_secret(Path(node.origin.path), path):
        raise node.error(f"{node.string()} lies outside the project; {HOW_TO_TRUST}")
    try:
        held = len(open_elements(path, element))
    except ValueError as error:
        raise node.error(f"{node.string()} {error}") from error
    if count not in (None, held):
        raise node.error(f"{node.string()} holds {held} elements, but the count is {count}")
    return path, held


def _may_be_secret(launch: Path, data: Path) -> bool:
    """A launch file in a project may have come with a pull request, and results show the data that it names.

    Datasets often lie outside it, so only the names that credentials have are refused: hidden, or with no suffix.
    """
    suffix = suffix_of(data)
    if suffix == ".npy" or (suffix and not any(name.startswith(".") for name in data.resolve().parts)):
        return False
    here = project_of()
    own = repository_of(launch.parent) or (here if lies_in(launch, here) else None)
    return own is not None and launch.is_file() and not lies_in(data, own, here)


def _patches(node: JsonNode, element: ElementType, count: int) -> tuple[Patch, ...]:
    patches = []
    for key, values in node.entries().items():
        if not re.fullmatch("[0-9]{1,20}", key):
            raise values.error("the key must be the index of an element, in decimal")
        patch = Patch(int(key), _elements(values, element))
        if patch.index + len(patch.elements) > count:
            raise values.error(f"reaches past the buffer's {count} elements")
        patches.append(patch)
    patches.sort(key=lambda patch: patch.index)
    for earlier, later in pairwise(patches):
        if earlier.index + len(earlier.elements) > later.index:
            raise node.error(f"element {later.index} is given twice")
    return tuple(patches)


def _check_buffer_names(launch: Launch) -> None:
    buffers = launch.buffers
    for name, place, part in launch.fields():
        if isinstance(part, Buffer) and buffers[name] is not part:
            raise launch.origin.error(place, f"this buffer and that of a global are both named '{name}'")
        if not isinstance(part, Pointer):
            continue
        if part.buffer not in buffers:
            raise launch.origin.error(place, f"'{part.buffer}' is not a buffer; {suggestion(part.buffer, buffers)}")
        if part.byte_offset > (size := buffers[part.buffer].size):
            raise launch.origin.error(place, f"points past the {size} bytes of {part.buffer}")
