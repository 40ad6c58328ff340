"""How a build tells the ptxas wrapper what to do. The wrapper reads this on every call, so it imports only `os`."""

import os

from ptxrw.project import folders_up_to_root

PTXAS = "PTXRW_PTXAS"
CONFIG = "PTXRW_CONFIG"
STRICT = "PTXRW_STRICT"
TIMEOUT = "PTXRW_TIMEOUT"
LOG = "PTXRW_LOG"
NO_CACHE = "PTXRW_NO_CACHE"

# Triton's variables, each with the bundled program that it replaces.
TRITON_PTXAS = {"TRITON_PTXAS_PATH": "ptxas", "TRITON_PTXAS_BLACKWELL_PATH": "ptxas-blackwell"}

PYPROJECT = "pyproject.toml"


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def config_candidates(folder: str | os.PathLike[str]) -> list[str]:
    """The files that may hold a configuration, from a folder up to its repository's root, in that order."""
    paths = (os.path.join(place, name) for place in folders_up_to_root(folder) for name in ("ptxrw.toml", PYPROJECT))
    return list(filter(os.path.isfile, paths))
