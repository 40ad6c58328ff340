"""Finds the toolkit's programs. `lint` does this on every run, so it only looks at files and stops at the first hit."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ptxrw.errors import UnavailableError, UsageError
from ptxrw.toolchain.ptxas import Ptxas
from ptxrw.toolchain.release import Release

WRAPPER_NAME = "ptxrw-ptxas"
_WRAPPER_SCRIPT = re.compile(rb"#!.*(ptxrw-ptxas|(from|import|-m) ptxrw\b)", re.DOTALL)
_USUAL_TOOLKIT = "/usr/local/cuda"
_WHEEL_FOLDERS = ("nvidia/cu[0-9]*/bin", "nvidia/cuda_nvcc/bin", "triton/backends/nvidia/bin")
_WHEELS = {"ptxas": "nvidia-cuda-nvcc", "nvcc": "nvidia-cuda-nvcc", "cuobjdump": "nvidia-cuda-cuobjdump"}


def find_ptxas(named: str | os.PathLike[str] | None = None) -> Ptxas | None:
    """The ptxas that is named, here or by `PTXRW_PTXAS`; else the first on PATH, in the toolkit or in a wheel."""
    if named is not None:
        return _named_ptxas(named, "--ptxas")
    if from_environment := os.environ.get("PTXRW_PTXAS"):
        return _named_ptxas(from_environment, "PTXRW_PTXAS")
    return next(map(Ptxas, _installed("ptxas")), None)


def require_ptxas(named: str | os.PathLike[str] | None = None) -> Ptxas:
    return find_ptxas(named) or Ptxas(require_program("ptxas"))


def find_all_ptxas() -> list[Ptxas]:
    """One working ptxas of each release on this machine, that of `find_ptxas` first."""
    by_release: dict[Release, Ptxas] = {}
    for ptxas in filter(None, [find_ptxas(), *map(Ptxas, _installed("ptxas"))]):
        with suppress(UnavailableError):
            by_release.setdefault(ptxas.release, ptxas)
    return list(by_release.values())


def require_program(name: str) -> Path:
    """The path of `nvcc`, `cuobjdump` or `ptxas`."""
    for path in _installed(name):
        return path
    raise UnavailableError(f"{name} was not found; put it on PATH, set CUDA_HOME or run `pip install {_WHEELS[name]}`")


def _named_ptxas(named: str | os.PathLike[str], setting: str) -> Ptxas:
    if (found := shutil.which(os.fspath(named))) is None:
        raise UsageError(f"{setting}: {named} is not a program")
    if _is_wrapper(path := Path(found).absolute()):
        raise UsageError(f"{setting}: {named} is ptxrw's own wrapper; name the real ptxas")
    return Ptxas(path)


def _installed(name: str) -> Iterator[Path]:
    for folder in _folders():
        if (found := shutil.which(name, path=folder)) and not _is_wrapper(Path(found)):
            yield Path(found).absolute()


def _folders() -> Iterator[Path]:
    yield from (Path(folder) for folder in os.get_exec_path() if folder)
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), _USUAL_TOOLKIT)
    yield from (Path(toolkit, "bin") for toolkit in toolkits if toolkit)
    for pattern in _WHEEL_FOLDERS:
        for packages in filter(None, sys.path):
            yield from sorted(Path(packages).glob(pattern), reverse=True)


def _is_wrapper(path: Path) -> bool:
    """Whether this is `ptxrw-ptxas`, a link to it or a script that starts it. Running it to ask would recurse."""
    if path.resolve().stem == WRAPPER_NAME:
        return True
    with suppress(OSError), path.open("rb") as program:
        return _WRAPPER_SCRIPT.match(program.read(4096)) is not None
    return False
