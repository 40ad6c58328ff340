"""What a launch leaves open, as terms. Runs that share one `SymbolicInputs` speak of the same unknowns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from ptxrw.launch import Launch, Pointer
from ptxrw.launch.contents import Contents
from ptxrw.launch.parameters import Filled, Free, Known
from ptxrw.machine.memory.regions import AREAS
from ptxrw.machine.symbolic.values import Value, as_term
from ptxrw.records import record
from ptxrw.terms.free import is_free_application, memory_read
from ptxrw.terms.term import Term, concat, constant, symbol
from ptxrw.terms.walk import subterms

ADDRESS_WIDTH = 64
BUFFER_ALIGNMENT = 256  # as `cudaMalloc` gives


@record
class BufferAddress:
    """The address of a buffer. It is not fixed, so no proof can rest on where the executor puts it."""

    buffer: str


@record
class OpaqueAddress:
    """Bits that the assembler chooses: of the address of a variable or function, or of a stack mark."""

    owner: Hashable


@record
class FreeScalar:
    """A `null` in a parameter, which is named `arg0` and so on, or in a variable."""

    owner: str
    offset: int


@record
class Elements:
    """The initial contents of a buffer or variable, by index."""

    name: str


class SymbolicInputs:
    def __init__(self, launch: Launch) -> None:
        self.starts = {symbol(BufferAddress(name), ADDRESS_WIDTH): name for name in launch.buffers}
        self._starts_under: dict[Term, frozenset[Term]] = {}
        self._tables: dict[tuple[Value, ...], int] = {}

    @property
    def facts(self) -> Iterator[Term]:
        area = AREAS["global"].addresses
        for start in self.starts:
            yield start.bits(0, BUFFER_ALIGNMENT.bit_length() - 1).equals(0)
            yield from (~start.less(area.start), start.less(area.stop))

    def starts_in(self, root: Term) -> frozenset[Term]:
        """Those of buffers, and the symbols for spots."""
        known = self._starts_under
        for term in subterms([root], known=known):
            own = frozenset([term] if isinstance(term.attribute, BufferAddress | OpaqueAddress) else [])
            known[term] = own.union(*(known[operand] for operand in term.operands))
        return known[root]

    def is_copy(self, table: tuple[Value, ...]) -> bool:
        """Whether it holds consecutive elements of one input."""
        first = table[0]
        if not isinstance(first, Term) or not is_free_application(first) or first.operands[0].value is None:
            return False
        key, start = first.attribute.key, first.operands[0]
        return all(entry is memory_read(key, start + step, first.width) for step, entry in enumerate(table))

    def lookup(self, table: tuple[Value, ...], index: Term, width: int) -> Term:
        """Unless the table is a copy, all that is known of its entry is that equal tables have equal ones."""
        first = table[0]
        if isinstance(first, Term) and self.is_copy(table):
            return memory_read(first.attribute.key, index + first.operands[0], width)
        return memory_read(("table", self._tables.setdefault(table, len(self._tables))), index, width)


def element_at(name: str, index: Value, width: int) -> Term:
    return memory_read(Elements(name), as_term(index, ADDRESS_WIDTH), width)


def elements_of(contents: Contents) -> Callable[[int], Value]:
    buffer = contents.buffer
    patched = {patch.index + step: bits for patch in buffer.patches for step, bits in enumerate(patch.elements)}

    def element(index: int) -> Value:
        if not buffer.is_free:
            return int(contents.elements(index, index + 1)[0])
        return patched[index] if index in patched else element_at(contents.name, index, buffer.type.width)

    return element


def pieces_of(owner: str, filled: Filled) -> Iterator[tuple[int, Term]]:
    """Each with its offset."""
    for piece in filled.pieces:
        match piece.content:
            case Known(bits):
                yield piece.offset, constant(bits, 8 * piece.size)
            case Free():
                yield piece.offset, symbol(FreeScalar(owner, piece.offset), 8 * piece.size)
            case Pointer(buffer, byte_offset):
                yield piece.offset, symbol(BufferAddress(buffer), ADDRESS_WIDTH) + byte_offset


def scalar_of(owner: str, filled: Filled) -> Term:
    return concat(term for _, term in pieces_of(owner, filled)).resized(8 * filled.slot.size)
