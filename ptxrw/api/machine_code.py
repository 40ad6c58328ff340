"""From a cubin that a caller names to its program."""

from pathlib import Path

from ptxrw.api.inputs import CubinImage
from ptxrw.budget import Budget
from ptxrw.cache import Store
from ptxrw.errors import InputError
from ptxrw.sass.binding import read_cubin
from ptxrw.sass.program import SassProgram
from ptxrw.toolchain.cubins import MAX_CUBIN_BYTES


def load_cubin(path: Path | CubinImage, cache: Store | None = None, budget: Budget | None = None) -> SassProgram:
    if isinstance(path, CubinImage):
        return read_cubin(path.to_bytes(), path.path, cache, budget)
    try:
        if path.stat().st_size > MAX_CUBIN_BYTES:
            raise InputError(str(path), f"is larger than the limit of {MAX_CUBIN_BYTES:,} bytes for a cubin")
        image = path.read_bytes()
    except OSError as error:
        raise InputError(str(path), f"cannot be read: {error.strerror}") from None
    return read_cubin(image, str(path), cache, budget)
