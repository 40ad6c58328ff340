"""How a build tells the ptxas wrapper what to do. The wrapper reads this on every call, so it imports little."""

import os
import sys

from ptxrw.project import folders_up_to_root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PTXAS = "PTXRW_PTXAS"
CONFIG = "PTXRW_CONFIG"
STRICT = "PTXRW_STRICT"
TIMEOUT = "PTXRW_TIMEOUT"
LOG = "PTXRW_LOG"
NO_CACHE = "PTXRW_NO_CACHE"

# What ptxrw's own processes tell each other. `startup/sitecustomize.py` spells out those that it reads.
SESSION = "PTXRW_SESSION"  # the private folder of the `ptxrw exec` above, which holds the files below
JOURNAL, SOCKET, CODE_KEY = "journal", "socket", "code-key"
SHIMS = "PTXRW_SHIMS"  # the folder of the scripts that start the wrapper
BUILD_KEY = "PTXRW_BUILD_KEY"  # what a compiler's cache must be keyed on
GENERATION = "PTXRW_GENERATION"
CALLED = "PTXRW_CALLED"  # the programs that wrappers further up have handed over to, one a line

# Triton's variables, each with the bundled program that it replaces.
TRITON_PTXAS = {"TRITON_PTXAS_PATH": "ptxas", "TRITON_PTXAS_BLACKWELL_PATH": "ptxas-blackwell"}

PYPROJECT = "pyproject.toml"


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def data_folder() -> str:
    return os.path.abspath(os.path.join(os.getenv("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "ptxrw"))


def session_folder() -> str | None:
    """Returns the session's folder. A process can outlive its session, and another user could then take the name."""
    folder = os.environ.get(SESSION, "")
    try:
        return folder if os.lstat(folder).st_uid == os.geteuid() else None
    except OSError:
        return None


def at_socket(folder: str, action: "Callable[[str], None]") -> None:
    """Calls `bind` or `connect` for a session's socket, by a name that fits however long the folder's path is."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        action(f"/proc/self/fd/{descriptor}/{SOCKET}")
    finally:
        os.close(descriptor)


def installation() -> str:
    """Returns what tells this install of ptxrw from another."""
    return f"{sys.executable} {os.path.realpath(__file__)}"


def generation() -> str:
    """Returns a token that is part of the compilers' cache keys. It stays the same for all of one build."""
    if GENERATION in os.environ:
        return os.environ[GENERATION]
    try:
        return os.readlink(os.path.join(data_folder(), "generation"))
    except OSError:
        return "0"


def start_generation() -> None:
    """Makes later builds miss the compilers' caches, which are about to take a module that was not checked."""
    token, path = os.urandom(8).hex(), os.path.join(data_folder(), "generation")
    os.makedirs(data_folder(), exist_ok=True)
    os.symlink(token, f"{path}-{token}")  # a link is written and read in one step
    os.replace(f"{path}-{token}", path)


def config_candidates(folder: str | os.PathLike[str]) -> list[str]:
    """The files that may hold a configuration, from a folder up to its repository's root, in that order."""
    paths = (os.path.join(place, name) for place in folders_up_to_root(folder) for name in ("ptxrw.toml", PYPROJECT))
    return list(filter(os.path.isfile, paths))
