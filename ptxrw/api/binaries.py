"""Finds the PTX in a library, an archive, an object or a program: in its fat binaries, and in plain strings.

cuobjdump unpacks each fat binary by itself, because a listing of the whole file does not say which cubins were made
from which PTX.
"""

import itertools
import mmap
import re
import struct
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, NamedTuple

from ptxrw.api.artefacts import BuiltSource
from ptxrw.api.conversion import program_for
from ptxrw.children import run_child
from ptxrw.errors import InputError
from ptxrw.isa.legality.minimum_versions import Architecture
from ptxrw.syntax.parser import parse
from ptxrw.syntax.source import MAX_SOURCE_BYTES, Source
from ptxrw.toolchain.flags import PtxasFlags
from ptxrw.toolchain.provenance import Provenance
from ptxrw.undecided import Cause, Undecided
from ptxrw.wording import counted

_ARCHIVE = b"!<arch>\n"

_FAT_BINARY = re.compile(rb"\x50\xed\x55\xba\x01\x00\x10\x00")  # the magic number, version 1, and the header's size
_FAT_HEADER = struct.Struct("<8xQ")  # the size of all the images
_IMAGE_HEADER = struct.Struct("<HHIQ")  # kind, version, and the sizes of the header and of the content
_IMAGE_VERSION, _PTX, _CUBIN = 0x101, 1, 2

_HEADING = re.compile(rb"Fatbin \w+ code:")
_PTX_HEADER = re.compile(rb"Fatbin ptx code:\n=+\narch = (?P<arch>\w+)\n(?:[A-Za-z].*\n)*+")
_PTXAS_OPTIONS = re.compile(rb"^ptxasOptions = (.*)", re.MULTILINE)
_FUNCTION = re.compile(r"^SASS text section \d+ : x-(.*)\.sm_\w+\.elf\.bin$", re.MULTILINE)

_SPACE = rb"(?:\s|//[^\n\0]*)*+"
_MODULE_START = re.compile(rb"\.version[ \t]+\d+\.\d+" + _SPACE + rb"\.target[ \t]+(?P<arch>\w+)")
_BRACE_OR_END = re.compile(rb'//[^\n\0]*|"[^"\n\0]*"|(?P<mark>[{}\0]|\.version\b)')
_AFTER_A_BODY = re.compile(rb'(?:[\s;]|//[^\n\0]*|\.file[ \t]+\d+[ \t]+"[^"\n\0]*"[ \t,\d]*)*+')
_DIRECTIVE = re.compile(rb"\.(?!version\b)[a-z]")
_NAMES_SHOWN = 3


class _FatBinary(NamedTuple):
    span: range
    kinds: frozenset[int]  # of its images; none if it is cut short


@dataclass(frozen=True)
class _Member:
    """A member of an archive, or the whole of any other file."""

    name: str
    span: range


def extract_ptx(binary: Path, on_gap: Callable[[Undecided], None]) -> Iterator[Source]:
    """Yields the modules, named as in `libk.so#2.sm_90.ptx`. `on_gap` is told of the device code that has no PTX."""
    try:
        with binary.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            members = _members(binary, file, content)
    except OSError as error:
        raise InputError(str(binary), f"cannot be read: {error.strerror}") from error
    with content:
        reader = _Reader(binary, content)
        for member in members:
            yield from reader.modules(member)
        if reader.count == 0:
            names = [member.name for member, _ in reader.without_ptx if member.name]
            which = f" ({_some(names)}: only machine code)" if names else ""
            hint = "nvcc keeps PTX with `-code=compute_NN`"
            raise InputError(str(binary), f"is a binary file with no PTX in it{which}; {hint}", 1)
        for gap in reader.gaps():
            on_gap(gap)


def _members(binary: Path, file: IO[bytes], content: mmap.mmap) -> list[_Member]:
    if content[: len(_ARCHIVE)] != _ARCHIVE:
        return [_Member("", range(len(content)))]
    import arpy

    try:
        headers = arpy.Archive(fileobj=file).infolist()
    except (arpy.ArchiveFormatError, ValueError) as error:
        raise InputError(str(binary), f"is a damaged archive: {error}", 1) from error
    if any(each.file_offset + each.size > len(content) for each in headers):
        raise InputError(str(binary), "is a damaged archive: it is cut short", 1)
    return [
        _Member(each.name.rstrip(b"\0").decode(errors="replace"), range(each.file_offset, each.file_offset + each.size))
        for each in headers
    ]


class _Reader:
    def __init__(self, binary: Path, content: mmap.mmap) -> None:
        self._binary = binary
        self._content = content
        self._unreadable: list[Undecided] = []
        self.without_ptx: list[tuple[_Member, _FatBinary]] = []
        self.count = 0

    def modules(self, member: _Member) -> Iterator[Source]:
        position = member.span.start
        for fat in list(_fat_binaries(self._content, member.span)):
            yield from self._strings(member, range(position, fat.span.start))
            position = fat.span.stop
            if not fat.kinds:
                self._unreadable.append(self._gap(member, "holds a fat binary that is cut short or damaged"))
            elif _PTX in fat.kinds:
                yield from self._unpacked(fat)
            else:
                self.without_ptx.append((member, fat))
        yield from self._strings(member, range(position, member.span.stop))

    def gaps(self) -> Iterator[Undecided]:
        yield from self._unreadable
        for member, group in itertools.groupby(self.without_ptx, lambda each: each[0]):
            fats = [fat for _, fat in group]
            # The linker adds a cubin with no function to every program.
            if functions := [name for fat in fats for name in self._functions(fat)]:
                yield self._gap(member, f"holds only machine code, and no PTX, for {_some(functions)}")
            elif any(fat.kinds != {_CUBIN} for fat in fats):
                yield self._gap(member, "holds device code that is not PTX, such as that of -dlto")

    def _gap(self, member: _Member, reason: str) -> Undecided:
        return Undecided(reason, Cause.NEEDS_INPUT, scope=member.name or None)

    def _named(self, arch: str, content: bytes) -> Source:
        self.count += 1
        return Source.from_bytes(f"{self._binary}#{self.count}.{arch}.ptx", content)

    def _unpacked(self, fat: _FatBinary) -> Iterator[Source]:
        with TemporaryFile() as listing:  # a fat binary may hold more PTX than memory does
            cubins = []
            with self._saved(fat) as folder:
                self._cuobjdump(folder, "--dump-ptx", stdout=listing)
                if _CUBIN in fat.kinds:
                    cubins = self._cubins(folder)
            listing.seek(0)
            for arch, options, content in _ptx_sections(listing):
                source = self._named(arch, content)
                yield BuiltSource(source.path, source.text, _provenance(arch, options, cubins))

    def _cubins(self, folder: str) -> list[Provenance]:
        from ptxrw.toolchain.cubins import provenance_of_cubin  # slow to import

        self._cuobjdump(folder, "--extract-elf", "all")
        return [provenance_of_cubin(path.read_bytes()) for path in sorted(Path(folder).glob("*.cubin"))]

    def _functions(self, fat: _FatBinary) -> list[str]:
        with self._saved(fat) as folder:
            return _FUNCTION.findall(self._cuobjdump(folder, "--list-text")) if _CUBIN in fat.kinds else []

    def _saved(self, fat: _FatBinary) -> TemporaryDirectory[str]:
        folder = TemporaryDirectory(prefix="ptxrw-")
        Path(folder.name, "code.fatbin").write_bytes(self._content[fat.span.start : fat.span.stop])
        return folder

    def _cuobjdump(self, folder: str, *arguments: str, stdout: int | IO[bytes] = subprocess.PIPE) -> str:
        command = [program_for("cuobjdump", self._binary), *arguments, "code.fatbin"]
        finished = run_child(command, scratch=folder, cwd=folder, stdout=stdout, stderr=subprocess.PIPE)
        if finished.returncode != 0:
            cause = finished.stderr.partition(":")[2].strip() or f"exit status {finished.returncode}"
            raise InputError(str(self._binary), f"cuobjdump cannot read this binary file: {cause}", 1)
        return finished.stdout or ""

    def _strings(self, member: _Member, span: range) -> Iterator[Source]:
        for start in _MODULE_START.finditer(self._content, span.start, span.stop):
            end = _end_of_module(self._content, start.end(), min(span.stop, start.start() + MAX_SOURCE_BYTES))
            if end is None:
                continue  # a header alone, to which the program adds code as it runs
            content = self._content[start.start() : end]
            try:
                parse(Source.from_bytes("", content))
            except InputError:
                reason = f"the string at byte {start.start():,} begins as PTX, but is no whole module"
                self._unreadable.append(self._gap(member, reason))
            else:
                yield self._named(start["arch"].decode(), content)


def _fat_binaries(content: mmap.mmap, span: range) -> Iterator[_FatBinary]:
    """Yields the fat binaries of any section. The magic number alone may be a constant of the program's code."""
    position = span.start
    while magic := _FAT_BINARY.search(content, position, span.stop - _FAT_HEADER.size - _IMAGE_HEADER.size + 8):
        start, position = magic.start(), magic.start() + _FAT_HEADER.size
        end = position + _FAT_HEADER.unpack_from(content, start)[0]
        kinds = set()
        while position < end and position + _IMAGE_HEADER.size <= span.stop:
            kind, version, header_size, size = _IMAGE_HEADER.unpack_from(content, position)
            if version != _IMAGE_VERSION or header_size < _IMAGE_HEADER.size:
                break
            kinds.add(kind)
            position += header_size + size
        is_whole = position == end <= span.stop
        position = min(position, span.stop) if is_whole else start + _FAT_HEADER.size
        if kinds:
            yield _FatBinary(range(start, position), frozenset(kinds if is_whole else ()))


def _end_of_module(content: mmap.mmap, position: int, limit: int) -> int | None:
    """Returns where a module's last body ends, if it has one. Not every language ends its strings with a NUL."""
    depth, end = 0, None
    for token in _BRACE_OR_END.finditer(content, position, limit):
        if token["mark"] == b"{":
            depth += 1
        elif token["mark"] == b"}":
            depth -= 1
            if depth <= 0 and (trailer := _AFTER_A_BODY.match(content, token.end(), limit)):
                end = trailer.end()
                if not _DIRECTIVE.match(content, end, limit):
                    return end
        elif token["mark"]:
            return token.start() if depth > 0 else end
    return limit if depth > 0 else end


def _ptx_sections(listing: Iterable[bytes]) -> Iterator[tuple[str, str, bytes]]:
    """Yields the architecture, ptxas's options and the text of each module in cuobjdump's listing.

    A section is a heading, lines of properties and the content. No PTX begins with a letter.
    """
    section: list[bytes] = []
    for line in itertools.chain(listing, [b"Fatbin end code:"]):
        if _HEADING.fullmatch(line.rstrip()):
            if header := _PTX_HEADER.match(text := b"".join(section)):
                options = b" ".join(_PTXAS_OPTIONS.findall(header[0])).decode(errors="replace")
                yield header["arch"].decode(), options, text[header.end() :]
            elif text.startswith(b"Fatbin ptx"):
                yield "unknown", "", text  # the parser refuses it, which is better than passing it over
            section = []
        section.append(line)


def _provenance(arch: str, options: str, cubins: Iterable[Provenance]) -> Provenance:
    """Takes every cubin of the same fat binary that can have been made from PTX for this architecture."""
    target = Architecture.named(arch) or Architecture(0)

    def is_from_it(name: str) -> bool:
        return (made_for := Architecture.named(name)) is not None and made_for.has_features_of(target)

    own = [cubin for cubin in cubins if cubin.release and any(map(is_from_it, cubin.archs))]
    flags = PtxasFlags.recorded(options)
    if not own:
        return Provenance(flags=flags)
    archs = tuple(dict.fromkeys(name for cubin in own for name in cubin.archs))
    return Provenance(own[0].release, archs, flags if own[0].flags == PtxasFlags() else own[0].flags)


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    others = len(distinct) - _NAMES_SHOWN
    return ", ".join(distinct[:_NAMES_SHOWN]) + (f" and {counted(others, 'other')}" if others > 0 else "")
