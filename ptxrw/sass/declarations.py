"""What a cubin declares beside its code: variables, parameters, shared memory, the stack and launch bounds."""

from collections.abc import Iterator
from dataclasses import dataclass

from ptxrw.dimensions import Dimensions
from ptxrw.ir.program import LaunchBounds
from ptxrw.ir.symbols import Initialiser, Relocation, Variable
from ptxrw.ir.types import TYPES
from ptxrw.sass.elf import Attribute, CubinFile, ElfSymbol
from ptxrw.terms.operators import mask

ASSEMBLER_CONSTANTS = "constants of the assembler"
USER_BANK = ".nv.constant3"
RESERVED_SHARED_SIZE = 1024  # from sm_90 on, the system has the first bytes of each block's shared memory

_SPACES = {".nv.global": "global", ".nv.global.init": "global", USER_BANK: "const"}
_ADDRESS_RELOCATIONS = {2: False, 4: True}  # R_CUDA_64 and R_CUDA_G64, and whether each is generic
_LARGEST_ALIGNMENT = 16
_DEFAULT_STACK_SIZE = 1024  # what the driver gives a kernel whose need is not known
_UNBOUNDED = 0xFFFF_FFFF


@dataclass(frozen=True, eq=False, repr=False)
class SassVariable(Variable):
    offset: int = 0  # in its section or constant bank
    contents: Initialiser | None = None

    @property
    def initialiser(self) -> Initialiser | None:
        return self.contents

    @property
    def fixed_address(self) -> int | None:
        return None if self.space in ("global", "local") or self.name == ASSEMBLER_CONSTANTS else self.offset


def _alignment(offset: int, most: int) -> int:
    return min(offset & -offset or most, most)


def module_variables(cubin: CubinFile) -> dict[str, SassVariable]:
    return {each.name: _variable(cubin, each) for each in cubin.symbols if each.is_object and each.section in _SPACES}


def _variable(cubin: CubinFile, symbol: ElfSymbol) -> SassVariable:
    assert symbol.section is not None
    alignment = _alignment(symbol.offset, cubin.sections[symbol.section].alignment)
    contents = contents_of(cubin, symbol.section, symbol.offset, symbol.size)
    space = _SPACES[symbol.section]
    linkage = None if symbol.is_local else "visible"
    return SassVariable(
        symbol.name, space, TYPES["b8"], symbol.size, alignment, linkage, False, symbol.offset, contents
    )


def contents_of(cubin: CubinFile, section: str, start: int, size: int) -> Initialiser | None:
    image = bytearray(cubin.sections[section].content[start : start + size])
    relocations, unreadable = [], []
    for each in cubin.relocations.get(section, ()):
        if not 0 <= (offset := each.offset - start) < size:
            continue
        if each.type in _ADDRESS_RELOCATIONS:
            addend = int.from_bytes(image[offset : offset + 8], "little") if each.addend is None else each.addend
            if each.symbol.is_function and each.symbol.section:
                address = cubin.sections[each.symbol.section].address + each.symbol.offset + addend
                image[offset : offset + 8] = (address & mask(64)).to_bytes(8, "little")
            else:
                relocations.append(Relocation(offset, 8, each.symbol.name, addend, _ADDRESS_RELOCATIONS[each.type]))
        else:
            unreadable.append((offset, each.type, each.symbol.name))
    return Initialiser(bytes(image), tuple(relocations), tuple(unreadable)) if image else None


def kernel_parameters(cubin: CubinFile, kernel: str) -> tuple[SassVariable, ...]:
    """A cubin keeps only their places and sizes, so they get the names that nvcc gives and untyped bits."""
    start = (cubin.attribute(kernel, Attribute.PARAM_CBANK) or (0, 0))[1] & 0xFFFF
    records = [(place, flags >> 18) for _, place, flags in cubin.attributes(kernel, Attribute.KPARAM_INFO)]
    records += [(place, flags & 0xFFFF) for _, place, flags in cubin.attributes(kernel, Attribute.KPARAM_INFO_V2)]
    parameters = []
    for ordinal, offset, size in sorted((place & 0xFFFF, start + (place >> 16), size) for place, size in records):
        element = TYPES[f"b{8 * size}" if size in (1, 2, 4, 8) else "b8"]
        alignment = _alignment(offset, 64 if size >= 64 else _LARGEST_ALIGNMENT)  # a tensor map needs 64
        parameters.append(SassVariable(f"{kernel}_param_{ordinal}", "param", element, size, alignment, offset=offset))
    return tuple(parameters)


def shared_memory(cubin: CubinFile, kernel: str, architecture: int) -> Iterator[SassVariable]:
    """A cubin does not say where one static variable ends and the next begins, so they are one."""
    section = cubin.sections.get(f".nv.shared.{kernel}")
    reserved = RESERVED_SHARED_SIZE if architecture >= 90 else 0
    end = max(section.size if section else 0, reserved)
    for name, start, size in (("reserved memory", 0, reserved), ("static memory", reserved, end - reserved)):
        if size:
            yield SassVariable(name, "shared", TYPES["b8"], size, _LARGEST_ALIGNMENT, offset=start)
    yield SassVariable("dynamic memory", "shared", TYPES["b8"], None, _LARGEST_ALIGNMENT, "extern", offset=end)


def stack_of(cubin: CubinFile, kernel: str, *, may_grow: bool) -> SassVariable:
    size = max(
        cubin.attribute(kernel, Attribute.MIN_STACK_SIZE) + cubin.attribute(kernel, Attribute.FRAME_SIZE) or (0,)
    )
    if size == _UNBOUNDED:
        size, may_grow = max(cubin.attribute(kernel, Attribute.FRAME_SIZE) or (0,)), True
    size += _DEFAULT_STACK_SIZE if may_grow else 0
    return SassVariable("stack", "local", TYPES["b8"], size + -size % _LARGEST_ALIGNMENT, _LARGEST_ALIGNMENT)


def launch_bounds(cubin: CubinFile, kernel: str) -> LaunchBounds:
    def shape(attribute: Attribute) -> Dimensions | None:
        words = cubin.attribute(kernel, attribute)
        return Dimensions(*words) if len(words) == 3 and all(words) else None

    return LaunchBounds(
        shape(Attribute.REQNTID),
        shape(Attribute.MAX_THREADS),
        shape(Attribute.CTA_PER_CLUSTER),
        next(iter(cubin.attribute(kernel, Attribute.MAX_CLUSTER_RANK)), None),
        needs_cluster=bool(cubin.attribute(kernel, Attribute.EXPLICIT_CLUSTER)),
        blocks_are_clusters=bool(cubin.attribute(kernel, Attribute.BLOCKS_ARE_CLUSTERS)),
        registers_at_entry=next(iter(cubin.attribute(kernel, Attribute.REGCOUNT)), None),
    )


def indirect_targets(cubin: CubinFile, function: str) -> dict[int, tuple[int, ...]]:
    """Returns the offsets that each indirect branch may go to, by its own offset."""
    targets = {}
    for words in cubin.attributes(function, Attribute.INDIRECT_BRANCH_TARGETS):
        while len(words) >= 3:
            branch, _, count = words[:3]
            targets[branch], words = words[3 : 3 + count], words[3 + count :]
    return targets
