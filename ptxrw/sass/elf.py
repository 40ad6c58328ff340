"""Reads the data of a cubin: its sections, symbols and relocations, and the attributes of its functions."""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from ptxrw.errors import InputError

_DAMAGE = (ELFError, ValueError, LookupError, OverflowError, MemoryError, AssertionError, struct.error)
_SIZED_FORMAT = 4  # of an attribute. The other formats keep their value in the two bytes of the size
_ENTRY_FLAG = 0x10
_SYMBOL_OTHER = 5  # the place of `st_other` in a symbol, some of whose bits pyelftools drops
_WITHOUT_CONTENT = (".nv.shared", ".nv.local", ".nv.merc")


class Attribute(IntEnum):
    """The records of the `.nv.info` sections that matter here, which cuobjdump names with the prefix `EIATTR_`."""

    MAX_THREADS = 0x05
    PARAM_CBANK = 0x0A
    REQNTID = 0x10
    FRAME_SIZE = 0x11
    MIN_STACK_SIZE = 0x12
    KPARAM_INFO = 0x17
    COOP_GROUP_INSTR_OFFSETS = 0x28
    REGCOUNT = 0x2F
    INDIRECT_BRANCH_TARGETS = 0x34
    CTA_PER_CLUSTER = 0x3D
    EXPLICIT_CLUSTER = 0x3E
    MAX_CLUSTER_RANK = 0x3F
    KPARAM_INFO_V2 = 0x45
    BLOCKS_ARE_CLUSTERS = 0x5B


class ElfSection(NamedTuple):
    address: int  # made up, for code, which only ever jumps to it
    size: int
    alignment: int
    content: bytes  # empty if it is all zero or undefined


class ElfSymbol(NamedTuple):
    name: str
    section: str | None  # None if another module defines it
    offset: int
    size: int
    is_function: bool
    is_kernel: bool
    is_object: bool
    is_local: bool


class ElfRelocation(NamedTuple):
    offset: int
    type: int
    symbol: ElfSymbol
    addend: int | None  # None if it lies in the bytes that are relocated


class CubinFile:
    """Reads everything at once, so that any damage shows as one `InputError`."""

    def __init__(self, image: bytes, path: str) -> None:
        self.sections: dict[str, ElfSection] = {}
        self.symbols: list[ElfSymbol] = []
        self.relocations: dict[str, list[ElfRelocation]] = defaultdict(list)  # by the section that they change
        self._attributes: dict[tuple[str, int], list[bytes]] = defaultdict(list)
        try:
            elf = ELFFile(io.BytesIO(image))
            if elf["e_machine"] != "EM_CUDA" or elf.elfclass != 64:
                raise InputError(path, "is no cubin for a 64-bit device")
            self.is_linked = elf["e_type"] == "ET_EXEC"
            self._read(elf, image)
        except _DAMAGE as error:
            raise InputError(path, f"is a damaged or truncated cubin: {error}") from None

    def _read(self, elf: ELFFile, image: bytes) -> None:
        sections = list(elf.iter_sections())
        names = [section.name for section in sections]
        for number, section in enumerate(sections):
            start, size = section["sh_offset"], section["sh_size"]
            is_empty = section["sh_type"] == "SHT_NOBITS" or section.name.startswith(_WITHOUT_CONTENT)
            content = b"" if is_empty or section.name == ".nv.global" else image[start : start + size]
            if content and len(content) < size:
                raise ValueError(f"the section {section.name} ends after the file")
            self.sections[section.name] = ElfSection(number << 32, size, max(section["sh_addralign"], 1), content)
            if isinstance(section, SymbolTableSection) and section.name == ".symtab":
                self.symbols = list(_symbols(section, content, names))
        for section in sections:
            if isinstance(section, RelocationSection):
                self.relocations[names[section["sh_info"]]] += (
                    ElfRelocation(
                        each["r_offset"],
                        each["r_info_type"],
                        self.symbols[each["r_info_sym"]],
                        each["r_addend"] if each.is_RELA() else None,
                    )
                    for each in section.iter_relocations()
                )
            elif section.name.startswith(".nv.info"):
                self._read_attributes(section.name.removeprefix(".nv.info")[1:], self.sections[section.name].content)

    def _read_attributes(self, function: str, content: bytes) -> None:
        """A record in the module's own section starts with the number of its function's symbol."""
        start = 0
        while start < len(content):
            form, attribute, size = struct.unpack_from("<BBH", content, start)
            end = start + 4 + (size if form == _SIZED_FORMAT else 0)
            value = content[start + 4 : end] if form == _SIZED_FORMAT else size.to_bytes(4, "little")
            if function:
                self._attributes[function, attribute].append(value)
            elif attribute in (Attribute.FRAME_SIZE, Attribute.MIN_STACK_SIZE, Attribute.REGCOUNT):
                self._attributes[self.symbols[_words(value)[0]].name, attribute].append(value[4:])
            start = end

    def attributes(self, function: str, attribute: Attribute) -> list[tuple[int, ...]]:
        """Returns the 32-bit words of each such record."""
        return [_words(value) for value in self._attributes.get((function, attribute), ())]

    def attribute(self, function: str, attribute: Attribute) -> tuple[int, ...]:
        """Returns the words of the only such record, or none."""
        return next(iter(self.attributes(function, attribute)), ())


def _words(value: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(value) // 4}I", value)


def _symbols(table: SymbolTableSection, content: bytes, section_names: list[str]) -> Iterator[ElfSymbol]:
    for number, symbol in enumerate(table.iter_symbols()):
        index, kind = symbol["st_shndx"], symbol["st_info"]["type"]
        is_function = kind == "STT_FUNC"
        yield ElfSymbol(
            symbol.name,
            section_names[index] if isinstance(index, int) else None,
            symbol["st_value"],
            symbol["st_size"],
            is_function,
            is_kernel=is_function and bool(content[number * table["sh_entsize"] + _SYMBOL_OTHER] & _ENTRY_FLAG),
            is_object=kind not in ("STT_FUNC", "STT_SECTION", "STT_NOTYPE"),
            is_local=symbol["st_info"]["bind"] == "STB_LOCAL",
        )
