"""A GPU for tests of blame. Real ptxas assembles each module, and the executor runs what it is said to have made."""

from support.drivers import MockDriver
from support.programs import program_of

from ptxrw.budget import UNLIMITED
from ptxrw.gpu.images import architecture
from ptxrw.gpu.outcomes import Failed, Finished, GpuFailure
from ptxrw.machine.grid import buffers_after, run_grid
from ptxrw.machine.settings import Choices, Settings


class PretendGpu:
    """`optimised` and `always` map pieces of text to what the assembler makes of them: above -O0, and at any level.

    `crowded` is like `optimised`, but shows only in a grid with more than two blocks for each multiprocessor.
    """

    device = MockDriver.device

    def __init__(self, optimised=None, always=None, choices=Choices, crowded=None):
        self.optimised, self.always, self.choices = optimised or {}, always or {}, choices
        self.crowded = crowded or {}
        self.launched = []
        self._images = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def run(self, program, launch, assembler, *, poison=0, seconds=0):
        text = program.source.text
        if (assembler, text) not in self._images:
            self._images[assembler, text] = assembler.build(text, architecture(program, self.device), UNLIMITED)
        if isinstance(image := self._images[assembler, text], Failed):
            return image
        self.launched.append(text)
        optimised = self.optimised | (self.crowded if launch.grid.volume > 2 * self.device.processors else {})
        for old, new in (self.always | (optimised if assembler.level else {})).items():
            text = text.replace(old, new)
        run = run_grid(program_of(text), launch, Settings().choosing(self.choices(junk=poison)))
        return Failed(GpuFailure.FAULT, str(run.fault)) if run.fault else Finished(buffers_after(run, launch))
