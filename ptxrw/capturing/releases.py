"""The releases of Triton whose launcher `launcher` reproduces."""

import re

from ptxrw.errors import UnavailableError

OLDEST, NEWEST = (3, 6), (3, 9)


def require_triton() -> None:
    """Raises unless a supported Triton is installed. Call it before importing a module that imports Triton."""
    try:
        import triton
    except ImportError as error:
        raise UnavailableError("capturing a call needs Triton: run `pip install 'ptxrw[triton]'`") from error
    if not OLDEST <= tuple(map(int, re.findall("[0-9]+", triton.__version__)[:2])) <= NEWEST:
        supported = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
        raise UnavailableError(
            f"ptxrw knows how Triton {supported} pass their arguments, but this is Triton {triton.__version__}; "
            "install one of those, or write a launch file"
        )
