"""Specialises and compiles a call as `JITFunction.run` does, for a target that this machine need not have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import create_function_from_signature

from ptxrw.capturing.arguments import CallArrays, mapped
from ptxrw.capturing.decorators import Invocation
from ptxrw.dimensions import WARP_SIZE
from ptxrw.errors import UnavailableError, UsageError

UNUSABLE_CONFIG = (CompileTimeAssertionFailure, OutOfResources, PTXASError)
"""The failures for which the autotuner passes over a configuration."""


@dataclass(frozen=True)
class CompiledCall:
    kernel: Any  # Triton's `CompiledKernel`
    types: Mapping[str, Any]  # Triton's name for the type of each argument, or a tuple of them
    values: Mapping[str, Any]  # as the binder got them
    given: Mapping[str, Any]  # as the user gave them, with the defaults


def target_named(name: str | None) -> Any:
    """With no name, it is the GPU that Triton would launch on."""
    if name is None:
        try:
            target = triton.runtime.driver.active.get_current_target()
        except (AssertionError, ImportError, OSError, RuntimeError) as error:
            raise UnavailableError('Triton finds no GPU; name one to compile for, as in target="sm_90"') from error
        if target.backend != "cuda":
            raise UnavailableError(f'Triton\'s {target.backend} backend makes no PTX; give a target such as "sm_90"')
        return target
    if not isinstance(name, str):
        raise UsageError("`target` names the GPU; pass a kernel's own argument of that name by position")
    if not (number := re.fullmatch("sm_([0-9]{2,3})[af]?", name)) or int(number[1]) not in _CAPABILITIES:
        known = ", ".join(f"sm_{each}" for each in _CAPABILITIES)
        raise UsageError(f"'{name}' is not a target; the choices are {known}")
    return GPUTarget("cuda", int(number[1]), WARP_SIZE)


# LLVM aborts the process on a processor that it does not know.
_CAPABILITIES = (70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)


def compile_call(call: Invocation, arrays: CallArrays, target: Any) -> CompiledCall:
    function, backend = call.kernel, make_backend(target)
    if triton.knobs.compilation.instrumentation_mode:
        raise UsageError("an instrumented kernel cannot be captured; unset TRITON_INSTRUMENTATION_MODE")
    keywords = {name: mapped(value, arrays.for_binder) for name, value in call.keywords.items()}
    keywords["debug"] = keywords.get("debug", function.debug) or triton.knobs.runtime.debug
    binder = create_function_from_signature(function.signature, function.params, backend)
    try:
        given = function.signature.bind(*call.args, **_own_keywords(call))
        values, specialisation, options = binder(*mapped(call.args, arrays.for_binder), **keywords)
        options, types, constants, attributes = function._pack_args(backend, keywords, values, specialisation, options)
    except (AssertionError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"Triton refuses these arguments of {function.__name__}: {error}") from error
    given.apply_defaults()
    source = _source_class(function)(function, types, constants, attributes)
    return CompiledCall(triton.compile(source, target=target, options=vars(options)), types, values, given.arguments)


def _own_keywords(call: Invocation) -> dict[str, Any]:
    """Leaves out the compiler's options, such as `num_warps`."""
    return {name: value for name, value in call.keywords.items() if name in call.kernel.arg_names}


def _source_class(function: Any) -> Any:
    if not function.is_gluon():
        return ASTSource
    from triton.experimental.gluon._runtime import GluonASTSource

    return GluonASTSource
