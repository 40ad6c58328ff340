"""What the calling nvcc does with a file of PTX. `nvcc --dryrun` tells, whatever options and files led to the plan."""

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
    ending = f'{name[_UNIQUE_PART:]}"' if name.startswith(_TEMPORARY) else f'"{path}"'
    return any(" ptxas " in step and " -arch=sm_" in step and ending in step for step in _plan(nvcc))


def _plan(nvcc: list[str]) -> list[str]:
    return output_of([nvcc[0], "--dryrun", *nvcc[1:]]).splitlines()
