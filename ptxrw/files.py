"""Reading and writing users' files, so that a failure names the file and loses nothing."""

import os
import shutil
import stat
from pathlib import Path
from typing import BinaryIO

from ptxrw.errors import InputError

_CHUNK_BYTES = 2**20


def read_bytes(path: Path, limit: int) -> bytes:
    """The content of a file, which is refused if it has more than `limit` bytes."""
    try:
        with path.open("rb") as file:
            # A pipe or a device has no size to ask for, so the read is bounded as well.
            too_large = os.fstat(file.fileno()).st_size > limit or len(content := read_at_most(file, limit + 1)) > limit
    except OSError as error:
        raise InputError(str(path), f"cannot be read: {error.strerror}") from error
    if too_large:
        raise InputError(str(path), f"is larger than the limit of {limit // 2**20} MiB")
    return content


def read_at_most(file: BinaryIO, count: int) -> bytes:
    """As `file.read(count)`, which reserves all `count` bytes however few there are."""
    chunks = []
    while count and (chunk := file.read(min(count, _CHUNK_BYTES))):
        chunks.append(chunk)
        count -= len(chunk)
    return b"".join(chunks)


def write_atomically(path: Path, content: bytes) -> None:
    """Leaves either the old file or the whole new one. Links and permissions stay."""
    try:
        if _is_special(path):
            path.write_bytes(content)  # a device or a pipe must not be replaced
        else:
            _replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise InputError(str(path), f"cannot be written: {error.strerror}") from error


def _is_special(path: Path) -> bool:
    """Whether something other than a plain file is there."""
    try:
        return not stat.S_ISREG(path.stat().st_mode)
    except FileNotFoundError:
        return False


def _replace(target: Path, content: bytes) -> None:
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
