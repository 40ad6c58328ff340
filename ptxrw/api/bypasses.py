"""Finds the compilers that no hook reaches, by sampling the processes below a build's command.

What a sample finds is certain, but a process that ends between two samples is missed.
"""

import os
from contextlib import suppress
from pathlib import Path

from ptxrw.api import build_settings
from ptxrw.api.startup.sitecustomize import has_run_nvrtc

# nvcc's front end and the assembler. Each is started by the wrapper, unless the build has cleared the environment.
_COMPILERS = {"cicc": "nvcc", "ptxas": "ptxas", "ptxas-blackwell": "ptxas"}
_QUESTIONS = {b"--version", b"-V", b"--help", b"-h"}


class BypassSampler:
    def __init__(self) -> None:
        self._is_below: dict[str, bool] = {}  # of every process on the machine, so that each is looked up once
        self._detected: set[str] = set()

    def sample(self, command: int) -> list[dict[str, str]]:
        """Returns the process, its name and its route, for each bypass that was not seen before."""
        running = set(filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208 - a Path for each is slow
        self._is_below = {process: is_below for process, is_below in self._is_below.items() if process in running}
        self._is_below[str(command)] = True
        self._detected &= running
        bypasses = []
        for process in running - self._detected:
            with suppress(OSError):  # it has ended, or belongs to another user
                if self._descends(process) and (route := _route_of(Path("/proc", process))):
                    self._detected.add(process)
                    name = Path("/proc", process, "comm").read_text(errors="replace").strip()
                    bypasses.append({"process": process, "name": f"process {process} ({name})", "route": route})
        return bypasses

    def _descends(self, process: str) -> bool:
        if process not in self._is_below:
            parent = Path("/proc", process, "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
            self._is_below[process] = parent != "0" and self._descends(parent)
        return self._is_below[process]


def _route_of(process: Path) -> str | None:
    if (process / "exe").readlink().name not in _COMPILERS:
        return "NVRTC" if has_run_nvrtc(process.name) else None
    program, arguments, environment = invocation = _invocation_of(process)
    if not arguments or not _QUESTIONS.isdisjoint(arguments) or f"{build_settings.CALLED}=".encode() in environment:
        return None
    # The environment of a process that is starting or ending reads as empty, so a second look must agree.
    return _COMPILERS.get(program) if _invocation_of(process) == invocation else None


def _invocation_of(process: Path) -> tuple[str, list[bytes], bytes]:
    program = (process / "exe").readlink().name
    return program, (process / "cmdline").read_bytes().split(b"\0")[1:-1], (process / "environ").read_bytes()
