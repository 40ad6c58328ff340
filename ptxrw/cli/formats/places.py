"""Where a finding lies in the kernel's own source, as seen from this machine."""

import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ptxrw.errors import InputError
from ptxrw.files import read_bytes
from ptxrw.findings import Finding

_MAX_ORIGIN_BYTES = 16 * 2**20
_MAX_PATH_LENGTH = 4096
_LEAST_SHARED_PARTS = 2  # a bare name such as `kernel.py` could be any file


class ReportedLocation(NamedTuple):
    path: str  # from the working folder, if it lies under it
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"


def in_ptx(finding: Finding) -> ReportedLocation:
    return ReportedLocation(shortened(finding.path), finding.line, finding.column)


def in_source(finding: Finding) -> ReportedLocation | None:
    if (origin := finding.origin) is None:
        return None
    return ReportedLocation(
        shortened(_located(origin.path, Path(finding.path).parent)), origin.line, max(origin.column, 1)
    )


def text_at(place: ReportedLocation) -> str | None:
    lines = _lines_of(place.path)
    return lines[place.line - 1].decode("utf-8-sig", "replace").strip() if 0 < place.line <= len(lines) else None


def shortened(path: str) -> str:
    here, given = Path.cwd(), Path(path)
    return str(given.relative_to(here)) if given.is_relative_to(here) else path


def _located(path: str, module_folder: Path) -> str:
    """A build may have run in another folder or on another machine, so the end of its path is tried here too."""
    parts = PurePosixPath(path[:_MAX_PATH_LENGTH].replace("\\", "/").lstrip("/")).parts
    endings = ("/".join(parts[start:]) for start in range(len(parts) - _LEAST_SHARED_PARTS + 1))
    return next(filter(os.path.isfile, (path, str(module_folder / path), *endings)), path)


def _lines_of(path: str) -> list[bytes]:
    try:
        # Only a regular file: reading a pipe or a device could wait for ever.
        return read_bytes(Path(path), _MAX_ORIGIN_BYTES).split(b"\n") if os.path.isfile(path) else []  # noqa: PTH113
    except InputError:
        return []
