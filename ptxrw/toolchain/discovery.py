"""Finds the toolkit's programs. `lint` does this on every run, so it only looks at files and stops at the first hit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ptxrw.errors import UnavailableError
from ptxrw.programs import installed, named_ptxas
from ptxrw.toolchain.ptxas import Ptxas
from ptxrw.toolchain.release import Release

_WHEELS = {
    "ptxas": "nvidia-cuda-nvcc",
    "nvcc": "nvidia-cuda-nvcc",
    "cuobjdump": "nvidia-cuda-cuobjdump",
    "nvdisasm": "nvidia-cuda-nvdisasm",
}


def find_ptxas(named: str | os.PathLike[str] | None = None) -> Ptxas | None:
    """The ptxas that is named, here or by `PTXRW_PTXAS`; else the first on PATH, in the toolkit or in a wheel."""
    if named is not None:
        return Ptxas(Path(named_ptxas(named, "--ptxas")))
    if from_environment := os.environ.get("PTXRW_PTXAS"):
        return Ptxas(Path(named_ptxas(from_environment, "PTXRW_PTXAS")))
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


def find_release(release: Release, named: str | os.PathLike[str] | None = None) -> Ptxas | None:
    """A ptxas of this release, if the machine has one. Triton keeps its newer ptxas under another name."""
    candidates = chain([find_ptxas(named)], map(Ptxas, _installed("ptxas")), map(Ptxas, _installed("ptxas-blackwell")))
    return next((ptxas for ptxas in candidates if ptxas and _is_release(ptxas, release)), None)


def _is_release(ptxas: Ptxas, release: Release) -> bool:
    """Returns whether a ptxas is of this release. One with no build number stands for any of its builds."""
    try:
        return ptxas.release == release if release.build else ptxas.release.series == release.series
    except UnavailableError:
        return False


def require_program(name: str) -> Path:
    """The path of `nvcc`, `cuobjdump` or `ptxas`."""
    for path in _installed(name):
        return path
    raise UnavailableError(f"{name} was not found; put it on PATH, set CUDA_HOME or run `pip install {_WHEELS[name]}`")


def require_nvdisasm() -> list[Path]:
    """Every nvdisasm on this machine. An old one may refuse a cubin that a newer one reads."""
    return list(dict.fromkeys(_installed("nvdisasm"))) or [require_program("nvdisasm")]


def _installed(name: str) -> Iterator[Path]:
    return map(Path, installed(name))
