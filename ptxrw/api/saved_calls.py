"""The files beside a kernel's code: `k.json` is its launch, and `k.assembler.json` says how it was assembled."""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ptxrw.errors import InputError, UsageError
from ptxrw.files import read_bytes
from ptxrw.toolchain.flags import PtxasFlags
from ptxrw.toolchain.provenance import Provenance
from ptxrw.toolchain.release import Release, checked_arch

if TYPE_CHECKING:
    from ptxrw.launch import Launch

LAUNCH_SUFFIX, ASSEMBLER_SUFFIX = ".json", ".assembler.json"
_MAX_ASSEMBLER_BYTES = 2**16


def assembler_document(built: Provenance) -> dict[str, object]:
    level = [] if built.flags.level is None else [f"-O{built.flags.level}"]
    release = built.release and str(built.release)
    return {"ptxas": release, "archs": ",".join(built.archs), "options": " ".join([*level, *built.flags.words])}


def assembler_beside(code: Path) -> Provenance | None:
    """Only harmless options are taken, since the file may have come with a pull request."""
    if not os.path.isfile(path := code.with_suffix(ASSEMBLER_SUFFIX)):  # noqa: PTH113 - Path.is_file can raise
        return None
    with suppress(ValueError, RecursionError, UsageError):
        match json.loads(read_bytes(path, _MAX_ASSEMBLER_BYTES)):
            case {"ptxas": str() | None as release, "archs": str(archs), "options": str(options)}:
                names = tuple(checked_arch(archs).split(",")) if archs else ()
                return Provenance(Release.parse(release) if release else None, names, PtxasFlags.recorded(options))
    raise InputError(str(path), 'is not of the form {"ptxas": "12.9", "archs": "sm_90a", "options": "-lineinfo"}')


def cubins_of_calls(names: Collection[str]) -> set[str]:
    """Returns, of a folder's files, the cubins that `Call.save` has written without PTX."""
    stems = (name.removesuffix(ASSEMBLER_SUFFIX) for name in names if name.endswith(ASSEMBLER_SUFFIX))
    present = set(names)
    return {f"{stem}.cubin" for stem in stems if f"{stem}.ptx" not in present} & present


def launch_beside(code: Path) -> Launch | None:
    """Triton's cache and other tools keep JSON of their own there, which has no grid and no arguments."""
    from ptxrw.launch.nodes import read_json
    from ptxrw.launch.reading import load_launch

    if not os.path.isfile(path := code.with_suffix(LAUNCH_SUFFIX)):  # noqa: PTH113
        return None
    content = read_json(path).content
    return load_launch(path) if isinstance(content, dict) and content.keys() & {"grid", "args"} else None
