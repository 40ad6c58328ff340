"""Lowers Triton's IR to PTX through Triton itself, which needs no GPU for that."""

import codecs
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ptxrw.errors import InputError, UnavailableError, UsageError
from ptxrw.files import read_bytes
from ptxrw.syntax.source import Source

MAX_TTIR_BYTES = 64 * 2**20

# Triton aborts its process on some inputs and prints its diagnostics from C++, so it gets a process of its own.
_COMPILER = """
import sys, triton
from triton.backends.compiler import GPUTarget

compiled = triton.compile("input.ttir", target=GPUTarget("cuda", int(sys.argv[1]), 32))
with open("output.ptx", "w", encoding="utf-8") as output:
    output.write(compiled.asm["ptx"])
"""
_DIAGNOSTIC = re.compile(r'^(?:.*input\.ttir"?:(?P<line>\d+):(?P<column>\d+))?.*?\berror: (?P<cause>.*)', re.MULTILINE)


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
        command = [sys.executable, "-c", _COMPILER, capability[1]]
        finished = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
        if finished.returncode:
            raise _refusal(name, finished.stderr)
        return Source.from_bytes(f"{name}.ptx", Path(folder, "output.ptx").read_bytes())


def _refusal(name: str, log: str) -> InputError:
    if not (diagnostic := _DIAGNOSTIC.search(log)):
        last_line = log.strip().rpartition("\n")[2]
        return InputError(name, f"Triton cannot compile it: {last_line or 'it ended without a message'}")
    line, column = (int(number) if number else None for number in diagnostic.group("line", "column"))
    return InputError(name, f"Triton cannot compile it: {diagnostic['cause']}", line, column)
