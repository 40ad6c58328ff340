"""Runs kernels on the GPU, many in one worker process."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.errors import UnavailableError
from ptxrw.gpu.driver import Device, Driver, LaunchShape
from ptxrw.gpu.images import Assembler, architecture, confined_to, loadable
from ptxrw.gpu.outcomes import Failed, Finished, GpuFailure, RunOutcome
from ptxrw.gpu.worker import Job, Worker, WorkerDiedError
from ptxrw.ir.program import Routine, parameters_of
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch
from ptxrw.launch.contents import contents_of
from ptxrw.launch.parameters import fill_globals, fill_held_maps, fill_parameters
from ptxrw.launch.results import FinalBuffer
from ptxrw.machine.kernels import check_shape, kernel_named, settable_variables, slots_of
from ptxrw.sass.program import SassProgram

# All ones would act as -1 in a sum, which moves a float by one ulp and passes for rounding.
POISON = 0xDEADBEEF
SECONDS_PER_KERNEL = 10.0
_CACHED_IMAGES = 32


def open_cuda() -> Driver:
    try:
        from ptxrw.gpu.cuda_driver import CudaDriver
    except ImportError as error:
        raise UnavailableError("running on a GPU needs cuda-python: run `pip install cuda-bindings`") from error
    return CudaDriver()


class Gpu:
    """The first visible GPU, as a context manager. Raises `UnavailableError` if there is none.

    The worker process is kept from one run to the next, and replaced after one that failed.
    """

    def __init__(self, budget: Budget = UNLIMITED, open_driver: Callable[[], Driver] = open_cuda) -> None:
        self._budget = budget
        self._open_driver = open_driver
        self._worker: Worker | None = None
        self._images: dict[tuple[Assembler, str], bytes] = {}  # a module is often run again on other inputs
        self.device = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        if self._worker is not None:
            self._worker.stop()
            self._worker = None

    def run(
        self,
        program: PtxProgram | SassProgram,
        launch: Launch,
        assembler: Assembler,
        *,
        poison: int = POISON,
        seconds: float = SECONDS_PER_KERNEL,
    ) -> RunOutcome:
        """Runs a kernel after filling registers and shared memory with `poison`. After `seconds` it counts as hung.

        A cubin is loaded as it is, whatever the assembler.
        """
        kernel: Routine = kernel_named(program, launch.kernel)
        check_shape(kernel, launch)
        parameters = fill_parameters(launch, slots_of(parameters_of(kernel)))
        variables = fill_globals(launch, slots_of(settable_variables(program)))
        if isinstance(program, SassProgram):
            image: bytes | Failed = loadable(program, launch, self.device)
        else:
            blocks = launch.only_blocks
            text = confined_to(blocks, program, program.routines[kernel.name]) if blocks else program.source.text
            image = self._image(text, architecture(program, self.device), assembler)
        if isinstance(image, Failed):
            return image
        shape = LaunchShape(launch.grid, launch.block, launch.shared, launch.cluster)
        buffers, held = contents_of(launch), fill_held_maps(launch)
        return self._submit(
            Job(image, assembler.level, kernel.name, shape, parameters, variables, buffers, poison, seconds, held)
        )

    def _image(self, text: str, arch: str, assembler: Assembler) -> bytes | Failed:
        if (assembler, text) not in self._images:
            image = assembler.build(text, arch, self._budget)
            if isinstance(image, Failed):
                return image
            if len(self._images) == _CACHED_IMAGES:
                del self._images[next(iter(self._images))]
            self._images[assembler, text] = image
        return self._images[assembler, text]

    def _submit(self, job: Job) -> RunOutcome:
        if self._worker is None:
            self._start()
        try:
            answer = self._ask(job)
        except WorkerDiedError as error:
            # A kernel cannot end its host process; the JIT can.
            answer = Failed(GpuFailure.NOT_STARTED if job.is_cubin else GpuFailure.CRASHED, str(error))
        if isinstance(answer, Failed):
            self.close()
            return answer
        return Finished({name: FinalBuffer(contents, answer[name]) for name, contents in job.buffers.items()})

    def _start(self) -> Device:
        try:
            device: Device = self._ask(self._open_driver)
        except WorkerDiedError as error:
            raise UnavailableError(f"no GPU can be used: {error}") from error
        return device

    def _ask(self, request: object) -> Any:
        self._worker = self._worker or Worker()
        try:
            return self._worker.ask(request, self._budget)
        except BaseException:
            self.close()
            raise
