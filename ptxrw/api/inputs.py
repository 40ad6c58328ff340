"""From what a caller has in hand to the text of one module."""

import os
from pathlib import Path
from typing import TypeAlias

from ptxrw.files import read_bytes
from ptxrw.syntax.source import Source

MAX_SOURCE_BYTES = 512 * 2**20

PtxInput: TypeAlias = str | os.PathLike[str] | Source
"""A path, a `Source`, or PTX itself: a string with a line break in it is text, and any other is a path."""


def as_source(ptx: PtxInput) -> Source:
    if isinstance(ptx, Source):
        return ptx
    if isinstance(ptx, str) and "\n" in ptx:
        return Source("<text>", ptx)
    return Source.from_bytes(os.fspath(ptx), read_bytes(Path(ptx), MAX_SOURCE_BYTES))
