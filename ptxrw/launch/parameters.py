"""Matches a launch to what a kernel declares, and lays each argument out in bytes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import TypeAlias

from ptxrw.launch.elements import ELEMENT_TYPES, ElementType, FloatType
from ptxrw.launch.model import (
    AnyValue,
    Argument,
    Array,
    Buffer,
    Field,
    Launch,
    Pointer,
    Scalar,
    Struct,
    TensorMap,
    argument_name,
    fields_of,
)
from ptxrw.launch.origin import Place, suggestion
from ptxrw.launch.tensor_maps import MAP_ALIGNMENT, MAP_SIZE, TensorLayout, encode_map
from ptxrw.records import record

ADDRESS = ELEMENT_TYPES["u64"]

MapEncoder: TypeAlias = Callable[[TensorLayout, int], bytes]
"""Gives the bytes of a tensor map, from its layout and the tensor's address."""


@record
class ParameterSlot:
    """A kernel's parameter or a module's variable: `.b8 tile[64]` is `ParameterSlot("tile", "b8", 64)`."""

    name: str
    type: str
    size: int
    alignment: int = 1

    @property
    def element(self) -> ElementType:
        """The type of each of several values."""
        return ELEMENT_TYPES.get(self.type, ELEMENT_TYPES["b8"])

    @property
    def whole(self) -> ElementType | None:
        """The type of one value that fills the slot, if one can."""
        return self.element if self.element.size == self.size else ELEMENT_TYPES.get(f"b{8 * self.size}")


@record
class Known:
    bits: int


@record
class Free:
    """Any value. A run uses the bits of `sample`."""

    sample: int


Content: TypeAlias = Known | Free | Pointer


@record
class Piece:
    """`size` bytes at `offset` in a slot. A buffer argument is a `Pointer` into the buffer."""

    offset: int
    size: int
    content: Content


@record
class PlacedMap:
    offset: int
    layout: TensorLayout
    start: Pointer


@record
class Filled:
    """A slot with its pieces, in order. Bytes that no piece covers are zero.

    The pieces hold each of the `maps` in the executor's encoding.
    """

    slot: ParameterSlot
    pieces: tuple[Piece, ...]
    maps: tuple[PlacedMap, ...] = ()

    def to_bytes(self, addresses: Mapping[str, int], encode: MapEncoder = encode_map) -> bytes:
        """The slot's bytes in a run that has put each named buffer at an address."""
        image = bytearray(self.slot.size)
        for piece in self.pieces:
            match piece.content:
                case Known(bits) | Free(bits):
                    pass
                case Pointer(buffer, byte_offset):
                    bits = addresses[buffer] + byte_offset
            image[piece.offset : piece.offset + piece.size] = bits.to_bytes(piece.size, "little")
        for each in self.maps:
            address = addresses[each.start.buffer] + each.start.byte_offset
            image[each.offset : each.offset + MAP_SIZE] = encode(each.layout, address)
        return bytes(image)


def fill_parameters(launch: Launch, parameters: Sequence[ParameterSlot]) -> tuple[Filled, ...]:
    """One entry for each parameter.

    Triton ends its parameter lists with hidden pointers, more of them with each release. So that one launch
    serves them all, trailing pointers may be left out and are then null, and surplus zeros are dropped.
    """
    missing, surplus = parameters[len(launch.args) :], launch.args[len(parameters) :]
    only_pointers_missing = all(slot.type in ("u64", "b64") and slot.size == ADDRESS.size for slot in missing)
    if not only_pointers_missing or any(argument not in (Scalar(0), AnyValue()) for argument in surplus):
        declared = ", ".join(f".{slot.type} {slot.name}" for slot in parameters)
        cause = f"{len(launch.args)} given, but the kernel takes {len(parameters)}: ({declared})"
        raise launch.origin.error(("args",), cause)
    arguments = [*launch.args, *[Scalar(0)] * len(missing)]
    return tuple(
        _fill(launch, slot, arguments[position], argument_name(position), ("args", position))
        for position, slot in enumerate(parameters)
    )


def fill_globals(launch: Launch, variables: Sequence[ParameterSlot]) -> tuple[Filled, ...]:
    """One entry for each variable that the launch sets, out of the module's `.global` and `.const` ones."""
    slots = {slot.name: slot for slot in variables}
    for name in launch.globals:
        if name not in slots:
            raise launch.origin.error(("globals", name), f"the module has no such variable; {suggestion(name, slots)}")
    return tuple(_fill(launch, slots[name], value, name, ("globals", name)) for name, value in launch.globals.items())


def fill_held_maps(launch: Launch) -> tuple[Filled, ...]:
    """One entry for each buffer that holds tensor maps. Its slot has the buffer's name, and covers just the maps."""
    return tuple(
        _fill(launch, ParameterSlot(name, "b8", len(buffer.maps) * MAP_SIZE), Struct(buffer.maps), name, ())
        for name, buffer in launch.buffers.items()
        if buffer.maps
    )


def _fill(launch: Launch, slot: ParameterSlot, argument: Argument, name: str, place: Place) -> Filled:
    pieces, maps, end = [], [], 0
    for field_name, field_place, part in fields_of(argument, name, place):
        if isinstance(part, TensorMap):
            # CUDA 13 aligns a map to 128 bytes, which shows in the alignment of the struct around it.
            end += -end % min(max(slot.alignment, MAP_ALIGNMENT), MAP_SIZE)
            maps.append(PlacedMap(end, part.layout, part.start(field_name)))
        try:
            for element, content in _contents(part, slot, field_name, launch.seed):
                offset = end + -end % element.size
                pieces.append(Piece(offset, element.size, content))
                end = offset + element.size
        except ValueError as error:
            raise launch.origin.error(field_place, f"{error} (for {slot.name})") from error
    # Structs end in padding and arrays may be given in part, but a lone value of another size is a mistake.
    if end > slot.size or (end < slot.size and not isinstance(argument, Struct | Array)):
        given = "an address takes" if isinstance(argument, Buffer | Pointer) else "this takes"
        raise launch.origin.error(place, f"{given} {end} bytes, but .{slot.type} {slot.name} has {slot.size}")
    return Filled(slot, tuple(pieces), tuple(maps))


def _contents(part: Field, slot: ParameterSlot, name: str, seed: int) -> Iterator[tuple[ElementType, Content]]:
    match part:
        case Buffer():
            yield ADDRESS, Pointer(name, part.byte_offset)
        case Pointer():
            yield ADDRESS, part
        case TensorMap():
            image = encode_map(part.layout, 0)
            yield ADDRESS, part.start(name)
            for start in range(ADDRESS.size, MAP_SIZE, ADDRESS.size):
                yield ADDRESS, Known(int.from_bytes(image[start : start + ADDRESS.size], "little"))
        case Array(values, element):
            element = element or slot.element
            yield from ((element, Known(element.encode(value))) for value in values)
        case Scalar(value, element):
            if (element := element or slot.whole) is None:
                raise ValueError(f"one number cannot fill {slot.size} bytes; give a struct or a list")
            yield element, Known(element.encode(value))
        case AnyValue(element):
            whole = element or slot.whole
            elements = [whole] if whole else [slot.element] * (slot.size // slot.element.size)
            generator = Random(f"{seed} {name}")
            yield from ((each, Free(_sample(each, generator))) for each in elements)


def _sample(element: ElementType, generator: Random) -> int:
    """A value that is harmless as a size or a factor."""
    fraction = generator.random()
    return element.encode(0.5 + fraction if isinstance(element, FloatType) else 1 + int(16 * fraction))
