"""What the wrapper learns from /proc about the programs above it."""

import os
import time

_TRITON_LIBRARY = b"/_C/libtriton."
_NVCC_DEPTH = 3  # nvcc starts ptxas through a shell
_NVCC_TEMPORARY = "tmpxft_"
_CLOCK_SLACK = 0.02  # the kernel counts a process's age in hundredths of a second
_PARENT_FIELD, _START_FIELD = 1, 19  # in /proc/PID/stat, after the program's name


def triton_programs() -> str | None:
    """The folder of bundled programs of the Triton that the calling process has loaded, whichever Python runs it."""
    mappings = _read_proc(os.getppid(), "maps")
    if (end := mappings.find(_TRITON_LIBRARY)) < 0:
        return None
    package = mappings[mappings.index(b"/", mappings.rfind(b"\n", 0, end) + 1) : end]
    return os.path.join(os.fsdecode(package), "backends", "nvidia", "bin")


def is_written_by_nvcc(path: str) -> bool:
    """Whether the nvcc that is calling made this file. Under `--keep` its name looks like that of a user's own."""
    name = os.path.basename(path)
    if (nvcc := _calling_nvcc()) is None or os.fsencode(name) in _read_proc(nvcc, "cmdline"):
        return False
    if name.startswith(_NVCC_TEMPORARY):
        return True
    started = int(_status(nvcc)[_START_FIELD]) / os.sysconf("SC_CLK_TCK")
    age_of_nvcc = time.clock_gettime(time.CLOCK_BOOTTIME) - started
    return 0 <= time.time() - os.stat(path).st_mtime < age_of_nvcc - _CLOCK_SLACK


def _calling_nvcc() -> int | None:
    process = os.getppid()
    for _ in range(_NVCC_DEPTH):
        if _read_proc(process, "comm") == b"nvcc\n":
            return process
        if not (status := _status(process)):
            break
        process = int(status[_PARENT_FIELD])
    return None


def _status(process: int) -> list[bytes]:
    return _read_proc(process, "stat").rpartition(b")")[2].split()


def _read_proc(process: int, topic: str) -> bytes:
    try:
        with open(f"/proc/{process}/{topic}", "rb") as file:
            return file.read()
    except OSError:
        return b""
