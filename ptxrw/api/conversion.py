"""Gets PTX from other inputs: from a binary with cuobjdump, from CUDA with nvcc, and from Triton IR with Triton."""

import codecs
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from ptxrw.children import run_child
from ptxrw.errors import InputError, UnavailableError, UsageError
from ptxrw.files import read_bytes
from ptxrw.syntax.source import Source
from ptxrw.toolchain import require_program

_HEADING = re.compile(rb"Fatbin \w+ code:|member .*:")
_PTX_HEADER = re.compile(rb"Fatbin ptx code:\n=+\narch = (?P<arch>\w+)\n(?:[A-Za-z].*\n)*+")
_NVCC_ERROR = re.compile(r"^(?:(?P<file>.+?)[(:](?P<line>\d+)[):\d]* )?.*?(?:error|fatal)[^:\n]*: *(?P<cause>.*)", re.M)
MAX_TTIR_BYTES = 64 * 2**20
# Triton aborts its process on some inputs and prints its diagnostics from C++, so it gets a process of its own.
_TRITON_SCRIPT = """
import sys, triton
from triton.backends.compiler import GPUTarget

compiled = triton.compile("input.ttir", target=GPUTarget("cuda", int(sys.argv[1]), 32))
with open("output.ptx", "w", encoding="utf-8") as output:
    output.write(compiled.asm["ptx"])
"""
_TRITON_ERROR = re.compile(
    r'^(?:.*input\.ttir"?:(?P<line>\d+):(?P<column>\d+))?.*?\berror: (?P<cause>.*)', re.MULTILINE
)


def extract_ptx(binary: Path) -> Iterator[Source]:
    """The modules in a library, object, program or fat binary, named as in `libk.so#2.sm_90.ptx`."""
    count = 0
    with TemporaryFile() as listing:  # a large library holds more PTX than memory does
        command = [_program("cuobjdump", binary), "--dump-ptx", "--all-fatbin", str(binary.absolute())]
        with TemporaryDirectory(prefix="ptxrw-") as folder:
            finished = run_child(command, scratch=folder, stdout=listing, stderr=subprocess.PIPE)
        listing.seek(0)
        for count, (arch, content) in enumerate(_ptx_sections(listing), 1):
            yield Source.from_bytes(f"{binary}#{count}.{arch}.ptx", content)
    stderr = finished.stderr
    if finished.returncode != 0 and "does not contain device code" not in stderr:
        cause = stderr.partition(":")[2].strip() or f"exit status {finished.returncode}"
        raise InputError(str(binary), f"cuobjdump cannot read this binary file: {cause}", 1)
    if count == 0:
        raise InputError(str(binary), "is a binary file with no PTX in it; nvcc keeps PTX with `-code=compute_NN`", 1)


def compile_cuda(path: Path, target: str | None, flags: Sequence[str]) -> Source:
    """The PTX of a `.cu` file, with the line information that leads findings back to it."""
    nvcc = _program("nvcc", path)
    arch = [f"-arch={target}"] if target else []
    with TemporaryDirectory(prefix="ptxrw-") as folder:
        output = Path(folder, "module.ptx")
        command = [nvcc, "-ptx", "-lineinfo", *arch, *flags, "-o", str(output), _plain_name(path, folder)]
        finished = run_child(command, scratch=folder)
        if finished.returncode == 0 and output.exists():
            return Source.from_bytes(f"{path}#ptx", output.read_bytes())
    if not (error := _NVCC_ERROR.search(finished.stdout)):
        raise InputError(str(path), f"nvcc made no PTX of it (exit status {finished.returncode})")
    if error["file"] and Path(error["file"]) == path.absolute():
        raise InputError(str(path), f"nvcc: {error['cause']}", int(error["line"]))
    raise InputError(str(path), f"nvcc: {error[0]}")


def _plain_name(path: Path, folder: str) -> str:
    """A file that includes `path`, because nvcc hands the name of its input to a shell."""
    if re.search(r'["\n]', str(path.absolute())):
        raise InputError(str(path), "nvcc cannot take a path with a double quote or a line break in it")
    including = Path(folder, "module.cu")
    including.write_bytes(b'#include "%s"\n' % bytes(path.absolute()))
    return str(including)


def _program(name: str, needed_for: Path) -> str:
    try:
        return str(require_program(name))
    except UnavailableError as error:
        raise InputError(str(needed_for), f"is not PTX text, and {error}", 1) from error


def _ptx_sections(listing: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """Each section of a listing is a heading, lines of properties and the content. No PTX begins with a letter."""
    section: list[bytes] = []
    for line in itertools.chain(listing, [b"Fatbin end code:"]):
        if _HEADING.fullmatch(line.rstrip()):
            if header := _PTX_HEADER.match(text := b"".join(section)):
                yield header["arch"].decode(), text[header.end() :]
            elif text.startswith(b"Fatbin ptx"):
                yield "unknown", text  # the parser refuses it, which is better than passing it over
            section = []
        section.append(line)


def lower_ttir(path: str | os.PathLike[str], target: str | None) -> Source:
    """The PTX that Triton makes of a `.ttir` file for a target such as `sm_90`, with its default options."""
    name = os.fspath(path)
    if target is None or not (capability := re.fullmatch("sm_([0-9]{2,3})[af]?", target)):
        raise UsageError(f"{name} needs a --target such as sm_90" + (f", not '{target}'" if target else ""))
    content = read_bytes(Path(path), MAX_TTIR_BYTES)
    if find_spec("triton") is None:
        raise UnavailableError(f"{name} needs Triton: run `pip install 'ptxrw[triton]'`")
    with TemporaryDirectory(prefix="ptxrw-") as folder:
        Path(folder, "input.ttir").write_bytes(content.removeprefix(codecs.BOM_UTF8))
        command = [sys.executable, "-c", _TRITON_SCRIPT, capability[1]]
        finished = run_child(command, scratch=folder, cwd=folder, stderr=subprocess.PIPE)
        if finished.returncode:
            raise _triton_error(name, finished.stderr)
        return Source.from_bytes(f"{name}.ptx", Path(folder, "output.ptx").read_bytes())


def _triton_error(name: str, log: str) -> InputError:
    if not (diagnostic := _TRITON_ERROR.search(log)):
        last_line = log.strip().rpartition("\n")[2]
        return InputError(name, f"Triton cannot compile it: {last_line or 'it ended without a message'}")
    line, column = (int(number) if number else None for number in diagnostic.group("line", "column"))
    return InputError(name, f"Triton cannot compile it: {diagnostic['cause']}", line, column)
