"""Runs one ptxas."""

import re
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.children import run_child
from ptxrw.deadline import Deadline
from ptxrw.errors import UnavailableError
from ptxrw.limits import current_limits
from ptxrw.records import record
from ptxrw.toolchain.release import Release
from ptxrw.undecided import OutOfBudgetError

_SECONDS_FOR_BANNER = 30
_REFUSAL_STATUSES = (1, 255)
_INTERNAL_FAILURE = re.compile(r"internal (compiler )?error|\(C7907\)", re.IGNORECASE)
_COMPLAINT = re.compile(r"(?:line (?P<line>\d+); )?(?:error|fatal) *: (?P<cause>.*)")


class AssemblyOutcome(Enum):
    ASSEMBLED = "assembled"
    REFUSED = "refused"  # ptxas blames the input
    CRASHED = "crashed"  # ptxas died, or blames itself


@record
class Assembly:
    outcome: AssemblyOutcome
    cubin: bytes  # empty unless assembled
    log: str
    status: int  # negative for a signal

    @property
    def cause(self) -> str:
        """The first complaint, in one line."""
        if complaint := _COMPLAINT.search(self.log):
            return complaint["cause"].strip()
        return f"killed by signal {-self.status}" if self.status < 0 else f"exit status {self.status}"

    @property
    def line(self) -> int | None:
        """The line of the first complaint."""
        complaint = _COMPLAINT.search(self.log)
        return int(complaint["line"]) if complaint and complaint["line"] else None


@dataclass(frozen=True)
class Ptxas:
    path: Path

    @cached_property
    def release(self) -> Release:
        try:
            banner = self._call(["--version"], Deadline.after(_SECONDS_FOR_BANNER)).stdout
        except OutOfBudgetError:
            if current_limits().seconds_left <= 0:
                raise
            banner = ""
        if (release := Release.from_banner(banner)) is None:
            raise UnavailableError(f"{self.path} is not ptxas: its --version names no release")
        return release

    def __str__(self) -> str:
        return f"ptxas {self.release}"

    def assemble(
        self, text: str, arch: str, level: int = 3, *, options: Sequence[str] = (), budget: Budget = UNLIMITED
    ) -> Assembly:
        """Assembles PTX for an architecture such as `sm_90a`. Raises `OutOfBudgetError` at the deadline."""
        from tempfile import TemporaryDirectory  # slow to import, and `lint` never assembles

        with TemporaryDirectory(prefix="ptxrw-") as folder:
            Path(folder, "module.ptx").write_bytes(as_ascii(text))
            arguments = [f"-arch={arch}", f"-O{level}", *options, "module.ptx", "-o", "module.cubin"]
            finished = self._call(arguments, budget, folder)
            cubin = Path(folder, "module.cubin")
            if finished.returncode == 0 and cubin.exists():
                return Assembly(AssemblyOutcome.ASSEMBLED, cubin.read_bytes(), finished.stdout, 0)
        if finished.returncode == -signal.SIGKILL:
            raise UnavailableError(f"{self.path} was killed from outside, perhaps for lack of memory")
        return Assembly(_failure_of(finished.returncode, finished.stdout), b"", finished.stdout, finished.returncode)

    def _call(
        self, arguments: Sequence[str], budget: Budget, folder: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        try:
            return run_child([self.path.absolute(), *arguments], scratch=folder, budget=budget, cwd=folder)
        except OSError as error:
            raise UnavailableError(f"{self.path} cannot be run: {error.strerror}") from error


def _failure_of(status: int, log: str) -> AssemblyOutcome:
    """ptxas 12.0 may die on its way out after refusing a line, which is a refusal all the same."""
    names_a_line = any(complaint["line"] for complaint in _COMPLAINT.finditer(log))
    is_refusal = (status in _REFUSAL_STATUSES or names_a_line) and not _INTERNAL_FAILURE.search(log)
    return AssemblyOutcome.REFUSED if is_refusal else AssemblyOutcome.CRASHED


def as_ascii(text: str) -> bytes:
    """PTX as the assemblers take it: they refuse a BOM, and accents even in comments."""
    return text.removeprefix("\ufeff").encode("ascii", "replace")
