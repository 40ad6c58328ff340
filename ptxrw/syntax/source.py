"""A file's text, and the lines and columns of offsets in it."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ptxrw.files import read_bytes

MAX_SOURCE_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Source:
    """Text that encodes back to the very bytes it came from, BOM, line ends and stray bytes included."""

    path: str
    text: str

    @classmethod
    def from_bytes(cls, path: str, content: bytes) -> "Source":
        return cls(path, content.decode("utf-8", "surrogateescape"))

    @classmethod
    def read(cls, path: Path) -> "Source":
        return cls.from_bytes(str(path), read_bytes(path, MAX_SOURCE_BYTES))

    def to_bytes(self) -> bytes:
        return self.text.encode("utf-8", "surrogateescape")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text))]

    def line_of(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def offset_of(self, line: int) -> int:
        return self._line_starts[line - 1]

    def column_of(self, offset: int) -> int:
        return offset - self._line_starts[self.line_of(offset) - 1] + 1

    def line_text(self, line: int) -> str:
        starts = self._line_starts
        end = starts[line] if line < len(starts) else len(self.text)
        return self.text[starts[line - 1] : end].rstrip("\r\n")
