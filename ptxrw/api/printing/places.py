"""Where a finding lies in the kernel's own source, as seen from this machine."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ptxrw.errors import InputError
from ptxrw.files import read_bytes
from ptxrw.findings import Citation, Finding, Origin
from ptxrw.project import path_within, project_of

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


def in_source(subject: Finding | Citation) -> ReportedLocation | None:
    return None if subject.origin is None else located(subject.origin, subject.path)


def located(origin: Origin, module: str) -> ReportedLocation:
    return ReportedLocation(shortened(_located(origin.path, Path(module).parent)), origin.line, max(origin.column, 1))


def other_frames(subject: Finding | Citation) -> Iterator[tuple[str, ReportedLocation]]:
    """Yields the frames that are inlined at the source line and then those that call it, each with that relation."""
    if subject.origin is not None and subject.origin in subject.frames:
        at = len(subject.frames) - subject.frames[::-1].index(subject.origin)
        yield from (("inlined from", located(each, subject.path)) for each in subject.frames[at:])
        yield from (("called from", located(each, subject.path)) for each in subject.frames[: at - 1][::-1])


def other_sources(finding: Finding) -> Iterator[tuple[str, ReportedLocation]]:
    """Yields the other source lines that take part in a finding, each with its role."""
    yield from other_frames(finding)
    seen = {(finding.origin.path, finding.origin.line)} if finding.origin else set()
    for related in finding.related:
        if (origin := related.origin) is not None and (origin.path, origin.line) not in seen:
            seen.add((origin.path, origin.line))
            yield f"line {related.line} of the PTX is from", located(origin, finding.path)


def text_at(place: ReportedLocation, module: str) -> str | None:
    lines = _lines_of(place.path) if _may_show(place.path, Path(module).parent) else []
    return lines[place.line - 1].decode("utf-8-sig", "replace").strip() if 0 < place.line <= len(lines) else None


def shortened(path: str) -> str:
    here, given = Path.cwd(), Path(path)
    return str(given.relative_to(here)) if given.is_relative_to(here) else path


def _located(path: str, module_folder: Path) -> str:
    """A build may have run in another folder or on another machine, so the end of its path is tried here too."""
    parts = PurePosixPath(path[:_MAX_PATH_LENGTH].replace("\\", "/").lstrip("/")).parts
    endings = ("/".join(parts[start:]) for start in range(len(parts) - _LEAST_SHARED_PARTS + 1))
    return next((each for each in (path, str(module_folder / path), *endings) if _may_show(each, module_folder)), path)


def _may_show(path: str, module_folder: Path) -> bool:
    """PTX can name any file, so only those beside it or in the project are shown, and none that is hidden.

    Only a regular file will do: reading a pipe or a device could wait for ever.
    """
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file can raise
        return False
    real = Path(path).resolve()
    is_beside = real.parent == module_folder.resolve()
    names = path_within(real, project_of()) or ([real.name] if is_beside else None)
    return names is not None and not any(name.startswith(".") for name in names)


def _lines_of(path: str) -> list[bytes]:
    try:
        return read_bytes(Path(path), _MAX_ORIGIN_BYTES).split(b"\n")
    except InputError:
        return []
