"""Turns a module's text into the image that the driver loads: a cubin, or PTX for its JIT."""

import re
from collections.abc import Sequence

from ptxrw.budget import Budget
from ptxrw.errors import UnavailableError
from ptxrw.gpu.driver import Device
from ptxrw.gpu.outcomes import Failed, GpuFailure
from ptxrw.isa.program import PtxProgram, PtxRoutine
from ptxrw.launch import Dimensions, Launch
from ptxrw.records import record
from ptxrw.sass.program import SassProgram
from ptxrw.toolchain import AssemblyOutcome, Ptxas
from ptxrw.toolchain.flags import DEFAULT_LEVEL
from ptxrw.toolchain.ptxas import as_ascii

_DEBUG_TARGET = re.compile(r"^([ \t]*\.target\b[\w \t,]*?),[ \t]*debug\b", re.MULTILINE)


@record
class Assembler:
    """A ptxas at an optimisation level, with other flags. Without a ptxas, it stands for the driver's JIT."""

    ptxas: Ptxas | None = None
    level: int = DEFAULT_LEVEL
    flags: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return str(self.ptxas or "driver JIT")

    def __str__(self) -> str:
        return " ".join([self.name, f"-O{self.level}", *self.flags])

    def build(self, text: str, arch: str, budget: Budget) -> bytes | Failed:
        if self.level:
            text = _DEBUG_TARGET.sub(r"\1", text, count=1)  # ptxas will not optimise a module that says `debug`
        if self.ptxas is None:
            return as_ascii(text)
        assembly = self.ptxas.assemble(text, arch, self.level, options=self.flags, budget=budget)
        if assembly.outcome is AssemblyOutcome.ASSEMBLED:
            return assembly.cubin
        failure = GpuFailure.REFUSED if assembly.outcome is AssemblyOutcome.REFUSED else GpuFailure.CRASHED
        return Failed(failure, assembly.cause, assembly.line)


def architecture(program: PtxProgram, device: Device) -> str:
    """Returns the `-arch` with which the module runs on the device."""
    own = f"sm_{device.capability}"
    if not (target := re.fullmatch(r"\w+_([0-9]+)([af]?)", program.target)):
        return own  # the assembler says what is wrong with the target
    capability, suffix = int(target[1]), target[2]
    runs = {
        "": capability <= device.capability,
        "f": capability <= device.capability and capability // 10 == device.capability // 10,
        "a": capability == device.capability,
    }
    if not runs[suffix]:
        raise UnavailableError(f"{program.source.path} is for {program.target}, which {device} cannot run")
    return own + suffix


def loadable(program: SassProgram, launch: Launch, device: Device) -> bytes:
    """Returns the cubin, if the device can run it. Machine code runs only within its own generation."""
    capability = int(program.target.removeprefix("sm_").rstrip("af"))
    is_later = capability < device.capability and capability // 10 == device.capability // 10
    if capability != device.capability and (program.target.endswith("a") or not is_later):
        raise UnavailableError(f"{program.path} is for {program.target}, which {device} cannot run")
    if launch.only_blocks:
        raise launch.origin.error(("only_blocks",), "a GPU runs every block of a cubin; use --device cpu")
    return program.image


def confined_to(blocks: Sequence[Dimensions], program: PtxProgram, kernel: PtxRoutine) -> str:
    """Returns the module's text with an early exit from the kernel for all other blocks. Line numbers are kept."""
    assert kernel.function.body is not None
    statements = [".reg .pred %chosen, %here;", ".reg .u32 %x, %y, %z;", "mov.pred %chosen, 0;"]
    statements += [f"mov.u32 %{axis}, %ctaid.{axis};" for axis in "xyz"]
    for block in blocks:
        statements += [
            f"setp.eq.u32 %here, %x, {block.x};",
            f"setp.eq.and.u32 %here, %y, {block.y}, %here;",
            f"setp.eq.and.u32 %here, %z, {block.z}, %here;",
            "or.pred %chosen, %chosen, %here;",
        ]
    text, top = program.source.text, kernel.function.body.start + 1
    return f"{text[:top]} {{ {' '.join(statements)} @!%chosen exit; }} {text[top:]}"
