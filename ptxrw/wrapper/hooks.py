"""The entry points for the steps of a build that make device code and run no ptxas."""

import os
import sys

from ptxrw.errors import PtxrwError
from ptxrw.programs import end_on_ctrl_c, status_of
from ptxrw.wrapper import assembler
from ptxrw.wrapper.arguments import overwrite, read_module
from ptxrw.wrapper.callers import calling_nvcc
from ptxrw.wrapper.checks import GO_ON, ModuleCheck
from ptxrw.wrapper.nvcc import will_be_assembled

_LTO = "link-time optimisation"
_ROUTES_WITHOUT_PTX = {"-lto": _LTO, "--emit-optix-ir": "OptiX IR"}


def around_cicc() -> int:
    """Runs nvcc's front end, and fixes the PTX that no ptxas will assemble: that of `-ptx`, or of `code=compute_80`."""
    end_on_ctrl_c()
    command = sys.argv[1:]
    assembler.note_call(command[0])
    if status := status_of(command):
        return status
    if (output := _value_of("-o", command)) is None:
        return GO_ON
    if (status := _check_output(command, output)) and os.path.isfile(output) and not os.path.islink(output):
        os.unlink(output)  # make would take it for up to date
    return status


def _check_output(command: list[str], output: str) -> int:
    source = ModuleCheck(_value_of("--orig_src_file_name", command) or output, "", is_cached_by_caller=False)
    for option, route in _ROUTES_WITHOUT_PTX.items():
        if option in command:
            return source.bypass(route)
    if "-olto" in command and (status := source.bypass(_LTO)):  # this comes with PTX, for a link without optimisation
        return status
    if output == os.devnull:
        return GO_ON
    if not os.path.isfile(output):
        return source.bypass("PTX written to a stream")
    try:
        if will_be_assembled(output):
            return GO_ON
        ptxas = assembler.real_ptxas(assembler.on_path("ptxas"))
    except (PtxrwError, OSError) as error:
        return source.give_up(error)
    # The output may be a link, as /dev/stdout is, so it is written as cicc wrote it and not replaced.
    check = ModuleCheck(output, ptxas, is_cached_by_caller=False)
    return check.run(lambda: read_module(output, output), lambda fixed, _: overwrite(output, fixed), None)


def before_nvlink() -> int:
    """Reports a device link that optimises, since nvlink then compiles and assembles in its own process."""
    nvcc = calling_nvcc() or []
    return ModuleCheck(_value_of("-o", nvcc) or "the device link", "").bypass(_LTO)


def after_nvrtc() -> int:
    """Checks the PTX on standard input, and prints the fixed text, if there is one and the caller is to use PTX."""
    name, arch = sys.argv[1:]
    content = sys.stdin.buffer.read()
    # NVRTC assembles with the ptxas of its own release, which the opening comment names.
    version = content.partition(b"\n.version")[0].decode(errors="replace") or "NVRTC"
    check = ModuleCheck(name, "NVRTC")
    if arch.startswith("sm_"):
        return check.run(lambda: content, None, arch, version)
    return check.run(lambda: content, lambda fixed, _: sys.stdout.buffer.write(fixed), None, version)


def _value_of(option: str, words: list[str]) -> str | None:
    return words[words.index(option) + 1] if option in words[:-1] else None
