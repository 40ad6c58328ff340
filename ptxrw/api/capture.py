"""Makes a `Call` of a Triton kernel."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ptxrw.api.calls import KernelCall
from ptxrw.api.triton_cache import triton_provenance
from ptxrw.capturing.releases import require_triton
from ptxrw.errors import UsageError


def capture(kernel: Any, grid: Any, /, *args: Any, target: str | None = None, **meta: Any) -> KernelCall:
    """Compiles what `kernel[grid](*args, **meta)` would launch, and copies its arguments. Nothing is launched.

    With a `target` such as "sm_90", no GPU is needed. An autotuned kernel has the configuration that was chosen for
    such arguments, or else the first that compiles. An error in the kernel's own source is raised as Triton raises it.
    """
    failures = []
    for _, outcome in captured_configs(kernel, grid, args, meta, target, prefers_tuned=True):
        if isinstance(outcome, KernelCall):
            return outcome
        failures.append(outcome)
    raise failures[0]


def tensor_descriptor(array: Any, block_shape: Sequence[int], padding: str = "zero") -> Any:
    """Returns Triton's `TensorDescriptor` of an array, for `capture`. Triton's own constructor takes only torch's."""
    require_triton()
    from ptxrw.capturing.arguments import descriptor_of

    return descriptor_of(array, block_shape, padding)


def captured_configs(
    kernel: Any, grid: Any, args: tuple[Any, ...], meta: Mapping[str, Any], target: str | None, *, prefers_tuned: bool
) -> Iterator[tuple[str, KernelCall | Exception]]:
    """Yields each configuration in words, with its call or the reason for which the autotuner would pass over it."""
    require_triton()
    from ptxrw.capturing import compiling, decorators, launcher

    invocation, device = decorators.invocation_of(kernel, args, meta), compiling.target_named(target)
    tuned = decorators.tuned_config(invocation) if prefers_tuned else None
    if not (configs := [tuned] if tuned else decorators.configs_of(invocation)):
        raise UsageError("the autotuner has pruned every configuration")
    for config in configs:
        plain, arrays = decorators.undecorated(invocation, config)
        try:
            compiled = compiling.compile_call(plain, arrays, device)
        except compiling.UNUSABLE_CONFIG as error:
            yield decorators.describe_config(config), error
            continue
        ptx, cubin = (compiled.kernel.asm[stage] for stage in ("ptx", "cubin"))
        assembler = triton_provenance(device.arch, compiled.kernel.metadata._asdict(), cubin)
        launch = launcher.launch_of(compiled, grid, arrays.memory)
        yield decorators.describe_config(config), KernelCall(launch, ptx, cubin, assembler)
