"""`ptxrw verify --gpu`."""

import os
from dataclasses import replace

from ptxrw.api.fix import fix
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.cache import Store
from ptxrw.deadline import Deadline
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.runner import Gpu
from ptxrw.gpu.trial import Trial, try_fix
from ptxrw.isa.binding import bind
from ptxrw.machine.guessing import guess_launch
from ptxrw.machine.kernels import kernel_named
from ptxrw.rewrite.options import Options
from ptxrw.syntax.parser import parse
from ptxrw.toolchain import find_ptxas


def try_fix_on_gpu(
    ptx: PtxInput,
    *,
    options: Options | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    cache: Store | None = None,
) -> Trial:
    """Runs a kernel before and after its proved fixes, on the launch of `options` or else on a guessed one.

    With no GPU, raises `UnavailableError` before any work.
    """
    source, options = as_source(ptx), replace(options or Options(), deep=True)
    deadline = Deadline.after(options.timeout)
    with Gpu(deadline) as gpu:
        original, fixed = (bind(parse(side)) for side in (source, fix(source, options=options, cache=cache).source))
        guessed = None
        if options.launch is None:
            launch = guessed = guess_launch(fixed, kernel_named(fixed, options.kernel), deadline=deadline)
        else:
            launch = replace(options.launch, kernel=options.kernel or options.launch.kernel)
        return replace(try_fix(gpu, original, fixed, launch, Assembler(find_ptxas(ptxas))), guessed_launch=guessed)
