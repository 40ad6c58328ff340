"""Compiles other inputs to PTX: CUDA with nvcc, and Triton IR with Triton."""

import codecs
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ptxrw.children import run_child
from ptxrw.errors import InputError, UnavailableError, UsageError
from ptxrw.files import read_bytes
from ptxrw.syntax.source import Source
from ptxrw.toolchain import require_program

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


def compile_cuda(path: Path, target: str | None, flags: Sequence[str]) -> Source:
    """The PTX of a `.cu` file, with the line information that leads findings back to it."""
    nvcc = program_for("nvcc", path)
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


def program_for(name: str, needed_for: Path) -> str:
    """Returns the path of a program of the toolkit, whose absence is reported as a fault of the input."""
    try:
        return str(require_program(name))
    except UnavailableError as error:
        raise InputError(str(needed_for), f"is not PTX text, and {error}", 1) from error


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
