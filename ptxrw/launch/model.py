"""A launch as plain data."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, replace
from itertools import chain
from pathlib import Path
from typing import Literal, TypeAlias

from ptxrw.dimensions import Dimensions
from ptxrw.launch.elements import ElementType, Value
from ptxrw.launch.labels import ArgumentLabel, TensorView
from ptxrw.launch.origin import LaunchOrigin, Place
from ptxrw.launch.tensor_maps import MAP_SIZE, TensorLayout
from ptxrw.records import record

RandomKind: TypeAlias = Literal["moderate", "edges"]


@record
class Scalar:
    """One value. With no type of its own, it takes the parameter's."""

    value: Value
    type: ElementType | None = None


@record
class AnyValue:
    """`null`: a proof covers every value, and a run picks a seeded one."""

    type: ElementType | None = None


@record
class Array:
    """Values side by side, in the parameter or variable itself."""

    values: tuple[Value, ...]
    type: ElementType | None = None


@record
class Patch:
    """The bits of consecutive elements of a buffer, from the element `index` on."""

    index: int
    elements: tuple[int, ...]


@record
class Buffer:
    """Global memory whose address is passed.

    It holds `repeated` (elements as bits) over and over, or a `file`, or the bytes of `data`; with none it is free.
    `patches` lie on top, in order of index and without overlap. Any `maps` lie on top of all, from the start on.
    """

    type: ElementType
    count: int
    repeated: tuple[int, ...] = ()
    file: Path | None = None
    patches: tuple[Patch, ...] = ()
    maps: tuple["TensorMap", ...] = ()
    data: bytes | None = field(default=None, repr=False)
    is_sample: bool = False  # a run uses the contents, and a proof covers all others too
    byte_offset: int = 0  # of the address that is passed

    @property
    def size(self) -> int:
        return self.count * self.type.size

    @property
    def is_free(self) -> bool:
        """Whether a proof must cover all contents, outside the patches."""
        return not self.repeated and not self.holds_array

    @property
    def holds_array(self) -> bool:
        return self.file is not None or self.data is not None

    @property
    def given_ranges(self) -> tuple[range, ...]:
        """The byte offsets whose contents the launch fixes, in order."""
        if not self.is_free:
            return (range(self.size),)
        size = self.type.size
        return tuple(range(patch.index * size, (patch.index + len(patch.elements)) * size) for patch in self.patches)


@record
class Pointer:
    """An address inside another argument's buffer, which is named as in `Launch.buffers`."""

    buffer: str
    byte_offset: int = 0


@record
class TensorMap:
    """The 128 bytes that describe a tensor, which starts `byte_offset` bytes into `memory`."""

    memory: Buffer | Pointer
    layout: TensorLayout
    byte_offset: int = 0

    def start(self, name: str) -> Pointer:
        """Returns the tensor's address, given the map's own name in the launch."""
        base = self.memory if isinstance(self.memory, Pointer) else Pointer(name)
        return Pointer(base.buffer, base.byte_offset + self.byte_offset)


Field: TypeAlias = Scalar | AnyValue | Array | Buffer | Pointer | TensorMap


@record
class Struct:
    """Typed fields passed by value, each aligned to the size of its type as in C."""

    fields: tuple[Field, ...]


Argument: TypeAlias = Field | Struct


@record
class Launch:
    grid: Dimensions
    block: Dimensions
    args: tuple[Argument, ...]
    kernel: str | None = None
    cluster: Dimensions | None = None  # None leaves it to the kernel's own directives
    shared: int = 0  # bytes of dynamic shared memory
    globals: Mapping[str, Argument] = field(default_factory=dict, hash=False)
    only_blocks: tuple[Dimensions, ...] | None = None  # block indices; None runs the whole grid
    seed: int = 0
    random: RandomKind = "moderate"
    origin: LaunchOrigin = field(default=LaunchOrigin(), compare=False, repr=False)
    labels: Mapping[str, ArgumentLabel] = field(default_factory=dict, hash=False)  # of the arguments `arg0`, `arg1`...

    @property
    def buffers(self) -> dict[str, Buffer]:
        """Every buffer by name: `arg0`, `arg2.1` for a struct's field, or the name of the global that points to it."""
        return {name: part for name, _, part in self.fields() if isinstance(part, Buffer)}

    def label_of(self, name: str) -> str:
        """Returns what the kernel's author calls an argument or its buffer, if the launch knows."""
        return self.labels[name].name if name in self.labels else name

    def views_of(self, buffer: str) -> tuple[TensorView, ...]:
        """Returns the labelled tensors that lie in a buffer. One with no shape runs to the buffer's end."""
        views = []
        for position, argument in enumerate(self.args):
            name = argument_name(position)
            if (label := self.labels.get(name)) and (start := address_in(argument, name)) and start.buffer == buffer:
                whole = self.buffers[buffer]
                first, rest = divmod(start.byte_offset, whole.type.size)
                shape, strides = ((whole.count - first,), (1,)) if label.shape is None else (label.shape, label.strides)
                views += [] if rest else [TensorView(label.name, shape, strides, first)]
        return tuple(views)

    def fields(self) -> Iterator[tuple[str, Place, Field]]:
        """The arguments and globals with structs taken apart, each with its name and its place in the file.

        A tensor map is followed by its buffer or pointer, and a buffer by the maps that lie in it.
        """
        arguments = (fields_of(each, argument_name(index), ("args", index)) for index, each in enumerate(self.args))
        variables = (fields_of(each, name, ("globals", name)) for name, each in self.globals.items())
        for name, place, part in chain(*arguments, *variables):
            yield from _with_inner_fields(name, place, part)


def argument_name(position: int) -> str:
    return f"arg{position}"


def address_in(argument: Argument, name: str) -> Pointer | None:
    """Returns the address that the argument of that name passes, or that its tensor map holds."""
    match argument:
        case Buffer():
            return Pointer(name, argument.byte_offset)
        case TensorMap():
            return argument.start(name)
    return argument if isinstance(argument, Pointer) else None


def fields_of(argument: Argument, name: str, place: Place) -> Iterator[tuple[str, Place, Field]]:
    if isinstance(argument, Struct):
        for index, part in enumerate(argument.fields):
            yield f"{name}.{index}", (*place, "struct", index), part
    else:
        yield name, place, argument


def maps_in(buffer: Buffer, name: str) -> dict[str, TensorMap]:
    """Returns the maps that lie in the buffer of that name, by their own names."""
    return {f"{name}.{index}": each for index, each in enumerate(buffer.maps)}


def _with_inner_fields(name: str, place: Place, part: Field) -> Iterator[tuple[str, Place, Field]]:
    yield name, place, part
    if isinstance(part, TensorMap):
        yield from _with_inner_fields(name, (*place, "tensor_map", "buffer"), part.memory)
    elif isinstance(part, Buffer):
        for index, (inner, each) in enumerate(maps_in(part, name).items()):
            yield from _with_inner_fields(inner, (*place, "holds", index), each)


def with_buffers(launch: Launch, change: Callable[[str, Buffer], Buffer]) -> Launch:
    """Returns the launch with every buffer changed. They are named as in `Launch.buffers`."""

    def changed_buffer(name: str, buffer: Buffer) -> Buffer:
        new = change(name, buffer)
        if not buffer.maps:
            return new
        maps = tuple(changed_map(*each) for each in maps_in(buffer, name).items())
        return replace(new, count=max(new.count, len(maps) * MAP_SIZE // new.type.size), maps=maps)

    def changed_map(name: str, part: TensorMap) -> TensorMap:
        return replace(part, memory=changed_buffer(name, part.memory)) if isinstance(part.memory, Buffer) else part

    def changed_field(name: str, part: Field) -> Field:
        if isinstance(part, TensorMap):
            return changed_map(name, part)
        return changed_buffer(name, part) if isinstance(part, Buffer) else part

    def changed(argument: Argument, name: str) -> Argument:
        fields = [changed_field(inner, part) for inner, _, part in fields_of(argument, name, ())]
        return Struct(tuple(fields)) if isinstance(argument, Struct) else fields[0]

    arguments = tuple(changed(argument, argument_name(position)) for position, argument in enumerate(launch.args))
    return replace(launch, args=arguments, globals={name: changed(each, name) for name, each in launch.globals.items()})


def without_samples(launch: Launch) -> Launch:
    """Returns the launch as a proof takes it: a buffer whose contents are only a sample is free."""

    def freed(_: str, buffer: Buffer) -> Buffer:
        return replace(buffer, repeated=(), file=None, data=None, is_sample=False) if buffer.is_sample else buffer

    return with_buffers(launch, freed)
