"""Follows a call through `triton.autotune` and `triton.heuristics`, down to the function that is compiled."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction

from ptxrw.capturing.arguments import CallArrays, mapped, private_copy
from ptxrw.errors import UsageError


@dataclass(frozen=True)
class Invocation:
    """A kernel with its arguments. Each decorator that is passed adds keywords."""

    kernel: Any
    args: tuple[Any, ...]
    keywords: Mapping[str, Any]

    @property
    def positional(self) -> dict[str, Any]:
        return dict(zip(self.kernel.arg_names, self.args, strict=False))

    @property
    def named(self) -> dict[str, Any]:
        """The arguments as hooks and heuristics get them."""
        return {**self.positional, **self.keywords}


def invocation_of(kernel: Any, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Invocation:
    inner, tuners = kernel, 0
    while isinstance(inner, Autotuner | Heuristics):
        inner, tuners = inner.fn, tuners + isinstance(inner, Autotuner)
    if type(inner).__name__ == "InterpretedFunction":
        raise UsageError("a kernel that was defined under TRITON_INTERPRET=1 cannot be compiled; unset that variable")
    if not isinstance(inner, JITFunction):
        raise UsageError(f"expected a kernel made by `triton.jit`, without its [grid], not a {type(inner).__name__}")
    if tuners > 1:
        raise UsageError("a kernel with more than one `triton.autotune` cannot be captured")
    return Invocation(kernel, args, keywords)


def configs_of(call: Invocation) -> list[Any]:
    """Returns the configurations that the autotuner would try on these arguments. A plain kernel has one, None."""
    call = _past_heuristics(call)
    if not isinstance(call.kernel, Autotuner):
        return [None]
    tuner = copy(call.kernel)
    tuner.nargs = call.positional
    return list(tuner.prune_configs(dict(call.keywords)) if len(tuner.configs) > 1 else tuner.configs)


def tuned_config(call: Invocation) -> Any:
    """Returns the configuration that the autotuner has chosen for such arguments, if it has run on them."""
    call = _past_heuristics(call)
    if not isinstance(call.kernel, Autotuner) or not call.kernel.cache:
        return None
    given = {name: value for name, value in call.named.items() if name in call.kernel.arg_names}
    types = (str(value.dtype) for value in given.values() if hasattr(value, "dtype"))
    return call.kernel.cache.get((*(given[name] for name in call.kernel.keys if name in given), *types))


def describe_config(config: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.all_kwargs().items()) if config else ""


def undecorated(call: Invocation, config: Any) -> tuple[Invocation, CallArrays]:
    """Returns the call of the `triton.jit` function under a configuration, and the memory that it starts with."""
    keywords = {name: mapped(value, private_copy) for name, value in call.keywords.items()}
    call = Invocation(call.kernel, mapped(call.args, private_copy), keywords)
    arrays = CallArrays(call.named | {"*args": call.args})
    call = _past_heuristics(call)
    if isinstance(tuner := call.kernel, Autotuner):
        if conflicts := call.keywords.keys() & config.kwargs.keys():
            raise UsageError(f"the autotuner sets {', '.join(sorted(conflicts))}; to choose, capture its `.fn`")
        call = Invocation(tuner.fn, call.args, {**call.keywords, **config.all_kwargs()})
        for_hook = {name: mapped(value, arrays.for_hook) for name, value in call.named.items()}
        for name in tuner.reset_to_zero if len(tuner.configs) > 1 else ():
            if for_hook.get(name) is not None:
                for_hook[name].zero_()
        if config.pre_hook is not None:
            config.pre_hook(for_hook)
    return _past_heuristics(call), arrays


def _past_heuristics(call: Invocation) -> Invocation:
    while isinstance(call.kernel, Heuristics):
        for name, heuristic in call.kernel.values.items():
            call = replace(call, keywords={**call.keywords, name: heuristic(call.named)})
        call = replace(call, kernel=call.kernel.fn)
    return call
