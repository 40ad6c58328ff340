"""Has nvdisasm spell the instructions of a cubin, and reads its listing."""

import re
import subprocess
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ptxrw.budget import Budget
from ptxrw.cache import Store, key_of
from ptxrw.children import run_child
from ptxrw.errors import InputError
from ptxrw.toolchain.discovery import require_nvdisasm

INSTRUCTION_SIZE = 16

_OPTIONS = ("--print-code", "--no-dataflow", "--print-line-info-ptx")
_SECTION = re.compile(r"\s*\.section\s+([^,]+),.*")
_LABEL = re.compile(r"(\S+):")
_PTX_LINE = re.compile(r'\s*//## File "[^"]*", line (\d+).*')
_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+((?:@(\S+)\s+)?([^\s;]+)\s*(.*?))\s*(?:\(\*.*\*\))?\s*;?\s*")


class MachineInstruction(NamedTuple):
    offset: int  # in its section
    text: str
    guard: str | None
    mnemonic: str
    operands: str
    line: int  # in the listing
    ptx_line: int | None  # known if ptxas had `-lineinfo`


@dataclass
class CodeSection:
    instructions: list[MachineInstruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)  # their offsets


class Listing(NamedTuple):
    lines: list[str]  # as `nvdisasm -c` prints them
    sections: dict[str, CodeSection]


def disassemble(image: bytes, path: str, cache: Store | None = None, budget: Budget | None = None) -> Listing:
    """Takes the listing from the first nvdisasm that can read the cubin. `path` only names it in an error."""
    complaints = []
    for program in require_nvdisasm():
        status = program.stat()
        key = key_of(str(program), f"{status.st_size} {status.st_mtime_ns}", *_OPTIONS, image)
        if cache and (kept := cache.get(key)):
            return parse_listing(zlib.decompress(kept).decode())
        finished = _run(program, image, budget)
        if finished.returncode == 0:
            if cache:
                cache.put(key, zlib.compress(finished.stdout.encode(), 1))
            return parse_listing(finished.stdout)
        complaints.append(" ".join(finished.stderr.split()) or f"it ended with status {finished.returncode}")
    raise InputError(path, f"is a cubin that nvdisasm cannot read: {complaints[0]}")


def _run(program: Path, image: bytes, budget: Budget | None) -> subprocess.CompletedProcess[str]:
    with TemporaryDirectory(prefix="ptxrw-") as folder:
        Path(folder, "input.cubin").write_bytes(image)
        command = [str(program), *_OPTIONS, "input.cubin"]
        return run_child(command, scratch=folder, budget=budget, cwd=folder, stderr=subprocess.PIPE)


def parse_listing(text: str) -> Listing:
    listing, section, ptx_line = Listing([], {}), CodeSection(), None
    for line in text.splitlines():
        if match := _PTX_LINE.fullmatch(line):
            ptx_line = int(match[1])
            continue
        listing.lines.append(line)
        if match := _INSTRUCTION.fullmatch(line):
            offset, spelt = int(match[1], 16), match[2].replace(".reuse", "").rstrip()
            instruction = MachineInstruction(offset, spelt, match[3], match[4], match[5], len(listing.lines), ptx_line)
            section.instructions.append(instruction)
        elif match := _LABEL.fullmatch(line):
            section.labels[match[1]] = INSTRUCTION_SIZE * len(section.instructions)
        elif match := _SECTION.fullmatch(line):
            section, ptx_line = listing.sections.setdefault(match[1], CodeSection()), None
    return listing
