"""What the wrapper learns from /proc about the programs above it."""

import os

_NVCC_DEPTH = 3  # nvcc starts each step through a shell


def loaded_package(library: str) -> str | None:
    """Returns the folder of the package from which the calling process has loaded a library, such as `/lib/libm.`."""
    mappings = _read_proc(os.getppid(), "maps")
    if (end := mappings.find(library.encode())) < 0:
        return None
    return os.fsdecode(mappings[mappings.index(b"/", mappings.rfind(b"\n", 0, end) + 1) : end])


def calling_nvcc() -> list[str] | None:
    """Returns the command line of the nvcc of which this process is a step."""
    process = os.getppid()
    for _ in range(_NVCC_DEPTH):
        if _read_proc(process, "comm") == b"nvcc\n":
            arguments = os.fsdecode(_read_proc(process, "cmdline")).split("\0")[1:-1]
            return [os.path.realpath(f"/proc/{process}/exe"), *arguments]
        if not (status := _read_proc(process, "stat").rpartition(b")")[2].split()):
            break
        process = int(status[1])
    return None


def _read_proc(process: int, topic: str) -> bytes:
    try:
        with open(f"/proc/{process}/{topic}", "rb") as file:
            return file.read()
    except OSError:
        return b""
