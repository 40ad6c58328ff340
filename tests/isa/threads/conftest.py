"""These tests run kernels against answers worked out with numpy: on the executor, and on a GPU if there is one."""

import numpy as np
import pytest
from support.launches import buffer, launch
from support.programs import program_of
from support.running import threaded, words

from ptxrw.gpu.images import Assembler
from ptxrw.machine.grid import run_grid
from ptxrw.machine.settings import Settings
from ptxrw.toolchain import require_ptxas

SHARED = ".shared .align 128 .b8 tile[4096]; .shared .align 8 .b64 gate;"


class Device:
    def __init__(self, run):
        self._run = run

    def on_memory(self, body, source, length, *, block=32, grid=1, directives=""):
        """What a body leaves in so many words of `dst`, given the bytes of `src`. It follows the usual prologue."""
        values = np.ascontiguousarray(source).ravel().view(np.uint32).tolist()
        program = program_of(threaded(body, before=SHARED, version="8.7", directives=directives))
        arguments = buffer("u32", len(values), values=values), buffer("u32", length, fill=0), 0
        return np.array(self._run(program, launch(*arguments, block=block, grid=grid)), np.uint32)

    def on_registers(self, body, inputs, outputs, **options):
        """Each thread gets a row of `inputs` in %r10 and up, and gives a row of `outputs` words from %r50 up."""
        rows = np.ascontiguousarray(inputs).view(np.uint32).reshape(len(inputs), -1)
        count = rows.shape[1]
        lines = [f"mad.wide.u32 %d2, %r1, {4 * count}, %d0; mad.wide.u32 %d3, %r1, {4 * outputs}, %d1;"]
        lines += [f"ld.global.b32 %r{10 + index}, [%d2+{4 * index}];" for index in range(count)]
        lines += [body, *(f"st.global.b32 [%d3+{4 * index}], %r{50 + index};" for index in range(outputs))]
        options = {"block": len(rows), **options}
        return self.on_memory("\n".join(lines), rows, len(rows) * outputs, **options).reshape(-1, outputs)


@pytest.fixture
def executor():
    return Device(lambda program, given: words(run_grid(program, given, Settings())))


@pytest.fixture
def hardware(gpu):
    return Device(lambda program, given: gpu.run(program, given, Assembler(require_ptxas())).buffers["arg1"].to_array())


@pytest.fixture(params=["executor", pytest.param("hardware", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def random():
    return np.random.default_rng(7)
