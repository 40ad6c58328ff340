"""Reading and writing users' files, so that a failure names the file and loses nothing."""

import os
import signal
import stat
from pathlib import Path
from typing import BinaryIO

from ptxrw.errors import InputError
from ptxrw.project import HOW_TO_TRUST, is_escaping_link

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
    """Leaves either the old file or the whole new one. Links, owner and permissions stay."""
    if is_escaping_link(path):
        raise InputError(str(path), f"is a link that leads out of the project, and is not written; {HOW_TO_TRUST}")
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
        with draft.open("xb") as file:
            can_stand_in = not target.exists() or _take_identity(file.fileno(), target.stat())
            file.write(content)
        if can_stand_in:
            draft.replace(target)
        else:
            draft.unlink()  # it has shown that there is room
            _overwrite(target, content)
    finally:
        draft.unlink(missing_ok=True)


def _take_identity(draft: int, original: os.stat_result) -> bool:
    """Gives the draft the original's owner and permissions. Returns whether a rename then loses nothing."""
    os.fchmod(draft, stat.S_IMODE(original.st_mode))
    own = os.fstat(draft)
    try:
        if (own.st_uid, own.st_gid) != (original.st_uid, original.st_gid):
            os.fchown(draft, original.st_uid, original.st_gid)
    except OSError:
        return False
    return original.st_nlink == 1


def _overwrite(target: Path, content: bytes) -> None:
    """Writes into the file itself. Signals wait meanwhile, and a failure puts the old content back."""
    old = target.read_bytes()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        _write_over(target, content)
    except BaseException:
        _write_over(target, old)
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _write_over(target: Path, content: bytes) -> None:
    with target.open("r+b") as file:
        file.write(content)
        file.truncate()
