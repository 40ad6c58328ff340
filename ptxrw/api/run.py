"""`ptxrw run`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from ptxrw.analysis.widened_loads import with_narrowed_loads
from ptxrw.api.artefacts import flags_for, ptxas_for
from ptxrw.api.calls import KernelCall, launch_for, module_of
from ptxrw.api.inputs import PtxInput, as_source, cubin_path
from ptxrw.api.machine_code import load_cubin
from ptxrw.budget import Budget
from ptxrw.cache import Store
from ptxrw.deadline import Deadline
from ptxrw.errors import InputError, PtxrwError, UsageError
from ptxrw.files import write_atomically
from ptxrw.inputs.triton import with_triton_metadata
from ptxrw.ir.program import Program
from ptxrw.isa.binding import bind
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.launch.reading import LaunchInput, as_launch
from ptxrw.launch.results import FinalBuffer, to_npz
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.grid import buffers_after, run_grid
from ptxrw.machine.kernels import kernel_named
from ptxrw.machine.observer import Observer
from ptxrw.machine.settings import Settings
from ptxrw.sass.program import SassProgram
from ptxrw.syntax.parser import parse
from ptxrw.toolchain import Ptxas
from ptxrw.toolchain.flags import PtxasFlags
from ptxrw.undecided import OutOfBudgetError, UndecidedError


class RunError(PtxrwError):
    """The kernel faulted, or its assembler crashed, so that there are no results."""

    def __init__(self, message: str, line: int | None = None, printed: str = "") -> None:
        super().__init__(message)
        self.line = line
        self.printed = printed


@dataclass(frozen=True, eq=False)
class RunResult(Mapping[str, NDArray[Any]]):
    """The buffers after a run: `result["arg0"]` builds the array of the first argument.

    If the launch names its tensors, `result["out"]` is that tensor, in its shape.
    """

    ran_on: str
    buffers: Mapping[str, FinalBuffer]
    printed: str = ""  # by `printf` on the CPU; the GPU's driver writes it straight to standard error

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name in self.buffers:
            return self.buffers[name].to_array()
        for buffer in self.buffers.values():
            for view in buffer.initial.views:
                if view.name == name:
                    return buffer.to_tensor(view)
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return name in self.buffers or any(
            view.name == name for buffer in self.buffers.values() for view in buffer.initial.views
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.buffers)

    def __len__(self) -> int:
        return len(self.buffers)

    def to_npz(self) -> bytes:
        return to_npz(self.buffers)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an `.npz` file, atomically."""
        write_atomically(Path(path), self.to_npz())


def run(
    ptx: PtxInput | KernelCall,
    launch: LaunchInput | None = None,
    *,
    device: Literal["cpu", "gpu"] = "cpu",
    kernel: str | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    jit: bool = False,
    level: int | None = None,
    ptxas_options: Sequence[str] = (),
    timeout: float | None = None,
    cache: Store | None = None,
) -> RunResult:
    """Executes a kernel. Raises `RunError` if it faults.

    For the GPU it is assembled at `level`: by `ptxas` or the one that is found, and else, or with `jit`, by the driver.
    A module from a binary or from Triton's cache has the ptxas, level and options that built it as its defaults.
    A cubin runs as it is on either device, and `cache` keeps its disassembly.
    """
    if device not in ("cpu", "gpu"):
        raise UsageError(f"the device is 'cpu' or 'gpu', not '{device}'")
    if device == "cpu" and (jit or ptxas is not None):
        raise UsageError("the CPU runs PTX without an assembler; --jit and --ptxas need --device gpu")
    if device == "cpu" and ptxas_options:
        raise UsageError("the CPU runs PTX without an assembler; --ptxas-option needs --device gpu")
    if jit and ptxas is not None:
        raise UsageError("--jit and --ptxas each choose the assembler; give one of them")
    budget = Deadline.after(timeout)
    if (launch := launch_for(ptx, launch)) is None:
        raise UsageError("a run needs a launch")
    ptx, chosen = module_of(ptx), as_launch(launch, kernel)
    if path := cubin_path(ptx):
        if jit or ptxas is not None or level is not None or ptxas_options:
            raise UsageError("a cubin is assembled already, so --jit, --ptxas, -O and --ptxas-option do not apply")
        cubin = load_cubin(path, cache, budget)
        routine = kernel_named(cubin, chosen.kernel)
        chosen = with_triton_metadata(chosen, cubin.path, routine.name)
        if device == "cpu":
            return run_on_cpu(with_narrowed_loads(cubin, routine), chosen, budget)
        return _run_on_gpu(cubin, chosen, None, PtxasFlags(), budget)
    source = as_source(ptx)
    program = bind(parse(source))
    chosen = with_triton_metadata(chosen, program.path, kernel_named(program, chosen.kernel).name)
    if device == "cpu":
        return run_on_cpu(program, chosen, budget)
    assembler = None if jit else ptxas_for(source, ptxas)
    return _run_on_gpu(program, chosen, assembler, flags_for(source, assembler, ptxas_options, level), budget)


def run_on_cpu(program: Program, launch: Launch, budget: Budget, *observers: Observer) -> RunResult:
    finished = run_grid(program, launch, Settings(deadline=budget, observers=observers))
    if fault := finished.fault:
        cause = f"{fault.kind} in {fault.culprit}: {fault.message}"
        if fault.kind is FaultKind.STEP_LIMIT:
            raise UndecidedError(cause, fault.line)
        raise RunError(f"{program.path}:{fault.line}: {cause}", fault.line, finished.printed)
    return RunResult("the CPU", buffers_after(finished, launch), finished.printed)


def _run_on_gpu(
    program: PtxProgram | SassProgram, launch: Launch, ptxas: Ptxas | None, flags: PtxasFlags, budget: Budget
) -> RunResult:
    from ptxrw.gpu.images import Assembler
    from ptxrw.gpu.outcomes import Finished, GpuFailure
    from ptxrw.gpu.runner import SECONDS_PER_KERNEL, Gpu

    assembler = Assembler(ptxas, flags.effective_level, flags.words)
    means = "its machine code" if isinstance(program, SassProgram) else str(assembler)
    with Gpu(budget) as gpu:
        seconds = SECONDS_PER_KERNEL if budget.timeout is None else budget.seconds_left
        outcome = gpu.run(program, launch, assembler, seconds=seconds)
    if isinstance(outcome, Finished):
        return RunResult(f"{gpu.device} with {means}", outcome.buffers)
    match outcome.failure:
        case GpuFailure.REFUSED | GpuFailure.NOT_STARTED:
            raise InputError(program.path, f"with {means}, {outcome}", outcome.line)
        case GpuFailure.HANG:
            raise OutOfBudgetError(f"{outcome}; --timeout gives it longer")
        case _:
            raise RunError(f"{program.path}: with {means}, {outcome}")
