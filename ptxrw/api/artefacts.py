"""Modules that come out of a build, and the assembler that they call for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ptxrw.errors import UsageError
from ptxrw.syntax.source import Source
from ptxrw.toolchain import Ptxas, find_ptxas
from ptxrw.toolchain.discovery import find_release
from ptxrw.toolchain.flags import PtxasFlags
from ptxrw.toolchain.provenance import Provenance


@dataclass(frozen=True)
class BuiltSource(Source):
    """A module from a binary or from Triton's cache, with what that tells of how it was assembled."""

    provenance: Provenance
    cached_cubin: Path | None = None  # the file that Triton loads in place of this text


def provenance_of(source: Source) -> Provenance:
    return source.provenance if isinstance(source, BuiltSource) else Provenance()


def ptxas_for(source: Source, named: str | os.PathLike[str] | None = None) -> Ptxas | None:
    """Returns the ptxas that is named, or else one of the release that built the module, or else the one found."""
    release = provenance_of(source).release
    return (find_release(release) if release and named is None else None) or find_ptxas(named)


def flags_for(source: Source, ptxas: Ptxas | None, options: Sequence[str] = (), level: int | None = None) -> PtxasFlags:
    """Returns the user's options and level, or else those that built the module. The driver takes only a level."""
    if options:
        flags = PtxasFlags.given(options)
        if ptxas is None and flags.words:
            raise UsageError("--ptxas-option needs a ptxas, and not the driver's JIT")
    else:
        built = provenance_of(source).flags
        flags = replace(built, words=built.known_to(ptxas.release) if ptxas and built.words else ())
    return flags if level is None else replace(flags, level=level)
