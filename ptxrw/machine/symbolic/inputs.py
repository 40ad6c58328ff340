"""Translates what a launch leaves free into terms, and a model of those terms back into a launch."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace

from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.launch import AnyValue, Argument, Array, Bits, Buffer, Launch, Patch, Pointer, Scalar, Struct
from ptxrw.launch.contents import Contents
from ptxrw.launch.model import argument_name, maps_in, with_buffers
from ptxrw.launch.parameters import Filled, Free, Known, fill_globals, fill_parameters
from ptxrw.launch.tensor_maps import MAP_SIZE
from ptxrw.machine.kernels import settable_variables, slots_of
from ptxrw.machine.memory.regions import AREAS, LaunchValue, Region
from ptxrw.machine.symbolic.values import Value, as_term
from ptxrw.records import record
from ptxrw.terms.free import is_free_application, memory_read
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.terms.walk import subterms

BUFFER_ALIGNMENT = 256  # as `cudaMalloc` gives


@record
class BufferAddress:
    """The address of a buffer. It is an unknown, so that no proof depends on where the executor puts the buffer."""

    buffer: str

    def __repr__(self) -> str:
        return self.buffer


@record
class OpaqueAddress:
    """Bits that the assembler chooses: the address of a variable or a function, or a stack mark."""

    owner: Hashable


@record
class FreeScalar:
    """A `null` in the launch. Its owner is a variable, or a parameter by its name in the launch, such as `arg0`."""

    owner: str
    offset: int


@record
class _InitialElements:
    """The uninterpreted function from an index to the initial element of a buffer or variable."""

    name: str


class SymbolicInputs:
    """The unknowns of a launch. Runs that share this object have the same ones, so their results can be compared."""

    def __init__(self, *launches: Launch) -> None:
        names = (name for launch in launches for name in launch.buffers)
        self.buffer_addresses = {symbol(BufferAddress(name), ADDRESS_WIDTH): name for name in names}
        self._addresses_in: dict[Term, frozenset[Term]] = {}
        self._tables: dict[tuple[Value, ...], int] = {}

    @property
    def facts(self) -> Iterator[Term]:
        """Every buffer is aligned, and lies in global memory."""
        area = AREAS["global"].addresses
        for address in self.buffer_addresses:
            yield address.bits(0, BUFFER_ALIGNMENT.bit_length() - 1).equals(0)
            yield from (~address.less(area.start), address.less(area.stop))

    def addresses_in(self, root: Term) -> frozenset[Term]:
        """Returns the symbols for buffer addresses and opaque addresses that occur in the term."""
        known = self._addresses_in
        for term in subterms([root], known=known):
            own = frozenset([term] if isinstance(term.attribute, BufferAddress | OpaqueAddress) else [])
            known[term] = own.union(*(known[operand] for operand in term.operands))
        return known[root]

    def lookup(self, table: tuple[Value, ...], index: Term, width: int) -> Term:
        """Returns an entry of the table. Unless that is a slice of an input, it becomes an uninterpreted function."""
        first = table[0]
        if isinstance(first, Term) and is_input_slice(table):
            return memory_read(first.attribute.key, index + first.operands[0], width)
        return memory_read(("table", self._tables.setdefault(table, len(self._tables))), index, width)


def is_input_slice(table: tuple[Value, ...]) -> bool:
    """Says whether the table holds consecutive elements of one input."""
    first = table[0]
    if not isinstance(first, Term) or not is_free_application(first) or first.operands[0].value is None:
        return False
    key, start = first.attribute.key, first.operands[0]
    return all(entry is memory_read(key, start + step, first.width) for step, entry in enumerate(table))


def element_at(name: str, index: Value, width: int) -> Term:
    return memory_read(_InitialElements(name), as_term(index, ADDRESS_WIDTH), width)


def elements_of(contents: Contents) -> Callable[[int], Value]:
    """Returns the function from an index to the buffer's initial element."""
    buffer = contents.buffer
    patched = _patched_elements(buffer)

    def element(index: int) -> Value:
        if not buffer.is_free or index * buffer.type.size < len(contents.maps):
            return int(contents.elements(index, index + 1)[0])
        return patched[index] if index in patched else element_at(contents.name, index, buffer.type.width)

    return element


def maps_held_by(region: Region) -> list[int]:
    """Returns the offsets of the tensor maps that the launch puts in a region."""
    match region.initial:
        case LaunchValue(filled):
            return [each.offset for each in filled.maps]
        case Contents() as contents:
            return [offset for offset, _ in tensors_named_in(contents)]
    return []


def tensors_named_in(contents: Contents) -> Iterator[tuple[int, Term]]:
    """Yields the offset of each tensor map that the buffer holds, and the address with which that map starts."""
    for index, (name, held) in enumerate(maps_in(contents.buffer, contents.name).items()):
        yield index * MAP_SIZE, _address_of(held.start(name))


def _address_of(pointer: Pointer) -> Term:
    return symbol(BufferAddress(pointer.buffer), ADDRESS_WIDTH) + pointer.byte_offset


def _patched_elements(buffer: Buffer) -> dict[int, int]:
    return {patch.index + step: bits for patch in buffer.patches for step, bits in enumerate(patch.elements)}


def pieces_of(owner: str, filled: Filled) -> Iterator[tuple[int, Term]]:
    """Yields the offset and the term of each field of a parameter or variable."""
    for piece in filled.pieces:
        match piece.content:
            case Known(bits):
                yield piece.offset, constant(bits, 8 * piece.size)
            case Free():
                yield piece.offset, symbol(FreeScalar(owner, piece.offset), 8 * piece.size)
            case Pointer() as pointer:
                yield piece.offset, _address_of(pointer)


def scalar_of(owner: str, filled: Filled) -> Term:
    """Returns the whole of a parameter or variable. Its padding is zero, as in a run."""
    parts, end = [constant(0, 0)], 0
    for offset, term in pieces_of(owner, filled):
        parts += [constant(0, 8 * offset - end), term]
        end = 8 * offset + term.width
    return concat([*parts, constant(0, 8 * filled.slot.size - end)]) if filled.slot.size else constant(0, 0)


def with_model_scalars(launch: Launch, program: Program, kernel: Routine, value_of: Callable[[Term], int]) -> Launch:
    """Returns the launch in which each free scalar has the value that a model gives its term."""
    parameters = fill_parameters(launch, slots_of(parameters_of(kernel)))
    variables = fill_globals(launch, slots_of(settable_variables(program)))
    args = [
        _concrete_argument(argument_name(position), argument, filled, value_of)
        for position, (argument, filled) in enumerate(zip(launch.args, parameters, strict=False))
    ]
    settings = {
        name: _concrete_argument(name, argument, filled, value_of)
        for (name, argument), filled in zip(launch.globals.items(), variables, strict=True)
    }
    return replace(launch, args=(*args, *launch.args[len(args) :]), globals=settings)


def _concrete_argument(owner: str, argument: Argument, filled: Filled, value_of: Callable[[Term], int]) -> Argument:
    free = (piece for piece in filled.pieces if isinstance(piece.content, Free))
    values = (value_of(symbol(FreeScalar(owner, piece.offset), 8 * piece.size)) for piece in free)

    def concrete(part: AnyValue) -> Scalar | Array:
        if element := part.type or filled.slot.whole:
            return Scalar(element.value_of(next(values)), part.type)
        return Array(tuple(map(Bits, values)))

    if isinstance(argument, Struct):
        return Struct(tuple(concrete(part) if isinstance(part, AnyValue) else part for part in argument.fields))
    return concrete(argument) if isinstance(argument, AnyValue) else argument


def with_model_elements(launch: Launch, entries: Iterable[tuple[Hashable, int, int]]) -> Launch:
    """Returns the launch in which free buffers hold a model's elements, and zeros elsewhere.

    An entry has the key of an uninterpreted function, an index, and the function's value there.
    """
    chosen: dict[Hashable, dict[int, int]] = defaultdict(dict)
    for key, index, bits in entries:
        chosen[key][index] = bits

    def filled(name: str, buffer: Buffer) -> Buffer:
        if not buffer.is_free:
            return buffer
        own = chosen[_InitialElements(name)]
        elements = {index: bits for index, bits in own.items() if bits and index < buffer.count}
        elements |= _patched_elements(buffer)
        patches = tuple(Patch(index, (elements[index],)) for index in sorted(elements))
        return replace(buffer, repeated=(0,), patches=patches)

    return with_buffers(launch, filled)
