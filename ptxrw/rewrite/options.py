"""The options that say what to check, and under which conditions."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ptxrw.toolchain.release import Release

if TYPE_CHECKING:
    from ptxrw.launch.model import Launch
    from ptxrw.launch.reading import LaunchInput


class _LaunchField:
    """Takes a launch in any form, and gives a `Launch`."""

    def __get__(self, options: object, _owner: type) -> Launch | None:
        return None if options is None else vars(options)["launch"]

    def __set__(self, options: object, launch: LaunchInput | None) -> None:
        if launch is not None:
            from ptxrw.launch.reading import as_launch  # most checks have no launch, and need not pay for this

            launch = as_launch(launch)
        vars(options)["launch"] = launch


@dataclass(frozen=True, kw_only=True)
class Options:
    select: tuple[str, ...] = ()  # rules or categories; with none, all but `cleanup`
    ignore: tuple[str, ...] = ()
    rule_files: tuple[Path, ...] = ()
    deep: bool = False  # add the rules that execute the kernel or search at length
    kernel: str | None = None  # check this function alone
    launch: _LaunchField = _LaunchField()
    assumptions: tuple[str, ...] = ()  # as given to `--assume`
    ptxas_release: Release | None = None  # with none, the `ptxas` rules have nothing to say
    ptxas_arch: str | None = None  # as in "sm_90a" or "sm_80,sm_90"; with none, any GPU that `.target` admits
    timeout: float | None = None  # in seconds, for one file
    unsafe_fixes: bool = False
