"""Release numbers of the CUDA toolkit, and the names of its architectures."""

import re
from dataclasses import dataclass

from ptxrw.errors import UsageError

_NUMBER = r"([0-9]{1,3})\.([0-9]{1,3})(?:\.([0-9]{1,5}))?"


@dataclass(frozen=True, slots=True, order=True)
class Release:
    """12.9.86, or 12.9, which sorts before all its builds. Compare `series` where the build does not matter."""

    major: int
    minor: int
    build: int = 0

    @classmethod
    def parse(cls, text: str) -> "Release":
        if not (number := re.fullmatch(f"[vV]?{_NUMBER}", text.strip())):
            raise UsageError(f"'{text}' is not a ptxas release, such as 12.9 or 12.9.86")
        return cls(*map(int, number.groups("0")))

    @classmethod
    def from_banner(cls, banner: str) -> "Release | None":
        """The release that the output of `--version` names."""
        number = re.search(rf"\bV{_NUMBER}", banner) or re.search(rf"\brelease {_NUMBER}", banner)
        return cls(*map(int, number.groups("0"))) if number else None

    @property
    def series(self) -> tuple[int, int]:
        return self.major, self.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}" + (f".{self.build}" if self.build else "")


def checked_arch(names: str) -> str:
    """Returns a name such as `sm_90a`, or several with commas between them, unchanged. Refuses anything else."""
    if not all(re.fullmatch("sm_[0-9]{2,3}[af]?", name) for name in names.split(",")):
        raise UsageError(f"'{names}' is not an architecture, such as sm_90a, or a list such as sm_80,sm_90")
    return names
