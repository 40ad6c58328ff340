"""Reads from a cubin how it was made, and its machine code."""

import io
import re

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ptxrw.toolchain.flags import PtxasFlags
from ptxrw.toolchain.provenance import Provenance
from ptxrw.toolchain.release import Release

MAX_CUBIN_BYTES = 2**30

# Up to this version of the ABI a cubin has no note of its tool. Its header has the release, as in 129 for 12.9.
_LAST_ABI_WITHOUT_NOTE = 7
_TOOL_NOTE = ".note.nv.tkinfo"
_COMMAND_LINE = re.compile(r"[^\0]*-arch (sm_[0-9]{2,3}[af]?)\b[^\0]*")
_NUMBER_MASK, _ACCELERATED_FLAG = 0xFF, 0x800
_DAMAGE = (ELFError, ValueError, OverflowError, MemoryError)  # an offset or a size may be any number


def provenance_of_cubin(cubin: bytes) -> Provenance:
    """Returns what the cubin records, which is nothing if it is damaged."""
    try:
        elf = ELFFile(io.BytesIO(cubin))
        if elf["e_machine"] != "EM_CUDA":
            return Provenance()
        if elf["e_ident"]["EI_ABIVERSION"] <= _LAST_ABI_WITHOUT_NOTE:
            return _from_header(elf["e_version"], elf["e_flags"])
        note = elf.get_section_by_name(_TOOL_NOTE)
        text = _content(cubin, note["sh_offset"], note["sh_size"]).decode("ascii", "replace") if note else ""
    except _DAMAGE:
        return Provenance()
    command = next(filter(None, map(_COMMAND_LINE.match, text.split("\0"))), None)
    if command is None:
        return Provenance(Release.from_banner(text))
    return Provenance(Release.from_banner(text), (command[1],), PtxasFlags.recorded(command[0]))


def _from_header(version: int | str, flags: int) -> Provenance:
    release = Release(*divmod(version, 10)) if isinstance(version, int) else None
    return Provenance(release, (f"sm_{flags & _NUMBER_MASK}{'a' if flags & _ACCELERATED_FLAG else ''}",))


def machine_code(cubin: bytes) -> dict[str, bytes]:
    """Returns the instructions of each function. The rest of a cubin also depends on file names and flags."""
    try:
        sections = ELFFile(io.BytesIO(cubin)).iter_sections()
        code = (each for each in sections if each.name.startswith(".text."))
        return {each.name: _content(cubin, each["sh_offset"], each["sh_size"]) for each in code}
    except _DAMAGE:
        return {}


def _content(cubin: bytes, offset: int, size: int) -> bytes:
    """Returns a section's bytes as they lie in the file, so that a false size allocates nothing."""
    return cubin[offset : offset + size]
