"""`ptxrw verify --gpu`."""

import os
from dataclasses import replace

from ptxrw.api.fix import fix
from ptxrw.api.inputs import PtxInput, as_source
from ptxrw.cache import Store
from ptxrw.deadline import Deadline
from ptxrw.errors import UsageError
from ptxrw.gpu.images import Assembler
from ptxrw.gpu.runner import Gpu
from ptxrw.gpu.trial import Trial, try_fix
from ptxrw.isa.binding import bind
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
    """Runs a kernel before and after its proved fixes. With no GPU, raises `UnavailableError` before any work."""
    source, options = as_source(ptx), replace(options or Options(), deep=True)
    with Gpu(Deadline.after(options.timeout)) as gpu:
        if options.launch is None:
            raise UsageError("--gpu needs a --launch")
        launch = replace(options.launch, kernel=options.kernel or options.launch.kernel)
        fixed = fix(source, options=options, cache=cache).source
        return try_fix(gpu, bind(parse(source)), bind(parse(fixed)), launch, Assembler(find_ptxas(ptxas)))
