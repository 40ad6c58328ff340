"""What the calling nvcc does with a file of PTX. `nvcc --dryrun` tells, whatever options and files led to the plan."""

import fcntl
import os

from ptxrw.programs import output_of
from ptxrw.wrapper.callers import calling_nvcc

# A temporary file's name starts with this, nvcc's process number and a counter. The rest is the same in every run.
_TEMPORARY, _UNIQUE_PART = "tmpxft_", len("tmpxft_00000000_00000000")


def is_written_by_nvcc(path: str) -> bool:
    """Returns whether the calling nvcc compiled this file. Under `--keep` its name looks like that of a user's own."""
    if (nvcc := calling_nvcc()) is None:
        return False
    name = os.path.basename(path)
    if name.startswith(_TEMPORARY) and not any(name in word for word in nvcc):
        return True
    return any('cicc" ' in step and f' -o "{path}"' in step for step in _plan(nvcc))


def will_be_assembled(path: str) -> bool:
    """Returns whether the calling nvcc goes on to make machine code of this file."""
    if (nvcc := calling_nvcc()) is None:
        return False
    name = os.path.basename(path)
    # The source is a temporary file too if it came on standard input, and its name is part of this one.
    ending = f'{name[name.rindex(_TEMPORARY) + _UNIQUE_PART :]}"' if name.startswith(_TEMPORARY) else f'"{path}"'
    return any(" ptxas " in step and " -arch=sm_" in step and ending in step for step in _plan(nvcc))


def lock_module(path: str) -> int | None:
    """Waits for the file's lock, and returns the descriptor that holds it, if the file can be written.

    Under `--threads`, nvcc gives one file to a ptxas for each architecture at once. Their wrappers take turns, or else
    one would replace the text that another has fixed before that one's ptxas reads it.
    """
    while os.path.isfile(path) and os.access(path, os.W_OK):
        descriptor = os.open(path, os.O_RDWR)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError:
            return descriptor  # the file system has no locks
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return descriptor
        os.close(descriptor)  # the last holder has replaced the file
    return None


def _plan(nvcc: list[str]) -> list[str]:
    """Even a dry run adds its steps to the table that `--time` names, so the last of those options names none."""
    return output_of([nvcc[0], "--dryrun", *nvcc[1:], f"--time={os.devnull}"]).splitlines()
