"""The CUDA toolkit's programs: finding them, and running ptxas."""

from ptxrw.toolchain.discovery import find_all_ptxas, find_ptxas, require_program, require_ptxas
from ptxrw.toolchain.ptxas import Assembly, AssemblyOutcome, Ptxas
from ptxrw.toolchain.release import Release

__all__ = [
    "Assembly",
    "AssemblyOutcome",
    "Ptxas",
    "Release",
    "find_all_ptxas",
    "find_ptxas",
    "require_program",
    "require_ptxas",
]
