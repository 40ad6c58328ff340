"""Bytes kept on disk under a key. Whatever goes wrong with the disk or an entry is only a miss.

The ptxas wrapper reads this on every call, so it imports next to nothing: not even `pathlib` or `hashlib`.
"""

import os
import sys
from _blake2 import blake2b

from ptxrw.version import __version__

SIZE_LIMIT = 256 * 2**20
PLUG_IN_GROUP = "ptxrw.passes"

_SHARDS = 16  # one for each first digit of a key, so that a write looks through a small folder only
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_DIGEST_BYTES = 20


def key_of(*parts: bytes | str) -> str:
    """A key that depends on every part, and on where one ends and the next begins."""
    digest = blake2b(digest_size=_DIGEST_BYTES)
    for part in parts:
        content = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        digest.update(len(content).to_bytes(8))
        digest.update(content)
    return digest.hexdigest()


def code_key() -> str:
    """Changes with the version, with a new install, with any edit of a checkout or a pass, and with other packages."""
    package = os.path.dirname(__file__)
    parts = [__version__, sys.version]
    if os.path.isdir(passes := os.path.join(package, "passes")):  # installed, and every install writes this file anew
        parts += [_stamp(__file__), *_stamps(passes)]
    else:  # a checkout, where the passes lie beside the package
        parts += [*_stamps(package), *_stamps(os.path.join(os.path.dirname(package), "passes"))]
    for distribution in _distributions():
        parts.append(distribution.name)
        for module in _plug_in_modules(distribution.path):
            parts += _module_stamps(module)
    return key_of(*parts)


class Store:
    """A folder of entries that any number of processes may share. The least recently used ones make room."""

    def __init__(self, folder: str | os.PathLike[str] | None = None, size_limit: int = SIZE_LIMIT) -> None:
        self.folder = os.fspath(folder or _default_folder())
        self._shard_limit = size_limit // _SHARDS

    def get(self, key: str) -> bytes | None:
        path = os.path.join(self._shard(key), key)
        try:
            with open(path, "rb") as entry:
                seal, content = entry.read(2 * _DIGEST_BYTES), entry.read(self._shard_limit)
        except OSError:
            return None
        if seal != key_of(key, content).encode():
            return None
        try:
            os.utime(path)
        except OSError:
            pass  # a read-only cache still serves
        return content

    def put(self, key: str, content: bytes) -> None:
        if len(content) + _BLOCK_BYTES > self._shard_limit:
            return
        shard = self._shard(key)
        draft = os.path.join(shard, f"draft-{os.urandom(8).hex()}")
        try:
            os.makedirs(shard, exist_ok=True)
            with open(draft, "wb") as entry:
                entry.write(key_of(key, content).encode() + content)
            os.replace(draft, os.path.join(shard, key))
            self._trim(shard)
        except OSError:
            pass  # a draft that stays behind is trimmed like an entry

    def _shard(self, key: str) -> str:
        return os.path.join(self.folder, f"entries-{key[0]}")

    def _trim(self, shard: str) -> None:
        room = self._shard_limit
        for entry in sorted(_entries(shard), key=lambda each: each.stat().st_mtime_ns, reverse=True):
            room -= max(entry.stat().st_size, _BLOCK_BYTES)
            if room < 0:
                os.unlink(entry.path)


def _default_folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("PTXRW_CACHE_DIR") or os.path.join(caches, "ptxrw")


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _stamps(folder: str) -> list[str]:
    """The name, size and time of change of all code under a folder, which is how Python judges its own bytecode."""
    stamps = []
    for entry in _entries(folder):
        if entry.name.endswith((".py", ".rules")):
            stamps.append(_stamp(entry.path))
        elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
            stamps += _stamps(entry.path)
    return stamps


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return path
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def _distributions() -> list[os.DirEntry[str]]:
    entries = (entry for folder in sys.path if folder for entry in _entries(folder))
    return [entry for entry in entries if entry.name.endswith((".dist-info", ".egg-info"))]


def _plug_in_modules(distribution: str) -> list[str]:
    """The top-level modules behind a distribution's plug-ins. `importlib.metadata` takes too long to import."""
    try:
        with open(os.path.join(distribution, "entry_points.txt"), encoding="utf-8", errors="replace") as file:
            group = file.read().partition(f"[{PLUG_IN_GROUP}]")[2].partition("\n[")[0]
    except OSError:
        return []
    targets = (line.partition("=")[2].strip() for line in group.splitlines())
    return [target.replace(":", ".").partition(".")[0] for target in targets if target]


def _module_stamps(name: str) -> list[str]:
    from importlib.util import find_spec

    if (spec := find_spec(name)) is None:
        return []
    inside = [stamp for folder in spec.submodule_search_locations or () for stamp in _stamps(folder)]
    return inside or [_stamp(spec.origin or name)]
