"""An entry of Triton's cache: `k.ptx`, the `k.cubin` that Triton loads in its place, and their settings in `k.json`."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ptxrw.api.artefacts import BuiltSource, flags_for
from ptxrw.api.saved_calls import assembler_beside
from ptxrw.errors import InputError
from ptxrw.files import read_bytes, write_atomically
from ptxrw.syntax.source import Source
from ptxrw.toolchain import AssemblyOutcome
from ptxrw.toolchain.discovery import find_release
from ptxrw.toolchain.flags import PtxasFlags
from ptxrw.toolchain.provenance import Provenance

_MAX_SETTINGS_BYTES = 2**20
_FIRST_ACCELERATED_TARGET = 90
_FIRST_WITH_ALLOCATION_FLAG = (3, 6)


def with_cache_entry(source: Source) -> Source:
    """Adds how the module was assembled, if its file belongs to an entry of the cache or to a saved call."""
    path = Path(os.path.realpath(source.path))
    if path.suffix == ".ptx" and (assembler := assembler_beside(path)):
        return BuiltSource(source.path, source.text, assembler)
    match _json_in(path.with_suffix(".json")) if path.suffix == ".ptx" else None:
        case {"target": {"backend": "cuda", "arch": int(number)}, "hash": str(), **settings}:
            cubin = path.with_suffix(".cubin")
            return BuiltSource(source.path, source.text, triton_provenance(number, settings, _cubin_in(cubin)), cubin)
    return source


def triton_provenance(number: int, settings: dict[Any, Any], cubin: bytes) -> Provenance:
    """Combines the two records. An older cubin holds no flags, and no cubin holds the undocumented ones."""
    from ptxrw.toolchain.cubins import provenance_of_cubin  # slow to import

    built = provenance_of_cubin(cubin)
    words = ["-lineinfo", *built.flags.words, str(settings.get("ptx_options") or "")]
    if built.flags.level is not None:
        words.append(f"-O{built.flags.level}")
    if settings.get("enable_fp_fusion") is False:
        words.append("-fmad=false")
    version = re.findall("[0-9]{1,4}", str(settings.get("triton_version")))
    if tuple(map(int, version)) >= _FIRST_WITH_ALLOCATION_FLAG:
        words.append("-regAllocOptLevel=2")
    arch = f"sm_{number}{'a' if number >= _FIRST_ACCELERATED_TARGET else ''}"
    return Provenance(built.release, built.archs or (arch,), PtxasFlags.recorded(" ".join(words)))


def update_cached_cubin(original: Source, fixed: Source, ptxas: str | None = None) -> None:
    """Assembles a fixed module into the cubin that Triton loads for it. Does nothing for a module of no cache.

    Raises `InputError`, and writes nothing, unless the ptxas and the flags reproduce the cached machine code.
    """
    if not isinstance(original, BuiltSource) or (cubin := original.cached_cubin) is None:
        return
    from ptxrw.toolchain.cubins import machine_code

    def refusal(cause: str) -> InputError:
        advice = "build under `ptxrw exec`, which fixes the module as Triton assembles it"
        return InputError(original.path, f"is left as it is, since Triton loads {cubin.name}, and {cause}; {advice}")

    built = original.provenance
    if built.release is None or cubin.is_symlink() or not _is_loaded_from_here(cubin):
        raise refusal("this folder does not hold the cubin that its entry names")
    if (assembler := find_release(built.release, ptxas)) is None:
        raise refusal(f"ptxas {built.release}, which made that, was not found")
    flags = flags_for(original, assembler)
    level = flags.effective_level
    old, new = (assembler.assemble(each.text, built.archs[0], level, options=flags.words) for each in (original, fixed))
    if new.outcome is not AssemblyOutcome.ASSEMBLED:
        raise refusal(f"{assembler} fails on the fixed module ({new.cause})")
    # A cubin that `exec` has built holds the fixed code already.
    if not (cached := machine_code(_cubin_in(cubin))) or cached not in map(machine_code, (old.cubin, new.cubin)):
        raise refusal("the flags that made that are not known")
    write_atomically(cubin, new.cubin)


def _is_loaded_from_here(cubin: Path) -> bool:
    """Triton finds an entry's files by absolute paths, so that a copy of a cache leads back to the original."""
    match _json_in(cubin.with_name(f"__grp__{cubin.stem}.json")):
        case {"child_paths": {cubin.name: str(path)}}:
            with suppress(OSError, ValueError):
                return cubin.samefile(path)
    return False


def _json_in(path: Path) -> Any:
    with suppress(InputError, ValueError, RecursionError):
        return json.loads(read_bytes(path, _MAX_SETTINGS_BYTES)) if os.path.isfile(path) else None  # noqa: PTH113
    return None


def _cubin_in(path: Path) -> bytes:
    from ptxrw.toolchain.cubins import MAX_CUBIN_BYTES

    with suppress(InputError):
        return read_bytes(path, MAX_CUBIN_BYTES) if os.path.isfile(path) else b""  # noqa: PTH113 - Path's can raise
    return b""
